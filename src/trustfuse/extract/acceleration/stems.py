"""A network's first layers, which do few products and are slow in their usual form."""

import torch
from torch import Tensor, nn

from trustfuse.extract.acceleration.graphs import Step, layer_at, put

_SAME_BITS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}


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
