"""Drawing splits for units, each a set of linked rows. Only the last function sees a label.

`shares` has one entry for each of `SPLITS`, and is zero for a split that is not to be drawn.
"""

from collections import defaultdict

import numpy as np

from trustfuse.core.hashing import digest_json


def random_numbers(units: np.ndarray, seed: int) -> np.ndarray:
    """A uniform number in [0, 1) that depends on the unit and the seed alone (SplitMix64)."""
    mixed = units.astype(np.uint64) + np.uint64(int(digest_json(seed)[:16], 16))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def independently(randoms: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each unit by itself, so that two people who add it agree."""
    wanted = np.flatnonzero(shares)
    return wanted[np.searchsorted(np.cumsum(shares[wanted])[:-1] / shares.sum(), randoms, "right")]


def in_order(order: np.ndarray, sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Cut the ordered units into runs of the right sizes, none empty if there are units enough."""
    wanted = np.flatnonzero(shares)
    middles = (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes.sum()
    cuts = np.searchsorted(middles, np.cumsum(shares[wanted])[:-1] / shares.sum())
    steps = np.arange(1, len(wanted))
    spare = max(len(order) - len(wanted), 0)
    cuts = np.maximum.accumulate(np.clip(cuts - steps, 0, spare)) + steps
    splits = np.empty(len(order), np.int64)
    splits[order] = wanted[np.searchsorted(cuts, np.arange(len(order)), "right")]
    return splits


def in_proportion(randoms: np.ndarray, sizes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """At random, but with shares as exact as the units allow. Large units are placed first."""
    room = shares * sizes.sum()
    large = sizes > room[shares > 0].min() / 2
    empty = shares > 0
    splits = np.empty(len(sizes), np.int64)
    for placed, unit in enumerate(np.lexsort((randoms, -sizes))[: large.sum()]):
        candidates = empty if len(sizes) - placed <= empty.sum() else shares > 0
        splits[unit] = split = np.where(candidates, room, -np.inf).argmax()
        room[split] -= sizes[unit]
        empty[split] = False
    if not large.all():
        room = np.where(empty, room, np.maximum(room, 0))
        if (~large).sum() < np.count_nonzero(room) and empty.any():
            room *= empty
        splits[~large] = in_order(np.argsort(randoms[~large]), sizes[~large], room)
    return splits


def by_period(
    times: np.ndarray, old_times: np.ndarray, old_splits: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Each unit joins the split whose period it falls in, or the last if it is newer than all."""
    wanted = np.flatnonzero(shares)
    ends = [old_times[old_splits == split].max(initial=-np.inf) for split in wanted[:-1]]
    return wanted[np.searchsorted(np.maximum.accumulate(ends), times)]


def units_for_train(
    splits: np.ndarray, randoms: np.ndarray, units: np.ndarray, classes: np.ndarray
) -> list[int]:
    """A unit to move to train for each class among the (unit, class) pairs that train lacks.

    Test gives one up last, and no split gives up its only unit while another could.
    """
    left = np.bincount(splits)
    holders = defaultdict(list)
    for unit, name in zip(units.tolist(), classes.tolist(), strict=True):
        holders[name].append(unit)
    moved: set[int] = set()
    for name in sorted(holders):
        if moved.isdisjoint(holders[name]):
            unit = min(holders[name], key=lambda u: (left[splits[u]] == 1, splits[u], randoms[u]))
            moved.add(unit)
            left[splits[unit]] -= 1
    return sorted(moved)
