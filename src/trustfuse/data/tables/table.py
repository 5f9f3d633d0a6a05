"""A table in memory, with what it takes to name a cell in a message."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from trustfuse.core.errors import UserError, suggestion
from trustfuse.core.samples import Kind
from trustfuse.core.wording import shortened
from trustfuse.data.tables.cells import folded, text_of

DeclaredType = Literal["number", "category", "boolean", "date"]

ID_LIKE = re.compile(
    r"(?i:(^|[\W_])u?u?id($|[\W_])|(patient|subject|participant|speaker|user|customer|person|"
    r"session|study|author|account|device|site|group)[\W_]?(id|no|nr|num|number|name|code)?$)"
    r"|[a-z]I[Dd]$"
)
"""Names of columns that may identify who or what several rows are about."""


@dataclass(frozen=True)
class Table:
    source: str
    header: Sequence[str]
    cells: dict[int, Sequence[Any]]
    """By position in the header, for the columns that `positions_to_read` chose."""
    places: Sequence[int | str]
    """Where each row is, counted in `unit`s. In a folder the unit is "file", and this its name."""
    unit: str = "line"
    notes: Sequence[str] = ()
    has_semicolons: bool = False
    """Spreadsheets separate by semicolons where the comma is the decimal mark."""
    folder: str = ""
    """Where the relative paths in its cells start."""
    types: Mapping[int, DeclaredType | None] = field(default_factory=dict)
    kinds: Mapping[int, Kind] = field(default_factory=dict)
    """Of the columns that are declared to hold media, whether or not they were read."""
    class_names: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """Of the columns that the file stores as class numbers. Their cells hold the names."""
    row_problems: Mapping[int, str] = field(default_factory=dict)
    """Why a row could not be read, by its position. Only `every_row` keeps such rows."""
    every_row: bool = False
    """These are rows to predict on: none is dropped, and a bad label stops nothing."""

    def __len__(self) -> int:
        return len(self.places)

    def _matches(self, name: str) -> list[int]:
        exact = [n for n, title in enumerate(self.header) if title == name]
        return exact or [n for n, title in enumerate(self.header) if folded(title) == folded(name)]

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def position(self, name: str) -> int:
        matches = self._matches(name)
        if not matches:
            hint = suggestion(name, map(shortened, filter(None, self.header)))
            raise UserError(f"{self.source} has no column '{name}'. {hint}")
        if len(matches) > 1:
            raise UserError(f"{self.source} has {len(matches)} columns '{name}'. Rename one.")
        return matches[0]

    def column(self, name: str) -> Sequence[Any]:
        return self.cells[self.position(name)]

    def declared_type(self, name: str) -> DeclaredType | None:
        """The file's own type for a column. Text formats and strings have none."""
        return self.types.get(self.position(name))

    def texts(self, name: str) -> list[str]:
        return [text_of(cell) for cell in self.column(name)]

    def take(self, rows: Sequence[int]) -> Self:
        cells: dict[int, Sequence[Any]] = {
            position: [column[row] for row in rows] for position, column in self.cells.items()
        }
        places = [self.places[row] for row in rows]
        problems = {n: why for n, row in enumerate(rows) if (why := self.row_problems.get(row))}
        return replace(self, cells=cells, places=places, row_problems=problems)

    def place(self, row: int) -> str:
        return f"{self.unit} {self.places[row]}"

    def error(self, row: int, name: str, problem: str) -> UserError:
        return UserError(f"{self.source}, {self.place(row)}, column '{name}': {problem}")


def positions_to_read(header: Sequence[str], wanted: Collection[str]) -> list[int]:
    names = set(map(folded, wanted))
    return [n for n, title in enumerate(header) if folded(title) in names or ID_LIKE.search(title)]


def find_header(top: Sequence[Sequence[Any]], wanted: Collection[str]) -> tuple[int, int]:
    """Which of the first rows is the header, and how many of the wanted columns it names."""
    names = set(map(folded, wanted))
    hits = [len(names.intersection(folded(text_of(cell)) for cell in row)) for row in top]
    widths = [sum(bool(text_of(cell)) for cell in row) for row in top]
    if any(hits):
        best = [n for n, count in enumerate(hits) if count == max(hits)]
        # A title may be the name of the one column that is wanted.
        return next((n for n in best if widths[n] > 1), best[0]), max(hits)
    usual = Counter(filter(None, widths)).most_common(1)
    return next((n for n, width in enumerate(widths) if usual and width >= usual[0][0]), 0), 0
