"""Numbers in the notations that spreadsheets use, read by their column's type."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from trustfuse.data.schema import OTHER_MARK, ColumnType
from trustfuse.data.tables.cells import PLACEHOLDERS, text_of

_LARGEST = float(np.finfo(np.float32).max)
_PLAIN = {".": r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$", ",": r"^-?[0-9]+$"}
_AMOUNT = re.compile(
    r"(?P<sign>[-+(]?) ?(?P<before>[$€£¥₹]?) ?(?P<inner>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?(?:[eE][-+]?\d+)?)"
    r" ?(?P<after>[%$€£¥₹°]|°?[^\W\d_][^\s\d()-]{0,7}[23]?)?(?P<end>[-)]?)"
)
_NOTATIONS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}' ]\d{{3}})+|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in OTHER_MARK.items()
}
_CURRENCIES = tuple("$€£¥₹")
_SCALING_UNITS = ("%", "k", "K", "M", "bn")
"""A bare number is in its column's unit, but for these: 0.5 may or may not mean 50%."""


class Amount(NamedTuple):
    """A number as it is written."""

    values: dict[str, float]
    """Its value under each decimal mark with which it is a number."""
    unit: str

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def parse_amount(text: str) -> Amount | None:
    plain = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    found = _AMOUNT.fullmatch(plain)
    if not found or (found["sign"] == "(") != (found["end"] == ")"):
        return None
    sign = -1 if found["sign"] in ("-", "(") or found["inner"] or found["end"] else 1
    digits = found["digits"]
    values = {
        mark: sign * float(".".join(re.sub(r"[.,' ]", "", part) for part in digits.split(mark)))
        for mark, notation in _NOTATIONS.items()
        if notation.fullmatch(digits)
    }
    return Amount(values, found["before"] + (found["after"] or "")) if values else None


def read_number(cell: Any, column: ColumnType) -> float:
    """Raises `ValueError` with the rest of a sentence that starts with the cell."""
    if isinstance(cell, Real | Decimal | np.bool_):
        # By way of text, a whole number beyond any float becomes infinite and raises nothing.
        value = float(str(int(cell))) if isinstance(cell, int) else float(cell)
        amount: Amount | None = Amount({column.decimal: value}, "")
    else:
        amount = parse_amount(text_of(cell))
    if amount is None:
        raise ValueError("is not a number")
    _check_unit(amount.unit, column.unit)
    other = OTHER_MARK[column.decimal]
    if column.thousands is None and amount.is_ambiguous and other in text_of(cell):
        raise ValueError(f"may have '{other}' for decimals or for thousands")
    if column.thousands and column.decimal not in amount.values:
        raise ValueError(f"is not a number with the decimal mark '{column.decimal}'")
    value = amount.values.get(column.decimal, amount.values.get(other, np.nan))
    if not abs(value) <= _LARGEST:
        raise ValueError("is too large to store")
    return value


def read_plain_numbers(cells: Sequence[Any], column: ColumnType) -> list[float | None] | None:
    """What `read_number` gives, for a whole column at once. None unless a program wrote it."""
    import pyarrow as pa
    from pyarrow import compute

    if column.unit in _SCALING_UNITS:
        return None
    try:
        array = pa.array(cells, from_pandas=True)
        if pa.types.is_string(array.type):
            blank = compute.is_in(compute.ascii_lower(array), pa.array(PLACEHOLDERS))
            array = compute.if_else(blank, None, array)
            plain = compute.match_substring_regex(array, _PLAIN[column.decimal])
            if not compute.all(plain).as_py():
                return None
        elif not (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)):
            return None
        values = array.cast(pa.float64())
    except (pa.ArrowException, ValueError, OverflowError):
        return None
    fits = compute.less_equal(compute.abs(values), _LARGEST)
    return values.to_pylist() if compute.all(fits).as_py() else None


def same_unit(first: str, second: str) -> bool:
    """Case is ignored, but for milli and mega."""
    return first.casefold() == second.casefold() and {first[:1], second[:1]} != {"m", "M"}


def _check_unit(unit: str, expected: str | None) -> None:
    # A spreadsheet may show a column of plain numbers as money.
    if expected is None or same_unit(unit, expected) or (not expected and unit in _CURRENCIES):
        return
    if unit:
        theirs = f"the column is in {expected}" if expected else "the column has none"
        raise ValueError(f"has the unit {unit}, and {theirs}")
    if expected in _SCALING_UNITS:
        raise ValueError(f"lacks the column's unit {expected}")
