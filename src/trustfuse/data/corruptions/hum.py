from dataclasses import replace

import numpy as np

from trustfuse.data.corruption import Corruption
from trustfuse.data.views import Sound

_MAINS_HERTZ, _HARMONICS = 50, 20


class Hum(Corruption):
    kinds = ("audio",)
    rule = "The buzz of the mains is added, {severity} times as loud as the sound."

    def apply(self, view: Sound, severity: float, rng: np.random.Generator) -> Sound:
        phase = 2 * np.pi * (_MAINS_HERTZ * np.arange(len(view.samples)) / view.rate + rng.random())
        buzz = np.sum([np.sin(k * phase) / k for k in range(1, _HARMONICS + 1)], axis=0)
        buzz *= severity * view.samples.std() / max(buzz.std(), 1e-12)
        return replace(view, samples=view.samples + buzz.astype(view.samples.dtype))
