"""Limits on the damage and mismatch scores that, all together, few clean rows pass."""

from collections.abc import Mapping

import numpy as np
from scipy.special import bdtr

from trustfuse.fuse.decisions.design_effect import worth_in_tail
from trustfuse.fuse.decisions.settings import DecisionSettings

MISMATCH = "mismatch"
DAMAGE = "damage:"
"""With a modality's name after it, a key of `Prediction.details`. Higher is more damaged."""
INPUT_MISMATCH = "odd:"
"""Likewise. Higher if this input is the one that does not match the others."""

_TAIL = 0.2
# A score must not pass its limit by the rounding of another batch size alone.
_SLACK = 1e-5


def limits(
    scores: Mapping[str, np.ndarray], groups: np.ndarray, settings: DecisionSettings
) -> dict[str, float]:
    """For each score, the value above which a row is flagged; none if the rows are too few.

    Each score is measured in the mean length of its own upper tail, so that all share the false
    alarms whatever their units. One order statistic of the rows' worst scores then limits all.
    """
    if not scores or not _rank(len(groups), settings):
        return {}
    values = np.array(list(scores.values()), np.float64)
    origin = np.quantile(values, 1 - max(_TAIL, 2 * settings.false_alarms), axis=1, keepdims=True)
    slack = _SLACK * (1 + np.abs(origin))
    excess = np.maximum(values - origin, 0)
    total, count = excess.sum(axis=1, keepdims=True), (excess > 0).sum(axis=1, keepdims=True)
    # A new row does not affect the unit, so these are each measured without their own.
    others = (total - excess) / np.maximum(count - 1, 1)
    worst = (excess / np.maximum(others, slack)).max(axis=0)
    unit = np.maximum(total / np.maximum(count, 1), slack)
    worth = round(worth_in_tail(worst, settings.false_alarms, groups, 1 - settings.confidence))
    if not (rank := _rank(worth, settings)):
        return {}
    # Grouped rows take the same quantile as the independent rows that they are worth.
    found = origin + unit * np.sort(worst)[-1 - (rank - 1) * len(worst) // worth] + slack
    return dict(zip(scores, found[:, 0].tolist(), strict=True))


def _rank(count: int, settings: DecisionSettings) -> int:
    """The most that k can be if the k-th highest of independent rows is to keep the false alarms.

    Rows too few for the asked confidence may still keep them on average, with k = 1.
    """
    chances = bdtr(np.arange(count), count, settings.false_alarms)
    sure = int(np.count_nonzero(chances <= 1 - settings.confidence))
    return max(sure, int((count + 1) * settings.false_alarms >= 1))
