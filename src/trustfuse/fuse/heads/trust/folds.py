"""The rows that `trust` learns from, each in the fold of its group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trustfuse.fuse.batch import Batch, Shape
from trustfuse.fuse.heads.trust.constants import (
    DAMAGED_COPIES,
    FOLDS,
    SUPPORT_ROWS,
    VALIDATION_ROWS,
)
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


@dataclass(frozen=True, eq=False)
class TrainingRows:
    support: FoldedRows
    """Training rows, the clean ones first."""
    validation: FoldedRows

    @classmethod
    def of(cls, trainer: Trainer, shape: Shape) -> "TrainingRows":
        numbers = [shape.modalities.index(c.modality) for c in trainer.damaged]
        train = [trainer.train.sample(SUPPORT_ROWS)]
        validation = [trainer.validation.sample(VALIDATION_ROWS)]
        for number, copies in zip(numbers, trainer.damaged.values(), strict=True):
            limit = max(DAMAGED_COPIES // numbers.count(number), 1)
            train.append(copies.train.sample(limit))
            validation.append(copies.validation.sample(limit))

        def gathered(batches: list[Batch]) -> tuple[Batch, Tensor]:
            states = zip(batches, [CLEAN, *numbers], strict=True)
            return Batch.join(batches), torch.cat([torch.full_like(b.rows, n) for b, n in states])

        (support, damaged), (held_out, held_out_damaged) = gathered(train), gathered(validation)
        return cls(
            FoldedRows(support, _folds(support), damaged),
            FoldedRows(held_out, torch.full_like(held_out.rows, NO_FOLD), held_out_damaged),
        )


def _folds(batch: Batch) -> Tensor:
    groups, members = batch.groups.unique(return_inverse=True)
    if len(groups) == 1:
        return torch.randperm(len(batch)).to(members) % FOLDS
    return torch.randperm(len(groups)).to(members)[members] % FOLDS
