"""Reading a table from a file of any supported format, which its first bytes tell."""

import gzip
import io
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from trustfuse.core.errors import UserError, suggestion
from trustfuse.core.samples import Kind
from trustfuse.core.wording import some
from trustfuse.data.sources import decode_text, read_bytes
from trustfuse.data.tables.arrow import read_parquet
from trustfuse.data.tables.delimited import read_delimited
from trustfuse.data.tables.folders import joined_shards, listing, shards_among, table_of_files
from trustfuse.data.tables.grid import TOP_ROWS, table_from_grid
from trustfuse.data.tables.paths import folder_of
from trustfuse.data.tables.records import read_json
from trustfuse.data.tables.table import Table, find_header

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    location: str,
    wanted: Collection[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    every_row: bool = False,
    kinds: Mapping[str, Kind] | None = None,
) -> Table:
    """The `wanted` columns, as far as the file has them. They also tell which row is the header.

    With `every_row`, each row of the file is a row of the table, even a blank or a broken one.
    `location` may be a folder or a glob pattern. `kinds` says which column takes which kind of file
    from a folder; without it they go under their kind's name, or the one other name in `wanted`.
    """
    read = partial(_read_file, wanted=wanted, sheet=sheet, encoding=encoding, every_row=every_row)
    folder, names = listing(location) or (folder_of(location), [])
    if not names:
        table = read(location)
    elif shards := shards_among(location, names):
        table = joined_shards(location, folder, shards, read)
    else:
        table = table_of_files(location, names, wanted, kinds or {})
    return replace(table, folder=folder, every_row=every_row)


def _read_file(
    location: str, wanted: Collection[str], sheet: str | None, encoding: str | None, every_row: bool
) -> Table:
    data = _unzipped(location)
    if data.startswith(b"PAR1"):
        return read_parquet(location, data, wanted)
    if data.startswith(_WORKBOOKS):
        return _workbook(location, data, wanted, sheet, every_row)
    text = decoded(location, data, encoding)
    named_json = location.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    if named_json or text[:100].lstrip().startswith('{"'):
        return read_json(location, text, wanted, every_row)
    return read_delimited(location, text, wanted, every_row)


def _unzipped(location: str) -> bytes:
    data = read_bytes(location)
    try:
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{location} is a damaged gzip file ({error}). Copy it again.") from None


def decoded(location: str, data: bytes, encoding: str | None = None) -> str:
    """The text, with every kind of line end as a line feed."""
    try:
        return decode_text(data, encoding).replace("\r\n", "\n").replace("\r", "\n")
    except LookupError:
        raise UserError(f"'{encoding}' is not an encoding. Name one like cp1252 or gbk.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{location}, line {line} is not {error.encoding.upper()} text. Save the file as "
            "'CSV UTF-8', or name its encoding by data.encoding in params.yaml (--encoding for "
            "`init`): Excel's plain CSV is cp1252 in Western Europe and the Americas."
        ) from None


def _workbook(
    location: str, data: bytes, wanted: Collection[str], sheet: str | None, every_row: bool
) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet and sheet not in book.sheet_names and len(book.sheet_names) > 1:
            hint = suggestion(sheet, book.sheet_names)
            raise UserError(f"{location} has no sheet '{sheet}'. {hint}")
        names = [sheet] if sheet in book.sheet_names else book.sheet_names
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=True) for name in names if name
        }
    except CalamineError as error:
        raise UserError(
            f"{location} cannot be read as a workbook ({error}). Save it again as .xlsx, with no "
            "password."
        ) from None
    hits = {n: find_header(s.to_python(nrows=TOP_ROWS), wanted)[1] for n, s in sheets.items()}
    best = [name for name, count in hits.items() if count == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise UserError(
            f"{location} has these columns in the sheets {some(best)}. Choose one by data.sheet in "
            "params.yaml (--sheet for `init`), or join them into one."
        )
    grid = sheets[best[0]].to_python(skip_empty_area=False)
    # Cells merged down a column show one value for all their rows, and store it in the first.
    for (top, left), (bottom, _) in sheets[best[0]].merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return table_from_grid(location, enumerate(grid, 1), wanted, "row", every_row)
