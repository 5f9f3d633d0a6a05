"""Paired comparisons on clean test rows, from the resamples that the `risk` protocol keeps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from trustfuse.core.conditions import CLEAN
from trustfuse.evaluate.report.results import Result

ALPHA = 0.05
_ROUNDING = 1e-6


@dataclass(frozen=True)
class ConfidenceInterval:
    """A score, or a difference of two, with the bootstrap's standard error."""

    value: float
    error: float
    groups: int

    @property
    def margin(self) -> float:
        """Half of the 95% interval."""
        return self.error * float(stdtrit(self.groups - 1, 1 - ALPHA / 2))

    @property
    def p(self) -> float:
        """The two-sided p-value against zero."""
        if self.error > _ROUNDING:
            return float(2 * stdtr(self.groups - 1, -abs(self.value) / self.error))
        # Every group shows the same difference, so a sign test applies.
        return 0.5 ** (self.groups - 1) if abs(self.value) > _ROUNDING else 1


def estimate(risk: Result, method: str, less: str | None = None) -> ConfidenceInterval | None:
    """A method's mean score over its seeds, less another's on the same resamples."""
    value, deviations = 0.0, np.zeros(1)
    for name, sign in [(method, 1), *([(less, -1)] if less else [])]:
        stat = risk.stat(name, CLEAN, risk.found["metric"])
        if stat is None:
            return None
        seeds = np.array([block["deviation"] for block in risk.blocks("bootstrap", name)], float)
        value, deviations = value + sign * stat.mean, deviations + sign * seeds.mean(axis=0)
    deviations, groups = deviations[np.isfinite(deviations)], risk.found["facts"]["groups"]
    if min(groups, len(deviations)) < 2:
        return None
    return ConfidenceInterval(value, float(deviations.std(ddof=1)), groups)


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
