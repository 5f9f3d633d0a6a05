"""Reading numbers, categories, booleans and dates, each cell by its column's type alone."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from trustfuse.core.hashing import digest_json
from trustfuse.core.samples import Input, Source
from trustfuse.data.schema import OTHER_MARK, ColumnType, SeenValues
from trustfuse.data.tables.cells import PLACEHOLDERS, each, key_of, text_of
from trustfuse.data.tables.dates import day_first_in, read_date, read_formatted
from trustfuse.data.tables.numbers import read_number, read_plain_numbers
from trustfuse.data.tables.table import Table

Value = float | str | None

BOOLEANS = dict.fromkeys(("1", "true", "yes", "y", "t"), 1.0)
BOOLEANS |= dict.fromkeys(("0", "false", "no", "n", "f"), 0.0)
_SECONDS_A_DAY = 86_400
EPOCH = 1_577_836_800
"""A date's feature counts days from 1 January 2020: float32 is finest near zero."""
_MARGIN = 0.5
"""How far a number may lie outside the range that training saw, as a share of that range."""
_DATE_MARGIN_DAYS = 3653
"""New rows are usually later than all the training rows, so a date may be ten years further."""
_MOSTLY_SINGLE = 0.5
"""Where more rows than this have a category to themselves, as with names, a new one is normal."""
_SHOWN_CHARACTERS = 40
_REMEDY = "Correct or empty the cell, or change the column under data.column_types in params.yaml."


class ColumnValues(NamedTuple):
    values: list[Value]
    """None for a blank, and for a cell that does not fit the type."""
    problems: dict[int, str]
    """By row, a sentence about the cell."""

    def required(self, table: Table, name: str) -> list[Value]:
        """The values of a training table, in which every cell must fit."""
        for row, problem in self.problems.items():
            raise table.error(row, name, f"{problem}. {_REMEDY}")
        return self.values


def read_column(cells: Sequence[Any], column: ColumnType, needs_year: bool = True) -> ColumnValues:
    """A date is in seconds since 1970. Without `needs_year` it may be a time of day alone."""
    read: Callable[[Any], float]
    if column.type == "category":
        return ColumnValues(each(cells, key_of if column.exact else _category), {})
    if column.type == "number":
        if numbers := read_plain_numbers(cells, column):
            return ColumnValues(list(numbers), {})
        read = partial(read_number, column=column)
    elif column.type == "date":
        cells = each(cells, text_of)
        known = read_formatted(list(set(cells) - {""}), column.format)
        other = partial(read_date, day_first=day_first_in(column.format), needs_year=needs_year)
        read = lambda text: known[text] if text in known else other(text)  # noqa: E731
    else:
        read = _boolean

    def value_or_error(cell: Any) -> float | ValueError | None:
        try:
            return None if text_of(cell).lower() in PLACEHOLDERS else read(cell)
        except ValueError as error:
            return error

    found = each(cells, value_or_error)
    problems = {n: _about(cells[n], v) for n, v in enumerate(found) if isinstance(v, ValueError)}
    return ColumnValues([None if isinstance(v, ValueError) else v for v in found], problems)


def read_feature(
    table: Table, name: str, column: ColumnType, seen: SeenValues | None = None
) -> ColumnValues:
    """As a numeric modality holds it. With `seen`, a value far from all those is a problem too."""
    cells = table.column(name)
    names = table.class_names.get(table.position(name))
    if names and (column.type == "number" or column.exact):
        # The file stores class numbers, which the table has replaced by their names.
        cells = list(map({text: number for number, text in enumerate(names)}.get, cells))
    values, problems = read_column(cells, column)
    if column.type == "date":
        values = [None if v is None else (float(v) - EPOCH) / _SECONDS_A_DAY for v in values]
    if seen and seen.categories is not None:
        new = set(filter(None, values))
        known = set(seen.categories)
        new = {value for value in new if _digest(value) not in known}
        values = [None if v in new and v in PLACEHOLDERS else v for v in values]
        why = "is a category that training never saw"
        problems |= {n: _about(cells[n], why) for n, v in enumerate(values) if v in new}
    elif seen and seen.lowest is not None and seen.highest is not None:
        low, high = _possible_range(seen.lowest, seen.highest, column)
        if column.type == "number" and column.thousands is None:
            fractions = (n for n, v in enumerate(values) if seen.whole and v and float(v) % 1)
            for n in [*problems, *fractions]:
                readings = _readings(cells[n], column)
                possible = [v for v in readings if low <= v <= high and not (seen.whole and v % 1)]
                if len(possible) == 1:
                    values[n] = possible[0]
                    problems.pop(n, None)
        why = "is far outside the range that training saw"
        why += f" ({seen.lowest:g} to {seen.highest:g})" * (column.type == "number")
        outside = (n for n, v in enumerate(values) if v is not None and not low <= float(v) <= high)
        problems |= {n: _about(cells[n], why) for n in outside}
    return ColumnValues(values, problems)


def numeric_inputs(columns: Sequence[Sequence[Value]]) -> list[Input]:
    """A row whose cells are all blank lacks the modality."""
    blank = (None,) * len(columns)
    return [() if row == blank else (Source(value=row),) for row in zip(*columns, strict=True)]


def seen_values(
    inputs: Iterable[Input], names: Sequence[str], types: Mapping[str, ColumnType]
) -> dict[str, SeenValues]:
    """Of each column of one numeric modality, whose `inputs` are given."""
    rows: list[Any] = [parts[0].value for parts in inputs if parts]
    found = {}
    for name, column in zip(names, zip(*rows, strict=True), strict=False):
        values = [value for value in column if value is not None]
        if types[name].type == "category":
            counts = Counter(values)
            if sum(count == 1 for count in counts.values()) <= _MOSTLY_SINGLE * len(values):
                found[name] = SeenValues(categories=tuple(sorted(map(_digest, counts))))
        elif values:
            whole = not any(value % 1 for value in values)
            found[name] = SeenValues(lowest=min(values), highest=max(values), whole=whole)
    return found


def _readings(cell: Any, column: ColumnType) -> set[float]:
    """Under each decimal mark. Of the two that `1,234` has, training often rules one out."""
    found = set()
    for mark in OTHER_MARK.values():
        with suppress(ValueError):
            found.add(read_number(cell, column.with_decimal(mark)))
    return found


def _possible_range(lowest: float, highest: float, column: ColumnType) -> tuple[float, float]:
    margin = _MARGIN * (highest - lowest)
    if column.type == "date":
        return lowest - max(margin, _DATE_MARGIN_DAYS), highest + max(margin, _DATE_MARGIN_DAYS)
    # A quantity that was never negative, such as an age or a price, cannot be.
    return (max(lowest - margin, 0) if lowest >= 0 else lowest - margin), highest + margin


def _category(cell: Any) -> str | None:
    """Programs that take a code for a number drop its zeros, and write true as 1."""
    key = key_of(cell)
    if key and key.isascii() and key.isdigit():
        return key.lstrip("0") or "0"
    return {"true": "1", "false": "0"}.get(key or "", key)


def _boolean(cell: Any) -> float:
    if (key := _category(cell)) not in BOOLEANS:
        raise ValueError("is neither true nor false")
    return BOOLEANS[str(key)]


def _digest(category: object) -> str:
    return digest_json(category)[:12]


def _about(cell: Any, problem: object) -> str:
    text = text_of(cell)
    shown = text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
    return f"'{shown}' {problem}"
