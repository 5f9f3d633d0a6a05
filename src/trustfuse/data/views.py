"""A view: one decoded input, sized for its encoder but not yet normalised. Corruptions act here.

A text's view is its string, a numeric row's is its cells, and a series' or a feature vector's is
its array.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Pixels:
    """An image, or the frames of a video."""

    values: np.ndarray
    """(height, width, 3) or (frames, height, width, 3) float32, where 0 is black and 1 is white."""
    std: np.ndarray
    """(3,) what the encoder will divide by, so that noise can be sized in normalised units."""


@dataclass(frozen=True, eq=False)
class BytePixels:
    """`Pixels` as uint8, a quarter of the size. A corruption is given them as `Pixels`."""

    values: np.ndarray
    std: np.ndarray

    def pixels(self) -> Pixels:
        return Pixels(np.divide(self.values, 255, dtype=np.float32, order="C"), self.std)


@dataclass(frozen=True, eq=False)
class Sound:
    samples: np.ndarray
    """(samples,) mono float32, where full scale is 1."""
    rate: int
