"""Dates and times as seconds since 1970. A time with no zone is UTC, whatever the machine's is."""

import re
import warnings
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from dateutil import parser

YEAR_LAST = re.compile(r"(?<![\d./-])(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?![./]?\d)")
"""The one spelling that does not say whether the day or the month comes first."""
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_ORDER = re.compile(r"(?<!%[Yy].)%([dm]).%[dm].%[Yy]")


def read_formatted(texts: Sequence[str], format: str) -> dict[str, float]:
    """Those of the texts that are in the format."""
    import pandas as pd

    # In any format, pandas reads "now" and "today" from the clock, and a bare number as a year.
    dated = [t for t in texts if t[:1].isdigit() or not t.isalpha()]
    dated = [t for t in dated if "%" in format or not _NUMBER.fullmatch(t)]
    moments = pd.to_datetime(dated, format=format, errors="coerce", utc=True).as_unit("us")
    seconds = (moments.asi8 / 1e6).tolist()
    return {t: s for t, s, missed in zip(dated, seconds, moments.isna(), strict=True) if not missed}


def read_date(text: str, day_first: bool | None, needs_year: bool = True) -> float:
    """Any spelling. Raises `ValueError` with the rest of a sentence that starts with the cell."""
    if found := YEAR_LAST.search(text):
        text = text.replace(found[0], _year_first(found, day_first))
    try:
        moment = _parse(text, needs_year)
    except (ValueError, OverflowError):
        raise ValueError("is not a date") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def day_first_in(format: str) -> bool | None:
    """None for a format that has the year first, or the month in words."""
    found = _ORDER.search(format)
    return found[1] == "d" if found else None


def with_order(format: str, day_first: bool | None) -> str:
    """The format, or one for dates with the year last, with the day where the user says it is."""
    if day_first is None or day_first_in(format) == day_first:
        return format
    if day_first_in(format) is None:
        return "%d/%m/%Y" if day_first else "%m/%d/%Y"
    return re.sub("%[dm]", lambda found: "%m" if found[0] == "%d" else "%d", format)


def proven_day_first(texts: Iterable[str]) -> bool | None:
    """By the first date that can be read in just one way. Full stops mean that the day is first."""
    for found in filter(None, map(YEAR_LAST.search, texts)):
        if (proven := _own_order(found)) is not None:
            return proven
    return None


def format_of(texts: Sequence[str], day_first: bool | None) -> str:
    """The format of the first date with the year last, or else that of the first date."""
    from pandas.tseries.api import guess_datetime_format

    example = next(filter(YEAR_LAST.search, texts), texts[0])
    with warnings.catch_warnings(action="ignore"):
        if found := YEAR_LAST.search(example):
            guessed = guess_datetime_format(example, dayfirst=bool(day_first)) or ""
            plain = found[2].join(["%d", "%m", "%Y" if len(found[4]) == 4 else "%y"])
            if day_first is not None:
                return with_order(guessed if _ORDER.search(guessed) else plain, day_first)
        elif (guessed := guess_datetime_format(example) or "") and not _ORDER.search(guessed):
            return guessed
    return "ISO8601"


def _own_order(found: re.Match[str]) -> bool | None:
    if int(found[3]) > 12:
        return False
    return True if int(found[1]) > 12 or found[2] == "." else None


def _year_first(found: re.Match[str], day_first: bool | None) -> str:
    first, _, second, year = found.groups()
    own = _own_order(found)
    if int(first) != int(second):
        if own is None and day_first is None:
            raise ValueError("may have the day or the month first")
        if None not in (own, day_first) and own != day_first:
            raise ValueError("has its day and month in another order than the column")
    day, month = (first, second) if own or day_first else (second, first)
    century = "" if len(year) == 4 else "19" if year >= "69" else "20"
    return f"{century}{year}-{month:0>2}-{day:0>2}"


def _parse(text: str, needs_year: bool) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if _NUMBER.fullmatch(text) and not re.fullmatch(r"(19|20)\d\d", text):
            raise
    moment = parser.parse(text, default=datetime(2000, 1, 1))
    if needs_year and moment != parser.parse(text, default=datetime(2004, 1, 1)):
        raise ValueError(text)
    return moment
