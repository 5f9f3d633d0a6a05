"""What the user asked for, as rates that must stay within limits, and as costs of accepting."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trustfuse.core import predictions
from trustfuse.core.rows import UNKNOWN, Task
from trustfuse.fuse.decisions.settings import Costs, DecisionSettings, class_number

# In standard errors. Past this, the rows overrule what the probabilities say of the costs.
_CLEARLY_CHEAPER = 2.0


@dataclass(frozen=True)
class Target:
    """The share of failures that is allowed among the rows that count.

    For `error`, accepted rows count and wrong ones fail. For `precision`, the same among the rows
    that are given the class. For `recall`, all rows of the class count, and those fail that are
    accepted without being given it.
    """

    kind: Literal["error", "precision", "recall"]
    limit: float
    task: Task
    label: int = 0

    @property
    def class_name(self) -> str:
        return self.task.classes[self.label]

    @property
    def key(self) -> str:
        return self.kind if self.kind == "error" else f"{self.kind}:{self.class_name}"

    def confidence(self, probs: np.ndarray) -> np.ndarray:
        """The chance that accepting a row is no failure; infinite where it cannot be one."""
        if self.kind == "error":
            return predictions.confidence(probs, self.task.multilabel)
        given, p = self._given(probs), probs[:, self.label].astype(np.float64)
        if self.kind == "precision":
            return np.where(given, p, np.inf)
        return np.where(given, np.inf, 1 - p)

    def passes(self, probs: np.ndarray, threshold: float | None) -> np.ndarray:
        return self.confidence(probs) >= (np.inf if threshold is None else threshold)

    def outcomes(self, probs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which rows count, and which fail, if all are accepted."""
        if self.kind == "error":
            return np.ones(len(probs), bool), predictions.wrong(probs, targets)
        given, multilabel = self._given(probs), self.task.multilabel
        true = targets[:, self.label] == 1 if multilabel else targets == self.label
        if self.kind == "recall":
            return true, true & ~given
        counted = given & (targets[:, self.label] != UNKNOWN) if multilabel else given
        return counted, counted & ~true

    def _given(self, probs: np.ndarray) -> np.ndarray:
        said = predictions.predicted(probs, self.task.multilabel)
        return said[:, self.label] if self.task.multilabel else said == self.label


def asked_targets(settings: DecisionSettings, task: Task) -> list[Target]:
    """In the order in which their thresholds are set.

    No later threshold can lower a recall, and the overall error profits from all earlier ones.
    """
    found = []
    for kind in ("recall", "precision"):
        for name, asked in settings.targets.items():
            if (rate := getattr(asked, kind)) is not None:
                found.append(Target(kind, 1 - rate, task, class_number(name, task)))
    return found + [Target("error", settings.max_error, task)] * (settings.max_error < 1)


def cost_of_accepting(
    costs: Costs, task: Task, probs: np.ndarray, targets: np.ndarray | None = None
) -> np.ndarray:
    """For each row: the true cost or, without targets, what the probabilities expect."""
    count, said = len(task.classes), predictions.predicted(probs, task.multilabel)
    truth = probs if targets is None else predictions.true_mask(targets, count).astype(float)
    negative, positive = np.full((2, count), np.nan)
    for prices, named in ((negative, costs.false_negative), (positive, costs.false_positive)):
        prices[[class_number(name, task) for name in named]] = list(named.values())
    if task.multilabel:
        negative, positive = np.nan_to_num([negative, positive], nan=costs.error)
        by_label = np.where(said, (1 - truth) * positive, truth * negative)
        return np.sum(by_label, axis=1, where=True if targets is None else targets != UNKNOWN)
    # By predicted class and true class.
    matrix = np.nan_to_num(np.fmax(positive[:, None], negative), nan=costs.error)
    np.fill_diagonal(matrix, 0)
    for true, row in costs.confusion.items():
        for given, price in row.items():
            matrix[class_number(given, task), class_number(true, task)] = price
    return np.sum(matrix[said] * truth, axis=1)


def cost_limit(
    costs: Costs, task: Task, probs: np.ndarray, targets: np.ndarray, groups: np.ndarray
) -> float:
    """The most expected cost to accept. With true probabilities, a review's (Chow, 1970).

    Another limit is taken if these rows show it to be clearly cheaper.
    """
    if not len(probs):
        return costs.review
    expected = cost_of_accepting(costs, task, probs)
    savings = costs.review - cost_of_accepting(costs, task, probs, targets)
    codes = np.unique(groups, return_inverse=True)[1]
    best, most = costs.review, 0.0
    for limit in np.quantile(expected, np.linspace(0, 1, 41)).tolist():
        changed = (expected <= limit).astype(int) - (expected <= costs.review)
        gains = np.bincount(codes, changed * savings)
        # Reviewed rows that chanced to be right do not show that a rare, costly error never comes.
        unseen = np.where(changed > 0, expected, 0).max()
        if gains.sum() > max(most, _CLEARLY_CHEAPER * np.sqrt((gains**2).sum() + unseen**2)):
            best, most = limit, gains.sum()
    return best
