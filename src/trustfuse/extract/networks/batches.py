"""Checking a batch, and cutting it into pieces of bounded size."""

from collections.abc import Iterator, Sequence


def by_size(sizes: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions from the smallest up, in groups whose sizes add up to `budget` at most.

    Anything larger than the budget is a group of its own.
    """
    group: list[int] = []
    total = 0
    for position in sorted(range(len(sizes)), key=sizes.__getitem__):
        if group and total + sizes[position] > budget:
            yield group
            group, total = [], 0
        group.append(position)
        total += sizes[position]
    if group:
        yield group
