"""Finding duplicate rows, and placeholder inputs that unrelated rows share."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import xxhash
from scipy.special import softmax

from trustfuse.audit.layout import Layout, leading_features
from trustfuse.core.latents import Examples, FeatureLayout, Matrix
from trustfuse.fuse.batch import Shape
from trustfuse.fuse.scaling import LENGTH, Scaler, blocks

_WIDTH = 96
_HASH_TABLES, _BITS, _WINDOW = 12, 40, 3
_NEAR = 0.04
"""A squared distance, as a share of that between unrelated rows, which is even odds of a copy."""
_NEIGHBOUR_SHARE = 0.2
"""Where rows lie close anyway, a copy must be this much nearer than a row's usual neighbour."""
_MIN_DISTINCTIVE_FEATURES = 16
"""With fewer, unrelated rows lie as close as copies do, so only exact copies count."""
_MAX_DISTINCTIVE_SHARE = 0.05
"""A number that more rows hold than this does not tell one row from another."""
_COPY_SHARES = np.geomspace(1e-4, 0.95, 40)
_DEPENDENCE = 10
"""How much more often rows of real tables match by chance than their frequencies suggest."""
_TELLING_CHANCE = 0.02
_MIN_SHARING_GROUPS = 3
_MAX_PLACEHOLDER_SHARE = 0.2
"""Where more rows than this repeat an input, as with a category, repeating means nothing."""


class Duplicates(NamedTuple):
    """Each is (rows,)."""

    other: np.ndarray
    """The row's copy, or else the nearest row that was found."""
    exact: np.ndarray
    scores: np.ndarray


class _Part(NamedTuple):
    """What two rows may share: a whole input, a table's categories, or one of its numbers."""

    codes: np.ndarray
    """(rows,) equal where the values are, and 0 where there is none."""
    width: int
    is_cell: bool
    """Whether it is small enough to repeat by chance."""


def find_duplicates(rows: Examples, layouts: Mapping[str, Layout]) -> Duplicates:
    parts = list(_parts(rows, layouts))
    whole = np.sum([part.codes for part in parts], axis=0)
    copies = _holders(whole)
    exact = (copies > 1) & (whole != 0)
    nearest, scores = _near_copies(rows, layouts, exact)
    distinctive = np.zeros(len(rows))
    for part in parts:
        most = max(_MAX_DISTINCTIVE_SHARE * len(rows), 1) if part.is_cell else 1
        distinctive += part.width * (_holders(part.codes) - copies <= most) * (part.codes != 0)
    scores *= np.minimum(distinctive, distinctive[nearest]) >= _MIN_DISTINCTIVE_FEATURES
    scores[exact] = _copy_probabilities(_chance_matches(parts, whole), exact)
    numbers = pd.Series(np.arange(len(rows)))
    first, last = (numbers.groupby(whole).transform(end).to_numpy() for end in ("first", "last"))
    other = np.where(exact, np.where(first == numbers, last, first), nearest)
    return Duplicates(other, exact, scores)


def _parts(rows: Examples, layouts: Mapping[str, Layout]) -> Iterator[_Part]:
    for name, values in rows.latents.values.items():
        present, count = rows.latents.present[name], len(layouts[name].columns)
        for k, cells in enumerate(leading_features(rows.latents, name, count).T if count else ()):
            codes = pd.util.hash_array(pd.util.hash_array(cells) + _hash(f"{name}:{k}"))
            yield _Part(codes * np.isfinite(cells), 1, is_cell=True)
        codes = pd.util.hash_array(_hashes(values, 2 * count) + _hash(name))
        width = 1 if count else values.shape[1]
        yield _Part(codes * present, width, is_cell=width < _MIN_DISTINCTIVE_FEATURES)


def _chance_matches(parts: list[_Part], whole: np.ndarray) -> np.ndarray:
    """How many unrelated rows are expected to equal each row."""
    count, copies = len(whole), _holders(whole)
    independent, dependent = np.full(count, float(count)), np.zeros(count)
    for part in parts:
        holders = _holders(part.codes)
        # Whether a value's copies show that it is common depends on how often the part repeats
        # by chance: a category always, a measurement seldom, and a picture hardly ever.
        repeats = np.count_nonzero(holders > np.minimum(copies, 2)) if part.is_cell else 0
        own = np.where(part.codes == 0, 1, (repeats + 1) / (count + 1))
        share = (holders - copies + own * (copies - 1).clip(min=1)) / (count + 1)
        independent *= share
        # Columns go together, which shows in the rows that differ from this one in one part only.
        neighbours = _holders(whole - part.codes) - copies
        dependent = np.maximum(dependent, neighbours * share / (1 - share))
    return _DEPENDENCE * np.maximum(independent, dependent)


def _copy_probabilities(chance_matches: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """For the `exact` rows. The share of copied rows is estimated from how many rows have an equal,
    against how many would by chance.
    """
    shares, by_chance = _COPY_SHARES[:, None], -np.expm1(-chance_matches[exact])
    matched = shares + (1 - shares) * by_chance
    # Rows that would match anyway say nothing, and their chances are known too roughly to count.
    telling = chance_matches < _TELLING_CHANCE
    fits = np.log(matched[:, telling[exact]]).sum(axis=1)
    fits += np.count_nonzero(telling & ~exact) * np.log1p(-_COPY_SHARES)
    return softmax(fits) @ (shares / matched)


def _near_copies(
    rows: Examples, layouts: Mapping[str, Layout], exact: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the nearest that was found, and a score from 0 to 1."""
    rng = np.random.default_rng(0)
    points, count = _random_projection(rows, layouts, rng), len(rows)
    nearest, distances = np.arange(count), np.full(count, np.inf, np.float32)
    patterns = rows.latents.presence()
    for _ in range(_HASH_TABLES):
        signed_distances = points @ rng.standard_normal((_WIDTH, _BITS), np.float32)
        order = np.lexsort((signed_distances[:, 0], *np.packbits(signed_distances > 0, axis=1).T))
        for step in range(1, _WINDOW + 1):
            for block in blocks(np.arange(count - step)):
                first, second = order[block], order[block + step]
                gaps = np.square(points[first] - points[second]).sum(axis=1)
                alike = (patterns[first] == patterns[second]).all(axis=1)
                gaps[~(alike & patterns[first].any(axis=1))] = np.inf
                for own, other in ((first, second), (second, first)):
                    nearer = gaps < distances[own]
                    nearest[own[nearer]], distances[own[nearer]] = other[nearer], gaps[nearer]
    apart = distances[~exact & (distances > 0) & np.isfinite(distances)]
    near = min(_NEAR, _NEIGHBOUR_SHARE * float(np.quantile(apart, 0.25))) if len(apart) else _NEAR
    return nearest, 1 / (1 + np.square(distances.astype(float) / near))


def _random_projection(
    rows: Examples, layouts: Mapping[str, Layout], rng: np.random.Generator
) -> np.ndarray:
    """Random projections, scaled so that two unrelated rows lie about one apart."""
    widths = rows.latents.widths
    kinds = {name: FeatureLayout(layout.kind) for name, layout in layouts.items()}
    scaler = Scaler(Shape.of(rows.task, widths, kinds))
    scaler.fit(rows.latents, "standard")
    projection = torch.from_numpy(rng.standard_normal((sum(widths.values()), _WIDTH), np.float32))
    parts = []
    for block in blocks(np.arange(len(rows))):
        batch = scaler.read(rows.latents, block)
        count = batch.present.sum(dim=1, keepdim=True).clamp(min=1)
        parts.append(batch.joined @ projection / (LENGTH * (2 * _WIDTH * count).sqrt()))
    return torch.cat(parts).numpy()


def has_placeholder(rows: Examples) -> np.ndarray:
    found = np.zeros(len(rows), bool)
    for name, values in rows.latents.values.items():
        present = np.flatnonzero(rows.latents.present[name])
        hashes = _hashes(values)[present]
        sharing = pd.Series(rows.groups[present]).groupby(hashes).transform("nunique")
        shared = present[sharing.to_numpy() >= _MIN_SHARING_GROUPS]
        if len(shared) <= _MAX_PLACEHOLDER_SHARE * len(present):
            found[shared] = True
    return found


def _hashes(values: Matrix, first_column: int = 0) -> np.ndarray:
    parts = (values[rows][:, first_column:] for rows in blocks(np.arange(values.shape[0])))
    vectors = (row for part in parts for row in np.ascontiguousarray(part))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, vectors), np.uint64)


def _hash(name: str) -> np.uint64:
    return np.uint64(xxhash.xxh3_64_intdigest(name.encode()))


def _holders(codes: np.ndarray) -> np.ndarray:
    """How many rows have each row's code, itself included."""
    numbers = pd.factorize(codes)[0]
    return np.bincount(numbers)[numbers]
