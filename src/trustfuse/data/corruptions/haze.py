from dataclasses import replace

import numpy as np

from trustfuse.data.corruption import Corruption
from trustfuse.data.views import Pixels

_LIGHT_GREY = 0.75


class Haze(Corruption):
    kinds = ("image", "video")
    rule = "A share of {severity} of the picture is replaced by an even light grey."
    max_severity = 1

    def apply(self, view: Pixels, severity: float, rng: np.random.Generator) -> Pixels:
        return replace(
            view, values=view.values + np.float32(severity) * (_LIGHT_GREY - view.values)
        )
