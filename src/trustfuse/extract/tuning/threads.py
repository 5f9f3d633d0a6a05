"""Setting a process up to run one batch on each core."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


def cores() -> int:
    """As many as torch would use, so that OMP_NUM_THREADS is honoured."""
    import torch

    return torch.get_num_threads()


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
