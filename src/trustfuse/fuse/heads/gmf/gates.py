"""From transport costs to fusion weights (GMF, Eq. 5 to 7 and 12), in log space."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from trustfuse.fuse.batch import Batch
from trustfuse.fuse.heads.evidential import mean_probs
from trustfuse.fuse.heads.gmf.options import GmfOptions
from trustfuse.fuse.heads.gmf.transport import TransportCosts
from trustfuse.fuse.maths import entropy, masked_softmax, present_pairs


class Gates(NamedTuple):
    intra: Tensor
    """(rows, M): the transport cost, or the entropy that replaces it."""
    weights: Tensor
    consistency: Tensor


@torch.no_grad()
def gates(costs: TransportCosts, evidence: Tensor, batch: Batch, options: GmfOptions) -> Gates:
    intra = entropy(mean_probs(evidence)) if options.reliability == "entropy" else costs.intra
    if options.fusion == "average":
        weights = batch.equal_shares
    else:
        weights = fusion_weights(intra, costs.inter, batch.present, options)
    return Gates(intra, weights, consistency(costs.inter, batch.present, options))


def fusion_weights(intra: Tensor, inter: Tensor, present: Tensor, options: GmfOptions) -> Tensor:
    """w_m, proportional to exp(-intra_m / tau) * (gamma_m + epsilon), for present modalities.

    gamma_m = lambda * sum over neighbours k of r_k exp(-inter_km / kappa), where
    r_k = sigmoid(theta - intra_k). With `mean_support` the r_k are first scaled to sum to one.
    """
    log_reliability = logsigmoid(options.reliability_threshold - intra)[:, :, None]
    not_pairs = ~present_pairs(present)
    if options.mean_support:
        lowest = torch.finfo(intra.dtype).min
        log_reliability = torch.where(not_pairs, lowest, log_reliability).log_softmax(dim=1)
    support = (log_reliability - inter / options.sensitivity).masked_fill(not_pairs, -math.inf)
    log_gate = math.log(options.gate_scale) + support.logsumexp(dim=1)
    log_gate = log_gate.logaddexp(log_gate.new_tensor(math.log(options.gate_floor)))
    return masked_softmax(log_gate - intra / options.temperature, present)


def pair_mean(values: Tensor, present: Tensor, dim: int | tuple[int, int] = (1, 2)) -> Tensor:
    """The mean of (rows, M, M) over pairs of present modalities; zero where there is none."""
    pairs = present_pairs(present)
    return torch.where(pairs, values, 0.0).sum(dim=dim) / pairs.sum(dim=dim).clamp(min=1)


def consistency(inter: Tensor, present: Tensor, options: GmfOptions) -> Tensor:
    """rho: the mean of exp(-inter / kappa) over pairs. A lone modality contradicts nothing."""
    rho = pair_mean(torch.exp(-inter / options.sensitivity), present)
    return torch.where(present.sum(dim=1) > 1, rho, 1.0)


def worst_mismatch(residuals: Tensor, present: Tensor) -> Tensor:
    """The mean residual, both ways, of the modality that fits the others least; zero if alone."""
    each = pair_mean(residuals + residuals.mT, present, dim=1) / 2
    return torch.where(present, each, each.amin(dim=1, keepdim=True)).amax(dim=1)
