"""Bounds on what AEMRL's factors say of the label (section 3.3).

A critic scores every answer of a row at once, so the expectation over unrelated labels is an exact
sum and needs no shuffling. Tensors are (modalities, rows, questions, answers).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from trustfuse.fuse.batch import Batch, Shape
from trustfuse.fuse.layers import StackedLinear
from trustfuse.fuse.maths import TINY

_HIDDEN = 64


class Information(NamedTuple):
    """In nats, for each modality."""

    shared: Tensor
    """A lower bound on I(s; Y). It trains its critic and the factors."""
    unique: Tensor
    """A lower bound on I(u; Y | s). It trains its critic only."""
    unique_upper: Tensor
    """An upper estimate of I(u; Y | s). It trains the factors only."""


def donsker_varadhan(scores: Tensor, joint: Tensor, log_unrelated: Tensor) -> Tensor:
    """E_joint[T] - log E_unrelated[exp T] for each modality, averaged over questions.

    `joint` and exp(`log_unrelated`) each sum to one over rows and answers.
    """
    bound = (scores * joint).sum(dim=(1, 3)) - (scores + log_unrelated).logsumexp(dim=(1, 3))
    return (bound * joint.sum(dim=(1, 3))).mean(dim=1)


class Critic(nn.Module):
    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        self.score_shape = (shape.questions, shape.answers)
        self.hidden = StackedLinear(len(shape.widths), width, _HIDDEN)
        self.out = StackedLinear(len(shape.widths), _HIDDEN, shape.questions * shape.answers)

    def forward(self, factors: Tensor, *, frozen: bool = False) -> Tensor:
        hidden = self.hidden(factors, frozen=frozen).relu_()
        return self.out(hidden, frozen=frozen).unflatten(-1, self.score_shape)


class Critics(nn.Module):
    def __init__(self, shape: Shape, factors: int) -> None:
        super().__init__()
        self.answers = shape.answers
        self.shared, self.unique = Critic(shape, factors), Critic(shape, 2 * factors)

    def forward(self, shared: Tensor, unique: Tensor, batch: Batch) -> Information:
        truth = batch.targets[..., None] == torch.arange(self.answers, device=shared.device)
        counts = (truth & batch.present.T[..., None, None]).float()
        joint = counts / counts.sum(dim=(1, 3), keepdim=True).clamp(min=1)
        log_rows = joint.sum(dim=3, keepdim=True).clamp(min=TINY).log()
        log_prior = joint.sum(dim=1, keepdim=True).clamp(min=TINY).log()
        scores = self.shared(shared)
        # Given s, an unrelated label follows p(y | s), which the first critic estimates.
        log_given_shared = log_rows + (scores.detach() + log_prior).log_softmax(dim=-1)
        both = torch.cat([shared.detach(), unique], dim=-1)
        gap = self.unique(both, frozen=True) * (joint - log_given_shared.exp())
        return Information(
            donsker_varadhan(scores, joint, log_rows + log_prior),
            donsker_varadhan(self.unique(both.detach()), joint, log_given_shared),
            gap.sum(dim=(1, 3)).mean(dim=1).clamp(min=0),
        )
