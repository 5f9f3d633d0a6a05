import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from support.tables import TEXT_TABLE, contents, read_new, reviews, touch, write_rows
from trustfuse.core.errors import UserError
from trustfuse.core.samples import Source
from trustfuse.data.loading import load_samples
from trustfuse.data.media.series import read_series
from trustfuse.pipeline.data_section import dataset_section, table_section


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
        "column_types": {
            "size, cm": {"type": "number", "decimal": ","},
            "zip": "category",
            "id": "category",
        },
        "inputs": {
            "clip": {"kind": "video", "root": "clips"},
            "clip_audio": {"kind": "audio", "column": "clip", "root": "clips"},
            'say "${x}"=y': "text",
            "size, cm": {"kind": "numeric", "columns": ["size, cm"]},
            "where": {"kind": "numeric", "columns": ["zip", "id"]},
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
    assert contents(read_new(section, path, tmp_path), "note") == [["the note"]]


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
    samples = read_new(section, tmp_path / "new.csv", tmp_path, ("cat", "dog"))
    assert [row.id for row in samples.rows] == ["1", "2", "3", "4"]
    assert contents(samples, "text") == [["my barks"], [], ["purr"], ["hi"]]
    assert [row.labels for row in samples.rows] == [("cat",), None, ("cat",), None]


def test_a_category_stays_a_category_when_new_rows_hold_only_digits(tmp_path):
    role = {"kind": "numeric", "columns": ["age", "ward"], "categorical": ["ward"]}
    frame = pd.DataFrame({"age": np.float32([1.125, np.nan]), "ward": [3.0, np.nan]})
    section = TEXT_TABLE | {"inputs": {"n": role}, "decimal": ","}
    assert contents(read_new(section, frame, tmp_path), "n") == [[(1.125, "3")], []]


def test_cells_of_a_dataframe_may_be_images_bytes_and_arrays(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    cells = [Image.fromarray(pixels), b"file", pixels, tmp_path / "a.png", None]
    frame = pd.DataFrame({"image": pd.Series(cells, dtype=object), "text": "hi"})
    found = contents(read_new({"dataset": "demo"}, frame, tmp_path), "image")
    np.testing.assert_array_equal(Image.open(io.BytesIO(found[0][0])), pixels)
    np.testing.assert_array_equal(found[2][0], pixels)
    assert [found[1], found[3], found[4]] == [[b"file"], [str(tmp_path / "a.png")], []]


def test_features_trained_from_a_file_come_from_a_column_or_another_file(tmp_path):
    section = TEXT_TABLE | {"inputs": {"f": {"kind": "features", "file": "train.npy"}}}
    np.save(tmp_path / "new.npy", [[1, 2]])
    ids = pd.DataFrame({"id": ["x"]})
    for frame, roots in ((ids.assign(f="[1, 2]"), {}), (ids, {"f": str(tmp_path / "new.npy")})):
        samples = read_new(section, frame, tmp_path, roots=roots)
        assert contents(samples, "f")[0][0].tolist() == [1, 2]
    with pytest.raises(UserError, match="add a column 'f'"):
        read_new(section, ids, tmp_path)


def test_paths_are_relative_to_the_project_also_outside_it(tmp_path, table, monkeypatch):
    project = tmp_path / "work" / "project"
    section = table_section(table, "label", {"video": ["clip"]}, project).section
    assert (section["table"], section["inputs"]["clip"]["root"]) == ("../../t.csv", "../../clips")
    copy = project / ".dvc" / "tmp" / "exps" / "1"
    copy.mkdir(parents=True)
    monkeypatch.setenv("DVC_ROOT", str(project))
    assert len(load_samples(section, copy).rows) == 4


@pytest.mark.parametrize("in_project", [True, False])
@pytest.mark.parametrize(
    ("new_table", "expected"),
    [("", "images/1.jpg"), ("own", "own/images/1.jpg"), ("bare", "bare/1.jpg")],
)
def test_new_files_come_from_one_folder_whichever_files_exist(
    tmp_path, in_project, new_table, expected
):
    section = TEXT_TABLE | {"inputs": {"photo": {"kind": "image", "root": "images"}}}
    touch(tmp_path, "images/1.jpg", "own/images/2.jpg")
    path = write_rows(tmp_path / new_table / "new.csv", [{"photo": "1.jpg"}])
    samples = read_new(section, path, tmp_path, in_project=in_project)
    assert contents(samples, "photo") == [[str(tmp_path / expected)]]
    assert any("--media-root" in note for note in samples.notes) == bool(new_table)


def test_a_table_in_a_sibling_folder_does_not_reach_the_training_files(tmp_path):
    inputs = {"photo": {"kind": "image", "root": "images"}}
    section = TEXT_TABLE | {"table": "old/t.csv", "inputs": inputs}
    touch(tmp_path, "images/1.jpg")
    path = write_rows(tmp_path / "new" / "new.csv", [{"photo": "1.jpg"}])
    assert contents(read_new(section, path, tmp_path), "photo") == [[str(tmp_path / "new/1.jpg")]]


def test_init_keeps_channels_that_are_only_named_like_a_clock(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(4):
        readings = pd.DataFrame(rng.random((9, 3)), columns=["T", "uv_index", "reaction_time"])
        readings.assign(t=range(9), site="roof").to_csv(tmp_path / f"{n}.csv")
    path = write_rows(tmp_path / "t.csv", reviews(4, s=lambda n: f"{n}.csv"))
    (channels,) = table_section(str(path), "label", {"series": ["s"]}, tmp_path).channels.values()
    assert channels == ["T", "uv_index", "reaction_time"]
    values = read_series(Source(str(tmp_path / "3.csv")), channels)
    np.testing.assert_allclose(values, readings, rtol=1e-6)
