"""CSV and TSV, with whichever separator makes the header name the wanted columns."""

import csv
import io
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

from trustfuse.core.errors import UserError
from trustfuse.data.tables.grid import TOP_ROWS, table_from_grid
from trustfuse.data.tables.table import Table, find_header

_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 1 << 20
_LIMIT_LOCK = threading.Lock()


def read_delimited(source: str, text: str, wanted: Collection[str], every_row: bool) -> Table:
    with _cells_as_long_as(len(text)):
        separator = max(_SEPARATORS, key=lambda separator: _fit(text, separator, wanted))
        quoted = separator != "\t" or not _has_bare_quotes(text)
        grid = records(source, text, separator, quoted)
        table = table_from_grid(source, grid, wanted, "line", every_row)
    return replace(table, has_semicolons=separator == ";")


@contextmanager
def _cells_as_long_as(characters: int) -> Iterator[None]:
    """The csv module refuses a cell of 131,072 characters, by a limit for the whole process."""
    with _LIMIT_LOCK:
        before = csv.field_size_limit()
        csv.field_size_limit(max(before, min(characters, 2**31 - 1)))
        try:
            yield
        finally:
            csv.field_size_limit(before)


def records(
    source: str, text: str, separator: str = ",", quoted: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each record, with the line that it starts on."""
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = _reader(text, separator, strict=True, quoting=quoting)
    line = 1
    try:
        for record in reader:
            yield line, record
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(
            f"{source}, line {line}: a cell opens with a quote that does not close at its end. Put "
            'quotes round the whole cell, and double ("") those inside it.'
        ) from None


def _reader(text: str, separator: str, **options: Any) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **options)


def _fit(text: str, separator: str, wanted: Collection[str]) -> tuple[int, int]:
    top = list(islice(_reader(text[:_HEAD_CHARACTERS], separator), TOP_ROWS))
    start, hits = find_header(top, wanted)
    return hits, len(top[start]) if top else 0


def _has_bare_quotes(text: str) -> bool:
    """Many tools write tab-separated text with no quoting, so that a quote is just a character."""
    lines = [line for line in text.split("\n") if line.strip()]
    if '"' not in text or len({line.count("\t") for line in lines}) > 1:
        return False
    try:
        return sum(map(bool, _reader("\n".join(lines), "\t", strict=True))) != len(lines)
    except csv.Error:
        return True
