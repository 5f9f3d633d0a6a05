"""Paired comparisons on clean test rows, from the resamples that the `risk` protocol keeps."""

from collections.abc import Sequence

import numpy as np

from trustfuse.core.bootstrap import ALPHA, ConfidenceInterval
from trustfuse.core.conditions import CLEAN
from trustfuse.evaluate.report.results import Result


def estimate(risk: Result, method: str, less: str | None = None) -> ConfidenceInterval | None:
    """A method's mean score over its seeds, less another's on the same resamples."""
    value, deviations = 0.0, np.zeros(1)
    for name, sign in [(method, 1), *([(less, -1)] if less else [])]:
        stat = risk.stat(name, CLEAN, risk.found["metric"])
        if stat is None:
            return None
        seeds = np.array([block["deviation"] for block in risk.blocks("bootstrap", name)], float)
        value, deviations = value + sign * stat.mean, deviations + sign * seeds.mean(axis=0)
    return ConfidenceInterval.of(value, deviations, risk.found["facts"]["groups"])


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values corrected for their number (Holm, 1979)."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(
        np.take(p_values, order) * np.arange(len(order), 0, -1)
    )
    return corrected.clip(max=1).tolist()


def verdict(gap: ConfidenceInterval, corrected_p: float) -> str:
    if corrected_p < ALPHA:
        return "better" if gap.value > 0 else "worse"
    return "unclear after correction" if gap.p < ALPHA else "no clear difference"
