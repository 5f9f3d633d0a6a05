"""Labelled rows that a model has not learnt from, and what it says of them with inputs hidden."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betainc

from trustfuse.core import predictions
from trustfuse.core.latents import Examples, Latents, TrainingData
from trustfuse.core.mismatching import donors_in_cycle
from trustfuse.core.predictions import Prediction
from trustfuse.core.sampling import capped_rows
from trustfuse.fuse.decisions.design_effect import worth
from trustfuse.fuse.decisions.flags import DAMAGE, MISMATCH
from trustfuse.fuse.decisions.ood import OodScorer

Predict = Callable[[Latents], Prediction]
Pattern = tuple[bool, ...]
"""Which of the model's modalities are present."""

_ROWS_PER_CALL = 8192
# A class is lacking if it has under this part of its share, by a chance as small as this.
_LACKING_PART, _LACKING_CHANCE = 0.25, 1e-3
_MOST_COMPARED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Labelled rows of one pattern, with a head's outputs."""

    probs: np.ndarray
    targets: np.ndarray
    groups: np.ndarray
    masked: np.ndarray
    """(rows,) whether the row has further inputs, which were hidden."""
    scores: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The damage and mismatch scores that apply to the pattern."""
    slices: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.probs)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        def joined(columns: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
            shared = [name for name in columns[0] if all(name in each for each in columns)]
            return {name: np.concatenate([each[name] for each in columns]) for name in shared}

        parts = [part for part in parts if len(part)] or parts
        return cls(
            np.concatenate([part.probs for part in parts]),
            np.concatenate([part.targets for part in parts]),
            np.concatenate([part.groups for part in parts]),
            np.concatenate([part.masked for part in parts]),
            joined([part.scores for part in parts]),
            joined([part.slices for part in parts]),
        )

    def take(self, rows: np.ndarray) -> "ScoredRows":
        return ScoredRows(
            self.probs[rows],
            self.targets[rows],
            self.groups[rows],
            self.masked[rows],
            {name: score[rows] for name, score in self.scores.items()},
            {name: values[rows] for name, values in self.slices.items()},
        )

    def within(self, limits: Mapping[str, float]) -> np.ndarray:
        kept = np.ones(len(self), bool)
        for name, score in self.scores.items():
            kept &= score <= limits.get(name, np.inf)
        return kept

    def wrong(self) -> np.ndarray:
        return predictions.wrong(self.probs, self.targets)

    def confidence_in_truth(self) -> np.ndarray:
        true = predictions.true_mask(self.targets, self.probs.shape[1])
        if self.targets.ndim == 2:
            return np.where(true, self.probs, 1 - self.probs).min(axis=1)
        return self.probs[true]


class Request(NamedTuple):
    """Rows to score with just one pattern's inputs."""

    pattern: Pattern
    rows: np.ndarray
    shuffled: bool = False
    """Whether each gets one of its inputs from another of these rows."""


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """Neither `predict` nor `ood_scorer` has learnt from these rows or from their groups."""

    examples: Examples
    predict: Predict
    ood_scorer: OodScorer

    @cached_property
    def present(self) -> np.ndarray:
        return self.examples.latents.presence(self.ood_scorer.scaler.shape.modalities)

    def sample(self, rows: np.ndarray) -> tuple[Examples, Predict]:
        """These distinct rows, in ascending order. If they are all, they are predicted once."""
        if len(rows) < len(self.examples):
            return self.examples.take(rows, lazy=True), self.predict
        own = self.examples.latents
        return (
            self.examples,
            lambda asked: self._prediction if asked is own else self.predict(asked),
        )

    @cached_property
    def _prediction(self) -> Prediction:
        return self.predict(self.examples.latents)

    def scored(self, requests: Sequence[Request]) -> Iterator[ScoredRows]:
        """Small requests share a call of `predict`, which has a cost of its own."""
        calls = np.cumsum([len(request.rows) for request in requests]) // _ROWS_PER_CALL
        for _, numbers in itertools.groupby(range(len(requests)), calls.__getitem__):
            yield from self._scored_together([requests[number] for number in numbers])

    def _scored_together(self, requests: Sequence[Request]) -> Iterator[ScoredRows]:
        examples, shape, whole = self.examples, self.ood_scorer.scaler.shape, self.present
        names, sizes = shape.modalities, [len(request.rows) for request in requests]
        probs, scores = np.empty((0, len(shape.task.classes)), np.float32), {}
        if sum(sizes):
            sources = np.concatenate([_sources(request) for request in requests])
            present = np.repeat([request.pattern for request in requests], sizes, axis=0)
            # A row's patterns go side by side, since a head may compute a repeated input once.
            order = np.argsort(sources[:, 0], kind="stable")
            values = {
                name: examples.latents.take(rows, lazy=True).values[name]
                for name, rows in zip(names, sources[order].T, strict=True)
            }
            latents = with_presence(Latents(values, {}), names, present[order])
            prediction, back = self.predict(latents), np.argsort(order)
            found = flag_scores(prediction, latents, self.ood_scorer)
            probs, scores = prediction.probs[back], {n: score[back] for n, score in found.items()}
        for (pattern, rows, _), end in zip(requests, np.cumsum(sizes), strict=True):
            shown = [DAMAGE + name for name in itertools.compress(names, pattern)]
            shown += [MISMATCH] * (len(shown) > 1)
            part = slice(end - len(rows), end)
            yield ScoredRows(
                probs[part],
                examples.targets[rows],
                examples.groups[rows],
                (whole[rows] != pattern).any(axis=1),
                {name: scores[name][part] for name in shown if name in scores},
                {name: cells[rows] for name, cells in examples.slices.items()},
            )


def _sources(request: Request) -> np.ndarray:
    """(rows, modalities): the row that each input is read from."""
    pattern, rows, shuffled = request
    sources = np.repeat(rows[:, None], len(pattern), axis=1)
    if shuffled and len(rows) > 1:
        order, shown = np.random.default_rng(0).permutation(len(rows)), np.flatnonzero(pattern)
        donors = rows[donors_in_cycle(order[::-1], len(rows))]
        sources[np.arange(len(rows)), shown[order % len(shown)]] = donors
    return sources


def flag_scores(
    prediction: Prediction, latents: Latents, ood_scorer: OodScorer
) -> dict[str, np.ndarray]:
    """The head's own damage scores or else the shared ones, and any mismatch score of its own."""
    own, names = prediction.details, ood_scorer.scaler.shape.modalities
    has_own = all(DAMAGE + name in own for name in names)
    shared = {} if has_own else ood_scorer.scores(latents)
    scores = {DAMAGE + n: own[DAMAGE + n] if DAMAGE + n in own else shared[n] for n in names}
    # A head with no score of its own repeats its risk, which says nothing of the pairing.
    if not np.array_equal(prediction.mismatch, prediction.risk):
        scores[MISMATCH] = prediction.mismatch
    return {name: np.nan_to_num(score) for name, score in scores.items()}


def lacking_classes(data: TrainingData, timed: bool) -> tuple[str, ...]:
    """Classes that are far rarer in calibration than in validation, or only occur in training.

    The train split may have been balanced on purpose, so against it only absence counts. If the
    splits are `timed`, not even that does: the class may have died out.
    """
    classes = data.calibration.task.classes

    def true_classes(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(predictions.labelled(examples.targets))
        rows = rows[capped_rows(rows, _MOST_COMPARED_ROWS, 0)]
        return predictions.true_mask(examples.targets[rows], len(classes)), examples.groups[rows]

    own, groups = true_classes(data.calibration)
    lacking = set()
    for reference, part in [(data.validation, _LACKING_PART)] + [(data.train, 0.0)] * (not timed):
        other, other_groups = true_classes(reference)
        counts, others = own.sum(axis=0), other.sum(axis=0)
        for k in np.flatnonzero((counts * len(other) <= part * others * len(own)) & (others > 0)):
            both, members = np.r_[own[:, k], other[:, k]], np.r_[groups, other_groups]
            scale = worth(both, both, members, risk=0.1) / len(both)
            # The chance that so few of the class's rows fall into calibration.
            chance = betainc(scale * others[k], scale * counts[k] + 1, len(other) / len(both))
            if chance * len(classes) < _LACKING_CHANCE:
                lacking.add(classes[k])
    return tuple(sorted(lacking))


def with_presence(latents: Latents, modalities: Sequence[str], present: np.ndarray) -> Latents:
    return replace(latents, present=dict(zip(modalities, present.T, strict=True)))
