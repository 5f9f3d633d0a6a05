"""Evidential learning (Sensoy et al., NeurIPS 2018), and the base of heads that fuse opinions.

Evidence e >= 0 ends in (questions, answers). It gives a Dirichlet with alpha = e + 1 and strength
S = sum(alpha), whose mean is alpha / S and whose vacuity is answers / S.
"""

import math
from abc import abstractmethod
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.autograd.function import once_differentiable

from trustfuse.fuse.batch import Batch, Output, Shape
from trustfuse.fuse.head import Head, HeadOptions, SearchSpace
from trustfuse.fuse.layers import classifiers
from trustfuse.fuse.maths import average, of_truth, shares, symmetric_kl, weighted, with_joint

# Far beyond any trained opinion, and far enough below overflow to sum over answers.
_LARGEST_LOG_EVIDENCE = 60.0
# The KL term cancels large log-gammas, and beyond this float32 keeps too few digits of the rest.
_EXPONENTIAL_CAP = 1e4


def evidence_of(logits: Tensor, present: Tensor, *, exponential: bool = False) -> Tensor:
    """Softplus, or a capped exponential, of (rows, modalities, questions, answers) logits.

    An absent modality has no evidence, so its vacuity is 1.
    """
    if exponential:
        return weighted(_EXPONENTIAL_CAP * (logits - math.log(_EXPONENTIAL_CAP)).sigmoid(), present)
    return weighted(_Softplus.apply(logits), present)


class _Softplus(torch.autograd.Function):
    """Without torch's log1p, which can take twenty times as long as log on AMD's AVX-512.

    Evidence is added to one in any case, so the digits that log1p would keep are not missed.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        ctx.save_for_backward(logits)
        return logits.abs().neg_().exp_().add_(1).log_().add_(logits.relu())

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> Tensor:
        return ctx.saved_tensors[0].sigmoid() * slope


def mean_probs(evidence: Tensor) -> Tensor:
    alpha = evidence + 1
    return alpha / alpha.sum(dim=-1, keepdim=True)


def vacuity(evidence: Tensor) -> Tensor:
    """(..., questions, answers) to (..., questions)."""
    answers = evidence.shape[-1]
    return answers / (evidence.sum(dim=-1) + answers)


def dempster(evidence: Tensor) -> Tensor:
    """Fuse the modalities by the reduced Dempster rule (Han et al., ICLR 2021, Eq. 4).

    With belief e / S and vacuity K / S, the rule is 1 + e / K = prod_m (1 + e_m / K). Unlike the
    printed form, this does not divide by the agreement, which opposed opinions take to zero.
    """
    answers = evidence.shape[-1]
    # Not log1p and expm1, which can take many times as long as log and exp on AMD processors.
    logs = (evidence / answers + 1).log().sum(dim=1)
    return answers * logs.clamp(max=_LARGEST_LOG_EVIDENCE).exp() - answers


def kl_to_uniform(evidence: Tensor, *, gradient_only: bool = False) -> Tensor:
    """KL(Dir(e + 1) || Dir(1)): (..., answers) to (...). With `gradient_only` it reads zero."""
    return _KlToUniform.apply(evidence, gradient_only)


class _KlToUniform(torch.autograd.Function):
    """In the gradient the digammas cancel, which autograd would find only by computing them."""

    @staticmethod
    def forward(ctx: Any, evidence: Tensor, gradient_only: bool) -> Tensor:
        alpha, total, answers = evidence + 1, evidence.sum(dim=-1), evidence.shape[-1]
        strength = total + answers
        ctx.save_for_backward(evidence, alpha)
        if gradient_only:
            return torch.zeros_like(total)
        each = (evidence * alpha.digamma() - alpha.lgamma()).sum(dim=-1)
        return each + strength.lgamma() - total * strength.digamma() - math.lgamma(answers)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None]:
        evidence, alpha = ctx.saved_tensors
        return _kl_gradient(evidence, alpha.polygamma(1)).mul_(slope[..., None]), None


def _kl_gradient(evidence: Tensor, trigammas: Tensor) -> Tensor:
    """`trigammas` are those of evidence + 1."""
    total = evidence.sum(dim=-1, keepdim=True)
    return (evidence * trigammas).sub_((total + evidence.shape[-1]).polygamma_(1).mul_(total))


def expected_cross_entropy(evidence: Tensor, targets: Tensor) -> Tensor:
    """digamma(S) - digamma(alpha_y), for each row, [modality] and question."""
    strength = evidence.sum(dim=-1) + evidence.shape[-1]
    return strength.digamma() - (of_truth(evidence, targets) + 1).digamma()


def _is_truth(evidence: Tensor, targets: Tensor) -> Tensor:
    truth = targets[..., None] == torch.arange(evidence.shape[-1], device=targets.device)
    return truth[:, None] if evidence.ndim == 4 else truth


def misleading(evidence: Tensor, targets: Tensor) -> Tensor:
    """The evidence for every answer but the true one."""
    return evidence * ~_is_truth(evidence, targets)


def evidential_loss(
    evidence: Tensor,
    targets: Tensor,
    kl_weight: float,
    present: Tensor | None = None,
    *,
    gradient_only: bool = False,
) -> Tensor:
    """Expected cross-entropy + kl_weight * KL of the misleading evidence, reduced by `average`.

    Its value takes twice as long as its gradient, so with `gradient_only` it reads zero.
    """
    if gradient_only:
        losses = _EvidentialGradient.apply(evidence, targets, kl_weight)
    else:
        kl = kl_to_uniform(misleading(evidence, targets))
        losses = expected_cross_entropy(evidence, targets) + kl_weight * kl
    return average(losses, targets, present)


class _EvidentialGradient(torch.autograd.Function):
    """One trigamma for each answer serves both terms."""

    @staticmethod
    def forward(ctx: Any, evidence: Tensor, targets: Tensor, kl_weight: float) -> Tensor:
        ctx.save_for_backward(evidence, targets)
        ctx.kl_weight = kl_weight
        return evidence.new_zeros(evidence.shape[:-1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        evidence, targets = ctx.saved_tensors
        truth, trigammas = _is_truth(evidence, targets), (evidence + 1).polygamma_(1)
        kl = _kl_gradient(evidence.masked_fill(truth, 0), trigammas).mul_(-ctx.kl_weight)
        shared = evidence.sum(dim=-1, keepdim=True).add_(evidence.shape[-1]).polygamma_(1)
        return (shared - trigammas.where(truth, kl)).mul_(slope[..., None]), None, None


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
        counted = with_joint(present)
        kl_weight = min(1.0, epoch / self.options.annealing_epochs)
        return evidential_loss(opinions, targets, kl_weight, counted, gradient_only=self.training)
