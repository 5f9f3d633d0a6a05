"""The coordinates in which one modality's rows are compared, and a detector of white noise."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from trustfuse.fuse.maths import ramp
from trustfuse.fuse.scaling import LENGTH, ColumnScaler

_EMBEDDING_WIDTH = 300
_ROUNDING = 1e-3
_AXES, _WIDEST = 96, 2048
_MEDIAN_SQUARE = 0.455
"""Of a standard normal variable."""
_NOISY = (0.35, 0.5)
"""The share of a row that is noise, from none to speak of to the main trouble."""
_RECOGNISABLE = (0.25, 0.45)
"""How much of the mean row must be left. A blank, negated or scrambled row has none."""
_DROWNED = (4.0, 6.0)
"""In usual distances from the mean."""


class Space(nn.Module):
    """Rows of root mean square length one.

    An embedding's length says more of its input's state than of its class, so it is set to one
    and reported apart. An embedding without negative values is a histogram of activations, whose
    square roots compare better.
    """

    zero: Tensor
    unit: Tensor
    mean: Tensor
    factor: Tensor
    embedding: Tensor
    rooted: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.static = WhiteNoiseDetector(width)
        for name in ("zero", "unit", "mean", "factor"):
            self.register_buffer(name, torch.zeros(width))
        for name in ("embedding", "rooted"):
            self.register_buffer(name, torch.tensor(False))

    def fit(self, rows: Tensor, scaler: ColumnScaler) -> None:
        self.zero = -scaler.origin * scaler.factor
        self.unit = torch.where(scaler.factor > 0, 1 / scaler.factor, 0.0)
        self.factor = torch.full_like(self.factor, 1 / LENGTH)
        if len(rows) < 2:
            return
        self.embedding = (scaler.factor > 0).sum() >= _EMBEDDING_WIDTH
        self.rooted = self.embedding & (rows - self.zero > -_ROUNDING).all()
        if self.rooted:
            variance, self.mean = torch.var_mean(self._roots(rows), dim=0)
            factor = (variance + variance[scaler.factor > 0].median()).clamp(min=1e-12).rsqrt()
            self.factor = factor / (variance * factor.square()).sum().sqrt().clamp(min=1e-6)
        elif self.embedding:
            self.static.fit(rows)

    def forward(self, rows: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Points, at the origin where absent; and their distances from the mean and from zero."""
        values = self._roots(rows) if self.rooted else rows - self.zero
        points = (values - self.mean if self.rooted else rows) * self.factor * present[:, None]
        lengths, sizes = (v.norm(dim=1).clamp(min=1e-2) for v in (points, values * self.factor))
        return (points / lengths[:, None] if self.embedding else points), lengths, sizes

    def directions(self, rows: Tensor) -> Tensor:
        """(rows, 2, width): unit vectors in the encoder's own axes, as stored and centred."""
        both = torch.stack([rows - self.zero, rows], dim=1) * self.unit
        return nn.functional.normalize(both, dim=-1)

    def _roots(self, rows: Tensor) -> Tensor:
        return (rows - self.zero).clamp(min=0).sqrt()


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    lengths = points.square().sum(dim=1)[:, None] + others.square().sum(dim=1)
    return lengths.addmm_(points, others.T, alpha=-2).clamp_(min=0)


class WhiteNoiseDetector(nn.Module):
    """Real inputs barely use an embedding's quietest axes, and noise uses all axes alike."""

    quiet: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("quiet", torch.zeros(width, 0))

    def fit(self, rows: Tensor) -> None:
        if rows.shape[1] <= _WIDEST:
            held_out, rest = rows[::8], rows[torch.arange(len(rows)) % 8 > 0]
            self.quiet = torch.linalg.eigh(rest.T @ rest).eigenvectors[:, :_AXES].contiguous()
            if self._share(held_out).median() > _NOISY[0] / 2:
                self.quiet = self.quiet[:, :0]

    def forward(self, rows: Tensor, zero: Tensor) -> Tensor:
        """From 0 to 1, for centred `rows` in which a vector of zeros would stand at `zero`."""
        if not self.quiet.numel():
            return rows.new_zeros(len(rows))
        left = 1 - rows @ zero / zero.square().sum().clamp(min=1e-6)
        audible = 1 - ramp(rows.norm(dim=1) / LENGTH, *_DROWNED)
        return ramp(self._share(rows), *_NOISY) * ramp(left, *_RECOGNISABLE) * audible

    def _share(self, rows: Tensor) -> Tensor:
        # The median, because a shifted row is loud on a few of these axes, and noise on all.
        typical = (normalize(rows) @ self.quiet).square().median(dim=1).values
        return typical * len(self.quiet) / _MEDIAN_SQUARE
