"""Boosted trees for each modality that is no embedding, and for all of those together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trustfuse.fuse.batch import Batch, Shape
from trustfuse.fuse.heads.trust.constants import LOWEST_TREE_EVIDENCE, TREE_ROWS_PER_CLASS
from trustfuse.fuse.heads.trust.folds import fold_numbers
from trustfuse.fuse.trees import BoostedTrees, table_modalities


class TreeExperts(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, tables = shape, table_modalities(shape)
        read = {m: [m] for m in tables} | ({len(shape.widths): tables} if len(tables) > 1 else {})
        self.by_expert = nn.ModuleDict({str(n): BoostedTrees(shape, m) for n, m in read.items()})

    @property
    def _trees(self) -> dict[int, BoostedTrees]:
        return {int(n): t for n, t in self.by_expert.items() if isinstance(t, BoostedTrees)}

    def fit(self, batch: Batch, folds: Sequence[Tensor], joint: bool) -> None:
        for trees in self._trees.values():
            if joint or len(trees.modalities) == 1:
                trees.fit(batch, folds, TREE_ROWS_PER_CLASS * self.shape.answers)

    def forward(self, batch: Batch, folds: Sequence[Tensor] = ()) -> Tensor:
        """(rows, modalities + 1, questions, answers): log p - log prior, or zeros without trees.

        A row whose group is in one of the `folds` is scored by the trees that have not seen it.
        """
        own = fold_numbers(batch, folds)
        count = len(self.shape.widths)
        size = len(batch), count + 1, self.shape.questions, self.shape.answers
        evidence = torch.zeros(size, device=batch.rows.device)
        for expert, trees in self._trees.items():
            evidence[:, expert] = (trees(batch, own) - trees.log_prior).clamp(
                min=LOWEST_TREE_EVIDENCE
            )
        if len(self._trees) == 1:
            # The joint expert replaces the others in part, so it needs what the trees know too.
            evidence[:, count] = evidence[:, next(iter(self._trees))]
        return evidence

    def for_fold(self, fold: int) -> "TreeExperts":
        other = TreeExperts(self.shape)
        other.by_expert.update({str(n): trees.for_fold(fold) for n, trees in self._trees.items()})
        return other
