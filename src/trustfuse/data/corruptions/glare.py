from dataclasses import replace

import numpy as np

from trustfuse.data.corruption import Corruption
from trustfuse.data.views import Pixels


class Glare(Corruption):
    kinds = ("image", "video")
    rule = "A white light, placed at random, fades out over {severity} times the picture's width."

    def apply(self, view: Pixels, severity: float, rng: np.random.Generator) -> Pixels:
        down, across = (np.linspace(0, 1, n) - rng.random() for n in view.values.shape[-3:-1])
        light = np.exp(-2 * (down[:, None] ** 2 + across**2) / max(severity, 1e-6) ** 2)
        lit = view.values + light[..., None].astype(np.float32) * (severity > 0)
        return replace(view, values=lit.clip(0, 1))
