"""The token ids of many texts in flat arrays, which cost a GPU's thread next to no Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Windows(Sequence[Any]):
    ids: np.ndarray
    lengths: np.ndarray
    """Of each window, in tokens."""
    counts: np.ndarray
    """Of each text, in windows."""

    @classmethod
    def of(cls, texts: Sequence[list[list[int]]]) -> Self:
        windows = list(chain.from_iterable(texts))
        columns = chain.from_iterable(windows), map(len, windows), map(len, texts)
        return cls(*(np.fromiter(column, np.int64) for column in columns))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, texts: Any) -> "Windows":
        """A slice of the texts."""
        first, last = (self.counts[:end].sum() for end in texts.indices(len(self))[:2])
        ids = self.ids[self._starts[first] : self._starts[last]]
        return Windows(ids, self.lengths[first:last], self.counts[texts])

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.concatenate([[0], self.lengths.cumsum()])

    def padded(self, windows: np.ndarray, padding: int, least: int = 0) -> tuple[Tensor, Tensor]:
        """Those windows' ids, in rows of at least `least`, and a mask of the real ones."""
        lengths = self.lengths[windows, None]
        places = np.arange(max(least, lengths.max()))
        ids = self.ids.take(self._starts[windows, None] + places, mode="clip")
        mask = places < lengths
        return torch.from_numpy(np.where(mask, ids, padding)), torch.from_numpy(mask)
