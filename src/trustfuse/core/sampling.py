"""Seeded samples of rows. Those drawn by id do not depend on the order of the rows."""

from collections.abc import Iterable

import numpy as np
import xxhash


def row_keys(ids: Iterable[object], *purpose: object) -> np.ndarray:
    """One 64-bit key for each id. Keys for different purposes are independent."""
    salt = xxhash.xxh3_64_intdigest(repr(purpose).encode())
    return np.fromiter(
        (xxhash.xxh3_64_intdigest(str(id_).encode(), salt) for id_ in ids), np.uint64
    )


def row_uniforms(ids: Iterable[object], *purpose: object) -> np.ndarray:
    """One number in [0, 1) for each id."""
    return (row_keys(ids, *purpose) >> np.uint64(11)) / 2.0**53


def capped_rows(ids: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """The positions, in order, of a random sample of at most `limit` rows."""
    if len(ids) <= limit:
        return np.arange(len(ids))
    return np.sort(np.argpartition(row_keys(ids, "sample", seed), limit)[:limit])


def one_per_group(groups: np.ndarray, limit: int) -> np.ndarray:
    """Ascending positions of one random row from each of at most `limit` random groups.

    Rows of one group are not independent, and these are.
    """
    rng = np.random.default_rng(0)
    order = rng.permutation(len(groups))
    firsts = order[np.unique(groups[order], return_index=True)[1]]
    return np.sort(rng.permutation(firsts)[:limit])
