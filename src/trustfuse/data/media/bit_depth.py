"""Bringing depth maps, X-rays and other pictures of more than 8 bits down to 8."""

import numpy as np

ValueRange = tuple[float, float] | None

_SATURATED = 65535
_VALUES_AT_ONCE = 1 << 22


def to_bytes(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Map `value_range` to 0-255, or without one, zero to black and the peak to white.

    8-bit values are left alone, and NaN is black.
    """
    if values.dtype == np.uint8:
        return values
    low, high = value_range or _own_range(values)
    levels = np.empty(values.shape, np.uint8)
    step = max(1, _VALUES_AT_ONCE // values[0].size)
    for top in range(0, len(values), step):
        scaled = (values[top : top + step].astype(np.float32) - low) * (255 / (high - low))
        levels[top : top + step] = np.nan_to_num(scaled, copy=False).clip(0, 255).round()
    return levels


def _own_range(values: np.ndarray) -> tuple[float, float]:
    return (0, _SATURATED) if has_true_white(values) else _unsaturated_range(values)


def has_true_white(values: np.ndarray) -> bool:
    """Whether 65,535 occurs and means white. To a depth camera it means "no reading".

    A depth map is grey, is mostly readings, and holds both near and far ones.
    """
    if values.dtype.str[1:] != "u2" or values.max() < _SATURATED:
        return False
    rest = values != _SATURATED
    if values.ndim == 3 or 2 * np.count_nonzero(rest) <= values.size:
        return True
    readings = values[rest & (values > 0)]
    return not readings.size or readings.min() > readings.max() / 2


def _unsaturated_range(values: np.ndarray) -> tuple[float, float]:
    """The range without 65,535, which would darken all the readings of a depth map."""
    measured = np.isfinite(values) & (values != _SATURATED)
    low = float(values.min(initial=0, where=measured))
    high = float(values.max(initial=0, where=measured))
    if low == 0 and high <= 1:
        return 0, 1
    if low == 0 and high <= 255 and values.ndim == 3:
        return 0, 255  # An ordinary colour picture, held in a wider type.
    return low, high
