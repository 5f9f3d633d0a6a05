import os
import random
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from dvc.lock import make_lock

from support.projects import counts
from trustfuse.pipeline import cache
from trustfuse.pipeline.stages.prepare import prepare
from trustfuse.store.dvc.recovery import recover
from trustfuse.store.dvc.tracking import tracked_packs

pytestmark = pytest.mark.slow

SLOW = {"TOY_DELAY": "0.01"}


def start(sandbox, *arguments, **options):
    return subprocess.Popen(
        ["trustfuse", "extract", *arguments],
        cwd=sandbox.root,
        env={**os.environ, **SLOW},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def wait_for(condition, process):
    while not condition() and process.poll() is None:
        time.sleep(0.002)


def encoded(events):
    return sum(int(event[1]) for event in events if event[0] == "encode")


def assert_as_if_unbroken(sandbox, folder):
    unbroken = sandbox.copy_to(folder)
    unbroken.run("git", "clean", "-dfxq", "extract/pool", "extract/staging", "extract/index")
    unbroken.run("git", "rm", "-rfq", "--ignore-unmatch", "extract/pool")
    total, reused, _ = unbroken.extract()
    assert reused == 0
    assert sandbox.features() == unbroken.features()
    assert sandbox.stored_rows() == total
    assert "verified" in cache.verify(sandbox.project, remote=False)
    pointers = sandbox.run("git", "ls-files", "extract/pool").split()
    assert pointers == [f"extract/pool/{pack.name}.dvc" for pack in sandbox.packs]


def test_twenty_kills_at_random_moments_lose_nothing_and_change_nothing(sandbox, tmp_path):
    log = tmp_path / "toy.log"

    def begin():
        log.unlink(missing_ok=True)
        prepare(sandbox.project)
        process = start(sandbox)
        wait_for(log.exists, process)
        return process

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOY_LOG", str(log))
        process, began = begin(), time.monotonic()
        assert process.wait() == 0
        # From the first input to the exit: encoding, merging, `dvc add` and the indexes.
        span = time.monotonic() - began
        moments, kills, rows = random.Random(0), 0, 60
        while kills < 20:
            sandbox.add_rows(range(rows, rows := rows + 30))
            process = begin()
            time.sleep(moments.uniform(0, span))
            process.kill()
            status = process.wait()
            assert status in (0, -signal.SIGKILL), process.stdout.read()
            kills += status != 0
    sandbox.extract()
    assert_as_if_unbroken(sandbox, tmp_path / "unbroken")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_next_run_starts_from_the_rows_already_saved(sandbox, toy_log, tmp_path, stop):
    sandbox.add_rows(range(60, 600))
    prepare(sandbox.project)
    process = start(sandbox, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: len(list(sandbox.project.staging.glob("*.zarr"))) >= 2, process)
    process.send_signal(stop)
    assert process.wait() != 0
    assert "Traceback" not in process.stdout.read()
    before = encoded(toy_log())
    again, reused, _ = sandbox.extract()
    assert 0 < reused <= before
    assert encoded(toy_log()) == again > 0
    assert_as_if_unbroken(sandbox, tmp_path / "unbroken")


@pytest.mark.parametrize("largest_file", [1_000, 60_000])
def test_a_write_that_fails_for_space_is_reported_and_harms_nothing(
    sandbox, tmp_path, largest_file
):
    """The small limit stops the first staged rows; the large one, their merging into a pack."""
    sandbox.add_rows(range(60, 400))
    for picture in sandbox.media.iterdir():
        os.utime(picture, (1e9, 1e9))
    prepare(sandbox.project)
    limit = (largest_file, largest_file)
    process = start(sandbox, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    output = process.communicate()[0]
    assert process.returncode == 2, output
    assert "Free some disk space" in output
    assert not sandbox.packs
    sandbox.extract()
    assert_as_if_unbroken(sandbox, tmp_path / "unbroken")


def test_two_runs_at_once_encode_each_input_once(sandbox, toy_log, tmp_path):
    prepare(sandbox.project)
    outputs = [process.communicate()[0] for process in [start(sandbox), start(sandbox)]]
    assert sorted(map(counts, outputs)) == [(0, 132, 0), (132, 0, 0)]
    assert encoded(toy_log()) == 132
    assert_as_if_unbroken(sandbox, tmp_path / "unbroken")


@pytest.mark.parametrize("shards", [("0/3", "1/3", "2/3"), ("1/2", "2/2")])
def test_shards_share_the_work_and_a_plain_run_gathers_it(sandbox, tmp_path, shards):
    prepare(sandbox.project)
    outputs = [job.communicate()[0] for job in [start(sandbox, "--shard", s) for s in shards]]
    shares = [counts(output)[0] for output in outputs]
    assert sum(shares) == 132
    assert min(shares) > 0
    assert not sandbox.packs
    assert sandbox.extract() == (0, 132, 0)
    assert len(sandbox.packs) == 1
    assert_as_if_unbroken(sandbox, tmp_path / "unbroken")


@pytest.mark.parametrize("left", ["", '{"write": {"data/rows'])
def test_an_unfinished_list_of_locks_does_not_stop_the_next_extraction(sandbox, left):
    (sandbox.root / ".dvc" / "tmp" / "rwlock").write_text(left)
    sandbox.extract()
    assert len(tracked_packs(sandbox.project)) == 1


def test_the_documented_command_lets_dvc_run_after_a_kill(sandbox):
    (sandbox.root / ".dvc" / "tmp" / "rwlock").write_text("")
    assert "RWLock-file" in sandbox.run("dvc", "repro", "check", status=255)
    assert "Removed .dvc/tmp/rwlock" in sandbox.run("trustfuse", "cache", "recover")
    sandbox.run("dvc", "repro", "check")


def test_a_list_of_locks_that_a_live_process_is_writing_is_left_alone(sandbox):
    locks = sandbox.root / ".dvc" / "tmp" / "rwlock"
    with ThreadPoolExecutor(1) as thread:
        with make_lock(f"{locks}.lock"):
            locks.write_text("")
            recovering = thread.submit(recover, sandbox.project)
            time.sleep(1)
            assert locks.exists()
            locks.write_text("{}")
        assert recovering.result() == []
    assert locks.read_text() == "{}"
