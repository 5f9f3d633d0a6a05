"""Columns of numbers, in the notations that spreadsheets use."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

from trustfuse.data.tables.cells import PLACEHOLDERS, each, text_of
from trustfuse.data.tables.table import Table

_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_PROGRAMMED = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
_CELLS_TO_PROVE = 20
_AMOUNT = re.compile(
    r"(?P<sign>[-+(]?) ?(?P<before>[$€£¥₹]?) ?(?P<inner>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?(?:[eE][-+]?\d+)?)"
    r" ?(?P<after>[%$€£¥₹°]|°?[^\W\d_][^\s\d()-]{0,7}[23]?)?(?P<end>[-)]?)"
)
_NOTATIONS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}' ]\d{{3}})+|[1-9]\d?({other}\d\d)+{other}\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in ((".", ","), (",", r"\."))
}


def _amount(text: str) -> re.Match[str] | None:
    plain = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    found = _AMOUNT.fullmatch(plain)
    if not found or (found["sign"] == "(") != (found["end"] == ")"):
        return None
    return found if _marks(found) else None


def _marks(amount: re.Match[str]) -> list[str]:
    """The decimal marks with which this is a number."""
    return [mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(amount["digits"])]


def _unit(amount: re.Match[str]) -> str:
    return amount["before"] + (amount["after"] or "")


def _typed(cells: Iterable[Any]) -> list[str]:
    """The distinct texts among the cells, but for those that stand for a blank."""
    texts = map(text_of, {cell for cell in cells if isinstance(cell, str)})
    return [text for text in texts if text.lower() not in PLACEHOLDERS]


def _as_programs_write(cells: Sequence[Any]) -> list[float | None] | None:
    """A whole column at once, or None unless its cells can be read in just one way."""
    import pyarrow as pa
    from pyarrow import compute

    try:
        column = pa.array(cells, from_pandas=True)
        if pa.types.is_string(column.type):
            blank = compute.is_in(compute.ascii_lower(column), pa.array(PLACEHOLDERS))
            column = compute.if_else(blank, None, column)
            if not compute.all(compute.match_substring_regex(column, _PROGRAMMED)).as_py():
                return None
            pointed = column.filter(compute.match_substring(column, "."))[:_CELLS_TO_PROVE]
            if len(pointed) and decimal_marks(pointed.to_pylist()) != {"."}:
                return None
        elif not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            return None
        values = column.cast(pa.float64())
    except (pa.ArrowException, ValueError, OverflowError):
        return None
    return values.to_pylist() if compute.all(compute.is_finite(values)).as_py() else None


def holds_categories(cells: Sequence[Any]) -> bool:
    """Mostly words, or codes such as 00501. A stray word among numbers is a mistake to report."""
    texts = [text for cell in cells if (text := text_of(cell)).lower() not in PLACEHOLDERS]
    texts = texts[:: len(texts) // 10_000 + 1]
    if _as_programs_write(texts):
        return False
    if any(re.fullmatch(r"0\d+", text) for text in texts):
        return True
    amounts = [amount for text in texts if (amount := _amount(text))]
    # A letter that touches the digits makes a code, as in 3a or 2B, unless all have that one.
    codes = {a["after"] for a in amounts if a.start("after") == a.end("digits")}
    return 2 * len(amounts) < len(texts) or (len(codes) > 1 and all(len(c) == 1 for c in codes))


def decimal_marks(cells: Iterable[Any]) -> set[str]:
    """The marks that some cell can only be read with."""
    proven = set()
    for text in _typed(cells):
        if _PLAIN.fullmatch(text) and ("." in proven or "." not in text):
            continue
        if (amount := _amount(text)) and len(marks := _marks(amount)) == 1:
            proven.add(marks[0])
    return proven


def numbers_in(table: Table, name: str, usual_mark: Callable[[], str | None]) -> list[float | None]:
    """`usual_mark` decides 1,234 and 1.234 where the column's own cells do not."""
    cells = table.column(name)
    if numbers := _as_programs_write(cells):
        return numbers
    proven = decimal_marks(cells)
    mark = next(iter(proven)) if len(proven) == 1 else None if proven else usual_mark()
    point_is_decimal = mark == "." or not (mark or proven or table.has_semicolons)
    units = set()
    bare = any(map(_PLAIN.fullmatch, _typed(cells))) or any(type(c) in (int, float) for c in cells)

    def parse(text: str) -> float:
        if point_is_decimal and _PLAIN.fullmatch(text):
            return float(text)
        amount = _amount(text)
        if amount is None:
            raise ValueError(
                f"'{text}' is not a number. Correct or empty the cell or, if the column holds "
                "categories, list it under `categorical` in params.yaml."
            )
        if _unit(amount):
            units.add(_unit(amount))
            # 5k among plain numbers is not 5.
            if len(units) > 1 or bare:
                raise ValueError(f"'{text}' has a unit that other rows lack. Use one for all.")
        marks = _marks(amount)
        if len(marks) > 1 and not mark and re.search("," if point_is_decimal else "[.,]", text):
            raise ValueError(
                f"the mark in '{text}' may be for decimals or thousands. Set data.decimal in "
                "params.yaml to ',' or '.' (--decimal for `init`)."
            )
        own = marks[0] if len(marks) == 1 else mark or "."
        value = float(".".join(re.sub(r"[.,' ]", "", p) for p in amount["digits"].split(own)))
        negative = amount["sign"] in ("-", "(") or amount["inner"] or amount["end"]
        return -value if negative else value

    def number(cell: Any) -> float | None:
        text = text_of(cell)
        if text.lower() in PLACEHOLDERS:
            return None
        value = float(cell) if isinstance(cell, Real | Decimal) else parse(text)
        if not math.isfinite(value):
            raise ValueError(f"'{text}' is not a finite number. Correct or empty the cell.")
        return value

    def checked(cell: Any) -> float | None:
        try:
            return number(cell)
        except (ValueError, OverflowError) as error:
            row = next(row for row, other in enumerate(cells) if other is cell)
            raise table.error(row, name, str(error)) from None

    return each(cells, checked)
