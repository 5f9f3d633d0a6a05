"""Where GMF's fields work.

With M modalities there is an M x M grid of fields. Field (a, b) starts from modality a; it ends
where field (b, a) starts or, on the diagonal, at the prior.
"""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from trustfuse.fuse.batch import Batch, Shape
from trustfuse.fuse.linalg import canonical_axes, inverse_deviation, principal_axes

_AXES = 256
_ROWS_AN_AXIS = 4
_RIDGE = 4.0


class Placed(NamedTuple):
    starts: Tensor
    """(M, M, rows, width)."""
    unseen: Tensor
    """(rows, M, 0 or 2): what the fields cannot see of a row. See `WhiteSpace`."""


def shared_space(latents: Tensor) -> Placed:
    """As printed: all fields work on the (rows, M, width) projections that the classifier reads."""
    points = latents.detach().transpose(0, 1)
    return Placed(
        points[:, None].expand(-1, len(points), -1, -1), latents.new_zeros(*latents.shape[:2], 0)
    )


class WhiteSpace(nn.Module):
    """A row's direction in whitened principal axes, or, for a pair, in their canonical axes.

    That leaves out the row's length and the share of it that lies off the principal axes, so both
    are returned too. Damage that shortens a row shows in the second.
    """

    axes: Tensor
    maps: Tensor

    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        self.widths, count = shape.widths, len(shape.widths)
        rank = min(_AXES, max(shape.widths))
        self.register_buffer("axes", torch.zeros(sum(shape.widths), rank))
        self.register_buffer("maps", torch.zeros(count, count, rank, width))

    def fit(self, batch: Batch) -> dict[str, Tensor]:
        """Returns the fitted state."""
        *_, rank, width = self.maps.shape
        kept = min(rank, width)
        for m, axes in enumerate(self.axes.split(self.widths)):
            directions = normalize(batch.features[m][batch.present[:, m]])
            count = min(rank, len(directions) // _ROWS_AN_AXIS, (3 * self.widths[m] + 3) // 4)
            found, variances = principal_axes(directions, count)
            axes[:, :count] = found
            self.maps[m, m].diagonal()[:count] = inverse_deviation(variances)[:kept]
        coordinates = self._coordinates(batch)
        for a, b in itertools.combinations(range(len(self.widths)), 2):
            both = batch.present[:, a] & batch.present[:, b]
            pair = canonical_axes(coordinates[a, both], coordinates[b, both], kept, _RIDGE)
            self.maps[a, b], self.maps[b, a] = (pad(side, (0, width - kept)) for side in pair)
        return self.state_dict()

    def _coordinates(self, batch: Batch) -> Tensor:
        pairs = zip(batch.features, self.axes.split(self.widths), strict=True)
        return torch.stack([normalize(features) @ axes for features, axes in pairs])

    def forward(self, batch: Batch) -> Placed:
        coordinates = self._coordinates(batch)
        starts = torch.einsum("arp,abpw->abrw", coordinates, self.maps)
        # A pair is judged by direction alone: otherwise unusual rows would look mismatched.
        on_sphere = normalize(starts, dim=-1) * starts.shape[-1] ** 0.5
        own = torch.eye(len(starts), dtype=torch.bool, device=starts.device)[..., None, None]
        off_axes = (1 - coordinates.square().sum(dim=-1).T).clamp(min=0)
        lengths = torch.stack([features.norm(dim=1) for features in batch.features], dim=1)
        return Placed(torch.where(own, starts, on_sphere), torch.stack([lengths, off_axes], dim=-1))
