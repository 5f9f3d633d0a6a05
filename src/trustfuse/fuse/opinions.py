"""The base of heads that fuse one Dirichlet opinion a modality."""

from abc import abstractmethod

import torch
from pydantic import PositiveInt
from torch import Tensor

from trustfuse.fuse.batch import Batch, Output, Shape
from trustfuse.fuse.evidence import evidence_of, evidential_loss, mean_probs, vacuity
from trustfuse.fuse.head import Head, HeadOptions, SearchSpace
from trustfuse.fuse.layers import classifiers
from trustfuse.fuse.maths import shares, symmetric_kl


def opinion_output(fused: Tensor, views: Tensor, present: Tensor) -> Output:
    """Risk is the fused vacuity, and a modality's trust is its share of all the evidence."""
    probs, uncertainty = mean_probs(views), vacuity(fused).mean(dim=-1)
    return Output(
        mean_probs(fused),
        trust=shares(views.sum(dim=(2, 3)) + 1e-6 * present),
        risk=uncertainty,
        details={
            "uncertainty": uncertainty,
            "conflict": symmetric_kl(probs, present).mean(dim=-1),
        },
        by_modality={"probs": probs, "evidence": views, "uncertainty": vacuity(views).mean(dim=-1)},
    )


class OpinionOptions(HeadOptions):
    annealing_epochs: PositiveInt = 50
    """The weight of the KL term rises to one over this many epochs."""


class OpinionHead(Head):
    """Write `fuse`. The loss is the sum of the evidential losses of the views and the fusion."""

    Options = OpinionOptions
    search = SearchSpace(learning_rate=(1e-2, 1e-1), weight_decay=(3e-3, 1e-5))

    def __init__(self, shape: Shape, options: OpinionOptions) -> None:
        super().__init__(shape, options)
        self.classifiers = classifiers(shape)

    def views(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Evidence (rows, views, questions, answers), modalities first, and which are present."""
        return evidence_of(self.classifiers(batch.features), batch.present), batch.present

    @abstractmethod
    def fuse(self, evidence: Tensor, present: Tensor) -> Tensor:
        """What `views` returns, as evidence (rows, questions, answers)."""

    def probabilities(self, batch: Batch) -> Tensor:
        return mean_probs(self.fuse(*self.views(batch)))

    def forward(self, batch: Batch) -> Output:
        evidence, present = self.views(batch)
        own = evidence[:, : len(self.shape.modalities)]
        return opinion_output(self.fuse(evidence, present), own, batch.present)

    def loss(self, batch: Batch, epoch: int) -> Tensor:
        return self.opinion_loss(*self.views(batch), batch.targets, epoch)

    def opinion_loss(
        self, evidence: Tensor, present: Tensor, targets: Tensor, epoch: int
    ) -> Tensor:
        return self._summed_loss(evidence, self.fuse(evidence, present), present, targets, epoch)

    def _summed_loss(
        self, evidence: Tensor, fused: Tensor, present: Tensor, targets: Tensor, epoch: int
    ) -> Tensor:
        opinions = torch.cat([evidence, fused[:, None]], dim=1)
        counted = torch.cat([present, present.any(dim=1, keepdim=True)], dim=1)
        kl_weight = min(1.0, epoch / self.options.annealing_epochs)
        return evidential_loss(opinions, targets, kl_weight, counted, gradient_only=self.training)
