"""Making mismatched pairs: a row gets one of its modalities from another row, its donor."""

from dataclasses import replace

import numpy as np

from trustfuse.core.latents import Examples, Latents

NO_DONOR = -1


def donors_in_cycle(order: np.ndarray, count: int, sizes: np.ndarray | None = None) -> np.ndarray:
    """For each of `count` rows, a later row of the cycle `order` that is in another group.

    `sizes` are the lengths of the groups' runs in `order`; by default each row is a group. A step
    as long as the largest group always leaves a group, so the result is a permutation unless one
    group holds most rows. Rows that are not in `order` get `NO_DONOR`, as do all of a lone group.
    """
    donors = np.full(count, NO_DONOR)
    sizes = np.ones(len(order), int) if sizes is None else sizes
    if len(sizes) > 1:
        size, end = np.repeat(sizes, sizes), np.repeat(sizes.cumsum(), sizes)
        past_group = (np.arange(len(order)) + sizes.max() - end) % (len(order) - size)
        donors[order] = order[(end + past_group) % len(order)]
    return donors


def swap(examples: Examples, chosen: np.ndarray, donors: np.ndarray) -> Examples:
    """Row i with its modality number `chosen[i]` taken from row `donors[i]`, if it has a donor."""
    own = np.arange(len(examples))
    for number, (name, values) in enumerate(examples.latents.values.items()):
        rows = np.where((chosen == number) & (donors != NO_DONOR), donors, own)
        examples = with_modality(examples, name, values[rows], examples.latents.present[name])
    return examples


def with_modality(
    examples: Examples, name: str, values: np.ndarray, present: np.ndarray
) -> Examples:
    latents = examples.latents
    changed = Latents({**latents.values, name: values}, {**latents.present, name: present})
    return replace(examples, latents=changed)
