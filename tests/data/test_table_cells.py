import base64
import json

import numpy as np
import pytest

from support.tables import TEXT_TABLE, loaded, prepared, read_new, reviews, touch, write_rows
from trustfuse.core.errors import UserError
from trustfuse.data.loading import load_samples
from trustfuse.data.schema import TableInput
from trustfuse.data.tables.default_flags import DefaultFlags, default_flags
from trustfuse.data.tables.formats import read_table
from trustfuse.data.tables.inputs import column_inputs
from trustfuse.data.tables.paths import locate

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(200, 256))
BLOB = np.random.default_rng(0).bytes(1000)


def with_labels(folder, labels, splits=None, **options):
    rows = [{"text": "t", "label": label} for label in labels]
    if splits:
        rows = [row | {"split": split} for row, split in zip(rows, splits, strict=True)]
    write_rows(folder / "t.csv", rows)
    return load_samples({**TEXT_TABLE, "split": splits and "split", **options}, folder)


def labels_of(samples):
    return [row.labels and "+".join(row.labels) for row in samples.rows]


def pictures(folder, cells, problems=None):
    write_rows(folder / "t.csv", [{"photo": cell} for cell in cells])
    table = read_table(str(folder / "t.csv"), ["photo"])
    role = TableInput.model_validate("image")
    return column_inputs(table, "photo", role, str(folder), problems, rebase=True)


@pytest.mark.parametrize("separator", [None, ","])
def test_choices_of_label_studio_are_labels(tmp_path, separator):
    cells = ['{"choices": ["red", "green"]}', "red", '[{"taxonomy": [["dark", "blue"]]}]', ""]
    samples = with_labels(tmp_path, cells, label_separator=separator)
    assert samples.multilabel
    assert labels_of(samples) == ["red+green", "red", "dark > blue", None]


def annotation(*choices, **fields):
    result = {"from_name": "mood", "type": "choices", "value": {"choices": choices}}
    return {"id": 1, "result": [result], **fields}


def test_a_task_takes_the_answer_of_its_ground_truth_or_of_most_annotators(tmp_path):
    annotations = [
        [annotation("sad", was_cancelled=True), annotation("glad")],
        [annotation("sad"), annotation("glad"), annotation("glad")],
        [annotation("sad", ground_truth=True), annotation("glad"), annotation("glad")],
        [annotation("sad"), annotation("glad")],
        [],
    ]
    tasks = [
        {"id": n, "data": {"text": "t", "photo": "/data/upload/1/a.jpg"}, "annotations": made}
        | {"predictions": [annotation("sad")]}
        for n, made in enumerate(annotations)
    ]
    samples = loaded(tmp_path, json.dumps(tasks), table="t.json", label="mood")
    assert labels_of(samples) == ["glad", "glad", "sad", None, None]
    assert not samples.multilabel
    assert "In 1 task" in samples.notes[0]
    expected = DefaultFlags("mood", {"text": ["text"], "image": ["photo"]})
    assert default_flags(str(tmp_path / "t.json")) == expected


def test_only_an_export_has_default_flags(tmp_path):
    row = {"clip": "/data/upload/1/a.wav", "choice": "yes", "id": 1}
    assert default_flags(str(write_rows(tmp_path / "t.csv", [row]))) == DefaultFlags()
    export = write_rows(tmp_path / "t.csv", [row | {"annotation_id": 4, "lead_time": 1.5}])
    assert default_flags(str(export)) == DefaultFlags("choice", {"audio": ["clip"]})


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/home/ann/cats/1.jpg", "cats/1.jpg"),
        ("/home/ann/1.jpg", "1.jpg"),
        ("C:\\Users\\Ann\\cats\\1.jpg", "cats/1.jpg"),
        ("\\\\server\\share\\cats\\1.jpg", "cats/1.jpg"),
        ("file:///C:/cats/a%20b.jpg", "cats/a b.jpg"),
        ("/data/upload/7/1.jpg", "1.jpg"),
        ("/data/upload/7/0a1b2c3d-2.jpg", "2.jpg"),
        ("/data/local-files/?d=set/cats/a%20b.jpg", "cats/a b.jpg"),
        ("http://localhost:8080/data/local-files/?d=cats%2F1.jpg", "cats/1.jpg"),
        ("/home/ann/cats/2.jpg", None),
        ("/home/../../outside.jpg", None),
    ],
)
def test_a_path_from_another_machine_is_found_by_its_longest_tail(tmp_path, path, name):
    touch(
        tmp_path, "outside.jpg", "root/1.jpg", "root/2.jpg", "root/cats/1.jpg", "root/cats/a b.jpg"
    )
    root = str(tmp_path / "root")
    assert locate(path, root, rebase=True) == (f"{root}/{name}" if name else path)
    assert locate(path, root) != f"{root}/{name}"


def test_a_path_that_exists_is_never_moved_to_the_root(tmp_path):
    touch(tmp_path, "new/1.jpg", "old/1.jpg")
    path = str(tmp_path / "new/1.jpg")
    assert locate(path, str(tmp_path / "old"), rebase=True) == path


def test_two_paths_that_lead_to_one_file_are_reported(tmp_path):
    touch(tmp_path, "1.jpg", "2.jpg")
    cells = ["C:/a/2.jpg", "C:\\a\\2.jpg", "/x/cats/1.jpg", "/x/dogs/1.jpg"]
    with pytest.raises(UserError, match=r"line 4.*cats/1.jpg', '/x/dogs/1.jpg' all lead to"):
        pictures(tmp_path, cells)
    pictures(tmp_path, cells, problems := {})
    assert list(problems) == [2, 3]


@pytest.mark.parametrize("data", [PNG, BLOB], ids=["short", "long"])
@pytest.mark.parametrize(
    "write",
    [
        lambda data: base64.b64encode(data).decode(),
        lambda data: str(base64.b64encode(data)),
        lambda data: base64.encodebytes(data).decode(),
        lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
        lambda data: "data:image/png;base64," + base64.b64encode(data).decode(),
        lambda data: "data:image/png," + "".join(f"%{byte:02x}" for byte in data),
    ],
)
def test_a_file_written_into_a_cell_is_read(tmp_path, data, write):
    assert [source.value for (source,) in pictures(tmp_path, [write(data)])] == [data]


def test_a_name_that_is_a_digest_is_not_base64(tmp_path):
    ((source,),) = pictures(tmp_path, ["ab/" + "0f" * 32])
    assert source.location.endswith("0f")


def test_a_damaged_cell_is_absent_if_problems_are_collected(tmp_path):
    assert pictures(tmp_path, ["A" * 32765], problems := {}) == [()]
    assert "damaged base64" in problems[0]


@pytest.mark.parametrize("cell", ["A" * 32765, "some words " * 3000], ids=["base64", "text"])
@pytest.mark.parametrize("good_rows", [0, 10])
def test_no_message_quotes_a_long_cell_whole(tmp_path, cell, good_rows):
    touch(tmp_path, "1.jpg")
    rows = reviews(20, photo=lambda n: "1.jpg" if n < good_rows else cell)
    with pytest.raises(UserError) as raised:
        prepared(tmp_path, rows, inputs={"photo": "image"})
    assert len(str(raised.value)) < 2000


def test_minus_one_is_no_label_where_it_fills_a_split_or_stands_among_words(tmp_path):
    labels, splits = [0, 1, -1, -1], ["train", "train", "test", "test"]
    samples = with_labels(tmp_path, labels, splits)
    assert labels_of(samples) == ["0", "1", None, None]
    assert "seem to have no label" in samples.notes[0]
    kept = with_labels(tmp_path, labels, splits, rename_labels={"-1": "-1"})
    assert (labels_of(kept), kept.notes) == (["0", "1", "-1", "-1"], [])
    assert labels_of(with_labels(tmp_path, ["cat", "dog", -1])) == ["cat", "dog", None]


@pytest.mark.parametrize(
    ("labels", "notes"), [([-1, 1], 0), ([-1, 0, 1], 0), ([-2, -1, 0, 1, 2], 0), ([-1, 0, 1, 2], 1)]
)
def test_minus_one_among_numbers_is_a_class(tmp_path, labels, notes):
    samples = with_labels(tmp_path, labels * 2, ["train"] * len(labels) + ["test"] * len(labels))
    assert labels_of(samples) == [str(label) for label in labels * 2]
    assert len(samples.notes) == notes


@pytest.mark.parametrize(
    ("classes", "cells", "expected"),
    [
        (["0", "1"], ["True", "FALSE", "1.0", "-1"], ["1", "0", "1", None]),
        (["False", "True"], ["1", "0.0", "true"], ["True", "False", "True"]),
        (["00501", "2.50"], ["501", "2.5", "7"], ["00501", "2.50", "7"]),
        (["01", "001"], ["1", "01"], ["1", "01"]),
    ],
)
def test_a_new_label_in_another_spelling_is_the_trained_class(tmp_path, classes, cells, expected):
    path = write_rows(tmp_path / "new.csv", [{"text": "t", "label": cell} for cell in cells])
    assert labels_of(read_new(TEXT_TABLE, path, tmp_path, classes)) == expected


def test_a_bad_label_stops_no_batch(tmp_path):
    path = write_rows(tmp_path / "new.csv", [{"text": "t", "a": "maybe", "b": 1, "c": "0|1|0"}])
    (row,) = read_new({**TEXT_TABLE, "label": ["a", "b"]}, path, tmp_path, ["a", "b"]).rows
    assert (row.labels, row.unknown_labels) == (("b",), ("a",))
    section = {**TEXT_TABLE, "label": "c", "label_separator": "|"}
    assert labels_of(read_new(section, path, tmp_path, ["a", "b"])) == [None]


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "labels",
    [
        RANDOM.normal(size=15),
        RANDOM.normal(37, 1, 5000).round(1),
        [f"{value:.2f}".replace(".", ",") for value in RANDOM.uniform(1, 90, 300)],
        RANDOM.integers(18, 90, 300),
        RANDOM.integers(10**5, 10**6, 300),
    ],
    ids=["few", "rounded", "decimal comma", "ages", "prices"],
)
def test_a_continuous_label_is_refused(tmp_path, labels):
    with pytest.raises(UserError, match=r"continuous.*bin the numbers"):
        with_labels(tmp_path, labels)
    first = str(labels[0]).removesuffix(".0")
    assert with_labels(tmp_path, labels, rename_labels={first: first}).rows


@pytest.mark.parametrize(
    "classes",
    [range(1, 6), np.arange(21) / 2, range(1000), range(5000, 5100), np.arange(30) ** 2 + 100.1],
    ids=["stars", "halves", "numbered", "ids", "codes"],
)
def test_ratings_and_numbered_classes_are_not_continuous(tmp_path, classes):
    assert len(set(labels_of(with_labels(tmp_path, list(classes) * 10)))) == len(classes)


@pytest.mark.parametrize(
    ("role", "value"),
    [
        ("id", "1.23161E+18"),
        ("id", "1,23E+15"),
        ("id", "1231612345678910000"),
        ("group", "1.23161E+18"),
    ],
)
def test_ids_that_a_spreadsheet_rounded_are_named_so(tmp_path, role, value):
    with pytest.raises(UserError, match="a spreadsheet rounded"):
        loaded(tmp_path, "text;label;post\n" + f"t;a;{value}\n" * 2, **{role: "post"})


def test_a_long_id_that_only_repeats_is_not_called_rounded(tmp_path):
    content = "text,label,post\n" + "t,a,1231612345678912345\n" * 2
    with pytest.raises(UserError, match="is also in line 2"):
        loaded(tmp_path, content, id="post")
    assert len(loaded(tmp_path, content, group="post").rows) == 2
