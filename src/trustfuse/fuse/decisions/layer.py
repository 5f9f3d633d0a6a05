"""The decision layer: fitted on held-out rows once a head is trained, and stored with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from trustfuse.core import predictions
from trustfuse.core.latents import Examples, Latents, TrainingData
from trustfuse.core.options import Options
from trustfuse.core.predictions import Breakdown, Prediction, RowDecisions
from trustfuse.fuse.decisions import drift, label_sets
from trustfuse.fuse.decisions.acceptance import accept_threshold
from trustfuse.fuse.decisions.flags import DAMAGE, INPUT_MISMATCH, MISMATCH
from trustfuse.fuse.decisions.held_out import HeldOutRows, Predict
from trustfuse.fuse.decisions.ood import OodScorer
from trustfuse.fuse.decisions.rules import (
    Pattern,
    Rule,
    ScoredRows,
    by_pattern,
    mismatched,
    patterns_to_calibrate,
    presence,
    rows_for,
    with_presence,
)
from trustfuse.fuse.decisions.settings import DecisionSettings

# More rows would barely tighten a bound. Where patterns are many, the partial ones share a budget.
_MOST_CALIBRATION_ROWS = 20_000
_PARTIAL_ROWS_IN_ALL = 120_000
_MOST_VALIDATION_ROWS = 2000


class Calibration(Options):
    """All that the layer has learnt about one head. Without rules it promises nothing."""

    settings: DecisionSettings
    rules: tuple[Rule, ...] = ()
    reference: drift.Reference = Field(default_factory=drift.Reference)
    """What a batch is compared with."""
    held_out: Breakdown = Field(default_factory=Breakdown)
    """What the rules make of the rows that set them."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, given: Any) -> Any:
        if isinstance(given, dict) and "answers" in given:
            given = dict(given)
            given["reference"] = {key: given.pop(key) for key in ("inputs", "answers")}
        return given


class DecisionLayer:
    def __init__(self, ood_scorer: OodScorer, calibration: Calibration) -> None:
        self.ood_scorer, self.calibration = ood_scorer, calibration
        self.settings, self.shape = calibration.settings, ood_scorer.scaler.shape
        self.rules: dict[Pattern, Rule] = {rule.present: rule for rule in calibration.rules}

    def calibrated(self, predict: Predict, data: TrainingData) -> "DecisionLayer":
        """Validation rows set the flags and plan the tests; calibration rows do nothing else."""
        patterns = patterns_to_calibrate(presence(data.train.latents, self.shape.modalities))
        partial_rows = min(_PARTIAL_ROWS_IN_ALL // len(patterns), _MOST_CALIBRATION_ROWS)
        rules = [
            self.rule(predict, data, p, _MOST_CALIBRATION_ROWS if all(p) else partial_rows)
            for p in patterns
        ]
        layer = DecisionLayer(
            self.ood_scorer, Calibration(settings=self.settings, rules=tuple(rules))
        )
        held_out = (data.validation, data.calibration)
        return layer.with_reference([HeldOutRows(r, predict, self.ood_scorer) for r in held_out])

    def cross_fitted(self, folds: Sequence[HeldOutRows]) -> "DecisionLayer":
        """Every threshold is set on all the folds' rows, each scored by its own fold's model."""
        names = self.shape.modalities
        present = np.concatenate([presence(fold.examples.latents, names) for fold in folds])
        rules = []
        for pattern in patterns_to_calibrate(present):
            parts, masked = [], False
            for fold in folds:
                rows, hidden = rows_for(pattern, fold.examples, names, _MOST_VALIDATION_ROWS)
                layer = DecisionLayer(fold.ood_scorer, self.calibration)
                parts += [layer._scored(fold.predict, rows, pattern)] if len(rows) else []
                masked |= hidden
            if parts:
                scored = ScoredRows.join(parts)
                rules.append(Rule.fit(pattern, masked, scored, scored, self.settings))
        calibration = Calibration(settings=self.settings, rules=tuple(rules))
        return DecisionLayer(self.ood_scorer, calibration).with_reference(folds)

    def with_reference(self, folds: Sequence[HeldOutRows]) -> "DecisionLayer":
        """The same rules, with these rows as what a batch is compared with."""
        parts, total = [], sum(len(fold.examples) for fold in folds)
        for fold in (fold for fold in folds if len(fold.examples)):
            limit = 1 + 2 * drift.MOST_ROWS * len(fold.examples) // total
            rows = fold.examples.take(drift.sample_rows(len(fold.examples), limit))
            layer = DecisionLayer(fold.ood_scorer, self.calibration)
            decided = layer.decide(fold.predict, rows.latents, rows.slices)
            parts.append(drift.DecidedRows(rows, decided, fold.ood_scorer))
        changes = {"reference": drift.Reference.of(self.ood_scorer, parts)}
        return DecisionLayer(self.ood_scorer, self.calibration.model_copy(update=changes))

    def recalibrated(self, predict: Predict, sample: Examples) -> "DecisionLayer":
        """Exact thresholds and label sets from a new random sample. The flags stay as they are."""
        rules = []
        for old in self.rules.values():
            rows, masked = rows_for(
                old.present, sample, self.shape.modalities, _MOST_CALIBRATION_ROWS
            )
            scored = self._scored(predict, rows, old.present)
            gates = old.limits if old.caution is None else old.limits | {MISMATCH: old.caution}
            testing = scored.passing(gates).confidence_and_errors()
            expected = np.random.default_rng(0).random(len(testing.wrong)) > testing.confidence
            planning = testing._replace(wrong=expected)
            changes = {
                "masked": masked,
                "rows": len(testing.wrong),
                "floors": label_sets.floors(scored.probs, scored.targets, self.settings).tolist(),
                "threshold": accept_threshold(planning, testing, self.settings),
            }
            rules.append(old.model_copy(update=changes))
        calibration = self.calibration.model_copy(update={"rules": tuple(rules)})
        return DecisionLayer(self.ood_scorer, calibration)

    def decide(
        self, predict: Predict, latents: Latents, slices: Mapping[str, np.ndarray] | None = None
    ) -> RowDecisions:
        names, prediction = self.shape.modalities, predict(latents)
        present, scores = presence(latents, names), self._scores(prediction, latents)
        confidence = predictions.confidence(prediction.probs, self.shape.task.multilabel)
        accepted = np.zeros(len(latents), bool)
        flagged = np.zeros((len(latents), len(names) + 1), bool)
        columns = [*(DAMAGE + name for name in names), MISMATCH]
        for pattern, rows in by_pattern(present):
            if rule := self.rules.get(pattern):
                for name in rule.limits.keys() & scores.keys():
                    flagged[rows, columns.index(name)] = scores[name][rows] > rule.limits[name]
                if rule.threshold is not None:
                    accepted[rows] = confidence[rows] >= rule.threshold
                if rule.caution is not None:
                    accepted[rows] &= prediction.mismatch[rows] <= rule.caution
        damaged = flagged[:, :-1]
        mismatched_rows = flagged[:, -1] & ~damaged.any(axis=1)
        mismatched_inputs = self._most_mismatched(prediction, present) & mismatched_rows[:, None]
        sets = self._label_sets(prediction.probs, present)
        # A flagged row is unlike the calibration rows, but without its bad input it is like them.
        for number, is_flagged in enumerate((damaged | mismatched_inputs).T):
            if len(rows := np.flatnonzero(is_flagged)):
                rest = present[rows] & ~damaged[rows] & (np.arange(len(names)) != number)
                probs = predict(with_presence(latents.take(rows), names, rest)).probs
                sets[rows] |= self._label_sets(probs, rest)
        accepted &= ~flagged.any(axis=1)
        return RowDecisions(
            prediction, confidence, accepted, sets, present, damaged, mismatched_inputs
        )

    def rule(self, predict: Predict, data: TrainingData, pattern: Pattern, limit: int) -> Rule:
        names = self.shape.modalities
        validation_rows, _ = rows_for(pattern, data.validation, names, _MOST_VALIDATION_ROWS)
        calibration_rows, masked = rows_for(pattern, data.calibration, names, limit)
        validation = self._scored(predict, validation_rows, pattern)
        calibration = self._scored(predict, calibration_rows, pattern)
        shuffled = None
        # Time is spent where it matters most: with two inputs, no majority shows the wrong one.
        if MISMATCH in validation.scores and (sum(pattern) == 2 or all(pattern)):
            shuffled = self._scored(predict, mismatched(validation_rows), pattern)
        return Rule.fit(pattern, masked, validation, calibration, self.settings, shuffled)

    def _scores(self, prediction: Prediction, latents: Latents) -> dict[str, np.ndarray]:
        own, names = prediction.details, self.shape.modalities
        has_own = all(DAMAGE + name in own for name in names)
        shared = {} if has_own else self.ood_scorer.scores(latents)
        scores = {DAMAGE + n: own[DAMAGE + n] if DAMAGE + n in own else shared[n] for n in names}
        # A head with no score of its own repeats its risk, which says nothing of the pairing.
        if not np.array_equal(prediction.mismatch, prediction.risk):
            scores[MISMATCH] = prediction.mismatch
        return {name: np.nan_to_num(score) for name, score in scores.items()}

    def _scored(self, predict: Predict, examples: Examples, pattern: Pattern) -> ScoredRows:
        if not len(examples):
            return ScoredRows(np.empty((0, len(self.shape.task.classes))), examples.targets, {})
        prediction = predict(examples.latents)
        scores = self._scores(prediction, examples.latents)
        shown = [DAMAGE + n for n, on in zip(self.shape.modalities, pattern, strict=True) if on]
        names = [*shown, MISMATCH] if len(shown) > 1 and MISMATCH in scores else shown
        return ScoredRows(
            prediction.probs, examples.targets, {name: scores[name] for name in names}
        )

    def _label_sets(self, probs: np.ndarray, present: np.ndarray) -> np.ndarray:
        """A set always holds the prediction, and every class where there is no rule."""
        sets = predictions.predicted_mask(probs, self.shape.task.multilabel)
        for pattern, rows in by_pattern(present):
            rule = self.rules.get(pattern)
            sets[rows] |= probs[rows] >= rule.floors if rule else True
        return sets

    def _most_mismatched(self, prediction: Prediction, present: np.ndarray) -> np.ndarray:
        """Of two inputs that do not match, either may be the wrong one."""
        names = self.shape.modalities
        if not all(INPUT_MISMATCH + name in prediction.details for name in names):
            return present
        scores = np.stack([prediction.details[INPUT_MISMATCH + name] for name in names], axis=1)
        highest = np.arange(len(names)) == np.where(present, scores, -np.inf).argmax(1)[:, None]
        return np.where(present.sum(axis=1, keepdims=True) > 2, highest, present)
