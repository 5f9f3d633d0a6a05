"""Whether small fits can take a core each. Their tensors are too small to gain from threads."""

import torch

from trustfuse.core.forking import can_fork, forked_map


def can_learn_forked() -> bool:
    if not can_fork() or torch.get_num_threads() == 1:
        return False
    return not torch.cuda.is_available() or all(forked_map(_has_gradients, [None], 1))


def _has_gradients(_: None) -> bool:
    """Beside a GPU, autograd refuses to work in the fork of a process that has already used it."""
    try:
        with torch.enable_grad():
            torch.ones(1, requires_grad=True).sum().backward()
    except RuntimeError:
        return False
    return True
