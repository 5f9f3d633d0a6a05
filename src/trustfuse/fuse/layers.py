"""Layers that heads share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trustfuse.fuse.batch import Shape


class LinearClassifier(nn.Linear):
    """(..., width) to logits (..., questions, answers)."""

    def __init__(self, width: int, shape: Shape) -> None:
        super().__init__(width, shape.questions * shape.answers)
        self.logit_shape = (shape.questions, shape.answers)
        # Early stopping would keep some of a large random start, as noise in every prediction.
        with torch.no_grad():
            self.weight *= min(1.0, 0.01 * math.sqrt(width))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).unflatten(-1, self.logit_shape)


@torch.no_grad()
def start_at_base_rates(head: nn.Module, targets: Tensor) -> None:
    """Set each classifier's bias to the labels' log odds, given (rows, labels) no-or-yes targets.

    From even odds, a rare label's bias is still on its way when the weights start to overfit.
    """
    logs = torch.stack([(targets == answer).sum(dim=0) + 0.5 for answer in (0, 1)], dim=1).log()
    for layer in head.modules():
        if isinstance(layer, LinearClassifier):
            layer.bias.copy_((logs - logs.mean(dim=1, keepdim=True)).flatten())


class PerModality(nn.ModuleList):
    """One module a modality, with the results stacked as (rows, modalities, ...)."""

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        return torch.stack([layer(x) for layer, x in zip(self, features, strict=True)], dim=1)


def classifiers(shape: Shape) -> PerModality:
    """Features to logits (rows, modalities, questions, answers), by one linear layer each."""
    return PerModality(LinearClassifier(width, shape) for width in shape.widths)


def projections(shape: Shape, width: int) -> PerModality:
    """Features to (rows, modalities, width), by one linear layer each."""
    return PerModality(nn.Linear(own, width) for own in shape.widths)


class StackedLinear(nn.Module):
    """`count` independent linear layers as one product: (count, rows, in) to (count, rows, out)."""

    def __init__(self, count: int, width_in: int, width_out: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(width_in)
        self.weight = nn.Parameter(torch.empty(count, width_in, width_out).uniform_(-bound, bound))
        # Flat, so that it is spared weight decay as other biases are.
        self.bias = nn.Parameter(torch.zeros(count * width_out))

    def forward(self, inputs: Tensor, *, frozen: bool = False) -> Tensor:
        """When `frozen`, a gradient reaches the inputs but not this layer."""
        weight, bias = self.weight, self.bias.view(len(self.weight), 1, -1)
        if frozen:
            return torch.baddbmm(bias.detach(), inputs, weight.detach())
        return torch.baddbmm(bias, inputs, weight)

    def by_columns(self, inputs: Tensor) -> Tensor:
        """(count, in, rows) to (count, out, rows)."""
        return torch.baddbmm(self.bias.view(len(self.weight), -1, 1), self.weight.mT, inputs)
