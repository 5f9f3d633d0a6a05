"""Batches of labelled rows: from tensors in memory, or block-shuffled from the store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from trustfuse.core.latents import Examples
from trustfuse.fuse.batch import Batch
from trustfuse.fuse.scaling import BLOCK_ROWS, Scaler, blocks

Reader = Callable[[np.ndarray], Batch]
"""Reads rows by their ascending positions."""

_RUN_ROWS = 256
_RUNS_IN_WINDOW = 128


class BatchSource:
    def __init__(self, count: int, read: Reader, *, in_memory: bool) -> None:
        self._count, self._read, self.in_memory = count, read, in_memory

    @classmethod
    def of(cls, parts: Sequence[Examples], scaler: Scaler, memory_bytes: float) -> "BatchSource":
        """The rows of all `parts`, one after another."""
        starts = np.cumsum([0, *map(len, parts)])

        def read_part(part: Examples, rows: np.ndarray, start: int) -> Batch:
            batch = scaler.read(part.latents, rows - start)
            targets = torch.as_tensor(part.targets[rows - start]).to(batch.targets)
            groups = torch.as_tensor(part.groups[rows - start]).to(batch.groups)
            targets = targets.view_as(batch.targets)
            return replace(batch, targets=targets, rows=batch.rows + start, groups=groups)

        def read(rows: np.ndarray) -> Batch:
            pieces = np.split(rows, np.searchsorted(rows, starts[1:-1]))
            return Batch.join(list(map(read_part, parts, pieces, starts)))

        shape = scaler.shape
        raw = [
            w for m, w in enumerate(shape.widths) if shape.reads_extra and not shape.is_embedding(m)
        ]
        size = 4 * starts[-1] * (sum(shape.widths) + sum(raw))
        return cls(int(starts[-1]), read, in_memory=size <= memory_bytes)

    @classmethod
    def holding(cls, batch: Batch) -> "BatchSource":
        """Rows that a head has made or changed itself."""
        device = batch.rows.device
        held = replace(batch, rows=torch.arange(len(batch), device=device))
        return cls(
            len(held), lambda rows: held.take(torch.as_tensor(rows, device=device)), in_memory=True
        )

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _whole(self) -> Batch:
        if self._count <= BLOCK_ROWS:
            return self._read(np.arange(self._count))
        # Block by block, since reading and scaling each make a copy.
        wide: tuple[torch.Tensor, ...] = ()
        rest = []
        for rows in blocks(np.arange(self._count)):
            batch = self._read(rows)
            parts = *batch.features, *batch.raw
            wide = wide or tuple(part.new_empty(len(self), part.shape[1]) for part in parts)
            for whole, part in zip(wide, parts, strict=True):
                whole[rows[0] : rows[-1] + 1] = part
            rest.append(replace(batch, features=(), raw=()))
        count = len(batch.features)
        return replace(Batch.join(rest), features=wide[:count], raw=wide[count:])

    def load(self) -> Batch:
        """Read and keep all rows now, so that the store is needed no more."""
        return self._whole

    def _take(self, rows: np.ndarray) -> Batch:
        if not self.in_memory:
            return self._read(rows)
        if len(rows) == self._count:
            return self._whole
        return self._whole.take(torch.as_tensor(rows, device=self._whole.rows.device))

    def blocks(self, size: int = BLOCK_ROWS) -> Iterator[Batch]:
        """All rows in order, for statistics that are gathered in one pass. Do not write to them."""
        return map(self._take, blocks(np.arange(self._count), size))

    def sample(self, limit: int) -> Batch:
        """All rows if there are at most `limit`, or else a fixed random sample, in order."""
        rows = np.random.default_rng(0).permutation(self._count)[:limit]
        return self._take(np.sort(rows))

    def capped(self, limit: int) -> "BatchSource":
        return self if self._count <= limit else BatchSource.holding(self.sample(limit))

    def batches(self, size: int) -> Iterator[Batch]:
        """One shuffled epoch, in near-equal batches of at most `size` rows."""
        for window in [self._whole] if self.in_memory else self._windows():
            order = torch.randperm(len(window)).to(window.rows.device)
            yield from map(window.take, order.tensor_split(-(-len(window) // size)))

    def _windows(self) -> Iterator[Batch]:
        """Short runs from all over the source, so that rows sorted by class still mix."""
        runs = blocks(np.arange(self._count), _RUN_ROWS)
        for chosen in torch.randperm(len(runs)).tensor_split(-(-len(runs) // _RUNS_IN_WINDOW)):
            yield self._read(np.concatenate([runs[run] for run in sorted(chosen.tolist())]))
