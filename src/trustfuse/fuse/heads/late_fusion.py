"""What heads that weigh one classifier a modality have in common."""

from torch import Tensor

from trustfuse.fuse.batch import Batch, Output
from trustfuse.fuse.maths import blend, cross_entropy, symmetric_kl, weighted


def experts_output(logits: Tensor, weights: Tensor, batch: Batch) -> Output:
    """Blend (rows, modalities, questions, answers) logits by weights that are zero if absent."""
    probs = weighted(logits, batch.present).softmax(dim=-1)
    return Output(
        blend(logits, weights).softmax(dim=-1),
        trust=weights,
        details={"conflict": symmetric_kl(probs, batch.present).mean(dim=-1)},
        by_modality={"probs": probs},
    )


def experts_loss(logits: Tensor, weights: Tensor, batch: Batch) -> Tensor:
    """The cross-entropy of the blend, plus that of each present modality."""
    own = cross_entropy(logits, batch.targets, batch.present)
    return own + cross_entropy(blend(logits, weights), batch.targets)
