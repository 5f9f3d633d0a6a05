import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from support.media import clip_bytes
from trustfuse.core.errors import UserError
from trustfuse.core.parallel import can_fork, forked_map
from trustfuse.core.samples import Source
from trustfuse.data.media.videos import read_frames

pytestmark = pytest.mark.skipif(not can_fork(), reason="only Linux forks")


@pytest.mark.parametrize("in_memory", [True, False])
def test_results_keep_their_order_and_values(in_memory, monkeypatch):
    if not in_memory:
        monkeypatch.delattr(os, "memfd_create", raising=False)

    def arrays(number):
        time.sleep(0.002 * (number % 3))
        return np.full(5 * number, number), np.arange(number)

    numbers = np.random.default_rng(0).integers(2000, size=40).tolist()
    found = list(forked_map(arrays, numbers, 3))
    for number, (full, counted) in zip(numbers, found, strict=True):
        assert (full.tolist(), counted.tolist()) == ([number] * 5 * number, list(range(number)))
        assert full.flags.writeable


def test_a_killed_process_is_reported():
    with pytest.raises(UserError, match="was killed"):
        list(forked_map(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(4), 2))


def test_stopping_early_waits_for_no_work():
    before = set(multiprocessing.active_children())
    results = forked_map(lambda seconds: time.sleep(seconds), [0, 3600, 3600, 3600, 3600], 2)
    next(results)
    results.close()
    assert set(multiprocessing.active_children()) <= before


def test_the_processes_die_with_their_parent():
    script = (
        "import time; from trustfuse.core.parallel import forked_map\n"
        "for _ in forked_map(time.sleep, [0, 3600, 3600], 2): print(flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        assert len(psutil.Process(parent.pid).children()) == 2
        parent.kill()
        # The pipe ends only once every process that shares it has.
        assert parent.communicate(timeout=60)[0] == b""


def test_a_fork_decodes_video_after_its_parent_has():
    clip = Source(value=clip_bytes("mp4", [np.full((256, 256, 3), 99, np.uint8)] * 2))
    expected = read_frames(clip, 2, np.asarray)

    def decode(source):
        signal.alarm(60)  # A deadlock must fail, not hang.
        return read_frames(source, 2, np.asarray)

    np.testing.assert_array_equal(*forked_map(decode, [clip], 1), expected)
