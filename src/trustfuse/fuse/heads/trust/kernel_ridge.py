"""Kernel ridge regression that can answer as if a fold of its rows had never been seen."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trustfuse.fuse.heads.trust.constants import (
    GAMMAS,
    KERNEL_SEARCH_ROWS,
    RIDGES,
    VARIANCE_GAMMA,
    VARIANCE_RIDGE,
)


class Kernel(NamedTuple):
    """The RBF kernel exp(-gamma * squared distance), with `ridge` added on the diagonal."""

    gamma: float
    ridge: float


class KernelRidge(nn.Module):
    """With H the inverse of the kernel matrix and a = Hy, a fit without the rows F has the
    weights a - H[:, F] H[F, F]^-1 a[F]. So one inversion gives every fold's model.
    """

    gamma: Tensor
    weights: Tensor
    inverse: Tensor
    _folds: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gamma", torch.tensor(0.0))
        self.register_buffer("weights", torch.zeros(0, 0))

    def fit(
        self, distances: Tensor, targets: Tensor, folds: Tensor, kernel: Kernel
    ) -> "KernelRidge":
        self.gamma = distances.new_tensor(kernel.gamma)
        self.inverse, self._folds = _inverse(distances, kernel), folds
        self.weights = self.inverse @ targets
        return self

    def forward(self, distances: Tensor, without: int | None = None) -> Tensor:
        similarities = _rbf(distances, self.gamma)
        if without is None:
            return similarities @ self.weights
        columns, change = self._removal(torch.tensor(without))
        return similarities @ self.weights - (similarities @ columns) @ change

    def weights_without(self, folds: Tensor) -> Tensor:
        columns, change = self._removal(folds)
        return self.weights - columns @ change

    def _removal(self, folds: Tensor) -> tuple[Tensor, Tensor]:
        """H[:, F] and H[F, F]^-1 a[F]."""
        left_out = torch.isin(self._folds, folds.to(self._folds)).nonzero()[:, 0]
        rows = self.inverse[left_out]
        return rows.T, torch.linalg.solve(rows[:, left_out], self.weights[left_out])

    def forget_folds(self) -> None:
        del self.inverse, self._folds


class PredictiveVariance(KernelRidge):
    """The variance of a Gaussian process: how little of a row the training rows account for."""

    def fit_rows(self, distances: Tensor, folds: Tensor) -> None:
        self.gamma = distances.new_tensor(VARIANCE_GAMMA)
        self.weights = self.inverse = _inverse(distances, Kernel(VARIANCE_GAMMA, VARIANCE_RIDGE))
        self._folds = folds

    def log_odds(self, distances: Tensor, without: int | None = None) -> Tensor:
        explained = self(distances, without) * _rbf(distances, self.gamma)
        share = explained.sum(dim=1).clamp(0, 1)
        return ((1 - share + VARIANCE_RIDGE) / (share + VARIANCE_RIDGE)).log()


def choose_kernel(distances: Tensor, targets: Tensor, folds: Tensor) -> Kernel:
    """The candidate whose out-of-fold answers correlate best with the targets."""
    rows = fixed_sample(len(folds), KERNEL_SEARCH_ROWS).to(folds.device)
    distances, targets, folds = distances[rows][:, rows], targets[rows], folds[rows]
    members = [(folds == fold).nonzero()[:, 0] for fold in folds.unique()]

    def correlation(kernel: Kernel) -> float:
        inverse = _inverse(distances, kernel)
        weights, answers = inverse @ targets, targets.clone()
        for fold in members:
            answers[fold] -= torch.linalg.solve(inverse[fold][:, fold], weights[fold])
        return float((answers * targets).sum() / answers.norm().clamp(min=1e-6))

    return max(itertools.starmap(Kernel, itertools.product(GAMMAS, RIDGES)), key=correlation)


def fixed_sample(count: int, limit: int) -> Tensor:
    """At most `limit` of `count` positions, the same on every call."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:limit].sort().values


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    lengths = points.square().sum(dim=1)[:, None] + others.square().sum(dim=1)
    return lengths.addmm_(points, others.T, alpha=-2).clamp_(min=0)


def _rbf(distances: Tensor, gamma: Tensor | float) -> Tensor:
    # Subnormal numbers would slow the products that follow a hundredfold.
    return (distances * -gamma).clamp_(min=-20).exp_()


def _inverse(distances: Tensor, kernel: Kernel) -> Tensor:
    matrix = _rbf(distances, kernel.gamma)
    matrix.diagonal().fill_(1 + kernel.ridge)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    # Rounding in the distances between far outliers can cost the matrix its definiteness.
    return torch.linalg.inv(matrix) if failed else torch.cholesky_inverse(factor)
