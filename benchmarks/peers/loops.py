"""Training as research code does it: a Dataset, a DataLoader, and one module for each part."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus
from torch.utils.data import DataLoader, TensorDataset

from trustfuse.fuse.batch import Batch
from trustfuse.fuse.head import Head
from trustfuse.fuse.layers import StackedLinear

Loss = Callable[[Sequence[Tensor], Tensor, int], Tensor]


def train(model: nn.Module, loss: Loss, rows: Batch, epochs: int, batch: int) -> None:
    loader = DataLoader(TensorDataset(*rows.features, rows.targets[:, 0]), batch, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, weight_decay=1e-5)
    for epoch in range(1, epochs + 1):
        for *views, labels in loader:
            optimizer.zero_grad()
            loss(views, labels, epoch).backward()
            optimizer.step()


class Evidential(nn.Module):
    """TMC, ECML or DBF from the papers' equations, view by view."""

    def __init__(self, method: str, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.method, self.classes = method, classes
        self.layers = nn.ModuleList(nn.Linear(width, classes) for width in widths)

    def loss(self, views: Sequence[Tensor], labels: Tensor, epoch: int) -> Tensor:
        evidence = [softplus(layer(x)) for layer, x in zip(self.layers, views, strict=True)]
        truth, weight = one_hot(labels, self.classes), min(1, epoch / 50)
        if self.method == "tmc":
            fused = evidence[0]
            for other in evidence[1:]:
                fused = self.dempster(fused, other)
            return sum(self.evidential(e, truth, weight) for e in (*evidence, fused))
        pairs = itertools.permutations(range(len(evidence)), 2)
        conflicts = {(i, j): self.conflict(evidence[i], evidence[j]) for i, j in pairs}
        if self.method == "ecml":
            fused = evidence[0]
            for other in evidence[1:]:
                fused = (fused + other) / 2
        else:
            fused = sum(self.discounted(e, m, conflicts) for m, e in enumerate(evidence))
            fused = fused / len(evidence)
        own = sum(self.evidential(e, truth, weight) for e in (*evidence, fused))
        return own / (len(evidence) + 1) + sum(conflicts.values()).mean() / (len(evidence) - 1)

    def opinion(self, evidence: Tensor) -> tuple[Tensor, Tensor]:
        strength = evidence.sum(1, keepdim=True) + self.classes
        return evidence / strength, self.classes / strength

    def dempster(self, first: Tensor, second: Tensor) -> Tensor:
        (b, u), (c, v) = self.opinion(first), self.opinion(second)
        return self.classes * (b * c + b * v + c * u) / (u * v)

    def conflict(self, first: Tensor, second: Tensor) -> Tensor:
        (b, u), (c, v) = self.opinion(first), self.opinion(second)
        gap = (b - c + (u - v) / self.classes).abs().sum(1, keepdim=True) / 2
        return gap * (1 - u) * (1 - v)

    def discounted(self, evidence: Tensor, view: int, conflicts: dict) -> Tensor:
        eta = math.prod(1 - degree for (i, _), degree in conflicts.items() if i == view)
        belief, vacuity = self.opinion(evidence)
        return self.classes * eta * belief / (1 - eta + eta * vacuity)

    def evidential(self, evidence: Tensor, truth: Tensor, weight: float) -> Tensor:
        alpha, wrong = evidence + 1, evidence * (1 - truth) + 1
        fit = (truth * (alpha.sum(1, keepdim=True).digamma() - alpha.digamma())).sum(1)
        total = wrong.sum(1, keepdim=True)
        kl = total.lgamma()[:, 0] - wrong.lgamma().sum(1) - math.lgamma(self.classes)
        kl = kl + ((wrong - 1) * (wrong.digamma() - total.digamma())).sum(1)
        return (fit + weight * kl).mean()


class OneByOne(nn.Module):
    """A `StackedLinear` as separate layers, each of which may be cut into `parts`."""

    def __init__(self, stacked: StackedLinear, parts: int) -> None:
        super().__init__()
        count, width_in, width_out = stacked.weight.shape
        self.layers = nn.ModuleList(
            nn.ModuleList(nn.Linear(width_in, width_out // parts) for _ in range(parts))
            for _ in range(count)
        )

    @property
    def weight(self) -> Tensor:
        return torch.stack([torch.cat([part.weight for part in own]).T for own in self.layers])

    def forward(self, inputs: Tensor, *, frozen: bool = False) -> Tensor:
        def apply(layer: nn.Linear, x: Tensor) -> Tensor:
            if frozen:
                return nn.functional.linear(x, layer.weight.detach(), layer.bias.detach())
            return layer(x)

        pairs = zip(self.layers, inputs, strict=True)
        return torch.stack([torch.cat([apply(part, x) for part in own], 1) for own, x in pairs])

    def by_columns(self, inputs: Tensor) -> Tensor:
        return self(inputs.mT).mT


def unstacked(head: Head) -> Loss:
    """The head's own joint loss, once every field and every class has a module to itself."""
    for name, layer in list(head.named_modules()):
        if isinstance(layer, StackedLinear):
            parts = head.generators.count if name == "generators.hidden" else 1
            head.set_submodule(name, OneByOne(layer, parts))

    def loss(views: Sequence[Tensor], labels: Tensor, epoch: int) -> Tensor:
        present, rows = torch.ones(len(labels), len(views), dtype=bool), torch.arange(len(labels))
        return head.loss(Batch(tuple(views), present, labels[:, None], rows, rows), epoch)

    return loss
