"""Disentangled evidence (AEMRL, section 3.2): a small network for each modality and class."""

import torch
from torch import Tensor, nn

from trustfuse.fuse.batch import Shape
from trustfuse.fuse.layers import StackedLinear
from trustfuse.fuse.maths import TINY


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
