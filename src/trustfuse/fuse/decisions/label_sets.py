"""Split conformal label sets: the classes whose probability reaches a floor.

This is the least ambiguous set-valued classifier of Sadinle, Lei and Wasserman (JASA 2019).
"""

import math

import numpy as np

from trustfuse.core.predictions import true_mask
from trustfuse.fuse.decisions.design_effect import worth_in_tail
from trustfuse.fuse.decisions.settings import DecisionSettings

# Keeps 10 * (1 - 0.9) from counting as less than one.
_ROUNDING = 1e-9


def rows_to_cover(coverage: float) -> int:
    """With fewer independent rows than this, a set must hold every class."""
    return math.ceil(coverage / (1 - coverage) - _ROUNDING)


def floors(
    probs: np.ndarray, targets: np.ndarray, groups: np.ndarray, settings: DecisionSettings
) -> np.ndarray:
    """One floor, or one for each class, from labelled held-out rows."""
    true = true_mask(targets, probs.shape[1])
    overall = _floor(np.where(true, probs, 1.0).min(axis=1), groups, settings)
    if not settings.per_class_coverage:
        return np.array([overall])
    columns = zip(probs.T, true.T, strict=True)
    own = np.array([_floor(p[has], groups[has], settings) for p, has in columns])
    # Covering each label does not cover all of a row's labels at once.
    return np.minimum(own, overall) if targets.ndim == 2 else own


def _floor(of_truth: np.ndarray, groups: np.ndarray, settings: DecisionSettings) -> float:
    """A new row falls below the k-th lowest of n independent rows with chance at most k / (n + 1).

    Grouped rows take the same quantile as the independent rows that they are worth.
    """
    missed = 1 - settings.coverage
    worth = worth_in_tail(-of_truth, missed, groups, 1 - settings.confidence)
    below = (worth + 1) * missed - 1 + _ROUNDING
    if below < 0 or not worth:
        return 0.0
    place = min(math.floor(below * len(of_truth) / worth), len(of_truth) - 1)
    return float(np.partition(of_truth, place)[place])
