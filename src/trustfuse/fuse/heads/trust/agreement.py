"""Whether each input belongs with the rest of its row."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trustfuse.core.mismatching import NO_DONOR, donors_in_cycle
from trustfuse.fuse.heads.trust.calibration import minimise
from trustfuse.fuse.maths import present_pairs, weighted

_CLUES = 19


class AgreementFeatures(NamedTuple):
    """What each modality says alone, so that a mismatched row is made by moving entries."""

    evidence: Tensor
    """(rows, modalities, questions, answers)."""
    sketches: Tensor
    guesses: Tensor
    present: Tensor
    directions: Sequence[Tensor]
    """For each modality, `Space.directions`; of no width unless another is as wide."""

    def swapped(self, modality: int, donors: Tensor) -> "AgreementFeatures":
        tensors = [values.clone() for values in self[:4]]
        for values in tensors:
            values[:, modality] = values[donors, modality]
        directions = [d[donors] if m == modality else d for m, d in enumerate(self.directions)]
        evidence, sketches, guesses, present = tensors
        return AgreementFeatures(evidence, sketches, guesses, present, directions)


class Agreement(nn.Module):
    """For each modality, a logistic regression that tells true rows from those where it comes
    from a stranger. The two kinds weigh the same, so its logit is a log likelihood ratio.
    """

    mean: Tensor
    factor: Tensor

    def __init__(self, modalities: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(modalities, _CLUES))
        self.bias = nn.Parameter(torch.zeros(modalities))
        self.register_buffer("mean", torch.zeros(modalities, _CLUES))
        self.register_buffer("factor", torch.zeros(modalities, _CLUES))

    def fit(self, rows: AgreementFeatures, folds: Tensor, prior: Tensor) -> None:
        true, false, usable = _clues(rows, prior), [], []
        for m, there in enumerate(rows.present.T):
            donors = _donors(folds, there)
            false.append(_clues(rows.swapped(m, donors), prior)[:, m])
            usable.append(donors != torch.arange(len(donors), device=donors.device))
        weights = torch.stack(usable, dim=1) & (rows.present.sum(dim=1, keepdim=True) > 1)
        clues = torch.stack([true, torch.stack(false, dim=1)])
        shares = (weights / (2 * weights.sum(dim=0).clamp(min=1)))[..., None]
        self.mean = (clues * shares).sum(dim=(0, 1))
        variance = ((clues - self.mean).square() * shares).sum(dim=(0, 1))
        self.factor = torch.where(variance > 1e-10, variance.rsqrt(), 0.0)
        sides = clues.new_tensor([1.0, -1.0])[:, None, None]

        def loss() -> Tensor:
            return (nn.functional.softplus(sides * self._odds(clues)) * weights).sum() / len(folds)

        minimise(self, loss, len(folds), spread=1.0)

    def forward(self, rows: AgreementFeatures, prior: Tensor) -> Tensor:
        """(rows, modalities) log odds of being a stranger; zero if absent or alone."""
        odds = self._odds(_clues(rows, prior)) * rows.present
        count = rows.present.sum(dim=1, keepdim=True)
        # Of two inputs that do not match, the match itself cannot say which is the stranger.
        odds = torch.where(count == 2, odds.sum(dim=1, keepdim=True) / 2, odds)
        return odds * rows.present * (count > 1)

    def _odds(self, clues: Tensor) -> Tensor:
        standard = ((clues - self.mean) * self.factor).clamp(-8, 8)
        return (standard * self.weights).sum(dim=-1) + self.bias


def _clues(rows: AgreementFeatures, prior: Tensor) -> Tensor:
    """(rows, modalities, clues), each comparing one modality with the others that are present."""
    pairs = present_pairs(rows.present)
    shares = pairs / pairs.sum(dim=2, keepdim=True).clamp(min=1)
    rest = torch.einsum("rmk,rkqa->rmqa", shares.sqrt(), rows.evidence) + prior.log()
    same_answer = (rest.log_softmax(dim=-1) + rows.evidence).logsumexp(dim=-1).sum(dim=-1)

    sizes = rows.sketches.square().sum(dim=-1)
    guessed = weighted(rows.guesses, shares.transpose(1, 2)).sum(dim=1)
    inward = (guessed * rows.sketches).sum(dim=-1), guessed.square().sum(dim=-1), sizes
    each = (rows.guesses * rows.sketches[:, None]).sum(dim=-1), rows.guesses.square().sum(dim=-1)
    outward = tuple((values * shares).sum(dim=2) for values in (*each, sizes[:, None]))
    matches = [
        clue
        for product, guess, truth in (inward, outward)
        for clue in (product, product * (guess * truth).clamp(min=1e-8).rsqrt(), guess)
    ]
    cosines = shares.new_zeros(*shares.shape, 2)
    for (m, first), (k, second) in itertools.combinations(enumerate(rows.directions), 2):
        if first.shape == second.shape:
            cosines[:, m, k] = cosines[:, k, m] = (first * second).sum(dim=-1)
    shared = weighted(cosines, shares).sum(dim=2)
    clues = torch.cat([torch.stack([same_answer, *matches], dim=-1), shared], dim=-1)
    # One other modality is a weaker witness than five, so each weight may vary with their number.
    scarcity = shares.amax(dim=2, keepdim=True) - 1 / max(shares.shape[1] - 1, 1)
    return torch.cat([clues, clues * scarcity, scarcity], dim=-1)


def _donors(folds: Tensor, present: Tensor) -> Tensor:
    """For each present row another of its fold, which the same experts have read; or itself."""
    donors = np.arange(len(folds))
    for fold in folds.unique():
        members = ((folds == fold) & present).nonzero()[:, 0]
        order = members[torch.randperm(len(members))].cpu().numpy()
        found = donors_in_cycle(order[::-1], len(folds))
        donors = np.where(found == NO_DONOR, donors, found)
    return torch.as_tensor(donors, device=folds.device)
