"""Linear layers in 8-bit integers.

Each token is scaled by its own largest value, so nothing is clipped and no token depends on its
batch. A few channels of a transformer are far larger than the rest; part of that is moved into the
weights, as in SmoothQuant (Xiao et al., ICML 2023).
"""

import threading
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from trustfuse.extract.acceleration.linear import TYPICAL_ROWS, large_layers

_LEVELS, ZERO = 127, 128


def nearest_levels(steps: Tensor, zero: int) -> Tensor:
    """Float32 numbers of steps from `zero`, which it overwrites, as uint8.

    Adding 1.5 * 2^23 leaves the nearest whole number in the lowest byte, faster than any cast.
    """
    return steps.add_(1.5 * 2**23 + zero).view(torch.int32).to(torch.uint8)


def weight_levels(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weights as int8, and the size of a step for each output."""
    steps = weight.abs().flatten(1).amax(dim=1).clamp(min=1e-12) / _LEVELS
    return (weight.flatten(1) / steps[:, None]).round_().to(torch.int8).view(weight.shape), steps


def quantise(model: nn.Module, run: Callable[[], object]) -> None:
    """`run` passes typical inputs through the model, which shows the size of each channel."""
    roundings: dict[nn.Module, Rounding] = {}
    latest: list[tuple[Tensor, Rounding]] = []

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        same = latest and latest[0][0] is given[0]
        rounding = roundings.setdefault(layer, latest[0][1] if same else Rounding())
        rounding.note(given[0])
        latest[:] = [(given[0], rounding)]

    layers = list(large_layers(model))
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    run()
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        if layer in roundings:
            layer.forward = IntegerLinear(layer, roundings[layer])  # type: ignore[method-assign,assignment]


class Rounding:
    """Turns an input into levels, once for all the layers that read it, as queries and keys do."""

    _last = threading.local()

    def __init__(self) -> None:
        self._peaks = torch.zeros(())

    def note(self, x: Tensor) -> None:
        self._peaks = self._peaks.maximum(x.abs().flatten(0, -2).amax(dim=0).float())

    @cached_property
    def evening(self) -> Tensor:
        return (self._peaks + self._peaks.median()).clamp(min=1e-6).rsqrt()

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The levels, and the size of each token's step."""
        last = self._last
        if not (getattr(last, "x", None) is x and last.by is self):
            last.x, last.by, last.found = x, self, self._rounded(x)
        return last.found

    def _rounded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        even = x.flatten(0, -2).to(torch.float32, copy=True).mul_(self.evening)
        peak = even.amax(dim=1, keepdim=True).maximum(-even.amin(dim=1, keepdim=True))
        # Rounding a step to the model's type moves the peak by under half a level.
        step = (peak.clamp_(min=1e-12) / _LEVELS).to(x.dtype)
        # Unsigned, because oneDNN has no fast kernel here for signed inputs.
        return nearest_levels(even.mul_(1 / step.float()), ZERO), step


class IntegerLinear:
    def __init__(self, layer: nn.Linear, rounding: Rounding) -> None:
        self._rounding = rounding
        levels, self._steps = weight_levels(layer.weight.float() / rounding.evening)
        self._packed = torch.ops.onednn.qlinear_prepack(levels, [TYPICAL_ROWS, layer.in_features])
        self._zeros = torch.zeros(len(levels), dtype=torch.int64)
        self._bias = layer.weight.new_zeros(()) if layer.bias is None else layer.bias

    def __call__(self, x: Tensor) -> Tensor:
        levels, step = self._rounding(x)
        product = torch.ops.onednn.qlinear_pointwise.default(
            *(levels, 1.0, ZERO, self._packed, self._steps, self._zeros),
            *(None, 1.0, 0, x.dtype, "none", [], ""),
        )
        return torch.addcmul(self._bias, product, step, out=product).unflatten(0, x.shape[:-1])
