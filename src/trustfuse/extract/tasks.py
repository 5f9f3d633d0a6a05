"""Cutting the inputs to encode into tasks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from trustfuse.core.samples import Input
from trustfuse.extract.damage import Damage

# Sorting only within a block keeps stored rows near their neighbours in the table.
_SORTED_BLOCK, _TASKS_IN_BLOCK = 4096, 16
_CHARACTERS_PER_VIEW = 64
_SMALLEST_TASK = 8


@dataclass(frozen=True, slots=True)
class Item:
    """One input, to be decoded once and encoded in each variant. None is the clean one."""

    digest: bytes
    sources: Input
    variants: tuple[Damage | None, ...] = (None,)

    @property
    def text(self) -> str:
        return "".join([source.value for source in self.sources if isinstance(source.value, str)])

    @property
    def on_disk(self) -> bool:
        return any(source.location for source in self.sources)

    @property
    def cost(self) -> float:
        """In views. A long text counts for several, so that no task runs for minutes."""
        views = max(len(self.sources), len(self.text) / _CHARACTERS_PER_VIEW)
        return views * len(self.variants)


@dataclass
class Outcome:
    exact: bool
    rows: dict[Damage | None, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """For each variant, digests and their values."""
    unreadable: dict[bytes, str] = field(default_factory=dict)


def cut(
    items: Sequence[Item],
    size: int,
    workers: int,
    lengths: Callable[[Sequence[str]], Sequence[int]] | None = None,
) -> Iterator[list[Item]]:
    """Tasks of about `size` views, which shrink near the end so that workers finish together.

    Texts go longest first, by `lengths` or else by characters.
    """
    costs = np.fromiter((item.cost for item in items), float, len(items))
    remaining, step = float(costs.sum()), max(_SORTED_BLOCK, _TASKS_IN_BLOCK * size)
    task: list[Item] = []
    cost, enough = 0.0, 0.0
    for start in range(0, len(items), step):
        texts = [item.text for item in items[start : start + step]]
        ranks = lengths(texts) if lengths and len(texts) > 1 else [len(text) for text in texts]
        for position in (start + np.argsort(np.negative(ranks), kind="stable")).tolist():
            if not task:
                enough = min(size, max(_SMALLEST_TASK, remaining / (2 * workers)))
            task.append(items[position])
            if (cost := cost + costs.item(position)) >= enough:
                yield task
                task, cost, remaining = [], 0.0, remaining - cost
    if task:
        yield task
