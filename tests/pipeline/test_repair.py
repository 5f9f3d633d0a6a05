import shutil

import pytest
import s3fs

from support.projects import Sandbox, files_under, flip_a_bit, run
from trustfuse.core.errors import UserError
from trustfuse.pipeline import cache
from trustfuse.pipeline.stages.prepare import prepare
from trustfuse.store.dvc.integrity import local_md5
from trustfuse.store.dvc.tracking import dvc_repo, pointer
from trustfuse.store.packs.pack import REPAIR

pytestmark = pytest.mark.slow


def rewrite(path, keep):
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[:keep])


FAULTS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: rewrite(path, 0),
    "truncated": lambda path: rewrite(path, -9),
    "flipped": flip_a_bit,
}


def a_chunk(sandbox):
    return max(sandbox.packs[0].glob("*/values/c/0/0"), key=lambda path: path.stat().st_size)


def object_of(path, store):
    md5 = local_md5(path)
    return store / "files" / "md5" / md5[:2] / md5[2:]


def push(sandbox):
    with dvc_repo(sandbox.project) as repo:
        repo.push()


def share(sandbox, remote):
    with dvc_repo(sandbox.project) as repo, repo.config.edit() as config:
        config["remote"]["features"] = {"url": str(remote)}
        config["core"]["remote"] = "features"
    sandbox.commit()
    push(sandbox)


def teammate(sandbox, folder):
    """A clone with the indexes, but no packs and no media."""
    run(sandbox.root, "git", "clone", "--quiet", ".", folder / "project")
    mate = Sandbox(folder / "project")
    shutil.copytree(sandbox.project.indexes, mate.project.indexes)
    return mate


def repair(sandbox, confirm=lambda plan: True):
    return "\n".join(cache.repair(sandbox.project, confirm))


def assert_refused(action, pack):
    with pytest.raises(UserError) as refusal:
        action()
    assert pack.name in str(refusal.value)
    assert "trustfuse cache repair" in str(refusal.value)


def test_a_stage_stops_at_a_damaged_pack_and_the_named_repair_works(extracted):
    flip_a_bit(a_chunk(extracted))
    output = extracted.run("trustfuse", "train", "concat", status=2)
    assert f"The pack {extracted.packs[0].name} is damaged" in output
    assert REPAIR in output
    assert "Traceback" not in output
    assert "Repaired" in extracted.run("trustfuse", "cache", "repair")
    assert "1 packs verified" in extracted.run("trustfuse", "cache", "verify")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_pool_is_repaired_from_dvcs_cache(extracted, fault):
    before, (pack,) = extracted.features(), extracted.packs
    FAULTS[fault](a_chunk(extracted))
    assert_refused(extracted.features, pack)
    assert_refused(lambda: cache.verify(extracted.project, remote=False), pack)
    repair(extracted)
    assert extracted.features() == before


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_remote_stops_a_teammate_until_someone_repairs_it(extracted, tmp_path, fault):
    share(extracted, tmp_path / "remote")
    (pack,) = extracted.packs
    FAULTS[fault](object_of(a_chunk(extracted), tmp_path / "remote"))
    mate = teammate(extracted, tmp_path / "mate")
    assert_refused(mate.features, pack)
    before = files_under(tmp_path / "remote")
    with pytest.raises(UserError, match="Ask a teammate"):
        repair(mate)
    assert files_under(tmp_path / "remote") == before

    assert "verified" in cache.verify(extracted.project, remote=False)
    repair(extracted)
    push(extracted)
    assert "verified" in cache.verify(extracted.project, remote=True)
    repair(mate)
    assert mate.features() == extracted.features()


def test_a_damaged_object_on_s3_is_found_and_replaced(extracted, tmp_path, bucket):
    share(extracted, bucket.url)
    key = f"{bucket.url}/{object_of(a_chunk(extracted), tmp_path).relative_to(tmp_path)}"
    bucket.fs.pipe(key, bucket.fs.cat(key)[::-1])
    assert_refused(lambda: cache.verify(extracted.project, remote=True), extracted.packs[0])
    assert "Overwrote" in repair(extracted)
    assert teammate(extracted, tmp_path / "mate").features() == extracted.features()


def test_with_no_good_copy_only_the_lost_pack_is_encoded_again(extracted, tmp_path):
    chunk, (pack,) = a_chunk(extracted), extracted.packs
    extracted.add_rows(range(60, 70))
    added = extracted.extract()[0]
    share(extracted, tmp_path / "remote")
    before = extracted.features()
    for store in (tmp_path / "remote", extracted.root / ".dvc" / "cache"):
        flip_a_bit(object_of(chunk, store))
    flip_a_bit(chunk)

    assert f"{pack.name} has no good copy" in repair(extracted)
    assert extracted.extract() == (132, added, 0)
    extracted.commit()
    push(extracted)
    assert "verified" in cache.verify(extracted.project, remote=True)
    assert teammate(extracted, tmp_path / "mate").features() == before


def test_rows_of_a_pack_that_was_never_pushed_are_not_encoded_again_unasked(extracted, tmp_path):
    mate = teammate(extracted, tmp_path / "mate")
    shutil.copytree(extracted.media, mate.media)
    assert_refused(mate.extract, extracted.packs[0])
    repair(mate)
    assert mate.extract() == (132, 0, 0)


def test_a_damaged_index_is_refused_and_rebuilt_without_encoding(extracted):
    before = extracted.features()
    flip_a_bit(extracted.project.index_file("train"), at=0.3)
    with pytest.raises(UserError, match=r"train\.parquet is damaged"):
        extracted.features()
    repair(extracted)
    assert extracted.extract()[0] == 0
    assert extracted.features() == before


def test_a_damaged_staged_pack_is_encoded_again(sandbox):
    prepare(sandbox.project)
    sandbox.run("trustfuse", "extract", "--shard", "0/2")
    flip_a_bit(next(sandbox.project.staging.glob("*.zarr/*/values/c/0/0")))
    assert sandbox.extract() == (132, 0, 0)


def test_verify_never_vouches_for_a_remote_that_lacks_the_packs(extracted, tmp_path):
    with pytest.raises(UserError, match="no default remote"):
        cache.verify(extracted.project, remote=True)
    share(extracted, tmp_path / "remote")
    extracted.add_rows([60])
    extracted.extract()
    with pytest.raises(UserError, match=r"does not hold extract/pool/\w+\.zarr\. Run `dvc push`"):
        cache.verify(extracted.project, remote=True)


def test_an_unmounted_remote_is_not_taken_for_a_lost_pack(extracted, tmp_path):
    share(extracted, tmp_path / "remote")
    mate = teammate(extracted, tmp_path / "mate")
    shutil.copytree(extracted.media, mate.media)
    unmounted = (tmp_path / "remote").rename(tmp_path / "unmounted")
    with pytest.raises(UserError, match="the remote looks empty"):
        repair(mate)
    unmounted.rename(tmp_path / "remote")
    assert mate.extract()[0] == 0


def test_a_refused_request_deletes_nothing_from_the_remote(
    extracted, tmp_path, bucket, monkeypatch
):
    share(extracted, bucket.url)
    mate, before = teammate(extracted, tmp_path / "mate"), bucket.fs.find(bucket.url)
    refused, info = local_md5(a_chunk(extracted))[2:], s3fs.S3FileSystem._info

    async def refusing(self, path, *arguments, **options):
        if path.endswith(refused):
            raise PermissionError("Forbidden")
        return await info(self, path, *arguments, **options)

    s3fs.S3FileSystem.clear_instance_cache()
    monkeypatch.setattr(s3fs.S3FileSystem, "_info", refusing)
    with pytest.raises(UserError, match="Forbidden"):
        repair(mate)
    monkeypatch.undo()
    s3fs.S3FileSystem.clear_instance_cache()
    assert bucket.fs.find(bucket.url) == before


def test_a_damaged_pack_without_a_pointer_is_never_handed_to_dvc(extracted):
    (pack,) = extracted.packs
    pointer(pack).unlink()
    flip_a_bit(a_chunk(extracted))
    assert_refused(extracted.extract, pack)
    assert not pointer(pack).exists()
    repair(extracted)
    assert extracted.extract() == (132, 0, 0)


def test_without_a_terminal_or_yes_only_what_destroys_nothing_shared_is_done(extracted, tmp_path):
    remote = tmp_path / "remote"
    share(extracted, remote)
    whole, chunk = files_under(remote), a_chunk(extracted)
    damaged, missing = (object_of(f, remote) for f in (chunk, extracted.packs[0] / "zarr.json"))
    flip_a_bit(damaged)
    flip_a_bit(chunk)
    missing.unlink()
    left = whole | {damaged.relative_to(remote): damaged.read_bytes()}

    output = extracted.run("trustfuse", "cache", "repair")
    assert f"overwrite {damaged}" in output and "cache repair --yes" in output
    assert "Repaired" in output and "Uploaded" in output
    assert files_under(remote) == left
    assert "verified" in cache.verify(extracted.project, remote=False)

    assert f"Overwrote {damaged}" in extracted.run("trustfuse", "cache", "repair", "--yes")
    assert files_under(remote) == whole


@pytest.mark.parametrize("agreed", [True, False])
def test_the_remote_loses_just_the_files_that_were_shown_and_agreed(extracted, tmp_path, agreed):
    remote, chunk, plans = tmp_path / "remote", a_chunk(extracted), []
    share(extracted, remote)
    for path in (object_of(chunk, remote), object_of(chunk, extracted.root / ".dvc/cache"), chunk):
        flip_a_bit(path)
    before = files_under(remote)
    said = repair(extracted, lambda plan: plans.append(plan) or agreed)
    shown = {path for path in before if f"delete {remote / path} " in plans[0]}
    reported = {path for path in before if f"Deleted {remote / path} " in said}
    assert len(shown) == 2
    assert before.keys() - files_under(remote).keys() == reported == (shown if agreed else set())

    extracted.extract()
    repair(extracted)
    push(extracted)
    assert "verified" in cache.verify(extracted.project, remote=True)


def test_a_file_that_a_teammate_repairs_while_we_are_asked_is_not_deleted(extracted, tmp_path):
    remote, chunk = tmp_path / "remote", a_chunk(extracted)
    share(extracted, remote)
    whole, shared, good = files_under(remote), object_of(chunk, remote), chunk.read_bytes()
    for path in (shared, object_of(chunk, extracted.root / ".dvc/cache"), chunk):
        flip_a_bit(path)
    assert "changed meanwhile" in repair(extracted, lambda plan: shared.write_bytes(good) > 0)
    assert files_under(remote) == whole


def test_an_intact_pack_is_kept_when_dvcs_cache_is_gone(extracted):
    shutil.rmtree(extracted.root / ".dvc" / "cache")
    assert "back in DVC's cache" in repair(extracted)
    shutil.rmtree(extracted.packs[0])
    assert extracted.extract()[0] == 0


POINTER_FAULTS = {
    "empty": lambda text: "",
    "cut in the hash": lambda text: text[:25],
    "cut in the path": lambda text: text[:-9],
    "conflicted": lambda text: f"<<<<<<< HEAD\n{text}=======\n{text}>>>>>>> theirs\n",
}


@pytest.mark.parametrize("pack_here", [True, False])
@pytest.mark.parametrize("fault", POINTER_FAULTS)
def test_a_damaged_pointer_fails_verify_and_comes_back_from_git(
    extracted, tmp_path, fault, pack_here
):
    share(extracted, tmp_path / "remote")
    (pack,) = extracted.packs
    text = pointer(pack).read_text()
    pointer(pack).write_text(POINTER_FAULTS[fault](text))
    extracted.commit()
    if not pack_here:
        shutil.rmtree(pack)
    assert_refused(lambda: cache.verify(extracted.project, remote=True), pack)
    assert "from git" in repair(extracted)
    assert pointer(pack).read_text() == text
    assert "1 packs verified" in cache.verify(extracted.project, remote=True)


@pytest.mark.parametrize("pack_here", [True, False])
def test_an_empty_pointer_that_git_never_saw_is_written_again_or_removed(sandbox, pack_here):
    sandbox.extract()
    (pack,) = sandbox.packs
    sandbox.run("git", "rm", "--cached", "--force", pointer(pack))
    pointer(pack).write_text("")
    if not pack_here:
        shutil.rmtree(pack)
    repair(sandbox)
    assert pointer(pack).exists() == pack_here
    assert sandbox.extract()[0] == (0 if pack_here else 132)
