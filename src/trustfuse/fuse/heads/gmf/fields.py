"""Rectified flow (Liu et al., ICLR 2023): velocity fields, their loss and their paths.

Points are (fields, rows, width) and times (fields, rows, 1).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from trustfuse.fuse.heads.gmf.options import Prior
from trustfuse.fuse.layers import StackedLinear
from trustfuse.fuse.maths import TINY

Velocity = Callable[[Tensor, Tensor], Tensor]

_COVARIANCE_ROWS = 256


class Fields(nn.Module):
    """`count` two-layer velocity networks, run as one batched product.

    Between independent standard normal ends the best velocity is z (2t - 1) / (t^2 + (1 - t)^2).
    For `white` (whitened) points each field starts there, and learns a correction and a gain for
    each axis.
    """

    def __init__(self, count: int, width: int, *, white: bool) -> None:
        super().__init__()
        self.hidden = StackedLinear(count, width + 1, width)
        self.out = StackedLinear(count, width, width)
        self.gain = nn.Parameter(torch.ones(count * width)) if white else None
        if white:
            nn.init.zeros_(self.out.weight)

    def forward(self, z: Tensor, t: Tensor) -> Tensor:
        velocity = self.out(silu(self.hidden(torch.cat([z, t], dim=-1))))
        if self.gain is None:
            return velocity
        gaussian = z * ((2 * t - 1) / (t.square() + (1 - t).square()))
        return torch.addcmul(velocity, self.gain.view(len(z), 1, -1), gaussian)


def matching_errors(velocity: Velocity, start: Tensor, end: Tensor, t: Tensor) -> Tensor:
    """|v(z_t, t) - (z_1 - z_0)|^2 on the straight path, for each field and row (GMF, Eq. 2)."""
    return (velocity(torch.lerp(start, end, t), t) - (end - start)).square().sum(dim=-1)


class Path(NamedTuple):
    arrival: Tensor
    energy: Tensor
    """The mean squared speed. In one step, |v(z, 0)|^2 (GMF, Eq. 3)."""
    straightness: Tensor
    """The squared chord over the energy: 1 for a straight path at constant speed, else less."""


def integrate(velocity: Velocity, start: Tensor, steps: int) -> Path:
    """Euler's method from t = 0 to 1."""
    z, energy = start, start.new_zeros(start.shape[:-1])
    for step in range(steps):
        move = velocity(z, torch.full_like(z[..., :1], step / steps))
        z, energy = z + move / steps, energy + move.square().sum(dim=-1) / steps
    return Path(z, energy, ((z - start).square().sum(dim=-1) + TINY) / (energy + TINY))


def draw_prior(prior: Prior, points: Tensor, present: Tensor) -> Tensor:
    """Zero-mean draws shaped like `points`: of unit variance, or with the points' covariance."""
    if prior == "isotropic":
        return torch.randn_like(points)
    if prior == "laplace":
        first, second = points.new_empty(2, *points.shape).exponential_()
        return (first - second) / 2**0.5
    known, sample = present[:, :_COVARIANCE_ROWS, None], points[:, :_COVARIANCE_ROWS]
    count = known.sum(dim=1, keepdim=True).clamp(min=1)
    centred = (sample - (sample * known).sum(dim=1, keepdim=True) / count) * known
    # A Gaussian mix of centred rows has their covariance, with no matrix to factorise.
    return points.new_empty(*points.shape[:2], sample.shape[1]).normal_() @ centred / count.sqrt()
