"""The rows that `trust` learns from, each in the fold of its group."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trustfuse.fuse.batch import Batch
from trustfuse.fuse.heads.trust.constants import (
    DAMAGED_COPIES,
    VALIDATION_ROWS,
)
from trustfuse.fuse.training.batches import BatchSource
from trustfuse.fuse.training.folds import FOLDS
from trustfuse.fuse.training.trainer import Trainer

NO_FOLD = -1
CLEAN = -1


class FoldedRows(NamedTuple):
    batch: Batch
    folds: Tensor
    """(rows,) `NO_FOLD` for validation rows."""
    damaged: Tensor
    """(rows,) the number of the damaged modality, or `CLEAN`."""

    def take(self, chosen: Tensor) -> "FoldedRows":
        rows = chosen.nonzero()[:, 0]
        return FoldedRows(self.batch.take(rows), self.folds[rows], self.damaged[rows])

    @classmethod
    def join(cls, parts: Sequence["FoldedRows"]) -> "FoldedRows":
        batches, folds, damaged = zip(*parts, strict=True)
        return cls(Batch.join(batches), torch.cat(folds), torch.cat(damaged))


def support_rows(trainer: Trainer, limit: int, outer: Sequence[Tensor] = ()) -> FoldedRows:
    """Training rows, the clean ones first. They are dealt into folds, unless `outer` gives them."""
    copies = [pair.train for pair in trainer.damaged.values()]
    batch, damaged = _with_copies(trainer, trainer.train.sample(limit), copies)
    if outer:
        return FoldedRows(batch, fold_numbers(batch, outer), damaged)
    lone_group = len(batch.groups.unique()) == 1
    units = torch.arange(len(batch)).to(batch.groups) if lone_group else batch.groups
    return FoldedRows(batch, _dealt(units, FOLDS), damaged)


def fold_numbers(batch: Batch, folds: Sequence[Tensor]) -> Tensor:
    """Each fold is the groups in it."""
    numbers = torch.full_like(batch.rows, NO_FOLD)
    for number, groups in enumerate(folds):
        numbers[torch.isin(batch.groups, groups)] = number
    return numbers


def validation_rows(trainer: Trainer) -> FoldedRows:
    copies = [pair.validation for pair in trainer.damaged.values()]
    batch, damaged = _with_copies(trainer, trainer.validation.sample(VALIDATION_ROWS), copies)
    return FoldedRows(batch, torch.full_like(batch.rows, NO_FOLD), damaged)


def _with_copies(
    trainer: Trainer, clean: Batch, copies: Sequence[BatchSource]
) -> tuple[Batch, Tensor]:
    numbers = [trainer.scaler.shape.modalities.index(c.modality) for c in trainer.damaged]
    batches = [clean]
    for number, source in zip(numbers, copies, strict=True):
        batches.append(source.sample(max(DAMAGED_COPIES // numbers.count(number), 1)))
    states = zip(batches, [CLEAN, *numbers], strict=True)
    return Batch.join(batches), torch.cat([torch.full_like(b.rows, n) for b, n in states])


def _dealt(groups: Tensor, count: int) -> Tensor:
    distinct, members = groups.unique(return_inverse=True)
    return torch.randperm(len(distinct)).to(members)[members] % count
