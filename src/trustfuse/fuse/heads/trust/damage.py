"""How far each sign of damage lies outside its range on clean held-out rows."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from trustfuse.fuse.maths import ramp

_QUANTILES = (0.1, 0.5, 0.9)
_DEVIATIONS = 1.2816
"""From a Gaussian's median to those quantiles."""
_LEAST_SPREAD = 0.02
_FARTHEST = 50.0
_FAMILIAR = (0.5, 0.8)
"""The probe's answers, of 0 for clean and 1 for a copy, between which damage becomes familiar."""


class Signs(NamedTuple):
    probe: Tensor
    """Likeness to the damaged copies."""
    surprise: Tensor
    """Unlikeness to every clean training row."""
    length: Tensor
    """The log distance from the mean row."""
    size: Tensor
    """The log distance from zero: a blank input stirs few features."""
    static: Tensor
    """From 0 to 1: whether the trouble is white noise."""


class Symptoms(NamedTuple):
    """Each is (rows, modalities), and zero where the modality is absent."""

    damage: Tensor
    """The worst sign plus half of the others, in deviations."""
    total: Tensor
    """All signs in full, which best tells which of two inputs is at fault."""
    familiar: Tensor
    """From 0 to 1: whether the expert has learnt from damage like this."""
    static: Tensor


class DamageScorer(nn.Module):
    quantiles: Tensor

    def __init__(self, modalities: int) -> None:
        super().__init__()
        shape = len(_QUANTILES), modalities, len(Signs._fields)
        self.register_buffer("quantiles", torch.zeros(shape))

    def fit(self, signs: Tensor, present: Tensor) -> None:
        for m, there in enumerate(present.T):
            if there.any():
                self.quantiles[:, m] = signs[there, m].quantile(signs.new_tensor(_QUANTILES), dim=0)

    def scores(self, signs: Tensor) -> Tensor:
        """In deviations, each tail having its own."""
        low, middle, high = self.quantiles
        spread = torch.where(signs > middle, high - middle, middle - low) / _DEVIATIONS
        return ((signs - middle) / spread.clamp(min=_LEAST_SPREAD)).clamp(-_FARTHEST, _FARTHEST)

    def forward(self, signs: Tensor, present: Tensor) -> Symptoms:
        scores = Signs(*self.scores(signs).unbind(dim=-1))
        # Either tail of a distance is suspect, so it takes more to be as rare.
        distances = torch.maximum(scores.length.abs(), scores.size.abs()) - 0.5
        each = torch.stack([scores.probe, scores.surprise, distances])
        raw = Signs(*signs.unbind(dim=-1))
        worst, total = each.amax(dim=0), each.relu().sum(dim=0)
        found = worst + (total - worst.relu()) / 2, total, ramp(raw.probe, *_FAMILIAR), raw.static
        return Symptoms(*(values * present for values in found))
