import h5py
import numpy as np
import pytest

from support.projects import Sandbox, counts, files_under, flip_a_bit, run
from trustfuse.core.errors import UserError
from trustfuse.pipeline import cache
from trustfuse.pipeline.stages.check import check
from trustfuse.store.dvc.tracking import pointer, tracked_packs
from trustfuse.store.hdf5.export import export_cache
from trustfuse.store.hdf5.restore import import_cache

pytestmark = pytest.mark.slow


def set_width(sandbox, width):
    with sandbox.params() as params:
        params["extract"]["encoders"]["note"]["width"] = width


def test_prune_asks_first_and_keeps_what_a_branch_or_tag_uses(extracted):
    packs = {32: set(extracted.packs)}
    for width, keep_by in ((16, "tag"), (8, None), (4, "branch"), (2, None)):
        known = set(extracted.packs)
        set_width(extracted, width)
        if keep_by:
            extracted.run("dvc", "repro", "extract")
            extracted.commit()
            extracted.run("git", keep_by, f"width-{width}")
        else:
            extracted.extract()
        packs[width] = set(extracted.packs) - known
    (unused,) = packs[8]

    listing = cache.info(extracted.project)
    assert (
        "note: 60 rows of 16 (toy_encoders.TextEncoder encoder, exact), used by width-16" in listing
    )
    assert "60 rows of 8 (toy_encoders.TextEncoder encoder, exact), used by nobody" in listing
    assert "5 packs, 372 rows" in listing

    declined = extracted.run("trustfuse", "cache", "prune", status=1)
    assert f"remove {unused.name}" in declined
    assert len(extracted.packs) == 5
    cache.prune(extracted.project, compact=False, confirm=lambda plan: True)
    assert set(extracted.packs) == set().union(*packs.values()) - {unused}
    for width in (16, 4, 2):
        set_width(extracted, width)
        assert extracted.extract()[0] == 0


def test_compacting_keeps_every_used_row_and_changes_no_index(extracted):
    for first in (60, 70):
        extracted.add_rows(range(first, first + 10))
        extracted.extract()
    extracted.write_table(extracted.read_table()[5:])
    _, used, _ = extracted.extract()
    features, indexes = extracted.features(), files_under(extracted.project.indexes)
    assert (len(extracted.packs), extracted.stored_rows() > used) == (3, True)

    cache.prune(extracted.project, compact=True, confirm=lambda plan: True)
    assert (len(extracted.packs), extracted.stored_rows()) == (1, used)
    assert extracted.extract() == (0, used, 0)
    assert extracted.features() == features
    assert files_under(extracted.project.indexes) == indexes


def test_plain_h5py_reads_an_export(sandbox, tmp_path):
    rows = sandbox.read_table()
    rows[4]["note"] = ""
    sandbox.write_table(rows)
    sandbox.extract()
    export_cache(sandbox.project, tmp_path / "cache.h5")
    features = sandbox.features()
    with h5py.File(tmp_path / "cache.h5") as file:
        ids = file["ids"].asstr()[:]
        assert ids.tolist() == [row["id"] for row in rows]
        assert np.flatnonzero(~file["present/note"][:]).tolist() == [4]
        assert np.isnan(file["latents/note/clean"][4]).all()
        assert file["labels"][:3].tolist() == [2, 1, 0]
        assert file["latents/photo/clean"][9].tobytes() == features["photo", "r9"]
        noisy = file["rows/photo/gaussian:1"][:]
        assert set(file["splits"].asstr()[noisy]) == {"test"}
        for row, values in zip(noisy, file["latents/photo/gaussian:1"], strict=True):
            assert values.tobytes() == features["photo:gaussian:1", ids[row]]


def test_an_import_restores_every_pack_byte_for_byte_and_refuses_a_damaged_file(
    extracted, tmp_path
):
    set_width(extracted, 16)
    extracted.extract()
    extracted.commit()
    path = tmp_path / "cache.h5"
    export_cache(extracted.project, path)
    run(extracted.root, "git", "clone", "--quiet", ".", tmp_path / "mate")
    mate, whole = Sandbox(tmp_path / "mate"), path.read_bytes()

    values = extracted.features()["photo", "r9"]
    for at in (whole.index(values), whole.index(b"classes"), whole.index(b"r59")):
        flip_a_bit(path, (at + 1.5) / len(whole))
        with pytest.raises(UserError, match="is damaged"):
            import_cache(mate.project, path)
        path.write_bytes(whole)
    assert not mate.packs

    assert "Restored 2 packs" in import_cache(mate.project, path)
    for folder in ("extract/pool", "extract/index", "data"):
        assert files_under(mate.root / folder) == files_under(extracted.root / folder)


def test_a_pack_gets_its_pointer_back_only_while_an_index_relies_on_it(extracted):
    (first,) = extracted.packs
    set_width(extracted, 16)
    extracted.extract()
    (second,) = set(extracted.packs) - {first}
    set_width(extracted, 32)
    extracted.extract()
    for pack in (first, second):
        extracted.run("git", "rm", "--quiet", "--force", pointer(pack))
    with pytest.raises(UserError, match="in use but has no pointer"):
        cache.verify(extracted.project, remote=False)
    check(extracted.project)
    assert extracted.extract()[0] == 0
    assert tracked_packs(extracted.project) == [first]


def test_prune_keeps_what_a_stash_uses(extracted):
    set_width(extracted, 16)
    extracted.run("dvc", "repro", "extract")
    extracted.run("git", "stash")
    extracted.extract()
    assert cache.prune(extracted.project, False, lambda plan: True) == "Nothing to prune."


def test_experiments_in_scratch_copies_share_the_pool(extracted):
    with extracted.params() as params:
        params["data"]["inputs"]["photo"]["root"] = str(extracted.media)
    extracted.commit()
    change = "extract.encoders.note.width=16"
    output = extracted.run("dvc", "exp", "run", "extract", "--temp", "-S", f"+{change}")
    assert counts(output)[0] == 60
    set_width(extracted, 16)
    assert extracted.extract()[0] == 0
