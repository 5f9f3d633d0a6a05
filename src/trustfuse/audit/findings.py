"""The posterior probability that a row is mislabelled, mismatched, damaged or a duplicate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from trustfuse.audit.duplicates import SAME, find_duplicates, has_placeholder
from trustfuse.audit.out_of_fold import OutOfFoldPredictions, out_of_fold
from trustfuse.core.conditions import Condition
from trustfuse.core.latents import Examples
from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.training.settings import TrainSettings

KINDS = WRONG_LABEL, MISMATCHED_PAIR, DAMAGED_INPUT, DUPLICATE = (
    "wrong_label",
    "mismatched_pair",
    "damaged_input",
    "duplicate",
)
LEAST_SCORE = 0.001

_FOLDS, _LARGE = 5, 50_000
_EXCLUDE_ABOVE, _LIKELY = 0.25, 0.5
_EXAMPLES_OF_A_KIND = 3
_PRIOR_ODDS = 0.03
_Z_EVEN_ODDS = 3.0
"""The damage score, a z-score, that is as likely for damaged inputs as for clean ones."""
_LOG_ODDS_PER_Z = 2.0
_MIN_PROBABILITY = 1e-6


class Finding(NamedTuple):
    id: str
    finding: str
    score: float
    detail: str


def audit_rows(
    rows: Examples, damaged: Mapping[Condition, Examples], settings: TrainSettings
) -> "Audit":
    duplicates = find_duplicates(rows)
    excluded = shared = has_placeholder(rows)
    # A fault that many rows share looks normal to a head that has learnt from them, so a rough
    # first round picks the inputs that the second does without.
    for folds in (2, _FOLDS if len(rows) < _LARGE else 2):
        audit = Audit(rows, out_of_fold(rows, damaged, settings, folds, excluded), *duplicates)
        excluded = shared | (audit.scores[:, 1:3].sum(axis=1) > _EXCLUDE_ABOVE)
    return audit


@dataclass(frozen=True, eq=False)
class Audit:
    rows: Examples
    predictions: OutOfFoldPredictions
    nearest: np.ndarray
    distances: np.ndarray
    duplicate_scores: np.ndarray

    @cached_property
    def scores(self) -> np.ndarray:
        """(rows, kinds)."""
        return np.column_stack([self._posterior(), self.duplicate_scores])

    @cached_property
    def present(self) -> np.ndarray:
        return np.stack(list(self.rows.latents.present.values()), axis=1)

    @cached_property
    def answers(self) -> np.ndarray:
        """The target that `OutOfFoldPredictions.label` points to."""
        targets, label = self.rows.targets, self.predictions.label
        return targets if targets.ndim == 1 else targets[np.arange(len(targets)), label]

    def _posterior(self) -> np.ndarray:
        """(rows, 3): the probabilities of the first three kinds, which compete to explain a row.

        A wrong label is one that the inputs together speak against. A mismatched or damaged row
        keeps a label that one of its inputs supports.
        """
        predicted, task = self.predictions, self.rows.task
        fused = predicted.probs[np.arange(len(predicted.label)), predicted.label]
        each = predicted.modality_probs
        if task.multilabel:
            true = self.answers == 1
            fused = np.where(true, fused, 1 - fused)
            each = np.where(true[:, None], each, 1 - each)
        count = self.present.sum(axis=1)
        known = (self.answers != UNKNOWN) & (count > 0)
        other_classes = max(len(task.classes) - (not task.multilabel), 1)
        any_input = (each * self.present).sum(axis=1) / count.clip(min=1)
        fused, other, any_input = (
            np.log(np.where(known, probability, 1).astype(float).clip(min=_MIN_PROBABILITY))
            for probability in (fused, (1 - fused) / other_classes, any_input)
        )
        damage_log_ratio = _LOG_ODDS_PER_Z * (predicted.damage.max(axis=1) - _Z_EVEN_ODDS)
        # Damage also makes an input look mismatched, about half of the time.
        damage_log_ratio += np.logaddexp(0, predicted.mismatch) - np.log(2)
        faults = [
            np.where(known, other, -np.inf),
            predicted.mismatch + any_input,
            damage_log_ratio + any_input,
        ]
        log_odds = np.column_stack([fused, *(fault + np.log(_PRIOR_ODDS) for fault in faults)])
        return softmax(log_odds, axis=1)[:, 1:]

    def ranked(self) -> Iterator[Finding]:
        """Every finding of at least `LEAST_SCORE`, the likeliest first. A row may have several."""
        rows, kinds = np.nonzero(self.scores >= LEAST_SCORE)
        for place in np.argsort(-self.scores[rows, kinds], kind="stable"):
            yield self._finding(rows[place], kinds[place])

    def likely(self) -> dict[str, int]:
        return dict(zip(KINDS, (self.scores >= _LIKELY).sum(axis=0).tolist(), strict=True))

    def examples(self) -> Iterator[dict[str, Any]]:
        """The likeliest few findings of each kind, with the trust in each of the row's inputs."""
        for kind, scores in enumerate(self.scores.T):
            rows = np.argsort(-scores, kind="stable")[:_EXAMPLES_OF_A_KIND]
            for row in rows[scores[rows] >= _LIKELY]:
                shares = zip(
                    self.rows.latents.present.items(), self.predictions.trust[row], strict=True
                )
                trust = {name: round(float(x), 3) if on[row] else None for (name, on), x in shares}
                yield {**self._finding(row, kind)._asdict(), "trust": trust}

    def _finding(self, row: int, kind: int) -> Finding:
        detail = (self._label, self._pair, self._damage, self._duplicate)[kind](row)
        score = round(float(self.scores[row, kind]), 6)
        return Finding(str(self.rows.ids[row]), KINDS[kind], score, detail)

    def _names(self, row: int) -> list[str]:
        return [name for name, there in self.rows.latents.present.items() if there[row]]

    def _label(self, row: int) -> str:
        classes, given = self.rows.task.classes, self.predictions.label[row]
        probs = self.predictions.probs[row]
        if self.rows.task.multilabel:
            action = "remove" if self.answers[row] else "add"
            return f"{action} {classes[given]} (its probability is {probs[given]:.2f})"
        best = np.where(np.arange(len(probs)) == given, -1, probs).argmax()
        return f"labelled {classes[given]}; suggest {classes[best]} (probability {probs[best]:.2f})"

    def _pair(self, row: int) -> str:
        names = self._names(row)
        if len(names) == 2:
            return f"{names[0]} and {names[1]} do not match"
        worst = self.predictions.input_mismatch[row, self.present[row]].argmax()
        return f"{names[worst]} does not match the others"

    def _damage(self, row: int) -> str:
        worst = self.predictions.damage[row, self.present[row]].argmax()
        return f"{self._names(row)[worst]} looks damaged"

    def _duplicate(self, row: int) -> str:
        other, targets = self.nearest[row], self.rows.targets
        nearly = "" if self.distances[row] <= SAME else "nearly "
        label = "" if np.array_equal(targets[row], targets[other]) else ", with another label"
        return f"{nearly}the same inputs as row {self.rows.ids[other]}{label}"
