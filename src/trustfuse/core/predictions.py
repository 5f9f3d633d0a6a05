"""Predictions and decisions for a batch of rows, and what makes a row confident or wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trustfuse.core.rows import UNKNOWN


@dataclass(frozen=True, eq=False)
class Prediction:
    probs: np.ndarray
    """(rows, classes). A row sums to one unless the task is multi-label."""
    risk: np.ndarray
    """(rows,) the head's own unreliability score, such as transport cost; higher is riskier."""
    mismatch: np.ndarray
    """(rows,) the head's own score for inputs that do not belong together; higher is worse."""
    trust: Mapping[str, np.ndarray]
    """For each modality, (rows,) its share in the decision; zero where it is absent."""
    details: Mapping[str, np.ndarray] = field(default_factory=dict)
    """A head's further outputs, one entry a row, such as `uncertainty:image`."""


@dataclass(frozen=True, eq=False)
class RowDecisions:
    prediction: Prediction
    confidence: np.ndarray
    """(rows,) the probability that the whole prediction is right."""
    accepted: np.ndarray
    """(rows,) booleans. The others go to review."""
    label_sets: np.ndarray
    """(rows, classes) booleans."""
    present: np.ndarray
    """(rows, the model's modalities) booleans, as are the next two."""
    damaged: np.ndarray
    mismatched_inputs: np.ndarray
    """The inputs that may not belong to their row: the odd one out if it is known, else all."""

    @property
    def mismatched(self) -> np.ndarray:
        """Never with damage, which makes any pair look mismatched."""
        return np.any(self.mismatched_inputs, axis=1)

    @property
    def flagged(self) -> np.ndarray:
        return self.damaged.any(axis=1) | self.mismatched


def predicted(probs: np.ndarray, multilabel: bool) -> np.ndarray:
    """In the form of targets: class numbers, or whether each label is likelier than not."""
    return probs > 0.5 if multilabel else probs.argmax(axis=1)


def predicted_mask(probs: np.ndarray, multilabel: bool) -> np.ndarray:
    """The same as (rows, classes) booleans."""
    return true_mask(predicted(probs, multilabel), probs.shape[1])


def confidence(probs: np.ndarray, multilabel: bool) -> np.ndarray:
    """The head's probability that the whole prediction is right."""
    if multilabel:
        return np.maximum(probs, 1 - probs).prod(axis=1, dtype=np.float64)
    return probs.max(axis=1).astype(np.float64)


def true_mask(targets: np.ndarray, classes: int) -> np.ndarray:
    """(rows, classes) booleans."""
    return targets == 1 if targets.ndim == 2 else np.arange(classes) == targets[:, None]


def labelled(targets: np.ndarray) -> np.ndarray:
    """Whether each row has any known target."""
    return (targets != UNKNOWN).any(axis=1) if targets.ndim == 2 else targets != UNKNOWN


def wrong(probs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A multi-label row is wrong if any known label is: label by label, "none" would pass."""
    missed = predicted(probs, multilabel=targets.ndim == 2) != targets
    return np.any(missed & (targets != UNKNOWN), axis=1) if targets.ndim == 2 else missed


def covered(label_sets: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Whether each row's set holds all its true labels."""
    return np.all(label_sets >= true_mask(targets, label_sets.shape[1]), axis=1)
