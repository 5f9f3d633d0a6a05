"""Reading a sensor series as (time, channels), from an array or from delimited text."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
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
from trustfuse.data.sources import decode_text, open_source

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)
_CLOCK = re.compile(
    r"|t|ts|(.*[ _])?(time|timestamp|date|datetime|seconds|millis|elapsed|index|frame|sample)"
    r"([ _]?[(\[].*|[ _]?(s|ms|us|ns|sec|stamp|elapsed))?",
    re.IGNORECASE,
)
_FOOTER = re.compile(r'"?(total|sum|average|mean)\b|\D*$', re.IGNORECASE)
_LINES_LOOKED_AT = 100


def read_series(source: Source, columns: Sequence[str] = ()) -> np.ndarray:
    """Float32, with NaN where a reading is missing."""
    if holds_array(source):
        values = read_array(source, MAX_SERIES_VALUES)
    else:
        with decoding("a table of readings"):
            table, header = _read_text(source)
            channels = list(_channels(table, _positions(header, columns), header, columns).values())
        values = np.column_stack(channels) if channels else np.empty((0, 0))
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.shape[1] > MAX_CHANNELS:
        raise UnreadableInputError(
            f"a series has the shape (time, channels), with {MAX_CHANNELS:,} channels at most, "
            f"not {values.shape}"
        )
    if not np.isfinite(values).any():
        raise UnreadableInputError("it holds no readings")
    return as_float32(values)


def channel_names(sources: Iterable[Source]) -> list[str]:
    """The channels of a sample of training files. None if any is an array or has no header.

    A column is left out if it holds no numbers, or is named like a clock and rises in every file.
    """
    layouts: Counter[tuple[str | None, ...]] = Counter()
    varying: set[str | None] = set()
    for source in sources:
        with suppress(UnreadableInputError), decoding("a table of readings"):
            if holds_array(source):
                return []
            table, header = _read_text(source)
            channels = _channels(table, range(len(header)), header, ())
            layouts[tuple(header[n] for n in channels)] += 1
            for position, values in channels.items():
                steps = np.diff(values[np.isfinite(values)])
                if (steps < 0).any() or (len(steps) and not steps.any()):
                    varying.add(header[position])
    usual = max(layouts, key=layouts.__getitem__, default=())
    names = [n for n in usual if n and (n in varying or not _CLOCK.fullmatch(n))]
    return names if len(set(names)) == len(names) else []


def _read_text(source: Source) -> tuple[Any, list[str | None]]:
    """The readings as a data frame, and each column's name if the file has a header."""
    import pandas as pd

    with open_source(source) as stream:
        if stream.seek(0, io.SEEK_END) > MAX_SERIES_BYTES:
            raise UnreadableInputError(f"it is over the limit of {MAX_SERIES_BYTES:,} bytes")
        stream.seek(0)
        data = stream.read()
    # Only digits and a few names matter here, so a stray accent in a unit need not decode.
    content = decode_text(data, errors="replace")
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
    return table, header


def _channels(
    table: Any, positions: Iterable[int], header: list[str | None], columns: Sequence[str]
) -> dict[int, np.ndarray]:
    """Columns of words or dates are left out; a stray word among numbers is a fault."""
    import pandas as pd

    channels = {}
    for position in positions:
        cells = table[position]
        numbers = pd.to_numeric(cells, errors="coerce")
        unread = cells[numbers.isna() & cells.notna()]
        if unread.empty and (header[position] or cells.notna().any()):
            channels[position] = numbers.to_numpy(float)
        elif columns or unread.str.fullmatch(_NUMBER).any() or numbers.notna().any():
            word = unread[~unread.str.fullmatch(_NUMBER)].iloc[0]
            raise UnreadableInputError(f"column {position + 1} holds '{word}', which is no number")
    return channels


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
    """With no `columns`, all but those that are named like a clock."""
    if not columns:
        return [n for n, name in enumerate(header) if name is None or not _CLOCK.fullmatch(name)]
    if not any(header) and len(header) == len(columns):
        return list(range(len(header)))
    named = {name: n for n, name in enumerate(header) if name}
    # A name in its own case comes first: T may be a temperature beside the time t.
    known = {name.casefold(): n for name, n in named.items()} | named
    for name in columns:
        if name not in known and name.casefold() not in known:
            hint = suggestion(name, named) if named else "It has no header."
            raise UnreadableInputError(f"it has no column '{name}'. {hint}")
    return [known[name if name in known else name.casefold()] for name in columns]
