"""AEMRL's evidence generators (section 3.2) and uncertainty-conditioned factors (section 3.3).

Tensors here are (modalities, rows, ...), so that all modalities run as one product.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from trustfuse.fuse.batch import Shape
from trustfuse.fuse.layers import StackedLinear
from trustfuse.fuse.maths import TINY

Factorisation = Literal["hypernetwork", "vector-gate", "scalar-gate", "static"]

_HIDDEN = 64


class Generators(nn.Module):
    """Maps (modalities, rows, width) to logits (rows, modalities, questions, answers).

    All first layers are one product. A label's generator gives its evidence for no and for yes.
    A `monolithic` head has one hidden layer for all the classes.
    """

    def __init__(self, shape: Shape, width: int, hidden: int, *, monolithic: bool) -> None:
        super().__init__()
        self.logit_shape = (shape.questions, shape.answers)
        self.count = 1 if monolithic else len(shape.task.classes)
        outputs, modalities = shape.questions * shape.answers // self.count, len(shape.widths)
        self.hidden = StackedLinear(modalities, width, self.count * hidden)
        self.out = StackedLinear(modalities * self.count, hidden, outputs)

    def forward(self, latents: Tensor) -> Tensor:
        modalities, rows, _ = latents.shape
        # With the rows last, each class's hidden units already lie together.
        hidden = self.hidden.by_columns(latents.mT).relu_()
        logits = self.out.by_columns(hidden.unflatten(1, (self.count, -1)).flatten(0, 1))
        return logits.reshape(modalities, *self.logit_shape, rows).movedim(-1, 0).contiguous()

    def overlap(self) -> Tensor:
        """The mean squared cosine between two classes' first layers, summed over modalities."""
        layers = self.hidden.weight.unflatten(-1, (self.count, -1)).transpose(1, 2).flatten(2)
        products = layers @ layers.mT
        scales = products.diagonal(dim1=1, dim2=2).clamp(min=TINY).rsqrt()
        cosines = products * scales[:, None] * scales[..., None]
        others = cosines - torch.eye(self.count, device=layers.device)
        return others.square().sum() / max(self.count * (self.count - 1), 1)


class Factors(nn.Module):
    """Shared factors s = W_s h, and unique factors u = W_u(U) h, for an uncertainty U.

    The hypernetwork's last layer is linear, so W_u(U) = W_0 + sum_j phi_j(U) W_j, and u needs no
    matrix for each row. The gates scale the outputs of W_0 instead.
    """

    def __init__(self, modalities: int, width: int, factors: int, kind: Factorisation) -> None:
        super().__init__()
        self.kind = kind
        self.shared = StackedLinear(modalities, width, factors)
        self.unique = StackedLinear(modalities, width, factors)
        if kind != "static":
            self.condition = StackedLinear(modalities, 1, _HIDDEN)
        if kind == "hypernetwork":
            self.basis = nn.Parameter(
                torch.randn(modalities, width, _HIDDEN * factors) / (3 * _HIDDEN * width) ** 0.5
            )
        elif kind != "static":
            self.gate = StackedLinear(modalities, _HIDDEN, factors if kind == "vector-gate" else 1)

    def _phi(self, uncertainty: Tensor) -> Tensor:
        return gelu(self.condition(uncertainty[..., None]))

    def forward(self, latents: Tensor, uncertainty: Tensor) -> tuple[Tensor, Tensor]:
        unique = self.unique(latents)
        if self.kind == "hypernetwork":
            terms = (latents @ self.basis).unflatten(-1, (-1, _HIDDEN))
            unique = unique + (terms * self._phi(uncertainty)[..., None, :]).sum(dim=-1)
        elif self.kind != "static":
            unique = unique * self.gate(self._phi(uncertainty)).sigmoid()
        return self.shared(latents), unique

    def projectors(self, uncertainty: Tensor) -> Tensor:
        """W_u(U) itself, (modalities, rows, width, factors)."""
        fixed = self.unique.weight[:, None].expand(-1, uncertainty.shape[1], -1, -1)
        if self.kind == "static":
            return fixed
        if self.kind == "hypernetwork":
            basis = self.basis.unflatten(-1, (-1, _HIDDEN))
            return fixed + torch.einsum("mrj,mwfj->mrwf", self._phi(uncertainty), basis)
        return fixed * self.gate(self._phi(uncertainty)).sigmoid()[:, :, None]

    def projector_norm(self, uncertainty: Tensor) -> Tensor:
        """The spectral norm of W_u(U), from its small Gram matrix."""
        projectors = self.projectors(uncertainty)
        return torch.linalg.eigvalsh(projectors.mT @ projectors)[..., -1].clamp(min=0).sqrt()


def correlation(shared: Tensor, unique: Tensor, present: Tensor) -> Tensor:
    """The mean squared correlation of a shared and a unique factor, summed over modalities."""
    mask = present[..., None]
    both = torch.cat([shared, unique], dim=-1) * mask
    centred = (
        both - both.sum(dim=1, keepdim=True) / mask.sum(dim=1, keepdim=True).clamp(min=1)
    ) * mask
    first, second = (centred * (centred.square().sum(dim=1, keepdim=True) + 1e-4).rsqrt()).chunk(
        2, dim=-1
    )
    return (first.mT @ second).square().mean(dim=(1, 2)).sum()
