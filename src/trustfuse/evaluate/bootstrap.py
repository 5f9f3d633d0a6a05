"""Resampling whole groups of test rows, the same way for every head, so that comparisons pair."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from trustfuse.core.sampling import capped_rows
from trustfuse.evaluate.metrics import Outcomes

RESAMPLES = 200
"""Enough for a standard error, which is all that the intervals use."""

_MAX_GROUPS = 5_000
_MAX_ROWS = 10_000


class Bootstrap:
    """Past the caps, m of the n groups are resampled and the deviations scaled by sqrt(m / n).

    Large groups are thinned too, which can only widen an interval.
    """

    def __init__(self, ids: np.ndarray, groups: np.ndarray) -> None:
        distinct = np.unique(groups)
        rows = np.flatnonzero(np.isin(groups, distinct[capped_rows(distinct, _MAX_GROUPS, 0)]))
        self.groups = len(distinct)
        self._scale = math.sqrt(min(_MAX_GROUPS / self.groups, 1))
        self._rows = rows[capped_rows(ids[rows], _MAX_ROWS, 0)]
        self._group_of = np.unique(groups[self._rows], return_inverse=True)[1]

    def deviations(self, outcomes: Outcomes, metric: str) -> np.ndarray:
        """How far each resample's score lies from the score of the rows as they are."""
        centre, *scores = (
            Outcomes(outcomes.probs[rows], outcomes.targets[rows]).measure(metric)
            for rows in chain([self._rows], self._resamples())
        )
        return self._scale * (np.array(scores) - centre)

    def _resamples(self) -> Iterator[np.ndarray]:
        generator, count = np.random.default_rng(0), self._group_of.max() + 1
        for _ in range(RESAMPLES):
            times = np.bincount(generator.integers(count, size=count), minlength=count)
            yield np.repeat(self._rows, times[self._group_of])
