"""Patterns of present modalities: which ones get thresholds, and which rows stand for each."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from trustfuse.core.predictions import labelled
from trustfuse.fuse.decisions.held_out import HeldOutRows, Pattern, Request, ScoredRows

_MOST_PATTERNS = 64
_COMMONEST = 32
# Where patterns are many, the partial ones share a budget.
_PARTIAL_ROWS_IN_ALL = 120_000
# Unlikely patterns share this many passes over the rows, and each gets at least a few.
_UNLIKELY_PASSES, _FEW_ROWS = 4, 200
_MOST_SHUFFLED_ROWS = 1000
# So many rows of its own leave a pattern little to gain from others.
_PLENTY_OF_ROWS, _ENOUGH_GROUPS = 1000, 100
# In standard errors.
_CLEARLY_HARDER, _CLEARLY_EASIER = 2.0, 4.0


def by_pattern(present: np.ndarray) -> Iterator[tuple[Pattern, np.ndarray]]:
    """Each pattern that occurs, with its rows."""
    packed = np.packbits(np.ascontiguousarray(present), axis=1)
    codes = packed.view(f"V{packed.shape[1]}")[:, 0]
    order = np.argsort(codes, kind="stable")
    starts = np.unique(codes[order], return_index=True)[1]
    for rows in np.split(order, starts)[1:]:
        yield tuple(present[rows[0]].tolist()), rows


def patterns_to_calibrate(present: np.ndarray) -> list[Pattern]:
    """All of them or, of very many: those that lack the fewest, one alone, and the commonest."""
    count = present.shape[1]
    found: list[Pattern] = []
    for lacking in range(count):
        absences = list(
            itertools.islice(itertools.combinations(range(count), lacking), count + _MOST_PATTERNS)
        )
        if lacking > 1 and len(found) + len(absences) > _MOST_PATTERNS:
            break
        found += [tuple(number not in absent for number in range(count)) for absent in absences]
    common = sorted(by_pattern(present), key=lambda each: -len(each[1]))[:_COMMONEST]
    found += [*map(tuple, np.eye(count, dtype=bool).tolist()), *dict(common)]
    return [pattern for pattern in dict.fromkeys(found) if any(pattern)]


def scored_by_pattern(
    parts: Sequence[HeldOutRows],
    patterns: Sequence[Pattern],
    limit: int,
    *,
    shuffling: bool = False,
) -> Iterator[tuple[ScoredRows, ScoredRows | None]]:
    """For each pattern, its rows and perhaps some of them with mismatched inputs."""
    present = np.concatenate([part.present for part in parts])
    occurring = dict(by_pattern(present))
    partial_limit = min(_PARTIAL_ROWS_IN_ALL // max(len(patterns), 1), limit)
    # A pattern that lacks several inputs and never occurs is not worth the time of every row.
    unlikely = [p for p in patterns if p not in occurring and len(p) - sum(p) > 1]
    unlikely_limit = max(_UNLIKELY_PASSES * len(present) // max(len(unlikely), 1), _FEW_ROWS)
    # With two inputs, no majority shows the wrong one.
    mixed = [shuffling and (sum(p) == 2 or (all(p) and sum(p) > 1)) for p in patterns]
    requests = []
    for pattern, shuffled in zip(patterns, mixed, strict=True):
        most = limit if all(pattern) else partial_limit
        most = min(most, unlikely_limit) if pattern in unlikely else most
        requests.append(_requests(pattern, parts, most))
        if shuffled:
            few = _requests(pattern, parts, min(most, _MOST_SHUFFLED_ROWS))
            requests.append([request._replace(shuffled=True) for request in few])
    by_part = (part.scored([each[n] for each in requests]) for n, part in enumerate(parts))
    joined = map(ScoredRows.join, zip(*by_part, strict=True))
    for shuffled in mixed:
        yield _without_unlike_masked(next(joined)), next(joined) if shuffled else None


def _requests(pattern: Pattern, parts: Sequence[HeldOutRows], limit: int) -> list[Request]:
    """For each part, its share of at most `limit` labelled rows that have these modalities.

    The pattern's own rows come first. Unless they are plenty, fuller rows are added.
    """
    present = np.concatenate([part.present for part in parts])
    known = np.concatenate([labelled(part.examples.targets) for part in parts])
    groups = np.concatenate([part.examples.groups for part in parts])
    own = known & (present == pattern).all(axis=1)
    fuller = known & (present >= pattern).all(axis=1) & ~own
    if own.sum() >= _PLENTY_OF_ROWS and len(np.unique(groups[own])) >= _ENOUGH_GROUPS:
        fuller[:] = False
    rng, chosen = np.random.default_rng(0), np.zeros(len(own), bool)
    chosen[np.concatenate([rng.permutation(np.flatnonzero(m)) for m in (own, fuller)])[:limit]] = 1
    ends = np.cumsum([len(part.examples) for part in parts])
    return [Request(pattern, np.flatnonzero(mask)) for mask in np.split(chosen, ends[:-1])]


def _without_unlike_masked(rows: ScoredRows) -> ScoredRows:
    """Masked rows stand for a pattern only if its own rows do not show that absence matters.

    Where its own rows are easier, the masked ones err on the safe side, and take more to remove.
    """
    own = ~rows.masked
    if own.all() or not own.any():
        return rows
    chance = np.sqrt(1 / own.sum() + 1 / (~own).sum())
    harder = np.array(
        [
            (loss[own].mean() - loss[~own].mean()) / max(loss.std() * chance, 1e-9)
            for loss in (rows.wrong(), 1 - rows.confidence_in_truth())
        ]
    )
    enough = len(np.unique(rows.groups[own])) >= _ENOUGH_GROUPS
    differs = harder.max() > _CLEARLY_HARDER or (enough and harder.min() < -_CLEARLY_EASIER)
    return rows.take(own) if differs else rows
