"""3x3 convolution by Winograd's minimal filtering (Lavin and Gray, CVPR 2016).

A tile of m x m outputs takes (m + 2)^2 products instead of 9 m^2. Float32 convolutions on a CPU
already run at the processor's peak, so doing fewer products is the only gain left.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

# Small, exactly representable points keep the transforms well conditioned.
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 4.0)


@cache
def _transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook matrices (A, G, B) with `correlate(d, g) = A @ ((G @ g) * (B @ d))`."""

    def evaluate(terms: int) -> np.ndarray:
        at_points = np.vander(_POINTS[: tile + 1], terms, increasing=True)
        return np.vstack([at_points, np.eye(terms)[-1]])

    return evaluate(tile).T, evaluate(3), np.linalg.inv(evaluate(tile + 2)).T


@cache
def _axis_maps(length: int, tile: int) -> tuple[Tensor, Tensor]:
    """The transforms of every tile along one axis, zero padding included, as two matrices.

    They map (length) to (points * tiles) and back.
    """
    a, _, b = _transforms(tile)
    tiles = -(-length // tile)
    into = np.zeros((tile + 2, tiles, tiles * tile + 2))
    back = np.zeros((tiles * tile, tile + 2, tiles))
    for index in range(tiles):
        into[:, index, index * tile : (index + 1) * tile + 2] = b
        back[index * tile : (index + 1) * tile, :, index] = a
    return (
        torch.tensor(into[..., 1 : length + 1].reshape(-1, length), dtype=torch.float32),
        torch.tensor(back[:length].reshape(length, -1), dtype=torch.float32),
    )


class WinogradConv(nn.Module):
    """Stands in for a 3x3 `Conv2d` of stride 1 and padding 1, on channels-last input."""

    def __init__(self, conv: nn.Conv2d, tile: int) -> None:
        super().__init__()
        g = torch.tensor(_transforms(tile)[1], dtype=torch.float32)
        taps = conv.weight.permute(2, 3, 1, 0).reshape(9, -1)
        self.weight = (torch.kron(g, g) @ taps).view(-1, conv.in_channels, conv.out_channels)
        self.bias = conv.bias
        self.tile = tile

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        points, outputs = self.tile + 2, self.weight.shape[-1]
        into_rows, back_rows = _axis_maps(height, self.tile)
        into_columns, back_columns = _axis_maps(width, self.tile)
        down, across = len(into_rows) // points, len(into_columns) // points

        x = _along(into_rows, x.permute(0, 2, 3, 1).reshape(batch, height, -1))
        x = _along(into_columns, x.view(-1, width, channels))
        x = x.view(batch, points, down, points, across, channels).permute(1, 3, 0, 2, 4, 5)
        y = torch.bmm(x.reshape(points * points, -1, channels), self.weight)
        y = y.view(points, points, batch, down, across, outputs).permute(2, 0, 3, 1, 4, 5)
        y = _along(back_columns, y.reshape(-1, points * across, outputs))
        y = _along(back_rows, y.view(batch, points * down, -1)).view(batch, height, width, outputs)
        if self.bias is not None:
            y += self.bias
        return y.permute(0, 3, 1, 2)


def _along(matrix: Tensor, x: Tensor) -> Tensor:
    # `matmul` would transpose and copy `x` to make one large product.
    return torch.bmm(matrix.expand(len(x), -1, -1), x)
