"""A dataset and an encoder that cost next to nothing, for timing all that comes after them."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from trustfuse.core.samples import Kind, Sample, Samples, Source
from trustfuse.data.dataset import Dataset
from trustfuse.extract.encoder import Encoder, Network
from trustfuse.extract.runtime.devices import Device

CLASSES = 300


class Numbered(Dataset):
    rows: int

    @property
    def modalities(self) -> Mapping[str, Kind]:
        return {"wide": "text", "narrow": "text"}

    def read(self, base: Path) -> Samples:
        def row(number: int) -> Sample:
            text = (Source(value=str(number)),)
            return Sample(str(number), {"wide": text, "narrow": text}, (f"c{number % CLASSES}",))

        return Samples(self.modalities, [row(number) for number in range(self.rows)])


class _Lookup(Network):
    batch_size = 1024

    def __init__(self, width: int) -> None:
        draw = partial(np.random.default_rng(width).standard_normal, dtype=np.float32)
        # A faint centre for each class, and noise from two tables whose pairing never repeats.
        self._tables = 0.08 * draw((CLASSES, width)), draw((4093, width)), draw((4091, width))

    def view(self, source: Source) -> int:
        return int(source.value)

    def encode(self, views: Sequence[int]) -> np.ndarray:
        return sum(table[np.array(views) % len(table)] for table in self._tables)


class Lookup(Encoder):
    kinds = ("text",)
    uses_torch = False
    width: int

    def load(self, folder: Path | None, device: Device) -> Network:
        return _Lookup(self.width)
