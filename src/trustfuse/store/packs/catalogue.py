"""Finding rows among packs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from trustfuse.store.packs.pack import NO_ROW, Block, Pack, grouped

MEMORY_BYTES = 256 << 20
"""A larger matrix stays on disk and is read a block of rows at a time."""


def positions(stored: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position in `stored` of each value of `wanted`, or -1."""
    if not len(stored):
        return np.full(len(wanted), -1)
    order = np.argsort(stored)
    found = _search(stored[order], wanted)
    return np.where(found < 0, -1, order[found])


def _search(sorted_values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if not len(sorted_values):
        return np.full(len(wanted), -1)
    # In rising order, each search finds the last one's path still in the processor's cache.
    rising = np.argsort(wanted)
    nearest = np.empty(len(wanted), dtype=np.intp)
    nearest[rising] = np.searchsorted(sorted_values[:-1], wanted[rising])
    return np.where(sorted_values[nearest] == wanted, nearest, -1)


@dataclass(frozen=True, eq=False)
class StoredMatrix:
    """A `Matrix` whose rows lie in packs. A row that has none reads as zeros."""

    blocks: Sequence[Block]
    row_numbers: np.ndarray
    """Each row's position among the rows of all `blocks`, or -1."""
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_numbers), self.width

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        row_numbers = self.row_numbers[rows]
        starts = np.cumsum([0] + [block.rows for block in self.blocks])
        out = np.empty((len(row_numbers), self.width), dtype=np.float32)
        for number, chosen in grouped(np.searchsorted(starts, row_numbers, side="right") - 1):
            if number >= 0:
                self.blocks[number].read_into(out, chosen, row_numbers[chosen] - starts[number])
            else:
                out[chosen] = 0
        return out

    def loaded_if_small(self) -> "StoredMatrix | np.ndarray":
        small = 4 * len(self.row_numbers) * self.width <= MEMORY_BYTES
        return self[np.arange(len(self.row_numbers))] if small else self


class Catalogue:
    def __init__(self, packs: Iterable[Pack]) -> None:
        self.packs = list(packs)
        self._blocks: dict[str, list[Block]] = {}
        self._by_input: dict[tuple[str, bool], tuple[np.ndarray, np.ndarray]] = {}
        self._by_check: dict[str, np.ndarray] = {}
        for pack in self.packs:
            for block in pack.blocks:
                self._blocks.setdefault(block.recipe.key, []).append(block)

    def blocks(self, recipe: str) -> list[Block]:
        return self._blocks.get(recipe, [])

    def choose(self, recipe: str, inputs: np.ndarray, exact_only: bool) -> np.ndarray:
        """The check of the stored row for each input, or `NO_ROW`.

        Where teammates both encoded an input, everyone picks the same row whatever the packs are
        called: an exact one before a half-precision one, then the lowest check.
        """
        blocks = [block for block in self.blocks(recipe) if block.exact or not exact_only]
        if not blocks:
            return np.full(len(inputs), NO_ROW)
        if (recipe, exact_only) not in self._by_input:
            stored = np.concatenate([block.inputs for block in blocks])
            checks = np.concatenate([block.checks for block in blocks])
            half = np.repeat([not b.exact for b in blocks], [b.rows for b in blocks])
            order = np.lexsort((checks, half))
            order = order[np.argsort(stored[order], kind="stable")]
            self._by_input[recipe, exact_only] = stored[order], checks[order]
        stored, checks = self._by_input[recipe, exact_only]
        found = _search(stored, inputs)
        return np.where(found < 0, NO_ROW, checks[found])

    def contains(self, block: Block) -> np.ndarray:
        """Which rows of another pack's block are here too, value for value."""
        if block.name not in self._by_check:
            same_name = [b.checks for b in self.blocks(block.recipe.key) if b.name == block.name]
            self._by_check[block.name] = np.sort(np.concatenate([np.empty(0, "<u8"), *same_name]))
        return _search(self._by_check[block.name], block.checks) >= 0

    def widths(self, recipe: str, inputs: np.ndarray) -> set[int]:
        """How wide the stored rows of these inputs are."""
        blocks = self.blocks(recipe)
        if len({block.width for block in blocks}) > 1:
            blocks = [block for block in blocks if (positions(inputs, block.inputs) >= 0).any()]
        return {block.width for block in blocks} if len(inputs) else set()

    def matrix(self, recipe: str, checks: np.ndarray, width: int) -> StoredMatrix | None:
        """The rows with exactly these checks; None if any is not here."""
        blocks = [block for block in self.blocks(recipe) if block.width == width]
        stored = np.concatenate([np.empty(0, "<u8"), *(block.checks for block in blocks)])
        row_numbers = positions(stored, checks)
        return (
            None
            if (checks[row_numbers < 0] != NO_ROW).any()
            else StoredMatrix(blocks, row_numbers, width)
        )
