"""The lowest confidence at which the error among accepted rows is provably within a limit.

Learn then Test (Angelopoulos et al., 2021) with exact binomial tests in a fixed sequence: go from
strict thresholds to loose ones, and stop at the first that the calibration rows cannot prove.
The first threshold whose true error is too high passes with probability at most 1 - confidence,
and no later one is reached without it. That holds for any sequence made without the calibration
labels, so validation rows choose it.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrin, ndtri

from trustfuse.fuse.decisions.settings import DecisionSettings

_ROWS_PER_STEP = 5
_STEPS = (8, 64)
_PRIOR_ROWS = 0.5


class ConfidenceAndErrors(NamedTuple):
    """Independent rows."""

    confidence: np.ndarray
    wrong: np.ndarray


def rows_to_accept(settings: DecisionSettings) -> int:
    """The fewest accepted calibration rows that can prove the limit, and only if all are right."""
    return math.ceil(_rows_needed(0, settings)[0])


def accept_threshold(
    validation: ConfidenceAndErrors, calibration: ConfidenceAndErrors, settings: DecisionSettings
) -> float | None:
    """Accept rows that are at least this confident. None if no threshold could be proven."""
    count = len(calibration.wrong)
    if count < rows_to_accept(settings):
        return None
    thresholds = _candidates(validation.confidence, count)
    start = _best_start(_counts(validation, thresholds), count, settings)
    right, wrong = _counts(calibration, thresholds).cumsum(axis=1)
    passes = _proven(right, wrong, settings)[start:]
    reached = int(np.logical_and.accumulate(passes).sum())
    return float(thresholds[start + reached - 1]) if reached else None


def _candidates(confidence: np.ndarray, count: int) -> np.ndarray:
    """Falling thresholds, equal shares of validation rows apart. The last accepts every row."""
    steps = int(np.clip(count // _ROWS_PER_STEP, *_STEPS))
    inner = np.quantile(confidence, np.arange(1, steps) / steps) if len(confidence) else []
    return np.unique(np.r_[0.0, inner])[::-1]


def _counts(rows: ConfidenceAndErrors, thresholds: np.ndarray) -> np.ndarray:
    """(2, thresholds): the right and the wrong rows that each threshold is the first to accept."""
    step = np.searchsorted(-thresholds, -rows.confidence)
    return np.array([np.bincount(step[rows.wrong == w], minlength=len(thresholds)) for w in (0, 1)])


def _proven(right: np.ndarray, wrong: np.ndarray, settings: DecisionSettings) -> np.ndarray:
    """Whether so few errors would be unlikely if their true rate were at the limit."""
    return right + wrong >= _rows_needed(int(wrong.max()), settings)[wrong]


def _rows_needed(most_errors: int, settings: DecisionSettings) -> np.ndarray:
    """For 0, 1, ... errors, the rows at which their binomial tail falls to 1 - confidence."""
    return bdtrin(np.arange(most_errors + 1), 1 - settings.confidence, settings.max_error)


def _best_start(counts: np.ndarray, count: int, settings: DecisionSettings) -> int:
    """The threshold with the widest margin on calibration rows that are like the validation rows.

    Too strict a start has too few rows to prove anything, and too loose a one has too many errors.
    """
    prior = np.array([[1 - settings.max_error], [settings.max_error]]) * _PRIOR_ROWS
    right, wrong = (counts + prior).cumsum(axis=1)
    seen, rate = right + wrong, wrong / (right + wrong)
    rows, limit = count * seen / seen[-1], settings.max_error
    # The errors that the test allows, less those to expect, by the normal approximation with its
    # half-row correction. The spread counts the chance in both samples.
    allowed = rows * limit - ndtri(settings.confidence) * np.sqrt(rows * limit * (1 - limit))
    spread = np.sqrt(rows * rate * (1 - rate) * (1 + rows / seen))
    return int(((allowed - 0.5 - rows * rate) / spread).argmax())
