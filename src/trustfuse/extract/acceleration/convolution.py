"""The fastest floating-point forms of frozen convolutions and pooling on a CPU."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from trustfuse.extract.acceleration.graphs import Step, layer_at, put
from trustfuse.extract.runtime.devices import Device

# With fewer channels, Winograd's transforms cost more than the products that they save.
_WINOGRAD_CHANNELS = 128
TYPICAL_BATCH = 8
COLOURS = 3
# Small, exactly representable points keep the transforms well conditioned.
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 4.0)
_SAME_BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}


def stem_dtype(step: Step, device: Device) -> torch.dtype:
    """The type that a convolution of pixels computes in.

    Rounding the pixels costs more agreement with float32 than any later layer does, so only `int8`
    does it, and only where that allows the faster `PairedConv`.
    """
    return device.dtype if device.int8 and PairedConv.suits(step) else torch.float32


def fastest_convolution(
    step: Step, input_shape: torch.Size, input_dtype: torch.dtype, dtype: torch.dtype
) -> nn.Module:
    """A layer that computes in `input_dtype` and gives `dtype`."""
    conv = step.conv
    shape = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    if (
        dtype == torch.float32
        and step.addend is None
        and shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        and conv.in_channels >= _WINOGRAD_CHANNELS
        and input_shape[-1] <= 32
    ):
        # Large tiles save more products, but on a small map their weights outweigh the saving.
        layer = WinogradConv(conv, tile=7 if input_shape[-1] >= 14 else 4)
        return nn.Sequential(layer, nn.ReLU(inplace=True)) if step.relu else layer
    if input_dtype == dtype and PairedConv.suits(step):
        return PairedConv(step, input_shape, dtype)
    return PackedConv(step, input_shape, input_dtype, dtype)


class PackedConv(nn.Module):
    """Lays the weights out for oneDNN once, which eager torch would do again on every call.

    These are the operators that `torch.compile` emits for a frozen model, without its start-up.
    """

    def __init__(
        self, step: Step, input_shape: torch.Size, input_dtype: torch.dtype, dtype: torch.dtype
    ) -> None:
        super().__init__()
        conv, self.input_dtype, self.dtype = step.conv, input_dtype, dtype
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.packed = torch.ops.mkldnn._reorder_convolution_weight(
            conv.weight.detach().to(input_dtype), *self.geometry, [TYPICAL_BATCH, *input_shape[1:]]
        )
        self.offset = None if conv.bias is None else conv.bias.detach().to(input_dtype)
        self.activation = "relu" if step.relu else None if step.addend else "none"
        self.overwrites = step.overwrites

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        given = (tensor.to(self.input_dtype) for tensor in (x, addend) if tensor is not None)
        laid_out = (tensor.contiguous(memory_format=torch.channels_last) for tensor in given)
        return self._convolve(*laid_out).to(self.dtype)

    def _convolve(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        ops = torch.ops.mkldnn
        given = (self.packed, self.offset, *self.geometry)
        ending: tuple[object, ...] = (self.activation, [], "")
        if addend is None:
            return ops._convolution_pointwise.default(x, *given, *ending)
        if self.overwrites:
            return ops._convolution_pointwise_.binary(addend, x, *given, "add", None, *ending)
        return ops._convolution_pointwise.binary(x, addend, *given, "add", None, *ending)


class PairedConv(nn.Module):
    """A stride of two over three colours, as a stride of one over pairs of pixels.

    Three channels leave much of each vector instruction empty.
    """

    def __init__(self, step: Step, input_shape: torch.Size, dtype: torch.dtype) -> None:
        super().__init__()
        conv = copy.deepcopy(step.conv)
        self.taps, self.margin = conv.kernel_size[1], int(conv.padding[1])
        conv.weight.data = _in_pairs(pad(conv.weight, (0, self.taps % 2)))
        conv.stride, conv.padding = (2, 1), (int(conv.padding[0]), 0)
        paired_shape = self._paired(torch.zeros(1, *input_shape[1:])).shape
        self.conv = PackedConv(replace(step, conv=conv), paired_shape, dtype, dtype)

    @staticmethod
    def suits(step: Step) -> bool:
        conv = step.conv
        shape = (conv.in_channels, conv.stride, conv.dilation, conv.groups)
        return step.addend is None and shape == (COLOURS, (2, 2), (1, 1), 1)

    def _paired(self, x: Tensor) -> Tensor:
        outputs = (x.shape[3] + 2 * self.margin - self.taps) // 2 + 1
        needed = 2 * (outputs - 1) + self.taps + self.taps % 2
        return _in_pairs(pad(x, (self.margin, needed - self.margin - x.shape[3])))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self._paired(x))


def _in_pairs(x: Tensor) -> Tensor:
    """Half as wide and twice as deep. With channels last, nothing is copied."""
    return x.movedim(1, -1).unflatten(2, (-1, 2)).flatten(3).movedim(-1, 1)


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
    """A 3x3 `Conv2d` of stride 1 and padding 1, on channels-last input, by Winograd's minimal
    filtering (Lavin and Gray, CVPR 2016).

    A tile of m x m outputs takes (m + 2)^2 products instead of 9 m^2. Float32 convolutions on a CPU
    already run at the processor's peak, so doing fewer products is the only gain left.
    """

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


def speed_up_pooling(steps: list[Step]) -> None:
    for step in (step for step in steps if step.relu):
        for node in list(step.result.users):
            if type(pool := layer_at(node)) is nn.MaxPool2d and HalvingPool.suits(pool):
                put(HalvingPool(), node, step.result)


class HalvingPool(nn.Module):
    """3x3 max pooling at stride 2, of values that are not negative.

    Those are in the same order as their bits, which are faster to compare. Torch's own pooling
    also records where each maximum was.
    """

    @staticmethod
    def suits(pool: nn.MaxPool2d) -> bool:
        given = (pool.kernel_size, pool.stride, pool.padding, pool.dilation)
        return given == (3, 2, 1, 1) and not (pool.ceil_mode or pool.return_indices)

    def forward(self, x: Tensor) -> Tensor:
        bits = x.view(_SAME_BITS[x.dtype])
        return _halved(_halved(bits).mT).mT.view(x.dtype)


def _halved(x: Tensor) -> Tensor:
    even, odd = x[:, :, ::2], x[:, :, 1::2]
    pooled = even.clone()
    for part in (pooled[:, :, : odd.shape[2]], pooled[:, :, 1:]):
        torch.maximum(part, odd[:, :, : part.shape[2]], out=part)
    return pooled
