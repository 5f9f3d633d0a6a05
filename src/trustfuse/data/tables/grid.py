"""From the rows of a sheet or a text file to a table: the header, and what is not data."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from typing import Any

from trustfuse.core.errors import UserError
from trustfuse.data.tables.cells import folded, text_of
from trustfuse.data.tables.table import Table, find_header, positions_to_read

TOP_ROWS = 100
"""How far down the header may be."""

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average):?")
_FIGURE = re.compile(r"[\W\d]*")

Row = Sequence[Any]


def table_from_grid(
    source: str, grid: Iterable[tuple[int, Row]], wanted: Collection[str], unit: str, gaps: bool
) -> Table:
    """`grid` numbers its rows. With `gaps`, rows of empty cells between others are rows too."""
    rows = iter(grid)
    top = list(islice(rows, TOP_ROWS))
    if not any(_filled(row) for _, row in top):
        raise UserError(f"{source} is empty.")
    start, _ = find_header([row for _, row in top], wanted)
    titles = top[start][1]
    header = [text_of(cell) for cell in titles]
    positions = positions_to_read(header, wanted)
    width, needed = len(header), max(positions, default=0) + 1
    places, body, filled_until = [], [], 0
    last: Row = ()
    for place, row in chain(top[start + 1 :], rows):
        if not _filled(row):
            if gaps and len(row) >= width:
                places.append(place)
                body.append([None] * len(positions))
            continue
        if row == titles or (len(row) == 1 and row[0] == "```"):
            continue
        if len(row) != width and (len(row) < needed or _filled(row[width:])):
            raise UserError(
                f"{source}, {unit} {place} has {len(row)} cells where the header has {width}. Put "
                "quotes round a text that holds the separator, add any missing separators, or "
                "remove the line if it is not data."
            )
        places.append(place)
        body.append([row[position] for position in positions])
        last, filled_until = row, len(places)
    notes = []
    if filled_until > 1 and _is_total(last):
        filled_until -= 1
        notes.append(f"{source}, {unit} {places[filled_until]} holds totals and is not used.")
    del places[filled_until:], body[filled_until:]
    columns = zip(*body, strict=True) if body else [()] * len(positions)
    cells: dict[int, Sequence[Any]] = dict(zip(positions, map(list, columns), strict=True))
    return Table(source, header, cells, places, unit, notes)


def _filled(row: Row) -> bool:
    return any(map(text_of, row))


def _is_total(row: Row) -> bool:
    texts = [text_of(cell) for cell in row]
    first, *rest = filter(None, texts)
    return (
        bool(_TOTAL.fullmatch(folded(first)))
        and not all(texts)
        and all(map(_FIGURE.fullmatch, rest))
    )
