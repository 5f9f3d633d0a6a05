"""Masked means, losses and divergences that heads share."""

import torch
from torch import Tensor

from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.batch import Batch

TINY = 1e-12


def weighted(values: Tensor, weights: Tensor) -> Tensor:
    """Multiply `values` by weights, or a mask, that match their leading dimensions."""
    return values * weights.view(weights.shape + (1,) * (values.ndim - weights.ndim))


def blend(values: Tensor, weights: Tensor) -> Tensor:
    """The sum over modalities of (rows, modalities, ...) values, by (rows, modalities) weights."""
    return weighted(values, weights).sum(dim=1)


def shares(weights: Tensor) -> Tensor:
    """Non-negative (rows, modalities) weights scaled to sum to one. Zeros stay zeros."""
    return weights / weights.sum(dim=1, keepdim=True).clamp(min=TINY)


def ramp(values: Tensor, least: float, most: float) -> Tensor:
    """Zero up to `least`, one from `most`, and a straight line between."""
    return ((values - least) / (most - least)).clamp(0, 1)


def masked_softmax(scores: Tensor, present: Tensor) -> Tensor:
    """Softmax over the present modalities of (rows, modalities); zeros if there are none."""
    return scores.masked_fill(~present, torch.finfo(scores.dtype).min).softmax(dim=1) * present


def present_pairs(present: Tensor) -> Tensor:
    """(rows, modalities, modalities): whether two different modalities are both there."""
    others = ~torch.eye(present.shape[1], dtype=torch.bool, device=present.device)
    return present[:, :, None] & present[:, None, :] & others


def of_truth(values: Tensor, targets: Tensor) -> Tensor:
    """The true answer's entry of (rows, [modalities,] questions, answers).

    Where the target is unknown it is the first answer's, which `average` then leaves out.
    """
    index = targets.clamp(min=0)[..., None]
    if values.ndim == 4:
        index = index[:, None].expand(-1, values.shape[1], -1, -1)
    return values.gather(-1, index).squeeze(-1)


def average(losses: Tensor, targets: Tensor, present: Tensor | None = None) -> Tensor:
    """Reduce (rows, [modalities,] questions) losses to a scalar.

    Takes the mean over known targets, and the sum over the modalities that are `present`.
    """
    if losses.ndim == 3:
        losses = losses.sum(dim=1) if present is None else blend(losses, present)
    known = targets != UNKNOWN
    return (losses * known).sum() / known.sum().clamp(min=1)


def cross_entropy(logits: Tensor, targets: Tensor, present: Tensor | None = None) -> Tensor:
    """Of (rows, [modalities,] questions, answers) logits, reduced as in `average`."""
    return -average(of_truth(logits.log_softmax(dim=-1), targets), targets, present)


def entropy(probs: Tensor) -> Tensor:
    """(..., questions, answers) to (...): nats, averaged over questions."""
    return -(probs * probs.clamp(min=TINY).log()).sum(dim=-1).mean(dim=-1)


def symmetric_kl(probs: Tensor, present: Tensor) -> Tensor:
    """KL(p || q) + KL(q || p), summed over unordered pairs of present modalities.

    Maps (rows, modalities, questions, answers) to (rows, questions). The sum over pairs equals
    n * sum(p log p) - sum(p) * sum(log p), which needs no tensor of pairs.
    """
    logs = probs.clamp(min=TINY).log()
    own = weighted(blend(probs * logs, present), present.sum(dim=1))
    return (own - blend(probs, present) * blend(logs, present)).sum(dim=-1).clamp(min=0)


def with_joint(present: Tensor) -> Tensor:
    """(rows, modalities + 1): the joint view comes last, and is there if any modality is."""
    return torch.cat([present, present.any(dim=1, keepdim=True)], dim=1)


def at_truth(values: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The true answers' mean of (rows, modalities, questions, answers), and where there is one.

    Both are (rows, modalities). There is none if the modality is absent or no target is known.
    """
    known = (batch.targets != UNKNOWN)[:, None]
    means = (of_truth(values, batch.targets) * known).sum(dim=-1) / known.sum(dim=-1).clamp(min=1)
    return means, batch.present & known.any(dim=-1)


def masked_mean(values: Tensor, counted: Tensor) -> Tensor:
    """The mean over the `counted` entries of the last dimension, summed over the others."""
    return ((values * counted).sum(dim=-1) / counted.sum(dim=-1).clamp(min=1)).sum()
