import numpy as np

from trustfuse.data.corruption import Corruption
from trustfuse.data.corruptions._signals import random_span


class Stuck(Corruption):
    kinds = ("series",)
    rule = "Every channel holds its reading for one unbroken share of {severity} of the time."
    max_severity = 1

    def apply(self, view: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
        values = view.copy()
        held = values[random_span(len(values), severity, rng)]
        held[:] = held[:1]
        return values
