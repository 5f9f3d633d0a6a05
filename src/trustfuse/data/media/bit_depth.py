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
    # Depth cameras mark "no reading" with the top 16-bit value, which would darken all the rest.
    measured = np.isfinite(values) & (values != _SATURATED)
    low = float(values.min(initial=0, where=measured))
    high = float(values.max(initial=0, where=measured))
    if low == 0 and high <= 1:
        return 0, 1
    if low == 0 and high <= 255 and values.ndim == 3:
        return 0, 255  # An ordinary colour picture, held in a wider type.
    return low, high
