"""The fastest floating-point form of a frozen convolution on a CPU."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from trustfuse.extract.acceleration.graphs import Step
from trustfuse.extract.acceleration.winograd import WinogradConv
from trustfuse.extract.runtime.devices import Device

# With fewer channels, Winograd's transforms cost more than the products that they save.
_WINOGRAD_CHANNELS = 128
TYPICAL_BATCH = 8
COLOURS = 3


def fastest_convolution(step: Step, input_shape: torch.Size, device: Device) -> nn.Module:
    conv, dtype = step.conv, device.dtype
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
    if (
        (device.int8 or dtype == torch.float32)  # It would round the pixels, which `auto` must not.
        and conv.in_channels == COLOURS
        and step.addend is None
        and shape[1] + shape[3:] == (2, 2, (1, 1), 1)
    ):
        return PairedConv(step, input_shape, dtype)
    return PackedConv(step, input_shape, dtype)


class PackedConv(nn.Module):
    """Lays the weights out for oneDNN once, which eager torch would do again on every call.

    These are the operators that `torch.compile` emits for a frozen model, without its start-up.
    """

    def __init__(self, step: Step, input_shape: torch.Size, dtype: torch.dtype) -> None:
        super().__init__()
        conv, self.result_type = step.conv, dtype
        # Rounding the pixels would cost more agreement with float32 than any later layer does.
        self.own_type = dtype = torch.float32 if conv.in_channels == COLOURS else dtype
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.packed = torch.ops.mkldnn._reorder_convolution_weight(
            conv.weight.detach().to(dtype), *self.geometry, [TYPICAL_BATCH, *input_shape[1:]]
        )
        self.offset = None if conv.bias is None else conv.bias.detach().to(dtype)
        self.activation = "relu" if step.relu else None if step.addend else "none"
        self.overwrites = step.overwrites

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        given = (tensor.to(self.own_type) for tensor in (x, addend) if tensor is not None)
        laid_out = (tensor.contiguous(memory_format=torch.channels_last) for tensor in given)
        return self._convolve(*laid_out).to(self.result_type)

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
        self.conv = PackedConv(replace(step, conv=conv), paired_shape, dtype)

    def _paired(self, x: Tensor) -> Tensor:
        outputs = (x.shape[3] + 2 * self.margin - self.taps) // 2 + 1
        needed = 2 * (outputs - 1) + self.taps + self.taps % 2
        return _in_pairs(pad(x, (self.margin, needed - self.margin - x.shape[3])))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self._paired(x))


def _in_pairs(x: Tensor) -> Tensor:
    """Half as wide and twice as deep. With channels last, nothing is copied."""
    return x.movedim(1, -1).unflatten(2, (-1, 2)).flatten(3).movedim(-1, 1)
