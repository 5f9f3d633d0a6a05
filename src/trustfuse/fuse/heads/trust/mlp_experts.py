"""Small MLPs, which learn from all rows where those are more than a kernel can hold."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from trustfuse.fuse.batch import Batch, Output, Shape
from trustfuse.fuse.head import Head, HeadOptions
from trustfuse.fuse.heads.trust.constants import (
    MLP_HIDDEN,
    MLP_PRIOR_PRECISION,
    VALIDATION_ROWS,
)
from trustfuse.fuse.layers import LinearClassifier, PerModality, classifiers, projections
from trustfuse.fuse.maths import blend, cross_entropy, weighted
from trustfuse.fuse.training.batches import BatchSource
from trustfuse.fuse.training.trainer import Adam, Trainer


class MlpExperts(Head):
    """For each modality a linear layer beside one hidden layer, and the same for all together."""

    def __init__(self, shape: Shape, options: HeadOptions) -> None:
        super().__init__(shape, options)
        self.direct, self.hidden = classifiers(shape), projections(shape, 2 * MLP_HIDDEN)
        self.own = PerModality(LinearClassifier(MLP_HIDDEN, shape) for _ in shape.widths)
        self.joint = LinearClassifier(MLP_HIDDEN, shape)

    def logits(self, batch: Batch) -> Tensor:
        """(rows, modalities + 1, questions, answers), the joint expert's last."""
        direct = self.direct(batch.features)
        own, shared = weighted(self.hidden(batch.features), batch.present).chunk(2, dim=-1)
        joint = blend(direct, batch.present) + self.joint(shared.sum(dim=1).relu())
        return torch.cat([direct + self.own(own.relu().unbind(dim=1)), joint[:, None]], dim=1)

    def forward(self, batch: Batch) -> Output:
        return Output(self.logits(batch)[:, -1].softmax(dim=-1))

    def loss(self, batch: Batch, epoch: int) -> Tensor:
        logits = self.logits(batch)
        own = cross_entropy(logits[:, :-1], batch.targets, batch.present)
        return own + cross_entropy(logits[:, -1], batch.targets)

    def fit(self, trainer: Trainer) -> None:
        self._descend(trainer, self.step)

    def cross_fit(self, trainer: Trainer, folds: Sequence[Tensor]) -> list["MlpExperts"]:
        """The first fold's MLP stops early on that fold, and the others train for as long."""
        sample = trainer.train.sample(VALIDATION_ROWS * len(folds))
        held_out = (sample.take(torch.isin(sample.groups, f).nonzero()[:, 0]) for f in folds)
        experts = [copy.deepcopy(self) for _ in folds]
        plan: list[int] = []
        for expert, groups, rows in zip(experts, folds, held_out, strict=True):
            own = replace(trainer, validation=BatchSource.holding(rows), epochs=[], stops=[])
            own.plan = plan
            expert._descend(own, partial(expert._step_without, groups))
            plan = own.stops
        self.fit(replace(trainer, plan=plan))
        return experts

    def _step_without(self, groups: Tensor, batch: Batch, epoch: int, optimizer: Adam) -> None:
        if len(rows := torch.isin(batch.groups, groups, invert=True).nonzero()[:, 0]):
            self.step(batch.take(rows), epoch, optimizer)

    def _descend(self, trainer: Trainer, step: Callable[[Batch, int, Adam], None]) -> None:
        options = self.options
        if "weight_decay" not in options.model_fields_set:
            decay = MLP_PRIOR_PRECISION / (len(trainer.train) * self.shape.questions)
            options = options.model_copy(update={"weight_decay": decay})
        trainer.descend(self, step, source=trainer.augmented, options=options)
