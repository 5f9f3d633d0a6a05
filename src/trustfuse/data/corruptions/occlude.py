from dataclasses import replace

import numpy as np

from trustfuse.data.corruption import Corruption
from trustfuse.data.corruptions._signals import random_span
from trustfuse.data.views import Pixels


class Occlude(Corruption):
    kinds = ("image", "video")
    rule = "A grey rectangle, placed at random, covers a share of {severity} of the area."
    max_severity = 1

    def apply(self, view: Pixels, severity: float, rng: np.random.Generator) -> Pixels:
        values = view.values.copy()
        rows, columns = (random_span(side, severity**0.5, rng) for side in values.shape[-3:-1])
        values[..., rows, columns, :] = 0.5
        return replace(view, values=values)
