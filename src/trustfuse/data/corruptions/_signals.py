"""What corruptions of sounds, series, features and cells share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from trustfuse.core.samples import Cells
from trustfuse.data.views import Sound


def on_values(view: Any, change: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Apply `change` to a sound's samples or to an array. Time is the first axis."""
    if isinstance(view, Sound):
        return replace(view, samples=on_values(view.samples, change))
    return change(view).astype(view.dtype, copy=False)


def on_numbers(cells: Cells, change: Callable[[float], float]) -> Cells:
    return tuple(cell if cell is None or isinstance(cell, str) else change(cell) for cell in cells)


def random_span(length: int, share: float, rng: np.random.Generator) -> slice:
    """An unbroken `share` of `length` positions, placed at random."""
    size = round(length * share)
    start = int(rng.integers(length - size + 1))
    return slice(start, start + size)
