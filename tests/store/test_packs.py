import numpy as np
import pytest
import zarr

from support.projects import flip_a_bit
from trustfuse.core.errors import UserError
from trustfuse.core.hashing import digest_bytes
from trustfuse.core.rows import DIGEST, Rows, Task
from trustfuse.store.packs import catalogue, writing
from trustfuse.store.packs.catalogue import Catalogue
from trustfuse.store.packs.pack import NO_ROW, DamagedPackError, Pack, Recipe
from trustfuse.store.packs.writing import PendingRows, write_pack
from trustfuse.store.rows_file import RowsFile

RECIPE = Recipe({"type": "toy"})
INPUTS = np.array([digest_bytes(b"%d" % number) for number in range(50)], dtype=DIGEST)
VALUES = np.random.default_rng(0).standard_normal((50, 6), dtype=np.float32)
VALUES[:20] = 0


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 4 * 6 * 16)


def write(folder, values=VALUES, exact=True):
    parts = [
        PendingRows.of_array(RECIPE, exact, INPUTS[s], values[s]) for s in np.s_[:7, 7:40, 40:]
    ]
    return write_pack(parts, folder, folder / ".scratch")


def read(packs, inputs=INPUTS, exact_only=False):
    found = Catalogue(packs)
    return found.matrix(RECIPE.key, found.choose(RECIPE.key, inputs, exact_only), 6)


def test_plain_zarr_opens_a_pack(tmp_path):
    ((_, block),) = zarr.open_group(write(tmp_path).path, mode="r").groups()
    np.testing.assert_array_equal(block["values"][:], VALUES)
    np.testing.assert_array_equal(block["inputs"][:].view("S32").ravel(), INPUTS)


def test_the_same_rows_give_the_same_name_and_other_rows_another(tmp_path):
    assert write(tmp_path / "a").path.name == write(tmp_path / "b").path.name
    assert write(tmp_path / "a").path.name != write(tmp_path / "b", VALUES + 1).path.name


def test_rows_come_back_in_any_order_from_memory_or_from_disk(tmp_path, monkeypatch):
    order = np.random.default_rng(1).integers(0, 50, 80)
    matrix = read([write(tmp_path)], INPUTS[order])
    np.testing.assert_array_equal(matrix.loaded_if_small(), VALUES[order])
    monkeypatch.setattr(catalogue, "MEMORY_BYTES", 10)
    lazy = matrix.loaded_if_small()
    assert not isinstance(lazy, np.ndarray)
    np.testing.assert_array_equal(lazy[np.array([70, 3, 3])], VALUES[order[[70, 3, 3]]])


@pytest.mark.parametrize("fault", ["missing", "empty", "truncated", "flipped"])
def test_damage_to_any_file_stops_the_read(tmp_path, fault):
    pack = write(tmp_path).path
    files = [path for path in pack.rglob("*") if path.is_file()]
    assert len(files) == 11
    for path in files:
        whole = path.read_bytes()
        if fault == "missing":
            path.unlink()
        elif fault == "flipped":
            flip_a_bit(path)
        else:
            path.write_bytes(whole[: 0 if fault == "empty" else -1])
        with pytest.raises(DamagedPackError, match=pack.name):
            read([Pack(pack)]).loaded_if_small()
        path.write_bytes(whole)


def test_auto_prefers_exact_rows_and_exact_never_takes_half_ones(tmp_path):
    exact, half = write(tmp_path), write(tmp_path, VALUES + 1, exact=False)
    np.testing.assert_array_equal(read([half, exact]).loaded_if_small(), VALUES)
    np.testing.assert_array_equal(read([half]).loaded_if_small(), VALUES + 1)
    assert (Catalogue([half]).choose(RECIPE.key, INPUTS, exact_only=True) == NO_ROW).all()


def test_everyone_picks_the_same_of_two_encodings(tmp_path):
    ours, theirs = write(tmp_path), write(tmp_path, VALUES + 1)
    one, other = (read(packs).loaded_if_small() for packs in ([ours, theirs], [theirs, ours]))
    np.testing.assert_array_equal(one, other)


def test_other_values_for_the_same_input_never_stand_in(tmp_path):
    checks = write(tmp_path / "a").blocks[0].checks
    assert Catalogue([write(tmp_path / "b", VALUES + 1)]).matrix(RECIPE.key, checks, 6) is None


def test_no_flipped_bit_changes_what_a_rows_file_says(tmp_path):
    targets = np.array([[1, 0], [-1, 1], [0, 0]], np.int8)
    ids, splits = np.array(["007", "é", "=1"], object), np.array(["train", "test", "test"])
    inputs = {"a/b": np.array([INPUTS[0], b"", INPUTS[1]], DIGEST)}
    rows = Rows(Task(("x", "y"), True), {"a/b": "text"}, ids, np.arange(3), splits, targets, inputs)
    path = tmp_path / "rows.parquet"
    RowsFile(rows, {"sampled": np.array([True, False, True])}, {"note": 1}).write(path)
    whole, said, refused = path.read_bytes(), repr(RowsFile.read(path)), 0
    assert repr(RowsFile.read(path).rows) == repr(rows)
    for position in range(0, len(whole), 7):
        flip_a_bit(path, (position + 0.5) / len(whole))
        try:
            assert repr(RowsFile.read(path)) == said
        except UserError:
            refused += 1
        path.write_bytes(whole)
    assert refused > 50
