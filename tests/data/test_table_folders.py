import json

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from support.tables import TEXT_TABLE, contents, read_new, touch
from trustfuse.core.errors import UserError
from trustfuse.data.loading import load_samples
from trustfuse.data.media.sounds import read_sound
from trustfuse.data.tables.arrow import is_frame, table_from_frame
from trustfuse.data.tables.default_flags import DefaultFlags, default_flags
from trustfuse.data.tables.formats import read_table

COLOURS = {"_type": "ClassLabel", "names": ["red", "green"]}


def from_folder(folder, inputs, **options):
    return load_samples({**TEXT_TABLE, "table": str(folder), "inputs": inputs, **options}, folder)


def write_shard(path, features=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    noted = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    parquet.write_table(pa.table(columns, metadata=noted), path)


@pytest.mark.parametrize(
    ("names", "labels", "splits"),
    [
        (["cat/1.jpg", "dog/sub/2.PNG"], ["cat", "dog"], None),
        (["all/cat/1.jpg", "all/dog/2.jpg"], ["cat", "dog"], None),
        (["car/1.jpg", "train/2.jpg"], ["car", "train"], None),
        (["Train/cat/1.jpg", "val/dog/2.jpg"], ["cat", "dog"], ["Train", "val"]),
        (["cat/test/1.jpg", "dog/train/2.jpg"], ["cat", "dog"], ["test", "train"]),
        (["test/1.jpg", "train/dog/2.jpg"], [None, "dog"], ["test", "train"]),
        (["d/test/im/cat/1.jpg", "d/train/im/dog/2.jpg"], ["cat", "dog"], ["test", "train"]),
        (["ood/cat/1.jpg", "train/train/2.jpg"], ["cat", "train"], ["ood", "train"]),
        (["1.jpg", "2.jpg"], None, None),
    ],
)
def test_folders_give_each_file_its_label_and_split(tmp_path, names, labels, splits):
    touch(tmp_path, *names, ".DS_Store", "cat/._1.jpg", ".cache/3.jpg", "__MACOSX/4.jpg", "README")
    table = read_table(str(tmp_path), ["image", "label", "split"])
    found = [table.column(name) if table.has(name) else None for name in ("label", "split")]
    assert (table.texts("image"), *found) == (names, labels, splits)
    assert table.folder == str(tmp_path)
    assert not table.notes


@pytest.mark.parametrize(("ending", "kind"), [("jpg", "image"), ("WAV", "audio"), ("mp4", "video")])
def test_a_folder_needs_no_flags_and_its_column_may_have_any_name(tmp_path, ending, kind):
    names = [f"train/a/1.{ending},2.{ending}", f"train/b/x|y.{ending}"]
    touch(tmp_path, *names, "train/a/notes.txt")
    assert default_flags(str(tmp_path)) == DefaultFlags("label", {kind: [kind]}, "split")
    assert read_table(str(tmp_path), ["label", "mine"]).texts("mine") == names
    samples = from_folder(tmp_path, {"mine": kind})
    assert contents(samples, "mine") == [[f"{tmp_path}/{name}"] for name in names]
    assert "1 file of other types" in samples.notes[0]


def test_a_text_beside_a_picture_joins_its_row(tmp_path):
    touch(tmp_path, "a/1.jpg", "a/1.png", "a/1.txt", "b/2.txt")
    samples = from_folder(tmp_path, {"photo": "image", "caption": "text"})
    assert contents(samples, "photo") == [[f"{tmp_path}/a/1.jpg"], [f"{tmp_path}/a/1.png"], []]
    assert contents(samples, "caption") == [["a/1.txt"], [], ["b/2.txt"]]


def test_a_flat_folder_is_predicted_on_by_a_model_of_a_table(tmp_path):
    touch(tmp_path, "1.jpg", "2.jpg", "predictions.parquet")
    section = {**TEXT_TABLE, "id": "sku", "label": "colour", "inputs": {"photo": "image"}}
    samples = read_new(section, tmp_path, tmp_path, ["red", "green"])
    assert contents(samples, "photo") == [[f"{tmp_path}/1.jpg"], [f"{tmp_path}/2.jpg"]]


def test_linked_folders_are_followed_once(tmp_path):
    touch(tmp_path, "elsewhere/1.jpg", "set/dog/2.jpg")
    (tmp_path / "set/cat").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/dog/up").symlink_to(tmp_path / "set")
    assert read_table(str(tmp_path / "set"), []).texts("image") == ["cat/1.jpg", "dog/2.jpg"]


def test_a_folder_may_be_a_url(tmp_path):
    fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/{c}/1.jpg": b"x" for c in "ab"})
    assert read_table(f"memory://{tmp_path.name}/", []).column("label") == ["a", "b"]


def test_a_folder_of_nothing_usable_names_its_tables(tmp_path):
    with pytest.raises(UserError, match="No file was found"):
        read_table(str(tmp_path), [])
    touch(tmp_path, "train.csv")
    with pytest.raises(UserError, match=r"such as 'train\.csv'"):
        read_table(str(tmp_path), [])


@pytest.mark.parametrize("where", ["", "data", "data/*.parquet", "**/*.parquet"])
def test_shards_are_joined_with_their_splits_and_class_names(tmp_path, where):
    features = {"photo": {"_type": "Image"}, "colour": COLOURS}
    shards = {"test-00000-of-00001": -1, "train-00000-of-00002": 0, "train-00001-of-00002-ab": 1}
    for name, colour in shards.items():
        photo = {"bytes": name.encode(), "path": "gone.jpg"}
        write_shard(tmp_path / f"data/{name}.parquet", features, photo=[photo], colour=[colour])
    touch(tmp_path, "README.md", "logo.png")
    location = tmp_path / where
    assert default_flags(str(location)) == DefaultFlags("colour", {"image": ["photo"]}, "split")
    samples = from_folder(location, {"photo": "image"}, label="colour", split="split")
    assert contents(samples, "photo") == [[name.encode()] for name in shards]
    assert [row.labels for row in samples.rows] == [None, ("red",), ("green",)]
    assert [row.split for row in samples.rows] == ["test", "train", "train"]


def test_shards_may_lack_a_column_or_keep_it_in_their_folders(tmp_path):
    write_shard(tmp_path / "label=a%20b/part-0.parquet", text=["x"], size=[1])
    write_shard(tmp_path / "label=c/part-0.parquet", text=["y"])
    table = read_table(str(tmp_path), ["text", "label", "size"])
    assert (table.column("label"), table.column("size")) == (["a b", "c"], [1, None])
    assert not table.has("split")
    assert table.place(1) == "row 1 of label=c/part-0.parquet"
    assert "no column 'size'" in table.notes[0]


def test_two_datasets_in_one_folder_are_not_mixed(tmp_path):
    for language in ("en", "fr"):
        write_shard(tmp_path / f"{language}/train-00000-of-00001.parquet", text=["x"])
    with pytest.raises(UserError, match="several datasets"):
        read_table(str(tmp_path), ["text"])
    assert len(read_table(f"{tmp_path}/*/*.parquet", ["text"])) == 2


@pytest.mark.parametrize("feature", [[COLOURS], {"_type": "List", "feature": COLOURS}])
def test_lists_of_class_numbers_get_their_names(tmp_path, feature):
    path = tmp_path / "t.parquet"
    write_shard(path, {"label": feature}, text=list("abc"), label=[[1, 0], [], [-1]])
    rows = from_folder(path, {"text": "text"}).rows
    assert [row.labels for row in rows] == [("green", "red"), (), None]


def test_a_model_that_knows_classes_by_number_still_matches_them(tmp_path):
    write_shard(tmp_path / "t.parquet", {"label": COLOURS}, text=["a", "b"], label=[1, 0])
    rows = read_new(TEXT_TABLE, tmp_path / "t.parquet", tmp_path, ["0", "1"]).rows
    assert [row.labels for row in rows] == [("1",), ("0",)]


@pytest.mark.parametrize("channels", [1, 2])
def test_a_cell_of_samples_and_a_rate_is_a_sound(tmp_path, channels):
    wave = np.sin(np.arange(800) / 5).astype(np.float32)
    array = wave.tolist() if channels == 1 else [wave.tolist()] * 2
    cells = [{"path": "/gone.wav", "array": array, "sampling_rate": 8000}, None]
    write_shard(tmp_path / "t.parquet", sound=cells, label=["a", "b"])
    first, second = from_folder(tmp_path / "t.parquet", {"sound": "audio"}).rows
    np.testing.assert_allclose(read_sound(*first.inputs["sound"], 8000).samples, wave, atol=1e-6)
    assert second.inputs["sound"] == ()


def through_parquet(frame, folder):
    frame.to_parquet(folder / "t.parquet")
    return read_table(str(folder / "t.parquet"), frame.columns)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        pa.Table.from_pandas,
        lambda frame: pl.from_pandas(frame.assign(store=pd.Categorical(["7", None]))),
        None,
    ],
    ids=["nullable", "arrow-backed", "pyarrow", "polars", "parquet"],
)
def test_frames_of_every_library_give_the_same_cells_and_types(tmp_path, convert):
    frame = pd.DataFrame(
        {
            "count": pd.array([3, None], "Int64"),
            "store": pd.Categorical([7, None]),
            "open": pd.array([True, None], "boolean"),
            "day": pd.to_datetime(["2024-02-01", None]),
            "note": pd.array(["x", None], "string"),
        }
    )
    if convert:
        assert is_frame(convert(frame))
        table = table_from_frame(convert(frame), frame.columns)
    else:
        table = through_parquet(frame, tmp_path)
    assert [table.texts(name)[0] for name in frame] == [
        "3",
        "7",
        "true",
        "2024-02-01 00:00:00",
        "x",
    ]
    assert [table.column(name)[1] for name in frame] == [None] * 5
    types = [table.declared_type(name) for name in frame]
    assert types == ["number", "category", "boolean", "date", None]


def test_a_column_or_an_array_is_no_frame():
    assert not any(map(is_frame, [pd.Series([1]), pl.Series([1]), np.ones((2, 2)), [{"a": 1}]]))
