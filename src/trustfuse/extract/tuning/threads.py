"""Setting a process up to run one batch on each core."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def cores() -> int:
    """As many as torch would use, so that OMP_NUM_THREADS is honoured."""
    import torch

    return torch.get_num_threads()


def processors() -> int:
    """Those that this process may use, which under a job scheduler are not all."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def sharing_cores(threads: int | None) -> Iterator[Callable[[], None] | None]:
    """Yield what each of `threads` threads must call to take only its share of the cores."""
    if threads is None:
        yield None
        return
    import torch

    total = cores()
    try:
        yield lambda: torch.set_num_threads(max(1, total // threads))
    finally:
        torch.set_num_threads(total)


def keep_freed_memory() -> None:
    """Stop glibc from returning each layer's output to the system and faulting it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)
