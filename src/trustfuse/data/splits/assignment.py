"""Giving every row its split: the data's own, a remembered one, or a newly drawn one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from trustfuse.core.hashing import digest_json
from trustfuse.core.rows import CALIBRATION, TRAIN, UNLABELLED, VALIDATION
from trustfuse.core.samples import Sample
from trustfuse.core.wording import rows_named
from trustfuse.data.dataset import Dataset, Splitting
from trustfuse.data.labels import members
from trustfuse.data.splits import drawing
from trustfuse.data.splits.history import SPLITS, PastSplits, SplitHistory
from trustfuse.data.splits.links import OPEN, RowLinks

BRIDGING = ""
"""In place of a split, for a row that is linked to rows in two of them."""

_NAMES = np.array([*SPLITS, BRIDGING], object)


@dataclass(frozen=True, eq=False)
class Assignment:
    splits: np.ndarray
    notes: list[str]


def assign_splits(
    dataset: Dataset,
    rows: Sequence[Sample],
    links: RowLinks,
    targets: np.ndarray,
    history: SplitHistory,
) -> Assignment:
    """New assignments are added to `history`, which the caller saves."""
    splits = np.array([UNLABELLED if r.labels is None else r.split or "" for r in rows], object)
    notes = _fill_blanks(splits, links, rows)
    times = np.array([-np.inf if row.time is None else row.time for row in rows])
    timed = bool(np.isfinite(times).any())
    settings = [dataset.splitting.seed, dataset.grouping, timed]
    for pool, shares in list(_pools(splits, dataset.splitting)):
        scheme = digest_json([*settings, shares.round(6).tolist()])[:6]
        if history.schemes and scheme not in history.schemes:
            notes.append(
                f"The splits of {len(pool):,} rows were drawn anew, as the settings for splitting "
                "changed. Going back to the old settings restores the old splits."
            )
        pool_links = links.take(pool)
        ranks = _divide(
            pool_links,
            history.schemes.get(scheme, PastSplits()),
            shares,
            dataset.splitting.seed,
            times[pool] if timed else None,
            targets[pool],
        )
        splits[pool] = _NAMES[ranks]
        kept = ranks != OPEN
        placed = zip(
            ranks[kept].tolist(), pool_links.groups[kept], pool_links.contents[kept], strict=True
        )
        history.add(scheme, placed)
    return Assignment(splits, notes)


def _fill_blanks(splits: np.ndarray, links: RowLinks, rows: Sequence[Sample]) -> list[str]:
    """A row with no split of its own joins the rows it is linked to, or else train."""
    blank = splits == ""
    given = np.select([splits == name for name in SPLITS], list(range(OPEN)), OPEN)
    if not blank.any() or (given == OPEN).all():
        splits[blank] = TRAIN
        return []
    ends = links.spread(given, given)[:, blank]
    splits[blank] = np.where(ends[0] == ends[1], _NAMES[ends[0] % OPEN], BRIDGING)
    return [
        f"No split is given for {rows_named(row.id for row in compress(rows, blank))}. Each "
        "counts as a training row, unless its group or a copy of it is in another split."
    ]


def _pools(given: np.ndarray, splitting: Splitting) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sets of rows that are to be divided, each with its shares."""
    shares = {
        name: 0.0 if (given == name).any() else getattr(splitting, name) for name in SPLITS[1:]
    }
    if shares[CALIBRATION] and not shares[VALIDATION]:
        shares[CALIBRATION] = 0.0
        yield np.flatnonzero(given == VALIDATION), np.array([0, 0.5, 0.5, 0])
    if any(shares.values()) and (given == TRAIN).any():
        yield np.flatnonzero(given == TRAIN), np.array([1 - sum(shares.values()), *shares.values()])


def _divide(
    links: RowLinks,
    known: PastSplits,
    shares: np.ndarray,
    seed: int,
    times: np.ndarray | None,
    targets: np.ndarray,
) -> np.ndarray:
    """Each row's position in `SPLITS`, or `OPEN` if it bridges two."""
    ends = links.spread(
        np.array([known.contents.get(key, OPEN) for key in links.contents]),
        np.array([known.groups.get(key, OPEN) for key in links.groups]),
    )
    ranks = np.where(ends[0] == ends[1], ends[0], OPEN)
    new = ends[0] == OPEN
    if not new.any():
        return ranks
    units, unit_of, sizes = np.unique(links.units[new], return_inverse=True, return_counts=True)
    edited = known.of_edited(set(links.contents[new]), set(links.contents))
    inherited = np.full(len(units), OPEN)
    if edited:
        np.minimum.at(inherited, unit_of, [edited.get(key, OPEN) for key in links.contents[new]])
    first_draw = new.all() and not edited
    randoms = drawing.random_numbers(units, seed)
    if times is None:
        drawn = (
            drawing.in_proportion(randoms, sizes, shares)
            if first_draw
            else drawing.independently(randoms, shares)
        )
    else:
        newest = np.full(len(units), -np.inf)
        np.maximum.at(newest, unit_of, times[new])
        ranks[new] = inherited[unit_of]
        drawn = (
            drawing.in_order(np.lexsort((randoms, newest)), sizes, shares)
            if first_draw
            else drawing.by_period(newest, times, ranks, shares)
        )
    drawn = np.where(inherited == OPEN, drawn, inherited)
    ranks[new] = drawn[unit_of]
    if times is None and shares[0]:
        rows, classes = members(targets)
        trained = classes[ranks[rows] == 0]
        rows, classes = members(targets[new])
        lacking = ~np.isin(classes, trained) & (inherited[unit_of[rows]] == OPEN)
        drawn[drawing.units_for_train(drawn, randoms, unit_of[rows[lacking]], classes[lacking])] = 0
        ranks[new] = drawn[unit_of]
    return ranks
