"""The thresholds for each pattern of present modalities, and the held-out rows that set them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trustfuse.core import predictions
from trustfuse.core.latents import Examples, Latents
from trustfuse.core.mismatching import donors_in_cycle, swap
from trustfuse.core.options import Options
from trustfuse.core.predictions import labelled
from trustfuse.core.sampling import one_per_group
from trustfuse.fuse.decisions import flags, label_sets
from trustfuse.fuse.decisions.acceptance import ConfidenceAndErrors, accept_threshold
from trustfuse.fuse.decisions.settings import DecisionSettings

Pattern = tuple[bool, ...]

_EVERY_PATTERN_UP_TO = 6
_COMMONEST = 32
_MIN_UNMASKED_GROUPS = 100
_CAUTION_STEPS = 4


def presence(latents: Latents, modalities: Sequence[str]) -> np.ndarray:
    """(rows, modalities) booleans."""
    return np.stack([latents.present[name] for name in modalities], axis=1)


def with_presence(latents: Latents, modalities: Sequence[str], present: np.ndarray) -> Latents:
    return replace(latents, present=dict(zip(modalities, present.T, strict=True)))


def by_pattern(present: np.ndarray) -> Iterator[tuple[Pattern, np.ndarray]]:
    """Each pattern that occurs, with its rows."""
    packed = np.packbits(np.ascontiguousarray(present), axis=1)
    codes = packed.view(f"V{packed.shape[1]}")[:, 0]
    order = np.argsort(codes, kind="stable")
    starts = np.unique(codes[order], return_index=True)[1]
    for rows in np.split(order, starts)[1:]:
        yield tuple(present[rows[0]].tolist()), rows


def patterns_to_calibrate(present: np.ndarray) -> list[Pattern]:
    """All of them or, of very many: all, all but one, one alone, and the commonest."""
    count = present.shape[1]
    if count <= _EVERY_PATTERN_UP_TO:
        found = list(itertools.product((True, False), repeat=count))
    else:
        alone = np.eye(count, dtype=bool)
        common = sorted(by_pattern(present), key=lambda found: -len(found[1]))[:_COMMONEST]
        found = [(True,) * count, *map(tuple, np.r_[~alone, alone].tolist()), *dict(common)]
    return [pattern for pattern in dict.fromkeys(found) if any(pattern)]


def rows_for(
    pattern: Pattern, examples: Examples, modalities: Sequence[str], limit: int
) -> tuple[Examples, bool]:
    """Independent labelled rows with just these modalities, and whether any had to be masked.

    Where the pattern has enough rows of its own, absence need not be random.
    """
    present, known = presence(examples.latents, modalities), labelled(examples.targets)
    own = known & (present == pattern).all(axis=1)
    if len(np.unique(examples.groups[own])) >= _MIN_UNMASKED_GROUPS:
        rows = np.flatnonzero(own)
    else:
        rows = np.flatnonzero(known & (present >= pattern).all(axis=1))
    rows = rows[one_per_group(examples.groups[rows], limit)]
    taken = examples.take(rows)
    latents = with_presence(taken.latents, modalities, present[rows] & pattern)
    return replace(taken, latents=latents), not own[rows].all()


def mismatched(examples: Examples) -> Examples:
    """Independent rows of one pattern, each with one of its inputs from another row."""
    shown = np.flatnonzero([present.all() for present in examples.latents.present.values()])
    order = np.random.default_rng(0).permutation(len(examples))
    return swap(examples, shown[order % len(shown)], donors_in_cycle(order[::-1], len(examples)))


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Independent labelled rows, with a head's outputs."""

    probs: np.ndarray
    targets: np.ndarray
    scores: Mapping[str, np.ndarray]
    """The damage and mismatch scores that apply to the pattern."""

    @classmethod
    def join(cls, parts: Sequence["ScoredRows"]) -> Self:
        return cls(
            np.concatenate([part.probs for part in parts]),
            np.concatenate([part.targets for part in parts]),
            {name: np.concatenate([p.scores[name] for p in parts]) for name in parts[0].scores},
        )

    def passing(self, limits: Mapping[str, float]) -> "ScoredRows":
        kept = np.ones(len(self.probs), bool)
        for name, score in self.scores.items():
            kept &= score <= limits.get(name, np.inf)
        return ScoredRows(self.probs[kept], self.targets[kept], {})

    def confidence_and_errors(self) -> ConfidenceAndErrors:
        confidence = predictions.confidence(self.probs, multilabel=self.targets.ndim == 2)
        return ConfidenceAndErrors(confidence, predictions.wrong(self.probs, self.targets))


class Rule(Options):
    present: tuple[bool, ...]
    masked: bool
    """Whether modalities were hidden to make its rows, which assumes that absence is random."""
    rows: int
    """The independent calibration rows that passed the limits and the caution."""
    limits: dict[str, float]
    """Of the damage and mismatch scores."""
    caution: float | None
    """A mismatch score that is too common to flag, but above which no row is accepted."""
    floors: list[float]
    """The probability that puts a class in the label set: one for all, or one each."""
    threshold: float | None
    """The least confidence to accept. None accepts nothing."""

    @classmethod
    def fit(
        cls,
        present: tuple[bool, ...],
        masked: bool,
        validation: ScoredRows,
        calibration: ScoredRows,
        settings: DecisionSettings,
        shuffled: ScoredRows | None = None,
    ) -> Self:
        """`shuffled` is the validation rows with one input each from another row."""
        limits = flags.limits(validation.scores, settings)
        caution = _caution(validation, shuffled, limits, settings) if shuffled else None
        gates = limits if caution is None else limits | {flags.MISMATCH: caution}
        passing = calibration.passing(limits)
        # The sets must cover among all rows, and also among those that no flag catches.
        floors = [label_sets.floors(r.probs, r.targets, settings) for r in (calibration, passing)]
        planning, testing = (
            rows.passing(gates).confidence_and_errors() for rows in (validation, calibration)
        )
        return cls(
            present=present,
            masked=masked,
            rows=len(testing.wrong),
            limits=limits,
            caution=caution,
            floors=np.min(floors, axis=0).tolist(),
            threshold=accept_threshold(planning, testing, settings),
        )


def _caution(
    validation: ScoredRows,
    shuffled: ScoredRows,
    limits: dict[str, float],
    settings: DecisionSettings,
) -> float | None:
    """The mildest gate under which the shuffled rows that would be accepted keep to the limit.

    The few false alarms that flags may raise catch only the plainest mismatches.
    """
    unflagged = validation.passing(limits).confidence_and_errors()
    threshold = accept_threshold(unflagged, unflagged, settings)
    if threshold is None or flags.MISMATCH not in limits or not settings.caution:
        return None
    gate = limit = limits[flags.MISMATCH]
    for share in np.linspace(0, settings.caution, _CAUTION_STEPS + 1)[1:]:
        passing = shuffled.passing(limits | {flags.MISMATCH: gate})
        confidence, wrong = passing.confidence_and_errors()
        accepted = wrong[confidence >= threshold]
        if accepted.sum() <= settings.max_error * len(accepted):
            break
        gate = min(limit, float(np.quantile(validation.scores[flags.MISMATCH], 1 - share)))
    return gate if gate < limit else None
