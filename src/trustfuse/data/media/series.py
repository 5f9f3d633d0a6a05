"""Reading a sensor series as (time, channels), from an array or from delimited text."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from trustfuse.core.errors import UnreadableInputError, suggestion
from trustfuse.core.samples import Source
from trustfuse.data.media.arrays import as_float32, holds_array, read_array
from trustfuse.data.media.decoding import (
    MAX_CHANNELS,
    MAX_SERIES_BYTES,
    MAX_SERIES_VALUES,
    decoding,
)
from trustfuse.data.sources import open_source

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)
_CLOCK = re.compile(
    r"|t|ts|(.*[ _])?(time|timestamp|date|datetime|seconds|millis|elapsed|index|frame|sample)"
    r"([ _]?[(\[].*|[ _]?(s|ms|us|ns|sec|stamp|elapsed))?",
    re.IGNORECASE,
)
_FOOTER = re.compile(r'```|"?(total|sum|average|mean)\b', re.IGNORECASE)
_LINES_LOOKED_AT = 100


def read_series(source: Source, columns: Sequence[str] = ()) -> np.ndarray:
    """Float32, with NaN where a reading is missing."""
    if holds_array(source):
        values = read_array(source, MAX_SERIES_VALUES)
    else:
        with open_source(source) as stream, decoding("a table of readings"):
            if stream.seek(0, io.SEEK_END) > MAX_SERIES_BYTES:
                raise UnreadableInputError(f"it is over the limit of {MAX_SERIES_BYTES:,} bytes")
            stream.seek(0)
            values = _from_text(stream.read(), columns)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.shape[1] > MAX_CHANNELS:
        raise UnreadableInputError(
            f"a series has the shape (time, channels), with {MAX_CHANNELS:,} channels at most, "
            f"not {values.shape}"
        )
    if not np.isfinite(values).any():
        raise UnreadableInputError("it holds no readings")
    return as_float32(values)


def _from_text(data: bytes, columns: Sequence[str]) -> np.ndarray:
    import pandas as pd

    # Only digits and a few names matter here, so a stray accent in a unit need not decode.
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    content = data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    body, _, last = content.rstrip("\r\n ,;\t").rpartition("\n")
    text = io.StringIO(body if _FOOTER.match(last) else content, newline=None)
    lines = [text.readline() for _ in range(_LINES_LOOKED_AT)]
    filled = [line for line in lines if re.search(r"\d", line)]
    separator = next((mark for mark in "\t;," if filled and mark in filled[-1]), r"\s+")
    first, header = _layout([_fields(line, separator) for line in lines])
    has_decimal_comma = separator != "," and any("," in line for line in lines[first:])
    text.seek(sum(map(len, lines[:first])))
    table = pd.read_csv(
        text,
        sep=separator,
        header=None,
        decimal="," if has_decimal_comma else ".",
        skipinitialspace=True,
        nrows=MAX_SERIES_VALUES // len(header) + 1,
        low_memory=False,
    ).dropna(how="all")
    if len(table) * len(header) > MAX_SERIES_VALUES:
        raise UnreadableInputError(f"it is over the limit of {MAX_SERIES_VALUES:,} values")
    return _channels(table, header, columns)


def _channels(table: Any, header: list[str | None], columns: Sequence[str]) -> np.ndarray:
    """Columns of words or dates are left out; a stray word among numbers is a fault."""
    import pandas as pd

    channels = []
    for position in _positions(header, columns):
        cells = table[position]
        numbers = pd.to_numeric(cells, errors="coerce")
        unread = cells[numbers.isna() & cells.notna()]
        if unread.empty and (header[position] or cells.notna().any()):
            channels.append(numbers.to_numpy(float))
        elif columns or unread.str.fullmatch(_NUMBER).any() or numbers.notna().any():
            word = unread[~unread.str.fullmatch(_NUMBER)].iloc[0]
            raise UnreadableInputError(f"column {position + 1} holds '{word}', which is no number")
    return np.column_stack(channels) if channels else np.empty((0, 0))


def _fields(line: str, separator: str) -> list[str]:
    return [field.strip().strip('"') for field in re.split(separator, line.strip(" \n"))]


def _layout(rows: list[list[str]]) -> tuple[int, list[str | None]]:
    """The first line of readings, and each column's name if a header stands above it."""
    readings = [n for n, row in enumerate(rows) if any(map(_NUMBER.fullmatch, row))]
    if not readings:
        raise UnreadableInputError("it holds no readings")
    width = len(rows[readings[-1]])
    # A logger's preamble may hold numbers too, but not a whole row of them.
    whole = (n for n in readings if sum(bool(_NUMBER.fullmatch(f)) for f in rows[n]) * 2 > width)
    words = [n for n in range(next(whole, readings[-1])) if n not in readings and any(rows[n])]
    headers = (n for n in words if len(rows[n]) == width)
    header = max(headers, key=lambda n: sum(map(bool, rows[n])), default=None)
    if header is None and width > 1 and rows[0] == [str(n) for n in range(width)]:
        header = 0  # The column numbers that pandas writes.
    if header is not None:
        return next(n for n in readings if n > header), list(rows[header])
    if words and all(re.fullmatch(r"-?\d+,\d+", ",".join(rows[n])) for n in readings):
        raise UnreadableInputError("its commas may be decimal marks or separators; use points")
    return next(n for n in readings if len(rows[n]) == width), [None] * width


def _positions(header: list[str | None], columns: Sequence[str]) -> list[int]:
    if not columns:
        return [n for n, name in enumerate(header) if name is None or not _CLOCK.fullmatch(name)]
    known = {name.casefold(): n for n, name in enumerate(header) if name}
    for name in columns:
        if name.casefold() not in known:
            hint = suggestion(name.casefold(), known) if known else "It has no header."
            raise UnreadableInputError(f"it has no column '{name}'. {hint}")
    return [known[name.casefold()] for name in columns]
