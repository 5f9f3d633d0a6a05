"""Fixed, generated inputs with the statistics of real ones, for comparing two precisions."""

import numpy as np
from PIL import Image, ImageDraw

PROBE_TEXTS = (
    "Lovely morning",
    "Can't believe we lost in the 89th minute... #gutted see you all next season!",
    "The heart is of normal size. There is a patchy opacity at the left base, and no effusion.",
    "Simmer the onions in butter for ten minutes, add the rice and a ladle of stock, and stir "
    "until it is absorbed. Keep adding stock until the grains are soft but still have some bite, "
    "then take the pan off the heat, fold in the cheese and let it rest before serving.",
)

_SIDE = 256


def probe_pictures(count: int, seed: int = 0) -> list[Image.Image]:
    """Overlapping discs of many sizes, which have the edges and the spectrum of photographs."""
    rng = np.random.default_rng(seed)
    pictures = []
    for _ in range(count):
        picture = Image.new("RGB", (_SIDE, _SIDE), "grey")
        draw = ImageDraw.Draw(picture)
        for radius in np.sort(np.minimum(5 / np.sqrt(rng.random(400)), _SIDE / 2))[::-1]:
            x, y = rng.uniform(0, _SIDE, 2)
            colour = (rng.uniform(30, 225) + rng.uniform(-30, 30, 3)).astype(int).tolist()
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour))
        grainy = np.asarray(picture) + rng.normal(0, 4, (_SIDE, _SIDE, 1))
        pictures.append(Image.fromarray(grainy.clip(0, 255).astype(np.uint8)))
    return pictures


def probe_sound(rate: int, seconds: float, pitch: float) -> np.ndarray:
    """A gliding voice-like tone in syllables, over faint noise."""
    time = np.arange(int(rate * seconds)) / rate
    phase = 2 * np.pi * pitch * (time + 0.03 * np.sin(5 * time))
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    noise = np.random.default_rng(0).normal(0, 0.005, len(time))
    return (0.2 * voice * np.sin(9 * time) ** 2 + noise).astype(np.float32)
