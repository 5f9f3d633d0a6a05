"""Split conformal label sets: the classes whose probability reaches a floor.

This is the least ambiguous set-valued classifier of Sadinle, Lei and Wasserman (JASA 2019).
"""

import math

import numpy as np

from trustfuse.core.predictions import true_mask
from trustfuse.fuse.decisions.settings import DecisionSettings

# Keeps 10 * (1 - 0.9) from counting as less than one.
_ROUNDING = 1e-9


def rows_to_cover(coverage: float) -> int:
    """With fewer calibration rows than this, a set must hold every class."""
    return math.ceil(coverage / (1 - coverage) - _ROUNDING)


def floors(probs: np.ndarray, targets: np.ndarray, settings: DecisionSettings) -> np.ndarray:
    """One floor, or one for each class, from labelled calibration rows."""
    true = true_mask(targets, probs.shape[1])
    overall = _floor(np.where(true, probs, 1.0).min(axis=1), settings.coverage)
    if not settings.per_class_coverage:
        return np.array([overall])
    own = np.array([_floor(p[t], settings.coverage) for p, t in zip(probs.T, true.T, strict=True)])
    # Covering each label does not cover all of a row's labels at once.
    return np.minimum(own, overall) if targets.ndim == 2 else own


def _floor(of_truth: np.ndarray, coverage: float) -> float:
    """A new row falls below the k-th lowest of n with probability at most k / (n + 1)."""
    rank = min(math.floor((len(of_truth) + 1) * (1 - coverage) + _ROUNDING), len(of_truth))
    return float(np.partition(of_truth, rank - 1)[rank - 1]) if rank else 0.0
