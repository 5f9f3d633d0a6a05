"""How far an input's features lie from those of clean rows.

An encoder's last layer is trained to ignore blur, compression and misspelling. Its earlier layers
still show them, in directions in which clean inputs barely vary.
"""

import torch
from torch import Tensor, nn

from trustfuse.fuse.heads.trust.constants import (
    DISTANCE_AXES,
    DISTANCE_ROWS,
    DISTANCE_ROWS_PER_AXIS,
    DISTANCE_VARIANCE_FLOOR,
    MIN_AXIS_VARIANCE,
)
from trustfuse.fuse.linalg import principal_axes
from trustfuse.fuse.training.folds import FOLDS


class PcaDistance(nn.Module):
    """The log distance from the principal axes or, with `mahalanobis`, the distance in all
    directions, where those off the axes share one variance. That suits columns with a meaning.

    It is zero for every row until it has been fitted.
    """

    mean: Tensor
    factor: Tensor
    axes: Tensor
    variances: Tensor

    def __init__(self, mahalanobis: bool, most_axes: int = DISTANCE_AXES) -> None:
        super().__init__()
        self.mahalanobis, self.most_axes = mahalanobis, most_axes
        for name in ("mean", "factor", "axes", "variances"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, rows: Tensor, folds: Tensor) -> list["PcaDistance"]:
        """Returns a fit without each fold, since rows lie closer to the axes that they chose."""
        others = [
            PcaDistance(self.mahalanobis, self.most_axes).to(rows.device) for _ in range(FOLDS)
        ]
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)).to(folds)
        for fold, distance in enumerate([*others, self]):
            distance._fit(rows[order[folds[order] != fold][:DISTANCE_ROWS]])
        return others

    def _fit(self, rows: Tensor) -> None:
        if not (count := min(rows.shape[1], len(rows) // DISTANCE_ROWS_PER_AXIS)):
            return
        variance, self.mean = torch.var_mean(rows, dim=0)
        floor = DISTANCE_VARIANCE_FLOOR * variance[variance > 0].median().nan_to_num()
        self.factor = torch.where(variance > 0, (variance + floor).rsqrt(), 0.0)
        scaled = (rows - self.mean) * self.factor
        self.axes, variances = principal_axes(scaled, min(count, self.most_axes))
        others = (self.factor.count_nonzero() - variances.count_nonzero()).clamp(min=1)
        rest = (scaled.square().sum(dim=1).mean() - variances.sum()) / others
        self.variances = torch.cat([variances, rest[None]]).clamp(min=MIN_AXIS_VARIANCE)

    def forward(self, rows: Tensor) -> Tensor:
        if not len(self.mean):
            return rows.new_zeros(len(rows))
        scaled = (rows - self.mean) * self.factor
        along = (scaled @ self.axes).square()
        off = (scaled.square().sum(dim=1) - along.sum(dim=1)).clamp(min=0)
        if not self.mahalanobis:
            return off.log1p()
        return (torch.cat([along, off[:, None]], dim=1) / self.variances).sum(dim=1).sqrt()
