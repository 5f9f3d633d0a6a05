"""Adam as one fused call a step."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Adam:
    """A thin state holder over the kernel of torch's fused Adam.

    The optimiser classes import the compiler, which takes longer than most heads take to train,
    and the functional form checks its arguments for longer than the kernel runs.
    Weight decay applies to parameters of two or more dimensions, so biases go free.
    """

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0.0
    ) -> None:
        self.learning_rate = learning_rate
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        self._groups = [
            ([p for p in trainable if p.ndim > 1], weight_decay),
            ([p for p in trainable if p.ndim <= 1], 0.0),
        ]
        self._state = {
            p: (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(())) for p in trainable
        }

    def minimize(self, loss: Tensor) -> None:
        loss.backward()
        self.step()

    @torch.no_grad()
    def step(self) -> None:
        """Move the parameters that have a gradient, and clear it."""
        for parameters, weight_decay in self._groups:
            moved = [p for p in parameters if p.grad is not None]
            if not moved:
                continue
            means, squares, steps = map(
                list, zip(*map(self._state.__getitem__, moved), strict=True)
            )
            torch._foreach_add_(steps, [steps[0].new_ones(())] * len(steps))
            torch._fused_adam_(
                moved,
                [p.grad for p in moved if p.grad is not None],
                means,
                squares,
                [],
                steps,
                lr=self.learning_rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
            for parameter in moved:
                parameter.grad = None
