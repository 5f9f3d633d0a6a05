"""Runs of convolutions in 8-bit integers, with no floats between one and the next.

Scales are fixed from generated pictures, since a feature must not depend on the user's other rows.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn

from trustfuse.extract.acceleration.convolution import TYPICAL_BATCH
from trustfuse.extract.acceleration.graphs import Step, convert
from trustfuse.extract.acceleration.integers import ZERO, nearest_levels, weight_levels

_HEADROOM = (1.2, 4.0)
"""Over the generated pictures' peak, from the first layer to the last: deep units answer to
objects, which those lack. More would cost more in rounding."""


class Scale(NamedTuple):
    """A value is `step * (level - zero)`."""

    step: float
    zero: int

    @classmethod
    def of(cls, typical: Tensor, headroom: float) -> "Scale":
        zero = ZERO if typical.min() < 0 else 0
        return cls(max(headroom * float(typical.abs().max()), 1e-12) / (255 - zero), zero)


def suited_to_integers(steps: list[Step]) -> list[Step]:
    """The first residual block stays in floats: rounding it loses more than all the rest."""
    rectified = {step.result for step in steps if step.relu}
    first = next((place for place, step in enumerate(steps) if step.addend), 0)
    return [s for s in steps[first + 1 :] if s.source in rectified and s.conv.groups == 1]


def use_integers(steps: list[Step], values: Mapping[fx.Node, Tensor], dtype: torch.dtype) -> None:
    """Rewrite these steps, and convert each value that passes between them and the other nodes."""
    made = {step.result for step in steps}
    nodes = [node for step in steps for node in (step.source, step.addend, step.result) if node]
    headrooms = np.geomspace(*_HEADROOM, len(nodes)).tolist()
    scales = {node: Scale.of(values[node], h) for node, h in zip(nodes, headrooms, strict=True)}
    for step in steps:
        step.compute_by(IntegerConv(step, values[step.source], scales))
    for node, scale in scales.items():
        strangers = [reader for reader in node.users if (reader in made) != (node in made)]
        if strangers:
            convert(node, Floats(scale, dtype) if node in made else Integers(scale), strangers)


class Integers(nn.Module):
    def __init__(self, scale: Scale) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        zero, steps = self.scale.zero, x.to(torch.float32, copy=True).mul_(1 / self.scale.step)
        levels = nearest_levels(steps.clamp_(-zero, 255 - zero), zero)
        return levels.contiguous(memory_format=torch.channels_last)


class Floats(nn.Module):
    def __init__(self, scale: Scale, dtype: torch.dtype) -> None:
        super().__init__()
        self.scale, self.dtype = scale, dtype

    def forward(self, levels: Tensor) -> Tensor:
        return levels.to(self.dtype).sub_(self.scale.zero).mul_(self.scale.step)


class IntegerConv(nn.Module):
    def __init__(self, step: Step, typical: Tensor, scales: Mapping[fx.Node, Scale]) -> None:
        super().__init__()
        conv, given, result = step.conv, scales[step.source], scales[step.result]
        levels, steps = weight_levels(conv.weight)
        # The bias takes up what rounding the weights does to an average input.
        lost = (conv.weight - levels * steps.view(-1, 1, 1, 1)).sum(dim=(2, 3))
        bias = lost @ typical.mean(dim=(0, 2, 3)) + (0 if conv.bias is None else conv.bias)
        geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)
        shape = [TYPICAL_BATCH, *typical.shape[1:]]
        packed = torch.ops.onednn.qconv_prepack(levels, steps, *given, *geometry, shape)
        self.given = (*given, packed, steps, torch.zeros(len(steps), dtype=torch.int64))
        self.result = (bias, *geometry, *result, None)
        self.addend = scales[step.addend] if step.addend else ()
        self.ending: tuple[object, ...] = ("relu" if step.relu else "none", [], "")
        self.overwrites = step.overwrites

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        ops = torch.ops.onednn
        if addend is None:
            return ops.qconv_pointwise.default(x, *self.given, *self.result, *self.ending)
        total = addend if self.overwrites else addend.clone()
        summing = (*self.addend, "sum", None, *self.ending)
        return ops.qconv2d_pointwise.binary(x, *self.given, total, *self.result, *summing)
