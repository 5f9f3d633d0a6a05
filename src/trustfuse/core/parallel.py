"""Mapping a function over items in threads or forked processes, with the results in order."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import IO, TypeVar

from trustfuse.core.errors import UserError
from trustfuse.core.process import keep_freed_memory

T = TypeVar("T")
R = TypeVar("R")
Handle = TypeVar("Handle")

AHEAD = 2
"""For each worker, how many pieces are under way or waiting to be read."""

_job: Callable[[int], None]
"""Set in each forked process."""


def processors() -> int:
    """Those that this process may use, which under a job scheduler are not all."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    items: Iterable[T], submit: Callable[[T], Handle], result: Callable[[Handle], R], workers: int
) -> Iterator[R]:
    under_way: deque[Handle] = deque()
    for item in items:
        under_way.append(submit(item))
        if len(under_way) >= AHEAD * workers:
            yield result(under_way.popleft())
    while under_way:
        yield result(under_way.popleft())


def threaded_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    initializer: Callable[[], None] | None = None,
) -> Generator[R, None, None]:
    pool = ThreadPoolExecutor(threads, initializer=initializer)
    try:
        yield from in_order(items, lambda item: pool.submit(function, item), Future.result, threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def can_fork() -> bool:
    """Elsewhere forking is unsafe, and a fresh process takes seconds to import torch."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def forked_map(
    function: Callable[[T], R], items: Sequence[T], processes: int
) -> Generator[R, None, None]:
    """Results in order. The processes take one thread each, and end with this generator or us."""
    processes = min(processes, len(items))
    context = multiprocessing.get_context("fork")
    watched, lifeline = context.Pipe(duplex=False)
    slots: list[int] = []

    def job(number: int) -> None:
        with _rewound(slots[number % len(slots)], "wb") as slot:
            pickle.dump(function(items[number]), slot, protocol=5)

    pool = ProcessPoolExecutor(processes, context, _settle, (job, watched, lifeline))
    done = in_order(range(len(items)), lambda n: pool.submit(_run, n), Future.result, processes)
    try:
        with ExitStack() as files, pool, watched, lifeline:
            slots += [files.enter_context(_slot()).fileno() for _ in range(AHEAD * processes)]
            for number, _ in enumerate(done):
                with _rewound(slots[number % len(slots)], "rb") as slot:
                    yield pickle.load(slot)
    except BrokenProcessPool:
        raise UserError(
            "A process of this run was killed, most likely for want of memory. Run it again."
        ) from None


def _settle(job: Callable[[int], None], watched: Connection, lifeline: Connection) -> None:
    global _job
    _job = job
    keep_freed_memory()
    gc.freeze()  # A collection would copy every page of the parent, and might free a GPU's tensor.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)  # The parent's threads hand out the work, and feed any GPU.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # It would wait for the parent's threads.
    lifeline.close()
    threading.Thread(target=lambda: (watched.poll(None), os._exit(0)), daemon=True).start()


def _run(number: int) -> None:
    _job(number)


def _slot() -> IO[bytes]:
    """A nameless file for one result at a time.

    A pipe is ten times slower, and named shared memory needs /dev/shm, which is tiny in Docker.
    """
    if hasattr(os, "memfd_create"):  # Builds of Python for an old C library lack it.
        return os.fdopen(os.memfd_create("trustfuse"), "rb")
    return tempfile.TemporaryFile()


def _rewound(descriptor: int, mode: str) -> IO[bytes]:
    os.lseek(descriptor, 0, os.SEEK_SET)
    return os.fdopen(descriptor, mode, closefd=False)
