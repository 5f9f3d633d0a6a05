"""Summaries of the rows that a promise was made on, and a test of a batch's means against them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from trustfuse.core import predictions
from trustfuse.core.latents import Examples
from trustfuse.core.options import Options
from trustfuse.core.predictions import RowDecisions
from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.decisions import design_effect
from trustfuse.fuse.decisions.ood import OodScorer
from trustfuse.fuse.decisions.temperature import TemperatureScaling, log_odds

MOST_ROWS = 2000
FEWEST_ROWS = 30
FEWEST_COMPARED = 15
"""Of those rows, after the flagged ones and those that lack an input are left out."""
# The mean of fewer rows would say little, and would give their features away.
_FEWEST_OF_A_CLASS = 5
_DISTANCE_COLUMNS = 2
# An `OodScorer` centres its distances on a quarter of its rows, and so do those of the folds.
_CENTRING_VARIANCE = 5.0
_USUAL_RISK = 0.1
_DECIMALS = 4


class Difference(NamedTuple):
    """For each column, in standard deviations."""

    shifts: np.ndarray
    errors: np.ndarray
    """The standard errors of the shifts."""
    degrees_of_freedom: int

    def is_shift(self, level: float, smallest: float) -> bool:
        """Whether a column moved by more than `smallest`, and by more than chance moves any."""
        critical = -stdtrit(self.degrees_of_freedom, level / (2 * len(self.shifts)))
        return bool((np.abs(self.shifts) > (critical * self.errors).clip(min=smallest)).any())

    @property
    def squared_distance(self) -> float:
        """Between the two means, less what chance adds to it."""
        squares = self.shifts**2 - self.errors**2
        return float(max(squares.sum(), squares.max(), 0))


class Moments(Options):
    """The moments of some columns. Version 0.1.0 stored the first three, of independent rows."""

    count: int
    mean: list[float]
    variance: list[float]
    group_size: float = 1.0
    """The size of a random row's group."""
    correlation: list[float] = Field(default_factory=lambda: [1.0])
    """Between rows of one group: at its highest if too few rows share a group to tell."""
    class_counts: list[int] = Field(default_factory=list)
    class_effects: list[list[float]] = Field(default_factory=list)
    """(classes, columns) the slopes of the columns on the shares of the classes."""
    extra_variance: list[float] = Field(default_factory=lambda: [0.0])
    """Of each mean, beyond that of sampling, as a share of the column's variance."""

    @classmethod
    def of(cls, values: np.ndarray, groups: np.ndarray, true: np.ndarray | None = None) -> Self:
        """`true` is (rows, classes) booleans."""
        mean, by_class = values.mean(axis=0, dtype=float), {}
        if true is not None:
            design = (true - true.mean(axis=0)) * (true.sum(axis=0) >= _FEWEST_OF_A_CLASS)
            effects = np.linalg.lstsq(design, values - mean, rcond=1e-8)[0]
            by_class = {
                "class_counts": true.sum(axis=0).tolist(),
                "class_effects": effects.round(_DECIMALS).tolist(),
            }
        return cls(
            count=len(values),
            mean=mean.tolist(),
            variance=values.var(axis=0, dtype=float).tolist(),
            group_size=group_size(groups),
            correlation=_intraclass_correlation(values - mean, groups).round(_DECIMALS).tolist(),
            **by_class,
        )

    def design_effect(self, rows: int) -> float:
        """How many times such groups raise the variance of a mean of `rows` rows, at most."""
        return 1 + (min(self.group_size, rows) - 1) * max(self.correlation)

    def difference(
        self, values: np.ndarray, groups: np.ndarray | None, shares: np.ndarray | None = None
    ) -> Difference:
        """How far a batch's means lie from those of such rows with these shares of the classes.

        A batch whose groups are not known is taken to have groups as large as these rows had.
        """
        expected, own_variance = np.array(self.mean), 1 / self.count
        if shares is not None and self.class_effects:
            counts = np.array(self.class_counts)
            change = shares - counts / self.count
            expected = expected + change @ self.class_effects
            own_variance += (change**2 / counts.clip(min=1)).sum()
        size = min(self.group_size, len(values)) if groups is None else group_size(groups)
        correlation = np.array(self.correlation)
        variance = (
            (1 + (size - 1) * correlation) / len(values)
            + (1 + (self.group_size - 1) * correlation) * own_variance
            + self.extra_variance
        )
        # The larger variance keeps one row of a rare kind from counting as a shift.
        deviation = np.sqrt(np.maximum(self.variance, values.var(axis=0, dtype=float)))
        shifts = (values.mean(axis=0, dtype=float) - expected) / deviation.clip(min=1e-3)
        freedom = max(round(self.count / self.group_size) - 1, 1)
        return Difference(shifts, np.sqrt(variance) + np.zeros_like(shifts), freedom)


class DecidedRows(NamedTuple):
    """Held-out rows, decided by a model and a scorer that have not learnt from them."""

    examples: Examples
    decisions: RowDecisions
    ood_scorer: OodScorer


class Reference(Options):
    """What labelled, unflagged, held-out rows look like. It holds no single row's features."""

    inputs: dict[str, Moments] = Field(default_factory=dict)
    """By modality, of `OodScorer.coordinates`."""
    answers: Moments | None = None
    """Of the probabilities after `scaling`."""
    confidence: Moments | None = None
    """Of the log odds of the confidence, among rows that have every input."""
    scaling: TemperatureScaling | None = None
    spread: float = 2.0
    """The standard deviation of the log odds of the truth. The default is a usual one."""
    accepted: int | None = None
    """How many independent rows the accepted ones are worth."""

    @classmethod
    def of(cls, ood_scorer: OodScorer, parts: Sequence[DecidedRows]) -> Self:
        """`ood_scorer` is the one that will score new rows."""
        columns = zip(*(_columns(ood_scorer, part) for part in parts), strict=True)
        kept, *rest = map(np.concatenate, columns)
        probs, targets, groups, present, accepted, *coordinates = (c[kept] for c in rest)
        if len(probs) < FEWEST_COMPARED:
            return cls()
        multilabel, true = targets.ndim == 2, predictions.true_mask(targets, probs.shape[1])

        def moments(values: np.ndarray, rows: np.ndarray) -> Moments | None:
            enough = rows.sum() >= FEWEST_COMPARED
            return Moments.of(values[rows], groups[rows], true[rows]) if enough else None

        inputs, names = {}, ood_scorer.scaler.shape.modalities
        for name, values, rows in zip(names, coordinates, present.T, strict=True):
            if found := moments(values, rows):
                extra = np.zeros(values.shape[1])
                if any(part.ood_scorer is not ood_scorer for part in parts):
                    extra[:_DISTANCE_COLUMNS] = _CENTRING_VARIANCE / min(found.count, MOST_ROWS)
                inputs[name] = found.model_copy(update={"extra_variance": extra.tolist()})
        scaling = TemperatureScaling.fit(probs, targets)
        scaled = scaling(probs)
        if multilabel:
            of_truth = np.where(true, scaled, 1 - scaled).prod(axis=1, where=targets != UNKNOWN)
        else:
            of_truth = scaled[true]
        wrong = predictions.wrong(probs, targets)[accepted]
        worth = design_effect.worth(wrong, of_truth[accepted], groups[accepted], _USUAL_RISK)
        return cls(
            inputs=inputs,
            answers=Moments.of(scaled, groups),
            confidence=moments(confidence_column(probs, multilabel), present.all(axis=1)),
            scaling=scaling,
            spread=log_odds(of_truth).std(),
            accepted=round(worth) or None,
        )


def sample_rows(count: int, limit: int = MOST_ROWS) -> np.ndarray:
    """The ascending positions of the random rows that stand for a batch."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, limit), replace=False))


def confidence_column(probs: np.ndarray, multilabel: bool) -> np.ndarray:
    return log_odds(predictions.confidence(probs, multilabel))[:, None]


def group_size(groups: np.ndarray) -> float:
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes @ sizes / len(groups))


def _columns(ood_scorer: OodScorer, part: DecidedRows) -> list[np.ndarray]:
    rows, decisions, own_scorer = part
    coordinates = ood_scorer.coordinates(rows.latents)
    # Rows lie nearer to axes that were fitted on them, though their means along them hardly move.
    if own_scorer is not ood_scorer:
        for name, values in own_scorer.coordinates(rows.latents).items():
            coordinates[name][:, :_DISTANCE_COLUMNS] = values[:, :_DISTANCE_COLUMNS]
    kept = predictions.labelled(rows.targets) & decisions.present.any(axis=1) & ~decisions.flagged
    return [
        *(kept, decisions.prediction.probs, rows.targets, rows.groups),
        *(decisions.present, decisions.accepted, *coordinates.values()),
    ]


def _intraclass_correlation(centred: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each column, by a one-way analysis of variance."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rows, count = len(groups), len(sizes)
    if rows - count < FEWEST_ROWS or count < 2:
        return np.ones(1)
    sums = np.zeros((count, centred.shape[1]))
    np.add.at(sums, codes, centred)
    explained = (sums**2 / sizes[:, None]).sum(axis=0)
    between, within = explained / (count - 1), ((centred**2).sum(0) - explained) / (rows - count)
    size = (rows - group_size(groups)) / (count - 1)
    return ((between - within) / (between + (size - 1) * within).clip(min=1e-12)).clip(0, 1)
