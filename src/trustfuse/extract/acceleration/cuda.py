"""What makes a frozen model fast, and float32 really float32, on a CUDA GPU."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from trustfuse.core.torch_settings import SharedSetting
from trustfuse.extract.acceleration.graphs import Step
from trustfuse.extract.runtime.devices import Device


class CudnnConv(nn.Module):
    """A convolution, its sum and its ReLU as one kernel, which halves a ResNet's time."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self.conv = step.conv

    @staticmethod
    def suits(step: Step, device: Device) -> bool:
        """AMD's GPUs, which torch also calls CUDA, have no cuDNN."""
        has_kernel = device.is_cuda and not device.is_exact and not torch.version.hip
        return has_kernel and step.relu and step.conv.groups == 1

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        conv: Any = self.conv
        rest = (conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups)
        if addend is None:
            return torch.cudnn_convolution_relu(x, conv.weight, *rest)
        return torch.cudnn_convolution_add_relu(x, conv.weight, addend, 1, *rest)


def in_few_sizes(forward: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """Pad to a power of four, since cuDNN plans for a tenth of a second at each new batch size."""
    rows, size = len(batch), 1
    while size < rows:
        size *= 4
    if size > rows:
        batch = torch.cat([batch, batch[:1].expand(size - rows, *batch.shape[1:])])
    return forward(batch)[:rows]


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default cuDNN rounds a float32 convolution's operands to ten bits."""
    conv = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, conv.fp32_precision = conv.fp32_precision, "ieee"
    try:
        yield
    finally:
        conv.fp32_precision = before


def _without_cudnn_attention() -> AbstractContextManager[object]:
    """It plans, or even compiles, for every new length of text: longer than the batch takes."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


_EXACT, _HALF = SharedSetting(_without_tf32), SharedSetting(_without_cudnn_attention)


def cuda_settings(device: Device) -> AbstractContextManager[None]:
    """Torch has these two only as switches of the whole process, so even in a host program they
    are changed, for just as long as a batch is on the GPU."""
    return _EXACT if device.is_exact else _HALF
