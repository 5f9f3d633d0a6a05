"""Tables whose columns have types: Parquet files and data frames."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from trustfuse.core.errors import UserError
from trustfuse.data.tables.cells import text_of
from trustfuse.data.tables.table import DeclaredType, Table, positions_to_read

_FRAME = "The DataFrame"
_DTYPE_KINDS: Mapping[str, DeclaredType] = {
    "b": "boolean",
    "i": "number",
    "u": "number",
    "f": "number",
    "M": "date",
}


def read_parquet(location: str, data: bytes, wanted: Collection[str]) -> Table:
    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
        schema = file.schema_arrow
        header = [text_of(name) for name in schema.names]
        columns = {
            n: file.read([schema.names[n]]).column(0) for n in positions_to_read(header, wanted)
        }
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{location} is not a whole Parquet file ({error}).") from None
    return _from_arrow(location, schema, columns, range(1, file.metadata.num_rows + 1), "row")


def is_frame(data: object) -> bool:
    """A pandas frame, or one that hands its columns to Arrow, as polars and pyarrow do."""
    kind = type(data)
    return hasattr(kind, "columns") and (
        hasattr(kind, "iloc") or hasattr(kind, "__arrow_c_stream__")
    )


def table_from_frame(frame: Any, wanted: Collection[str]) -> Table:
    if hasattr(type(frame), "iloc"):
        return _from_pandas(frame, wanted)
    whole = pa.table(frame)
    header = [text_of(name) for name in whole.column_names]
    columns = {n: whole.column(n) for n in positions_to_read(header, wanted)}
    return _from_arrow(_FRAME, whole.schema, columns, range(len(whole)), "position")


def _from_pandas(frame: Any, wanted: Collection[str]) -> Table:
    """Not by way of Arrow, which refuses cells of mixed types, images and arrays."""
    header = [text_of(title) for title in frame.columns]
    cells: dict[int, Sequence[Any]] = {}
    types: dict[int, DeclaredType | None] = {}
    for position in positions_to_read(header, wanted):
        column = frame.iloc[:, position]
        blanks = column.isna().tolist()
        cells[position] = [None if b else c for c, b in zip(column.tolist(), blanks, strict=True)]
        if hasattr(column.dtype, "pyarrow_dtype"):
            types[position] = _declared(column.dtype.pyarrow_dtype)
        elif column.dtype.name == "category":
            types[position] = "category"
        else:
            types[position] = _DTYPE_KINDS.get(column.dtype.kind)
    places = range(len(frame))
    return Table(_FRAME, header, cells, places, "position", folder=str(Path.cwd()), types=types)


def _from_arrow(
    source: str,
    schema: pa.Schema,
    columns: Mapping[int, pa.ChunkedArray],
    places: Sequence[int],
    unit: str,
) -> Table:
    # Parquet keeps only text as a dictionary, so pandas notes its other categoricals apart.
    categorical = {
        column.get("field_name")
        for column in (schema.pandas_metadata or {}).get("columns", ())
        if column.get("pandas_type") == "categorical"
    }
    features = _hugging_face_features(schema)
    cells: dict[int, Sequence[Any]] = {}
    types: dict[int, DeclaredType | None] = {}
    class_names: dict[int, Sequence[str]] = {}
    for position, column in columns.items():
        name = schema.names[position]
        cells[position] = column.to_pylist()
        types[position] = "category" if name in categorical else _declared(column.type)
        if names := _class_names(features.get(name)):
            cells[position] = [_named(cell, names) for cell in cells[position]]
            types[position], class_names[position] = "category", names
    header = [text_of(name) for name in schema.names]
    return Table(
        source,
        header,
        cells,
        places,
        unit,
        folder=str(Path.cwd()),
        types=types,
        class_names=class_names,
    )


def _declared(kind: pa.DataType) -> DeclaredType | None:
    if pa.types.is_dictionary(kind):
        return "category"
    if pa.types.is_boolean(kind):
        return "boolean"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return "number" if is_number else None


def _hugging_face_features(schema: pa.Schema) -> Mapping[str, Any]:
    noted = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return noted.get("info", {}).get("features") or {}


def _class_names(feature: Any) -> Sequence[str] | None:
    """The names of a ClassLabel, or of a list of them, which is written in two ways."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    is_label = feature.get("_type") == "ClassLabel"
    return feature.get("names") if is_label else _class_names(feature.get("feature"))


def _named(cell: Any, names: Sequence[str]) -> Any:
    """A ClassLabel of -1 is no label."""
    if isinstance(cell, list):
        known = [name for item in cell if (name := _named(item, names)) is not None]
        return None if cell and not known else known
    if type(cell) is not int or cell >= len(names):
        return cell
    return names[cell] if cell >= 0 else None
