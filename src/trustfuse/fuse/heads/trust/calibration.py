"""From each expert's raw scores to calibrated evidence: log p(answer | input) - log prior."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from trustfuse.core.torch_settings import SharedSetting
from trustfuse.fuse.heads.trust.constants import (
    CALIBRATION_PRIOR_STD,
    LBFGS_ITERATIONS,
    TERM_SCALES,
)
from trustfuse.fuse.maths import cross_entropy


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


_ONE_BLAS_THREAD = SharedSetting(lambda: _thread_pools().limit(limits=1, user_api="blas"))
"""SciPy's idle BLAS threads spin between its tiny products, and halve the speed of torch's."""


def minimise(
    module: nn.Module,
    loss: Callable[[], Tensor],
    rows: int,
    prior_std: float,
    near: Sequence[Tensor] = (),
) -> None:
    """Move the module's parameters to the least `loss`, a mean over `rows`, by L-BFGS.

    The prior is Gaussian, centred on the present values, so a parameter that the rows say nothing
    of keeps its default. `near` are values close to the solution, if any are known, to start from.
    """
    from scipy.optimize import minimize

    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    centre = parameters_to_vector(parameters).detach()
    start = parameters_to_vector(near).detach() if near else centre

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        vector_to_parameters(torch.as_tensor(point).to(start), parameters)
        penalty = (parameters_to_vector(parameters) - centre).square().sum()
        value = loss() + penalty / (2 * prior_std**2 * max(rows, 1))
        gradients = torch.autograd.grad(value, parameters)
        return value.item(), parameters_to_vector(gradients).double().cpu().numpy()

    limits = {"maxiter": LBFGS_ITERATIONS, "maxfun": 2 * LBFGS_ITERATIONS, "ftol": 1e-5}
    with torch.enable_grad(), _ONE_BLAS_THREAD:
        found = minimize(
            objective, start.double().cpu().numpy(), method="L-BFGS-B", jac=True, options=limits
        )
    vector_to_parameters(torch.as_tensor(found.x).to(start), parameters)


class EvidenceCalibrator(nn.Module):
    """Logits are a weighted sum of five terms: the kernel's scores, the same in units of each
    answer's deviation (which rare answers need), the log prior, the MLP's logits and the trees'.
    """

    def __init__(self, experts: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([1.0, 0.0, 1.0, 0.5, 0.0]).repeat(experts, 1))

    def fit(
        self, terms: Tensor, targets: Tensor, present: Tensor, near: Sequence[Tensor] = ()
    ) -> None:
        def loss() -> Tensor:
            return cross_entropy(self._logits(terms), targets, present)

        minimise(self, loss, len(targets), CALIBRATION_PRIOR_STD, near)

    def forward(self, terms: Tensor, prior: Tensor) -> Tensor:
        return self._logits(terms).log_softmax(dim=-1) - prior.log()

    def _logits(self, terms: Tensor) -> Tensor:
        return (terms * self.weights[:, :, None, None]).sum(dim=2)


def logit_terms(scores: Tensor, logits: Tensor | None, trees: Tensor, prior: Tensor) -> Tensor:
    """(rows, experts, 5, questions, answers)."""
    mlp = torch.zeros_like(scores) if logits is None else logits.log_softmax(dim=-1)
    standard = scores * (prior * (1 - prior)).clamp(min=1e-6).rsqrt()
    terms = scores, standard, prior.log().expand_as(scores), mlp.clamp(min=-30), trees
    return torch.stack(
        [scale * term for scale, term in zip(TERM_SCALES, terms, strict=True)], dim=2
    )
