"""Finding duplicate rows, and placeholder inputs that unrelated rows share."""

import numpy as np
import pandas as pd
import torch
import xxhash

from trustfuse.core.latents import Examples
from trustfuse.fuse.batch import Shape
from trustfuse.fuse.scaling import LENGTH, Scaler, blocks

_WIDTH = 96
_HASH_TABLES, _BITS, _WINDOW = 12, 40, 3
_NEAR = 0.04
"""A squared distance, as a share of that between unrelated rows, which is even odds of a copy."""
_NEIGHBOUR_SHARE = 0.2
"""Where rows lie close anyway, a copy must be this much nearer than a row's usual neighbour."""
SAME = 1e-9
_MIN_SHARING_GROUPS = 3
_MAX_PLACEHOLDER_SHARE = 0.2
"""Where more rows than this repeat an input, as with a category, repeating means nothing."""


def find_duplicates(rows: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: the nearest that was found, its distance, and a score from 0 to 1."""
    rng = np.random.default_rng(0)
    points, count = _random_projection(rows, rng), len(rows)
    nearest, distances = np.arange(count), np.full(count, np.inf, np.float32)
    patterns = np.stack(list(rows.latents.present.values()), axis=1)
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
    apart = distances[(distances > SAME) & np.isfinite(distances)]
    near = min(_NEAR, _NEIGHBOUR_SHARE * float(np.quantile(apart, 0.25))) if len(apart) else _NEAR
    return nearest, distances, 1 / (1 + np.square(distances.astype(float) / near))


def _random_projection(rows: Examples, rng: np.random.Generator) -> np.ndarray:
    """Random projections, scaled so that two unrelated rows lie about one apart."""
    widths = rows.latents.widths
    scaler = Scaler(Shape(rows.task, tuple(widths), tuple(widths.values())))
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
        vectors = (row for block in blocks(present) for row in np.ascontiguousarray(values[block]))
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, vectors), np.uint64)
        sharing = pd.Series(rows.groups[present]).groupby(hashes).transform("nunique")
        shared = present[sharing.to_numpy() >= _MIN_SHARING_GROUPS]
        if len(shared) <= _MAX_PLACEHOLDER_SHARE * len(present):
            found[shared] = True
    return found
