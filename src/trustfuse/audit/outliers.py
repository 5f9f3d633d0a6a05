"""The odds that a number is a mistake, judged by the rest of its column.

Being rare or large is no sign of one, since a skewed column has such values. The sign is a gap:
mistakes lie further from the other values than the column's own tail explains. In a tail that is
exponential with the scale s, the gap below the k-th highest value is exponential with the mean
s / k. A gap with the p-value p gives the values beyond it the odds `_EVEN_ODDS_P` (1 / p - 1).
"""

import numpy as np
from scipy.special import bdtrc

_EVEN_ODDS_P = 1e-3
_MOST_COLUMNS = 10
"""A wider table shares out the false alarms of this many columns."""
_NEGATIVE_FACTOR, _CODE_FACTOR = 100, 30
"""How much likelier a mistake is if few values are negative, and if it looks like a code: one of
`_MISSING_CODES`, or the only negative value of a column that ends sharply."""
_SHARP_EDGE = 0.5
"""The 1% to 10% range over the 10% to 50% range: 0.8 if Gaussian, and 0.2 if uniform."""
_MISSING_CODES = np.array([sign * (10**digits - 1) for digits in range(2, 8) for sign in (1, -1)])
_MAX_SHARE = 0.15
"""More rows than this beyond a gap are a second mode of the column."""
_MIN_ROWS = 20
_CODE_DIGITS, _ROWS_PER_CODE = 5, 4
_TAIL_ROWS, _EDGE_ROWS = 30, 10
"""How many rows before a gap estimate the tail's scale; fewer show an edge at zero better."""
_MARGIN = 0.25
"""A gap of less than this, in spreads of the column, means nothing however many lie beyond it."""
_SHORT_TAIL = 3
"""The 99% over the 85% distance from the median: 2.2 if Gaussian, and 3.2 if exponential."""
_SKEWED = 0.62
"""That 85% distance in spreads of the column: 0.5 if Gaussian, and 0.7 if exponential."""
_CLASS_P = 1e-4
"""Where the rows beyond a gap share a class with a lower p-value, the gap is that class's."""


def mistake_odds(
    values: np.ndarray, classes: np.ndarray, column_count: int, is_date: bool = False
) -> np.ndarray:
    """For one column's `values`, in which NaN is a blank, and the rows' class numbers."""
    odds, filled = np.zeros(len(values)), np.isfinite(values)
    values, classes = values[filled].astype(float), classes[filled]
    if len(values) < _MIN_ROWS or len(np.unique(values)) < 3:
        return odds
    factors = np.where(np.isin(values, _MISSING_CODES) & (not is_date), _CODE_FACTOR, 1)
    centred = values - np.median(values)
    spread = np.ptp(np.quantile(values, [_MAX_SHARE, 1 - _MAX_SHARE]))
    scaled = centred / (spread or np.quantile(np.abs(centred[centred != 0]), 0.25))
    # Linear among the usual values and logarithmic beyond, so a power law is an exponential tail.
    found = [_gap_odds(np.arcsinh(side), classes, factors, side) for side in (scaled, -scaled)]
    if not is_date:
        found.append(_negative_odds(values))
        if values.min() > 0:
            # A value in too large a unit lies near zero, and is far off only as a logarithm.
            found.append(_gap_odds(-np.log(values), classes, factors, None))
    odds[filled] = np.max(found, axis=0) * _EVEN_ODDS_P * min(1, _MOST_COLUMNS / column_count)
    odds[filled] *= ~code_cells(values)
    return odds


def code_cells(values: np.ndarray) -> np.ndarray:
    """Which cells are codes that were read as numbers, such as postcodes, which have no scale.

    They are long whole numbers that repeat, and have as many digits as nearly all of the column.
    """
    whole = (values >= 10 ** (_CODE_DIGITS - 1)) & (values % 1 == 0)
    digits = np.log10(np.where(whole, values, 1)).astype(int)
    alike = whole & (digits == np.median(digits)) & ~np.isin(values, _MISSING_CODES)
    repeat = len(np.unique(values[alike])) <= alike.sum() / _ROWS_PER_CODE
    return alike & (repeat and alike.sum() > (1 - _MAX_SHARE) * len(values))


def _gap_odds(
    logs: np.ndarray, classes: np.ndarray, factors: np.ndarray, linear: np.ndarray | None
) -> np.ndarray:
    """Each value's highest 1 / p - 1, times the factor, over the gaps that it lies above.

    Where the tail is short, a gap is measured in the `linear` distances from the median.
    """
    order, odds = np.argsort(-logs, kind="stable"), np.zeros(len(logs))
    gaps = -np.diff(logs[order])
    for last in np.flatnonzero(gaps[: int(_MAX_SHARE * len(logs))] > _MARGIN):
        beyond, rest = order[: last + 1], order[last + 1 :]
        factor = factors[beyond[-1]]
        # In a column that is mostly zero, the few other values are its real content.
        is_content = len(beyond) > np.count_nonzero(logs[rest] != logs[rest[len(rest) // 2]])
        if factor == 1 and (is_content or _share_a_class(classes[beyond], classes)):
            continue
        values = linear if linear is not None and _is_short_tail(linear, rest) else logs
        # Equal values count once: rounding, or one code, makes many of them.
        count = int(np.count_nonzero(gaps[: last + 1]))
        gap = values[beyond[-1]] - values[rest[0]] - _MARGIN
        # The logarithms of values that are spread evenly down to zero have a scale of one.
        ratio = _gap_ratio(gap, count, values[rest], _TAIL_ROWS, float(linear is None))
        odds[beyond] = np.maximum(odds[beyond], ratio * factor)
    return odds


def _is_short_tail(distances: np.ndarray, rest: np.ndarray) -> bool:
    usual, far = np.quantile(distances[rest], [0.85, 0.99])
    return bool(far < _SHORT_TAIL * usual and np.quantile(distances, 0.85) < _SKEWED)


def _negative_odds(values: np.ndarray) -> np.ndarray:
    """A few negative values in a column that otherwise ends at zero."""
    negative = values < 0
    if not 0 < negative.mean() <= _MAX_SHARE:
        return np.zeros(len(values))
    rest, below = np.sort(values[~negative]), np.unique(values[negative])
    lowest, low, median = np.quantile(rest, [0.01, 0.1, 0.5])
    ends_sharply = low - lowest <= _SHARP_EDGE * (median - low)
    is_code = len(below) == 1 and ends_sharply
    ratio = _gap_ratio(rest[0] - below[-1], 1, -rest, _EDGE_ROWS)
    return negative * ratio * _NEGATIVE_FACTOR * (_CODE_FACTOR if is_code else 1)


def _gap_ratio(
    gap: float, count: int, rest: np.ndarray, rows: int, least_scale: float = 0
) -> float:
    """1 / p - 1 for a gap with `count` values above it, and the descending `rest` below."""
    steps = -np.diff(rest)
    if not steps.any():
        return 0.0
    spacings = steps[:rows] * (count + 1 + np.arange(len(steps[:rows])))
    # Whole numbers, or a few levels, have no finer scale than the step between them.
    resolution = steps[steps > 0][: max(np.count_nonzero(steps[:rows]), 1)].mean()
    scale = max(spacings.mean(), count * resolution, least_scale)
    # The scale is estimated, so the gap has a Lomax distribution.
    return float(np.expm1(min(rows * np.log1p(count * gap / (rows * scale)), 50)))


def _share_a_class(some: np.ndarray, classes: np.ndarray) -> bool:
    names, counts = np.unique(some, return_counts=True)
    most, share = counts.max(), np.mean(classes == names[counts.argmax()])
    return bool(most > len(some) / 2 and bdtrc(most - 1, len(some), share) < _CLASS_P)
