import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from support.tables import TEXT_TABLE, contents, reviews, touch, write_rows
from trustfuse.core.errors import UserError
from trustfuse.data.new_rows import new_samples
from trustfuse.pipeline.data_section import dataset_section, table_section

CLASSES = ("a", "b")


@pytest.fixture
def table(tmp_path):
    touch(tmp_path / "clips", *(f"{n}.mp4" for n in range(4)))
    columns = {
        "clip": lambda n: f"{n}.mp4",
        "size, cm": lambda n: f"{n},5",
        "zip": lambda n: f"0{n}00",
        'say "${x}"=y': str,
    }
    return str(write_rows(tmp_path / "t.csv", reviews(4, **columns)))


def test_flags_become_a_section_with_the_media_root_found(tmp_path, table):
    np.savez(tmp_path / "f.npz", x=np.eye(4), y=np.eye(2))
    roles = {
        "audio": ["clip"],
        "video": ["clip"],
        "text": ['say "${x}"=y'],
        "numeric": ["size, cm", "where=zip,id"],
        "features": [f"f={tmp_path}/f.npz:x"],
    }
    assert table_section(table, "label", roles, tmp_path, id="id", group=None).section == {
        "dataset": "table",
        "table": "t.csv",
        "label": "label",
        "id": "id",
        "decimal": ",",
        "inputs": {
            "clip": {"kind": "video", "root": "clips"},
            "clip_audio": {"kind": "audio", "column": "clip", "root": "clips"},
            'say "${x}"=y': "text",
            "size, cm": {"kind": "numeric", "columns": ["size, cm"]},
            "where": {"kind": "numeric", "columns": ["zip", "id"], "categorical": ["zip", "id"]},
            "f": {"kind": "features", "file": "f.npz", "array": "x"},
        },
    }


def test_two_folders_that_both_resolve_are_left_to_the_user(tmp_path, table):
    touch(tmp_path / "masks", *(f"{n}.mp4" for n in range(4)))
    with pytest.raises(UserError, match=r"clips', '.*masks'.*--media-root"):
        table_section(table, "label", {"video": ["clip"]}, tmp_path)
    draft = table_section(table, "label", {"video": ["clip"]}, tmp_path, [f"clip={tmp_path}/masks"])
    assert draft.section["inputs"]["clip"]["root"] == "masks"


@pytest.mark.parametrize(
    ("label", "roles", "options", "message"),
    [
        ("lable", {"text": ["text"]}, {}, "Did you mean 'label'"),
        ("label", {"video": ["clips"]}, {}, "Did you mean 'clip'"),
        ("label", {"numeric": ["n=zip,idd"]}, {}, "Did you mean 'id'"),
        ("label", {"text": ["text"]}, {"group": "zipp"}, "Did you mean 'zip'"),
        ("label", {"text": ["text", "text"]}, {}, "given twice"),
        ("label", {}, {}, "at least one input"),
    ],
)
def test_a_wrong_flag_is_refused_at_once(tmp_path, table, label, roles, options, message):
    with pytest.raises(UserError, match=message):
        table_section(table, label, roles, tmp_path, **options)


def test_a_text_column_of_text_files_is_read_from_them(tmp_path):
    touch(tmp_path / "notes", "1.txt")
    path = write_rows(tmp_path / "t.csv", [{"note": "1.txt", "label": "a"}])
    (tmp_path / "notes/1.txt").write_text("the note")
    section = table_section(str(path), "label", {"text": ["note"]}, tmp_path).section
    assert contents(new_samples(section, path, tmp_path, CLASSES), "note") == [["the note"]]


def test_a_built_in_dataset_needs_its_root(tmp_path):
    with pytest.raises(UserError, match="needs --root"):
        dataset_section("mvsa", None, tmp_path)
    with pytest.raises(UserError, match=r"labelResultAll\.txt"):
        dataset_section("mvsa", str(tmp_path), tmp_path)


def test_new_rows_are_relabelled_and_masked_but_never_filtered(tmp_path):
    section = TEXT_TABLE | {
        "keep": {"site": "x"},
        "pilot": 1,
        "rename_labels": {"kitten": "cat"},
        "mask_label_words": True,
    }
    (tmp_path / "new.csv").write_text("text,label\nmy dog barks,kitten\n,\nCats purr,CAT\nhi,\n")
    samples = new_samples(section, tmp_path / "new.csv", tmp_path, ("cat", "dog"))
    assert [row.id for row in samples.rows] == ["1", "2", "3", "4"]
    assert contents(samples, "text") == [["my barks"], [], ["purr"], ["hi"]]
    assert [row.labels for row in samples.rows] == [("cat",), None, ("cat",), None]


def test_a_file_beside_the_new_table_wins_over_a_training_file_of_that_name(tmp_path):
    section = TEXT_TABLE | {"inputs": {"photo": {"kind": "image", "root": "images"}}}
    touch(tmp_path, "images/1.jpg", "own/images/1.jpg")
    for folder, expected in (("own", "own/images/1.jpg"), ("bare", "images/1.jpg")):
        path = write_rows(tmp_path / folder / "new.csv", [{"photo": "1.jpg"}])
        samples = new_samples(section, path, tmp_path, CLASSES)
        assert contents(samples, "photo") == [[str(tmp_path / expected)]]


def test_a_category_stays_a_category_when_new_rows_hold_only_digits(tmp_path):
    role = {"kind": "numeric", "columns": ["age", "ward"], "categorical": ["ward"]}
    frame = pd.DataFrame({"age": np.float32([1.125, np.nan]), "ward": [3.0, np.nan]})
    section = TEXT_TABLE | {"inputs": {"n": role}, "decimal": ","}
    assert contents(new_samples(section, frame, tmp_path, CLASSES), "n") == [[(1.125, "3")], []]


def test_cells_of_a_dataframe_may_be_images_bytes_and_arrays(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    cells = [Image.fromarray(pixels), b"file", pixels, tmp_path / "a.png", None]
    frame = pd.DataFrame({"image": pd.Series(cells, dtype=object), "text": "hi"})
    found = contents(new_samples({"dataset": "demo"}, frame, tmp_path, CLASSES), "image")
    np.testing.assert_array_equal(Image.open(io.BytesIO(found[0][0])), pixels)
    np.testing.assert_array_equal(found[2][0], pixels)
    assert [found[1], found[3], found[4]] == [[b"file"], [str(tmp_path / "a.png")], []]


def test_features_trained_from_a_file_come_from_a_column_or_another_file(tmp_path):
    section = TEXT_TABLE | {"inputs": {"f": {"kind": "features", "file": "train.npy"}}}
    np.save(tmp_path / "new.npy", [[1, 2]])
    ids = pd.DataFrame({"id": ["x"]})
    for frame, roots in ((ids.assign(f="[1, 2]"), {}), (ids, {"f": str(tmp_path / "new.npy")})):
        samples = new_samples(section, frame, tmp_path, CLASSES, roots=roots)
        assert contents(samples, "f")[0][0].tolist() == [1, 2]
    with pytest.raises(UserError, match="add a column 'f'"):
        new_samples(section, ids, tmp_path, CLASSES)
