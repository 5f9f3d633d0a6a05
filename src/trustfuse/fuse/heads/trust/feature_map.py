"""From one modality's scaled features to the points that a kernel compares."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from trustfuse.fuse.batch import Shape
from trustfuse.fuse.heads.trust.constants import (
    EMBEDDING_COLUMNS,
    ROOT_TOLERANCE,
)
from trustfuse.fuse.heads.trust.damage import WhiteNoiseDetector
from trustfuse.fuse.scaling import LENGTH, ColumnScaler, variance_floor


class FeatureMap(nn.Module):
    """The points have a length of about one.

    An embedding's length says more of its input's quality than of its class, so it is set to one
    and returned separately. An embedding without negative values is a histogram of activations,
    whose square roots compare better (the Hellinger distance).
    """

    zero: Tensor
    """Where a raw vector of zeros lies after scaling."""
    unit: Tensor
    """The raw size of one scaled unit of each column."""
    mean: Tensor
    factor: Tensor
    is_embedding: Tensor
    takes_roots: Tensor

    def __init__(self, shape: Shape, modality: int) -> None:
        super().__init__()
        width, self.usual_width = shape.widths[modality], shape.usual_widths[modality]
        self.white_noise = WhiteNoiseDetector(self.usual_width)
        # Real damage to a picture or a sound can look like white noise, and must close the gate.
        self.expects_noise = shape.layout(modality).kind in ("text", "features")
        for name in ("zero", "unit", "mean", "factor"):
            self.register_buffer(name, torch.zeros(width))
        self.register_buffer("is_embedding", torch.tensor(shape.is_embedding(modality)))
        self.register_buffer("takes_roots", torch.tensor(False))

    def fit(self, rows: Tensor, scaler: ColumnScaler) -> None:
        self.zero = -scaler.origin * scaler.factor
        self.unit = torch.where(scaler.factor > 0, 1 / scaler.factor, 0.0)
        self.factor = torch.full_like(self.factor, 1 / LENGTH)
        if len(rows) < 2:
            return
        # Ready-made features may be wide only because most of their columns are constant.
        self.is_embedding = self.is_embedding & ((scaler.factor > 0).sum() >= EMBEDDING_COLUMNS)
        self.takes_roots = self.is_embedding & (rows - self.zero > -ROOT_TOLERANCE).all()
        if self.takes_roots:
            variance, self.mean = torch.var_mean(self._roots(rows), dim=0)
            factor = (
                (variance + variance_floor(variance, self.usual_width)).clamp(min=1e-12).rsqrt()
            )
            self.factor = factor / (variance * factor.square()).sum().sqrt().clamp(min=1e-6)
        elif self.is_embedding and self.expects_noise:
            self.white_noise.fit(rows)

    def forward(self, rows: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Points, at the origin where absent; and their distances from the mean and from zero."""
        # In place where it can be, since this is a third of the time that a prediction takes.
        values = (self._roots(rows) if self.takes_roots else rows - self.zero).mul_(self.factor)
        norms = values.norm(dim=1).clamp(min=1e-2)
        points = values.sub_((self.mean if self.takes_roots else -self.zero) * self.factor)
        radii = (points.norm(dim=1) * present).clamp(min=1e-2)
        return (
            points.mul_((present / radii if self.is_embedding else present)[:, None]),
            radii,
            norms,
        )

    def directions(self, rows: Tensor) -> Tensor:
        """(rows, 2, width): unit vectors in the encoder's own axes, as stored and centred.

        `rows` may have just the first columns.
        """
        width = rows.shape[1]
        both = torch.stack([rows - self.zero[:width], rows], dim=1) * self.unit[:width]
        return normalize(both, dim=-1)

    def _roots(self, rows: Tensor) -> Tensor:
        return (rows - self.zero).clamp_(min=0).sqrt_()
