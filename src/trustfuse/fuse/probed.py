"""The base of heads that learn a representation first, and then a linear probe on it."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from trustfuse.fuse.adam import Adam
from trustfuse.fuse.batch import Batch, Output, Shape
from trustfuse.fuse.head import SearchSpace
from trustfuse.fuse.layers import Classifier
from trustfuse.fuse.maths import cross_entropy, weighted
from trustfuse.fuse.networks import NetworkHead, NetworkOptions
from trustfuse.fuse.scaling import LENGTH
from trustfuse.fuse.trainer import Trainer, usual_batch_size

Objective = Callable[[Batch], tuple[Tensor, Tensor]]
"""Gives a representation loss, and the codes that it was computed from."""

_MOST_CONTRASTED = 256
"""By default, since a contrastive loss compares every pair of rows in a batch."""


class ProbedOptions(NetworkOptions):
    patience: PositiveInt = 5
    """In each stage."""
    width: PositiveInt = 64
    code_width: PositiveInt = 64


class ProbedHead(NetworkHead):
    """Write `codes` and `objectives`. The probe's gradient never reaches the codes."""

    Options = ProbedOptions
    search = SearchSpace(learning_rate=(3e-3, 1e-3), weight_decay=(1e-4, 3e-3))
    modality_range = (2, None)

    def __init__(self, shape: Shape, options: ProbedOptions, codes_each: int) -> None:
        super().__init__(shape, options)
        self.probe = Classifier(len(shape.widths) * codes_each * options.code_width, shape)

    @abstractmethod
    def codes(self, batch: Batch) -> Tensor:
        """(rows, modalities, codes_each, code_width)."""

    @abstractmethod
    def objectives(self) -> list[Objective]:
        """One for each stage, in order."""

    def forward(self, batch: Batch) -> Output:
        return Output(self._logits(self.codes(batch), batch).softmax(dim=-1))

    def loss(self, batch: Batch, epoch: int) -> Tensor:
        with torch.no_grad():
            codes = self.codes(batch)
        return cross_entropy(self._logits(codes, batch), batch.targets)

    def fit(self, trainer: Trainer) -> None:
        for objective in self.objectives():
            self._represent(trainer, objective)
        trainer.descend(self, parameters=self.probe.parameters())

    def _represent(self, trainer: Trainer, objective: Objective) -> None:
        """The probe learns alongside, so that validation can say when the stage should stop."""

        def step(batch: Batch, epoch: int, optimizer: Adam) -> None:
            loss, codes = objective(batch)
            optimizer.minimize(loss + cross_entropy(self._logits(codes, batch), batch.targets))

        usual = min(usual_batch_size(len(trainer.train)), _MOST_CONTRASTED)
        size = self.options.batch_size or usual
        trainer.descend(self, step, options=self.options.model_copy(update={"batch_size": size}))

    def _logits(self, codes: Tensor, batch: Batch) -> Tensor:
        scaled = normalize(codes.detach(), dim=-1) * (LENGTH / codes.shape[2] ** 0.5)
        return self.probe(weighted(scaled, batch.present).flatten(start_dim=1))
