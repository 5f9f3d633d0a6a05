"""The scores that choose epochs and options.

Each maps (rows, classes) probabilities and targets to a float. Targets are (rows,) class numbers
or, for a multi-label task, (rows, classes) zeros and ones; `UNKNOWN` ones are left out. A score
that the targets leave undefined is NaN.

They run after every epoch. With scikit-learn's AUROC and average precision, a whole
`Classifier("concat").fit` that selects by them takes 1.7 and 1.4 times the CPU time (2,000 rows,
10 classes; AMD Zen 3, AVX2). None of its scores can leave out single unknown labels.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from trustfuse.core.predictions import predicted
from trustfuse.core.rows import UNKNOWN

_SMALLEST_PROBABILITY = 1e-12


def accuracy(probs: np.ndarray, targets: np.ndarray) -> float:
    """The share of rows that are right or, for a multi-label task, of single labels."""
    return _mean((predicted(probs, targets.ndim == 2) == targets)[targets != UNKNOWN])


def macro_f1(probs: np.ndarray, targets: np.ndarray) -> float:
    """The mean F1 of the classes that are true or predicted at least once."""
    decisions, known = predicted(probs, targets.ndim == 2), targets != UNKNOWN
    if targets.ndim == 1:
        chosen, truth, classes = decisions[known], targets[known], probs.shape[1]
        tp = np.bincount(truth[chosen == truth], minlength=classes)
        sizes = np.bincount(np.concatenate([chosen, truth]), minlength=classes)
    else:
        chosen, truth = decisions & known, targets == 1
        tp, sizes = (chosen & truth).sum(0), chosen.sum(0) + truth.sum(0)
    return _mean(2 * tp[sizes > 0] / sizes[sizes > 0])


def auroc(probs: np.ndarray, targets: np.ndarray) -> float:
    """One class against the rest, averaged over the classes that are both true and false."""
    return _mean(
        [np.trapezoid(tp / tp[-1], fp / fp[-1]) for tp, fp in _curves(probs, targets) if fp[-1]]
    )


def mean_average_precision(probs: np.ndarray, targets: np.ndarray) -> float:
    """Without interpolation, averaged over the classes that are true at least once."""
    return _mean(
        [np.diff(tp) @ (tp[1:] / (tp + fp)[1:]) / tp[-1] for tp, fp in _curves(probs, targets)]
    )


def nll(probs: np.ndarray, targets: np.ndarray) -> float:
    """In nats a row or, for a multi-label task, a label. Lower is better."""
    if targets.ndim == 1:
        of_truth = probs[np.arange(len(targets)), targets]
    else:
        of_truth = np.where(targets == 1, probs, 1 - probs)
    return _mean(-np.log(np.maximum(of_truth[targets != UNKNOWN], _SMALLEST_PROBABILITY)))


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "accuracy": accuracy,
    "macro_f1": macro_f1,
    "auroc": auroc,
    "map": mean_average_precision,
}
"""By their names in `params.yaml`. Higher is better."""


def _mean(values: np.ndarray | Sequence[float]) -> float:
    return float(np.mean(values, dtype=np.float64)) if len(values) else np.nan


def _curves(probs: np.ndarray, targets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each class that is ever true, true and false positives from 0 as the threshold falls."""
    for index, scores in enumerate(probs.T):
        column, true_value = (targets, index) if targets.ndim == 1 else (targets[:, index], 1)
        known = column != UNKNOWN
        scores, truth = scores[known], column[known] == true_value
        if truth.any():
            order = np.argsort(-scores)
            flagged = np.r_[0, np.flatnonzero(np.diff(scores[order])) + 1, len(order)]
            tp = np.r_[0, np.cumsum(truth[order])][flagged]
            yield tp, flagged - tp
