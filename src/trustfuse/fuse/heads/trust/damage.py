"""Out-of-distribution scores: how far an input lies outside the range of clean held-out rows."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from trustfuse.fuse.heads.trust.constants import (
    CHI_SQUARE_MEDIAN,
    FAMILIAR_PROBE_RANGE,
    MAX_NOISE_WIDTH,
    MAX_Z,
    MEAN_SHARE_RANGE,
    MIN_STD,
    MINOR_AXES,
    NOISE_DISTANCE_RANGE,
    NOISE_SHARE_RANGE,
    QUANTILE_Z,
    QUANTILES,
    TWO_SIDED_PENALTY,
)
from trustfuse.fuse.maths import ramp
from trustfuse.fuse.scaling import LENGTH


class DamageFeatures(NamedTuple):
    probe: Tensor
    """The output of a regression whose target is 0 for clean rows and 1 for damaged copies."""
    residual: Tensor
    """The `PcaDistance` of the usual features or, in format 1, their `PredictiveVariance`."""
    radius: Tensor
    """The log distance from the mean row."""
    norm: Tensor
    """The log distance from zero: a blank input activates few features."""
    white_noise: Tensor
    """From 0 to 1: whether the damage is white noise."""
    layers: Tensor
    statistics: Tensor
    """The `PcaDistance` of the encoder's earlier layers, and that of its plain statistics."""


class DamageScores(NamedTuple):
    """Each is (rows, modalities), and zero where the modality is absent."""

    damage: Tensor
    """The highest z-score plus half of the other positive ones."""
    total: Tensor
    """The sum of the positive z-scores, which best tells which of two inputs is at fault."""
    familiar: Tensor
    """From 0 to 1: whether the expert has learnt from damage like this."""
    white_noise: Tensor


class DamageScorer(nn.Module):
    quantiles: Tensor

    def __init__(self, modalities: int) -> None:
        super().__init__()
        shape = len(QUANTILES), modalities, len(DamageFeatures._fields)
        self.register_buffer("quantiles", torch.zeros(shape))

    def fit(self, features: Tensor, present: Tensor) -> None:
        for m, rows in enumerate(present.T):
            if rows.any():
                levels = features.new_tensor(QUANTILES)
                self.quantiles[:, m] = features[rows, m].quantile(levels, dim=0)

    def z_scores(self, features: Tensor) -> Tensor:
        """Each tail has its own standard deviation."""
        low, median, high = self.quantiles
        std = torch.where(features > median, high - median, median - low) / QUANTILE_Z
        return ((features - median) / std.clamp(min=MIN_STD)).clamp(-MAX_Z, MAX_Z)

    def forward(self, features: Tensor, present: Tensor) -> DamageScores:
        raw = DamageFeatures(*features.unbind(dim=-1))
        z = DamageFeatures(*self.z_scores(features).unbind(dim=-1))
        distance = torch.maximum(z.radius.abs(), z.norm.abs()) - TWO_SIDED_PENALTY
        extra = torch.maximum(
            torch.where(raw.layers > 0, z.layers, -MAX_Z),
            torch.where(raw.statistics > 0, z.statistics, -MAX_Z),
        )
        each = torch.stack([z.probe, z.residual, distance, extra])
        highest, total = each.amax(dim=0), each.relu().sum(dim=0)
        damage = highest + (total - highest.relu()) / 2
        scores = damage, total, ramp(raw.probe, *FAMILIAR_PROBE_RANGE), raw.white_noise
        return DamageScores(*(values * present for values in scores))


class WhiteNoiseDetector(nn.Module):
    """Real inputs have little energy on an embedding's minor axes, and noise has as much on all."""

    minor_axes: Tensor
    """(width, axes): the principal axes of least variance. With none, no row counts as noisy.

    Any further columns of a row, which are extra features, are not watched."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("minor_axes", torch.zeros(width, 0))

    def fit(self, rows: Tensor) -> None:
        rows = rows[:, : len(self.minor_axes)]
        if rows.shape[1] <= MAX_NOISE_WIDTH:
            held_out, rest = rows[::8], rows[torch.arange(len(rows)) % 8 > 0]
            axes = torch.linalg.eigh(rest.T @ rest).eigenvectors
            self.minor_axes = axes[:, :MINOR_AXES].contiguous()
            # Where clean rows look like noise themselves, the detector is switched off.
            if self._noise_share(held_out).median() > NOISE_SHARE_RANGE[0] / 2:
                self.minor_axes = self.minor_axes[:, :0]

    def forward(self, rows: Tensor, zero: Tensor) -> Tensor:
        """From 0 to 1, for centred `rows` in which a vector of zeros would stand at `zero`."""
        if not self.minor_axes.numel():
            return rows.new_zeros(len(rows))
        usable = 1 - ramp(rows.norm(dim=1) / LENGTH, *NOISE_DISTANCE_RANGE)
        rows, zero = rows[:, : len(self.minor_axes)], zero[: len(self.minor_axes)]
        mean_share = 1 - rows @ zero / zero.square().sum().clamp(min=1e-6)
        noisy = ramp(self._noise_share(rows), *NOISE_SHARE_RANGE)
        return noisy * ramp(mean_share, *MEAN_SHARE_RANGE) * usable

    def _noise_share(self, rows: Tensor) -> Tensor:
        # The median, because a shifted row is large on a few of these axes, and noise on all.
        typical = (normalize(rows) @ self.minor_axes).square().median(dim=1).values
        return typical * len(self.minor_axes) / CHI_SQUARE_MEDIAN
