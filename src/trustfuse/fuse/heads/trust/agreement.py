"""Whether each input belongs with the rest of its row."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trustfuse.core.mismatching import NO_DONOR, donors_in_cycle
from trustfuse.fuse.heads.trust.calibration import minimise
from trustfuse.fuse.heads.trust.constants import AGREEMENT_PRIOR_STD, MAX_AGREEMENT_Z
from trustfuse.fuse.maths import present_pairs, weighted

_FEATURES = 19
"""How many `_features` gives."""


class AgreementInputs(NamedTuple):
    """Each entry depends on one input alone, so swapping entries makes a mismatched row."""

    evidence: Tensor
    """(rows, modalities, questions, answers)."""
    projections: Tensor
    predicted_projections: Tensor
    """This and `projections` are as in `ExpertOutputs`."""
    present: Tensor
    directions: Sequence[Tensor]
    """For each modality, `FeatureMap.directions`; of no width unless another is as wide."""

    def swapped(self, modality: int, donors: Tensor) -> "AgreementInputs":
        tensors = [values.clone() for values in self[:4]]
        for values in tensors:
            values[:, modality] = values[donors, modality]
        directions = [d[donors] if m == modality else d for m, d in enumerate(self.directions)]
        evidence, projections, predicted, present = tensors
        return AgreementInputs(evidence, projections, predicted, present, directions)


class Agreement(nn.Module):
    """For each modality, a logistic regression that tells true rows from those where it comes
    from another row. The two kinds weigh the same, so its logit is a log likelihood ratio.
    """

    mean: Tensor
    factor: Tensor

    def __init__(self, modalities: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(modalities, _FEATURES))
        self.bias = nn.Parameter(torch.zeros(modalities))
        self.register_buffer("mean", torch.zeros(modalities, _FEATURES))
        self.register_buffer("factor", torch.zeros(modalities, _FEATURES))

    def fit(self, rows: AgreementInputs, folds: Tensor, prior: Tensor) -> None:
        matched, swapped, usable = _features(rows, prior), [], []
        for m, present in enumerate(rows.present.T):
            donors = _donors(folds, present)
            swapped.append(_features(rows.swapped(m, donors), prior)[:, m])
            usable.append(donors != torch.arange(len(donors), device=donors.device))
        weights = torch.stack(usable, dim=1) & (rows.present.sum(dim=1, keepdim=True) > 1)
        features = torch.stack([matched, torch.stack(swapped, dim=1)])
        shares = (weights / (2 * weights.sum(dim=0).clamp(min=1)))[..., None]
        self.mean = (features * shares).sum(dim=(0, 1))
        variance = ((features - self.mean).square() * shares).sum(dim=(0, 1))
        self.factor = torch.where(variance > 1e-10, variance.rsqrt(), 0.0)
        signs = features.new_tensor([1.0, -1.0])[:, None, None]

        def loss() -> Tensor:
            losses = nn.functional.softplus(signs * self._logits(features))
            return (losses * weights).sum() / len(folds)

        minimise(self, loss, len(folds), AGREEMENT_PRIOR_STD)

    def forward(self, rows: AgreementInputs, prior: Tensor) -> Tensor:
        """(rows, modalities) log odds of coming from another row; zero if absent or alone."""
        logits = self._logits(_features(rows, prior)) * rows.present
        count = rows.present.sum(dim=1, keepdim=True)
        # Of two inputs that do not match, the match itself cannot say which is the wrong one.
        logits = torch.where(count == 2, logits.sum(dim=1, keepdim=True) / 2, logits)
        return logits * rows.present * (count > 1)

    def _logits(self, features: Tensor) -> Tensor:
        standard = ((features - self.mean) * self.factor).clamp(-MAX_AGREEMENT_Z, MAX_AGREEMENT_Z)
        return (standard * self.weights).sum(dim=-1) + self.bias


def _features(rows: AgreementInputs, prior: Tensor) -> Tensor:
    """(rows, modalities, features), each comparing one modality with the other present ones."""
    pairs = present_pairs(rows.present)
    shares = pairs / pairs.sum(dim=2, keepdim=True).clamp(min=1)
    rest = torch.einsum("rmk,rkqa->rmqa", shares.sqrt(), rows.evidence) + prior.log()
    same_answer = (rest.log_softmax(dim=-1) + rows.evidence).logsumexp(dim=-1).sum(dim=-1)

    squares = rows.projections.square().sum(dim=-1)
    # From the others to this modality's projection, and from this modality to theirs.
    predicted = weighted(rows.predicted_projections, shares.transpose(1, 2)).sum(dim=1)
    incoming = (predicted * rows.projections).sum(dim=-1), predicted.square().sum(dim=-1), squares
    each = (
        (rows.predicted_projections * rows.projections[:, None]).sum(dim=-1),
        rows.predicted_projections.square().sum(dim=-1),
    )
    outgoing = tuple((values * shares).sum(dim=2) for values in (*each, squares[:, None]))
    matches = [
        feature
        for product, predicted_square, true_square in (incoming, outgoing)
        for feature in (
            product,
            product * (predicted_square * true_square).clamp(min=1e-8).rsqrt(),
            predicted_square,
        )
    ]
    cosines = shares.new_zeros(*shares.shape, 2)
    for (m, first), (k, second) in itertools.combinations(enumerate(rows.directions), 2):
        if first.shape == second.shape:
            cosines[:, m, k] = cosines[:, k, m] = (first * second).sum(dim=-1)
    shared = weighted(cosines, shares).sum(dim=2)
    features = torch.cat([torch.stack([same_answer, *matches], dim=-1), shared], dim=-1)
    # One other modality says less than five do, so each weight may vary with their number.
    scarcity = shares.amax(dim=2, keepdim=True) - 1 / max(shares.shape[1] - 1, 1)
    return torch.cat([features, features * scarcity, scarcity], dim=-1)


def _donors(folds: Tensor, present: Tensor) -> Tensor:
    """For each present row another of its fold, scored by the same experts; or itself."""
    donors = np.arange(len(folds))
    for fold in folds.unique():
        members = ((folds == fold) & present).nonzero()[:, 0]
        order = members[torch.randperm(len(members))].cpu().numpy()
        found = donors_in_cycle(order[::-1], len(folds))
        donors = np.where(found == NO_DONOR, donors, found)
    return torch.as_tensor(donors, device=folds.device)
