"""From the rows of a sheet or a text file to a table: the header, and what is not data."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from typing import Any

from trustfuse.core.errors import UserError
from trustfuse.core.wording import counted
from trustfuse.data.tables.cells import folded, text_of
from trustfuse.data.tables.table import Table, find_header, positions_to_read

TOP_ROWS = 100
"""How far down the header may be."""

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average):?")
_FIGURE = re.compile(r"[\W\d]*")

Row = Sequence[Any]


def table_from_grid(
    source: str,
    grid: Iterable[tuple[int, Row]],
    wanted: Collection[str],
    unit: str,
    every_row: bool,
) -> Table:
    """`grid` numbers its rows."""
    rows = iter(grid)
    top = list(islice(rows, TOP_ROWS))
    if not any(_filled(row) for _, row in top):
        raise UserError(f"{source} is empty.")
    start, _ = find_header([row for _, row in top], wanted)
    titles = top[start][1]
    header = [text_of(cell) for cell in titles]
    positions = positions_to_read(header, wanted)
    width, needed = len(header), max(positions, default=0) + 1
    places: list[int] = []
    body: list[list[Any]] = []
    problems: dict[int, str] = {}
    end = 0
    last: Row = ()
    for place, row in chain(top[start + 1 :], rows):
        if not _filled(row):
            # An empty line is a row only where a row needs no separator, and not at the file's end.
            if every_row and (width == 1 or len(row) > 1):
                places.append(place)
                body.append([None] * len(positions))
                end = len(places) if row else end
            continue
        if row == titles:
            if not every_row:
                continue
            if width > 1:
                problems[len(places)] = f"{unit} {place} repeats the header"
        elif len(row) != width and (len(row) < needed or _filled(row[width:])):
            problem = f"{unit} {place} has {counted(len(row), 'cell')} where the header has {width}"
            if not every_row:
                raise UserError(
                    f"{source}, {problem}. Put quotes round a text that holds the separator, add "
                    "any missing separators, or remove the line if it is not data."
                )
            problems[len(places)] = problem
            # Only the first cell is sure to be under its own title.
            row = [row[0], *[None] * (width - 1)]
        places.append(place)
        body.append([row[position] for position in positions])
        last, end = row, len(places)
    notes = []
    if not every_row and end > 1 and _is_total(last):
        end -= 1
        notes.append(f"{source}, {unit} {places[end]} holds totals and is not used.")
    del places[end:], body[end:]
    columns = zip(*body, strict=True) if body else [()] * len(positions)
    cells: dict[int, Sequence[Any]] = dict(zip(positions, map(list, columns), strict=True))
    return Table(source, header, cells, places, unit, notes, row_problems=problems)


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
