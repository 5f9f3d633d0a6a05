"""Mapping a function over items in forked processes, which start at once and see our memory."""

import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import numpy as np

from trustfuse.core.errors import UserError
from trustfuse.core.ordered import AHEAD, in_order

T = TypeVar("T")
R = TypeVar("R")
Receipt = list[slice | bytes]
"""A pickle and its arrays: where each lies in a slot, or itself if it did not fit."""

_SLOT_BYTES = 64 << 20
_job: Callable[[int], Receipt]
"""Set in each forked process."""


def can_fork() -> bool:
    """Elsewhere forking is unsafe, and a fresh process takes seconds to import torch."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def forked_map(
    function: Callable[[T], R], items: Sequence[T], processes: int
) -> Generator[R, None, None]:
    """Results in order. The processes take one thread each, and end with this generator or us."""
    processes = min(processes, len(items))
    slots = [_Slot() for _ in range(min(AHEAD * processes, len(items)))]
    context = multiprocessing.get_context("fork")
    watched, lifeline = context.Pipe(duplex=False)

    def job(number: int) -> Receipt:
        return slots[number % len(slots)].put(function(items[number]))

    pool = ProcessPoolExecutor(processes, context, _settle, (job, watched, lifeline))
    receipts = in_order(range(len(items)), lambda n: pool.submit(_run, n), Future.result, processes)
    try:
        with pool, watched, lifeline:
            for number, receipt in enumerate(receipts):
                yield slots[number % len(slots)].take(receipt)
    except BrokenProcessPool:
        raise UserError(
            "A process of this run was killed, most likely for want of memory. Run it again."
        ) from None


def _settle(job: Callable[[int], Receipt], watched: Connection, lifeline: Connection) -> None:
    global _job
    _job = job
    gc.freeze()  # A collection would copy every page of the parent, and might free a GPU's tensor.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)  # The parent's threads hand out the work, and feed any GPU.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    lifeline.close()
    threading.Thread(target=lambda: (watched.poll(None), os._exit(0)), daemon=True).start()


def _run(number: int) -> Receipt:
    return _job(number)


class _Slot:
    """Shared memory for one result.

    A pipe is ten times slower, and named shared memory needs /dev/shm, which is tiny in Docker.
    """

    def __init__(self) -> None:
        self._memory = np.frombuffer(mmap.mmap(-1, _SLOT_BYTES), np.uint8)

    def put(self, result: object) -> Receipt:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(result, 5, buffer_callback=arrays.append)
        receipt: Receipt = []
        start = 0
        for part in (memoryview(pickled), *(array.raw() for array in arrays)):
            if (end := start + len(part)) > _SLOT_BYTES:
                receipt.append(bytes(part))
                continue
            self._memory[start:end] = part
            receipt.append(slice(start, end))
            start = end
        return receipt

    def take(self, receipt: Receipt) -> Any:
        pickled, *arrays = (
            self._memory[part].copy() if isinstance(part, slice) else bytearray(part)
            for part in receipt
        )
        return pickle.loads(pickled, buffers=arrays)  # type: ignore[arg-type]
