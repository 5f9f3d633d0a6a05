"""Giving small fits a core each. Their tensors are too small to gain from threads."""

import torch

from trustfuse.core.forking import can_fork, forked_map

_MOST_FITS_A_CORE = 3


def can_learn_forked() -> bool:
    if not can_fork() or torch.get_num_threads() == 1:
        return False
    return not torch.cuda.is_available() or all(forked_map(_has_gradients, [None], 1))


def processes_for(fits: int) -> int:
    """Fits in one process share work, but uneven turns would leave cores idle at the end."""
    cores = torch.get_num_threads()
    return fits if fits % cores and fits <= _MOST_FITS_A_CORE * cores else cores


def _has_gradients(_: None) -> bool:
    """Beside a GPU, autograd refuses to work in the fork of a process that has already used it."""
    try:
        with torch.enable_grad():
            torch.ones(1, requires_grad=True).sum().backward()
    except RuntimeError:
        return False
    return True
