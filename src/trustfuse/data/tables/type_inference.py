"""Deciding each column's type from the training table. New rows never come here."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from trustfuse.data.schema import OTHER_MARK, ColumnType, DecimalMark
from trustfuse.data.tables import dates
from trustfuse.data.tables.cells import PLACEHOLDERS, each, key_of, text_of
from trustfuse.data.tables.columns import BOOLEANS
from trustfuse.data.tables.numbers import Amount, parse_amount, read_plain_numbers, same_unit
from trustfuse.data.tables.table import DeclaredType, Table

_SAMPLE_CELLS = 2000
_ZERO_PADDED = re.compile(r"0\d+")
_CODE_NAME = re.compile(
    r"(?i:zip|post|code|type|kind|class|category|breed|colou?r|state|region|store|gender|"
    r"(^|[\W_])(id|no|nr)($|[\W_]))|[a-z]I[Dd]$"
)
_QUANTITY_NAME = re.compile(
    r"(?i)age|year|count|num|quantity|qty|amount|amt|rooms|size|length|score|rating|days|hours"
)
_FEW_CODES = 50


def basic_type(table: Table, name: str) -> DeclaredType:
    """The file's own type, or else the one that most cells have.

    A stray word among numbers or dates leaves the type as it is, and so is reported as a mistake.
    """
    declared = table.declared_type(name)
    texts = _filled(table.column(name))
    if declared in (None, "number") and _holds_booleans(texts):
        return "boolean"
    if declared or not texts:
        return declared or "number"
    sample = texts[:: len(texts) // _SAMPLE_CELLS + 1]
    amounts = [amount for amount in each(sample, parse_amount) if amount]
    if 2 * len(amounts) < len(sample):
        return "date" if 2 * sum(each(sample, _is_date)) > len(sample) else "category"
    # A letter that touches the digits makes a code, as in 3a or 2B, unless all have that one.
    letters = {text[-1] for text in sample if re.fullmatch(r"\d+[^\W\d_]", text)}
    is_code = len(letters) > 1 or any(map(_ZERO_PADDED.fullmatch, set(texts)))
    return "category" if is_code else "number"


def time_type(table: Table, name: str, day_first: bool | None) -> ColumnType:
    """Rows may be ordered by dates, or by numbers such as a year or a count of seconds."""
    texts = list(dict.fromkeys(_filled(table.column(name))))
    if all((amount := parse_amount(text)) and not amount.unit for text in texts):
        return number_types(table, [name], None)[name]
    return date_type(table, name, day_first)


def date_type(table: Table, name: str, day_first: bool | None) -> ColumnType:
    texts = list(dict.fromkeys(_filled(table.column(name))))
    order = dates.proven_day_first(texts) if day_first is None else day_first
    if order is None:
        for text in texts:
            if (found := dates.YEAR_LAST.search(text)) and int(found[1]) != int(found[3]):
                raise table.error(
                    table.texts(name).index(text),
                    name,
                    f"'{text}' may have the day or the month first. Write dates as 2024-01-31, or "
                    "set data.day_first in params.yaml to true or false (--day-first or "
                    "--month-first for `init`).",
                )
    return ColumnType(type="date", format=dates.format_of(texts, order) if texts else "ISO8601")


def category_type(table: Table, name: str) -> ColumnType:
    """Leading zeros count only where they tell two codes apart, as in 01 and 001."""
    padded = set(filter(_ZERO_PADDED.fullmatch, set(_filled(table.column(name)))))
    if len({code.lstrip("0") for code in padded}) < len(padded):
        return ColumnType(type="category", exact=True)
    return ColumnType(type="category")


def number_types(
    table: Table, names: Sequence[str], decimal: DecimalMark | None
) -> dict[str, ColumnType]:
    """Where a column's own cells do not settle 1,234, the other columns' may."""
    amounts = {name: _amounts(table.column(name)) for name in names}
    proven = {
        name: {mark for a in found.values() if len(a.values) == 1 for mark in a.values}
        for name, found in amounts.items()
    }
    everywhere = set().union(*proven.values())
    types = {}
    for name, found in amounts.items():
        marks = {decimal} if decimal else proven[name] or everywhere
        options = {"unit": _unit(table, name, found), **_marks(table, name, found, marks)}
        column = ColumnType.model_validate({"type": "number", **options})
        types[name] = column.with_decimal(decimal)
    return types


def looks_like_codes(table: Table, name: str) -> bool:
    """Whole numbers that repeat, and are named like codes, are long and of one length, or few."""
    texts = _filled(table.column(name))
    distinct = set(texts)
    if not (2 < len(distinct) <= len(texts) / 4 and all(map(str.isdigit, distinct))):
        return False
    if _CODE_NAME.search(name):
        return True
    lengths = set(map(len, distinct))
    are_years = lengths == {4} and all(text[:2] in ("18", "19", "20") for text in distinct)
    alike = len(lengths) == 1 and min(lengths) >= 4
    return (alike or len(distinct) <= _FEW_CODES) and not (are_years or _QUANTITY_NAME.search(name))


def _filled(cells: Sequence[Any]) -> list[str]:
    return [text for text in each(cells, text_of) if text.lower() not in PLACEHOLDERS]


def _holds_booleans(texts: Sequence[str]) -> bool:
    distinct = set(texts)
    keys = set(map(key_of, distinct)) if len(distinct) <= 2 * len(BOOLEANS) else set()
    if not keys or not keys <= BOOLEANS.keys() or any(map(_ZERO_PADDED.fullmatch, distinct)):
        return False
    # Alone, 0 is a number and F may be a sex.
    return len({BOOLEANS[str(key)] for key in keys}) == 2 or keys <= {"true", "false", "yes", "no"}


def _is_date(text: str) -> bool:
    for day_first in (True, False):
        with suppress(ValueError):
            dates.read_date(text, day_first)
            return True
    return False


def _amounts(cells: Sequence[Any]) -> dict[str, Amount]:
    """By their text: enough of a column's numbers to show its marks and units."""
    texts = (cell for cell in cells if isinstance(cell, str))
    if read_plain_numbers(cells, ColumnType(type="number")):
        found = {"0", *islice((text for text in texts if "." in text), _SAMPLE_CELLS)}
    else:
        found = set(map(text_of, set(texts)))
        # A number that the file stores as one has no unit, and says nothing of the marks.
        found |= {"0" for cell in cells if type(cell) in (int, float) and cell == cell}
    return {text: amount for text in sorted(found) if (amount := parse_amount(text))}


def _unit(table: Table, name: str, amounts: Mapping[str, Amount]) -> str:
    """5k among plain numbers is not 5, so all numbers must have one unit, or none."""
    if not any(amount.unit for amount in amounts.values()):
        return ""
    cells = [(row, amounts.get(text)) for row, text in enumerate(table.texts(name))]
    units = [(row, amount.unit) for row, amount in cells if amount]
    unit = "" if "0" in amounts and not amounts["0"].unit else units[0][1]
    for row, own in units:
        if not same_unit(own, unit):
            problem = "has a unit that other rows lack" if own else "lacks the other rows' unit"
            raise table.error(row, name, f"'{table.texts(name)[row]}' {problem}. Use one for all.")
    return unit


def _marks(
    table: Table, name: str, amounts: Mapping[str, Amount], marks: set[Any]
) -> dict[str, Any]:
    """`marks` are the decimal marks that are known to be in use."""
    if len(marks) == 1:
        (mark,) = marks
        grouped = any(OTHER_MARK[mark] in text for text in amounts)
        return {"decimal": mark, "thousands": OTHER_MARK[mark] if grouped else None}
    # Spreadsheets separate cells by semicolons where the comma is the decimal mark.
    doubtful = ".," if marks or table.has_semicolons else ","
    for text, amount in amounts.items():
        if amount.is_ambiguous and any(mark in text for mark in doubtful):
            raise table.error(
                table.texts(name).index(text),
                name,
                f"the mark in '{text}' may be for decimals or thousands. Set data.decimal in "
                "params.yaml to ',' or '.' (--decimal for `init`).",
            )
    return {"decimal": "."}
