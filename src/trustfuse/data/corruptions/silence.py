from dataclasses import replace

import numpy as np

from trustfuse.data.corruption import Corruption
from trustfuse.data.corruptions._signals import random_span
from trustfuse.data.views import Sound


class Silence(Corruption):
    kinds = ("audio",)
    rule = "One unbroken share of {severity} of the sound, placed at random, is silent."
    max_severity = 1

    def apply(self, view: Sound, severity: float, rng: np.random.Generator) -> Sound:
        samples = view.samples.copy()
        samples[random_span(len(samples), severity, rng)] = 0
        return replace(view, samples=samples)
