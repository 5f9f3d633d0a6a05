"""Kernel ridge regression that stores none of its rows, and can forget a fold of them.

With g(x) = exp(-gamma |x|^2), the RBF kernel is g(x) g(y) exp(2 gamma x.y). The first two terms of
that exponential are linear in x, and are kept exactly. The rest is approximated within the first
principal axes, by random Fourier features (Rahimi and Recht, 2007) less their own linear part.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trustfuse.fuse.heads.trust.constants import (
    GAMMAS,
    KERNEL_SEARCH_ROWS,
    RIDGES,
    SINE_SHARE,
    VARIANCE_RIDGE,
)
from trustfuse.fuse.training.folds import FOLDS

_BLOCK_ROWS = 512


class Kernel(NamedTuple):
    """The RBF kernel exp(-gamma * squared distance), with `ridge` added on the diagonal."""

    gamma: float
    ridge: float | Tensor
    """One for all rows, or one for each."""


class Points(NamedTuple):
    values: Tensor
    """(rows, width)."""
    angles: Tensor
    """(rows, features): its products with random Gaussian vectors in the principal subspace."""
    inside: Tensor
    """(rows, 1): its squared length in that subspace."""
    distances: Tensor
    """(rows, stored rows), squared. Only a model of format 1 has stored rows."""

    @classmethod
    def joined(cls, parts: Sequence["Points"]) -> "Points":
        """Of several modalities side by side, so that squared distances are the mean of theirs."""
        values, angles, inside, distances = zip(*parts, strict=True)
        count = len(parts)
        return cls(
            torch.cat(values, dim=1).div_(count**0.5),
            reduce(torch.add, angles) / count**0.5,
            reduce(torch.add, inside) / count,
            reduce(torch.add, distances) / count,
        )

    def take(self, rows: Tensor) -> "Points":
        return Points(*(values[rows] for values in self))


def _without(inverse: Tensor, solution: Tensor, left_out: Tensor) -> Tensor:
    """With H the inverse of the kernel matrix and a = Hy, a fit without the rows F has the
    weights a - H[:, F] H[F, F]^-1 a[F]. So one inversion gives every fold's model.
    """
    rows = inverse[left_out]
    return solution - rows.T @ torch.linalg.solve(rows[:, left_out], solution[left_out])


class KernelRidge(nn.Module):
    """A linear model on features of the kernel: `linear` and `fourier`, or else `weights`."""

    gamma: Tensor
    linear: Tensor
    """(1 + width, targets), the bias first."""
    fourier: Tensor
    """(random features, targets)."""
    weights: Tensor
    """(stored rows, targets), of the kernel itself."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gamma", torch.tensor(0.0))
        for name in ("linear", "fourier", "weights"):
            self.register_buffer(name, torch.zeros(0, 0))

    def fit(
        self, points: Points, products: Tensor, targets: Tensor, folds: Tensor, kernel: Kernel
    ) -> list["KernelRidge"]:
        """Returns, for each fold, a regression that has not seen it.

        `products` are the `lower_products` of the points' values.
        """
        self.gamma = targets.new_tensor(kernel.gamma)
        scale, fourier = self._features(points, points.angles.shape[1])
        matrix = (products * (2 * self.gamma)).add_(1).mul_(scale).mul_(scale.T)
        inverse = _inverse(_add_products(matrix, fourier), kernel.ridge)
        whole = inverse @ targets
        others = [KernelRidge().to(targets.device) for _ in range(FOLDS)]
        by_fold = (_without(inverse, whole, folds == fold) for fold in range(FOLDS))
        solutions = torch.cat([whole, *by_fold], dim=1)
        scaled = solutions * scale
        slopes = points.values.T @ scaled * (2 * self.gamma)
        linear = torch.cat([scaled.sum(dim=0, keepdim=True), slopes])
        each = (weights.chunk(1 + FOLDS, dim=1) for weights in (linear, fourier.T @ solutions))
        for ridge, *weights in zip([self, *others], *each, strict=True):
            ridge.gamma = self.gamma
            ridge.linear, ridge.fourier = (part.contiguous() for part in weights)
        return others

    def forward(self, points: Points) -> Tensor:
        if not len(self.linear):
            return _rbf(points.distances[:, : len(self.weights)], self.gamma) @ self.weights
        scale, fourier = self._features(points, len(self.fourier))
        linear = torch.addmm(self.linear[0], points.values, self.linear[1:]).mul_(scale)
        return linear.addmm_(fourier, self.fourier)

    def _features(self, points: Points, count: int) -> tuple[Tensor, Tensor]:
        """g(x), and the features whose products make the kernel's nonlinear part."""
        squares, root = points.values.square().sum(dim=1, keepdim=True), (2 * self.gamma).sqrt()
        scale, angles = _rbf(squares, self.gamma), points.angles[:, :count] * root
        outside = _rbf((squares - points.inside).clamp_(min=0), self.gamma)
        # Sines give the third power and up, which is less of the kernel than the even powers are.
        cosines, sines = angles.tensor_split([count - count // SINE_SHARE], dim=1)
        sines.copy_((sines.sin() * outside - sines * scale) / max(sines.shape[1], 1) ** 0.5)
        cosines.cos_().mul_(outside).sub_(scale).div_(max(cosines.shape[1], 1) ** 0.5)
        return scale, angles


class PredictiveVariance(nn.Module):
    """The variance of a Gaussian process on stored rows, which only a model of format 1 has."""

    gamma: Tensor
    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gamma", torch.tensor(0.0))
        self.register_buffer("weights", torch.zeros(0, 0))

    def forward(self, distances: Tensor) -> Tensor:
        """As log odds; zero without stored rows."""
        if not len(self.weights):
            return distances.new_zeros(len(distances))
        similarities = _rbf(distances, self.gamma)
        share = ((similarities @ self.weights) * similarities).sum(dim=1).clamp(0, 1)
        return ((1 - share + VARIANCE_RIDGE) / (share + VARIANCE_RIDGE)).log()


def choose_kernel(values: Tensor, targets: Tensor, folds: Tensor) -> Kernel:
    """The ridge, and then the gamma, whose out-of-fold answers correlate best with the targets."""
    rows = fixed_sample(len(folds), KERNEL_SEARCH_ROWS).to(folds.device)
    distances = squared_distances(values[rows], values[rows])
    targets, folds = targets[rows], folds[rows]
    members = [(folds == fold).nonzero()[:, 0] for fold in folds.unique()]

    @cache
    def correlation(kernel: Kernel) -> float:
        inverse = _inverse(_rbf(distances, kernel.gamma), kernel.ridge)
        weights, answers = inverse @ targets, targets.clone()
        for fold in members:
            answers[fold] -= torch.linalg.solve(inverse[fold][:, fold], weights[fold])
        return float((answers * targets).sum() / answers.norm().clamp(min=1e-6))

    ridge = max(RIDGES, key=lambda ridge: correlation(Kernel(GAMMAS[1], ridge)))
    return max((Kernel(gamma, ridge) for gamma in GAMMAS), key=correlation)


def fixed_sample(count: int, limit: int) -> Tensor:
    """At most `limit` of `count` positions, the same on every call."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:limit].sort().values


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    lengths = points.square().sum(dim=1)[:, None] + others.square().sum(dim=1)
    return lengths.addmm_(points, others.T, alpha=-2).clamp_(min=0)


def _add_products(matrix: Tensor, features: Tensor) -> Tensor:
    """Only on and below the diagonal, which is all that `_inverse` reads."""
    for start in range(0, len(features), _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        matrix[start:stop, :stop] += features[start:stop] @ features[:stop].T
    return matrix


def lower_products(values: Tensor) -> Tensor:
    return _add_products(values.new_zeros(len(values), len(values)), values)


def _rbf(distances: Tensor, gamma: Tensor | float) -> Tensor:
    # Subnormal numbers would slow the products that follow a hundredfold.
    return (distances * -gamma).clamp_(min=-20).exp_()


def _inverse(matrix: Tensor, ridge: float | Tensor) -> Tensor:
    """Of a kernel matrix, from its lower triangle. What an approximation misses counts as noise."""
    matrix.diagonal().clamp_(min=1).add_(ridge)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    # Rounding in the distances between far outliers can cost the matrix its definiteness.
    if failed:
        return torch.linalg.inv(matrix.tril() + matrix.tril(-1).T)
    return torch.cholesky_inverse(factor)
