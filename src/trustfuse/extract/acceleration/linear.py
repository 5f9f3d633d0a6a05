"""Frozen linear layers on a CPU, through oneDNN.

Eager torch lays the weights out again on every call, and in float32 it uses MKL, which runs at half
speed on AMD processors.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from trustfuse.core.torch_settings import onednn_is_faster
from trustfuse.extract.acceleration.attention import speed_up_attention
from trustfuse.extract.runtime.devices import Device

TYPICAL_ROWS = 512
_SMALLEST = 128


def for_inference(model: nn.Module, device: Device) -> nn.Module:
    """Freeze a float32 `model` in place, speed its layers up, and move it to `device`."""
    model.eval().requires_grad_(False).to(device.name, device.dtype)
    if device.has_onednn:
        for layer in large_layers(model):
            # The layer stays, since some models read its weight or its type.
            layer.forward = PackedLinear(layer)  # type: ignore[method-assign,assignment]
        if onednn_is_faster():
            speed_up_attention(model)
    return model


def large_layers(model: nn.Module) -> Iterator[nn.Linear]:
    for layer in model.modules():
        if type(layer) is nn.Linear and min(layer.weight.shape) >= _SMALLEST:
            yield layer


class PackedLinear:
    def __init__(self, layer: nn.Linear) -> None:
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, TYPICAL_ROWS)
        self._bias = layer.bias

    def __call__(self, x: Tensor) -> Tensor:
        linear = torch.ops.mkldnn._linear_pointwise.default
        return linear(x, self._packed, self._bias, "none", [], "")
