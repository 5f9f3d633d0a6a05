"""A task as batches of views, and the batches' values as the task's outcome."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.rows import DIGEST
from trustfuse.extract.choice import Choice
from trustfuse.extract.damage import Damage
from trustfuse.extract.encoder import Network
from trustfuse.extract.engine import require_one_width
from trustfuse.extract.tasks import Item, Outcome

Piece = list[tuple[Item, int]]
"""Sources to decode together, each as its item and its position there."""


@dataclass
class Decoded:
    views: Sequence[Any]
    """Of each readable source in turn, one for each of its item's variants."""
    unreadable: dict[int, str]
    """The reason, by position in the piece."""


Encoded = tuple[np.ndarray, dict[int, str]]
"""A `Decoded`, with values in place of its views."""


def pieces(task: Sequence[Item], size: int) -> Iterator[Piece]:
    """Each of about `size` views, so that an input of many sources is never in memory whole."""
    piece: Piece = []
    views = 0
    for item in task:
        for part in range(len(item.sources)):
            piece.append((item, part))
            if (views := views + len(item.variants)) >= size:
                yield piece
                piece, views = [], 0
    if piece:
        yield piece


def decode(network: Network, piece: Piece) -> Decoded:
    views, unreadable = [], {}
    for position, (item, part) in enumerate(piece):
        source = item.sources[part]
        try:
            view = network.view(source)
            views += [d.apply(view, item.digest, part) if d else view for d in item.variants]
        except UnreadableInputError as error:
            unreadable[position] = f"{source.location}: {error}" if source.location else str(error)
    return Decoded(network.arrange(views) if views else (), unreadable)


def outcome_of(done: Iterable[tuple[Piece, Encoded]], exact: bool, choice: Choice) -> Outcome:
    """An input's row is the mean over its sources. One unreadable source spoils the input."""
    outcome, blocks, count = Outcome(exact), [], 0
    owners: dict[Damage | None, dict[bytes, list[int]]] = {}
    for piece, (values, unreadable) in done:
        blocks += [values] if len(values) else []
        for position, (item, _) in enumerate(piece):
            if position in unreadable:
                outcome.unreadable.setdefault(item.digest, unreadable[position])
                continue
            for damage in item.variants:
                owners.setdefault(damage, {}).setdefault(item.digest, []).append(count)
                count += 1
    if not blocks:
        return outcome
    require_one_width({block.shape[1] for block in blocks}, choice)
    values = np.concatenate(blocks)
    for damage, by_input in owners.items():
        if kept := {d: parts for d, parts in by_input.items() if d not in outcome.unreadable}:
            rows = values[[parts[0] for parts in kept.values()]]
            for row, parts in enumerate(kept.values()):
                if len(parts) > 1:
                    rows[row] = values[parts].mean(axis=0)
            outcome.rows[damage] = np.array(list(kept), dtype=DIGEST), rows
    return outcome
