"""Principal and canonical directions, in closed form."""

import torch
from torch import Tensor

_RANK_TOLERANCE = 1e-6


def principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Axes (width, count) of centred rows and their variances; zeros beyond the rows' rank.

    Randomised, so that the time grows with `count` and not with the square of the width.
    """
    axes, variances = rows.new_zeros(rows.shape[1], count), rows.new_zeros(count)
    if min(count, len(rows)) > 0:
        _, singular, vectors = torch.svd_lowrank(rows, q=min(count + 8, *rows.shape), niter=2)
        rank = min(count, int((singular.square() > _RANK_TOLERANCE * singular[0] ** 2).sum()))
        axes[:, :rank], variances[:rank] = vectors[:, :rank], singular[:rank].square() / len(rows)
    return axes, variances


def inverse_deviation(variances: Tensor) -> Tensor:
    """The factors that whiten; zero for an axis without variance."""
    return torch.where(variances > 0, variances.rsqrt(), 0.0)


def canonical_axes(
    first: Tensor, second: Tensor, count: int, ridge: float
) -> tuple[Tensor, Tensor]:
    """Maps (width, count) under which paired rows correlate most, axis by axis: regularised CCA.

    The rows are in principal coordinates, so that each side's covariance is diagonal. `ridge` is
    added to the variances, in units of their mean.
    """
    scales = []
    for rows in (first, second):
        variances = rows.square().sum(dim=0) / max(len(rows), 1)
        typical = variances.sum() / (variances > 0).sum().clamp(min=1)
        scales.append(inverse_deviation(variances + ridge * typical))
    left, strengths, right = torch.linalg.svd((first * scales[0]).T @ (second * scales[1]))
    real = strengths[:count] > _RANK_TOLERANCE * strengths[0]
    return scales[0][:, None] * left[:, :count] * real, scales[1][:, None] * right[:count].T * real
