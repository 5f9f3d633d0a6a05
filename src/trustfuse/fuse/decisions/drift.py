"""Whether a batch of rows, as a whole, differs from the validation rows."""

from typing import Self

import numpy as np
from scipy.special import bdtrc, ndtri

from trustfuse.core.latents import Latents
from trustfuse.core.options import Options
from trustfuse.fuse.decisions.ood import OodScorer

MOST_ROWS = 2000
FEWEST_ROWS = 30
_LEVEL = 0.002
# In standard deviations. Many rows make any difference significant, however harmless.
_SMALLEST_SHIFT = 0.2


class Moments(Options):
    """The moments of some columns, over independent rows."""

    count: int
    mean: list[float]
    variance: list[float]

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        mean, variance = values.mean(axis=0, dtype=float), values.var(axis=0, dtype=float)
        return cls(count=len(values), mean=mean.tolist(), variance=variance.tolist())

    def shifted_column(self, other: "Moments") -> int | None:
        """The column whose mean moved most, if by more than chance and by enough to matter."""
        if min(self.count, other.count) < FEWEST_ROWS:
            return None
        # The larger variance keeps one row of a rare kind from counting as a shift.
        deviation = np.sqrt(np.maximum(self.variance, other.variance)).clip(min=1e-3)
        shifts = np.abs(np.subtract(other.mean, self.mean)) / deviation
        chance = -ndtri(_LEVEL / (2 * len(shifts))) * np.sqrt(1 / self.count + 1 / other.count)
        return int(shifts.argmax()) if shifts.max() > max(chance, _SMALLEST_SHIFT) else None


def input_moments(ood_scorer: OodScorer, latents: Latents) -> dict[str, Moments]:
    return {
        name: Moments.of(values[latents.present[name]])
        for name, values in ood_scorer.coordinates(latents).items()
        if latents.present[name].any()
    }


def too_many(flagged: np.ndarray, false_alarms: float) -> bool:
    """Whether these are clearly more flags than clean rows get."""
    count = int(flagged.sum())
    return count > 0 and bdtrc(count - 1, len(flagged), 1.5 * false_alarms) < _LEVEL
