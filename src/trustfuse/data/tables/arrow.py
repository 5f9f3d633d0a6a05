"""Tables whose columns have types: Parquet files and data frames."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from trustfuse.core.errors import UserError
from trustfuse.core.samples import Kind
from trustfuse.data.tables.cells import text_of
from trustfuse.data.tables.table import DeclaredType, Table, positions_to_read

_FRAME = "The DataFrame"
_FEATURE_KINDS: Mapping[str, Kind] = {"Image": "image", "Audio": "audio", "Video": "video"}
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
    read = _from_pandas if hasattr(type(frame), "iloc") else _from_arrow_frame
    return replace(read(frame, wanted), folder=str(Path.cwd()), every_row=True)


def _from_arrow_frame(frame: Any, wanted: Collection[str]) -> Table:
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
    return Table(_FRAME, header, cells, places, "position", types=types)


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
    kinds = {
        n: _FEATURE_KINDS[f["_type"]] for n, f in features.items() if f["_type"] in _FEATURE_KINDS
    }
    class_names = {n: f["names"] for n, f in features.items() if f["_type"] == "ClassLabel"}
    cells: dict[int, Sequence[Any]] = {}
    types: dict[int, DeclaredType | None] = {}
    for position, column in columns.items():
        cells[position] = _cells(column)
        is_category = schema.names[position] in categorical or position in class_names
        types[position] = "category" if is_category else _declared(column.type)
        if names := class_names.get(position):
            cells[position] = [_named(cell, names) for cell in cells[position]]
    header = [text_of(name) for name in schema.names]
    return Table(
        source, header, cells, places, unit, types=types, kinds=kinds, class_names=class_names
    )


def _cells(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_struct(column.type) and column.type.get_field_index("sampling_rate") >= 0:
        # A sound's samples would take 32 bytes each as Python floats.
        return list(column.to_numpy())
    return column.to_pylist()


def _declared(kind: pa.DataType) -> DeclaredType | None:
    if pa.types.is_dictionary(kind):
        return "category"
    if pa.types.is_boolean(kind):
        return "boolean"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return "number" if is_number else None


def _hugging_face_features(schema: pa.Schema) -> dict[int, Mapping[str, Any]]:
    """By position, what its `datasets` library noted of each column, or of a list's items."""
    noted = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    by_name = noted.get("info", {}).get("features") or {}
    features = {n: _innermost(by_name.get(name)) for n, name in enumerate(schema.names)}
    return {n: f for n, f in features.items() if isinstance(f, dict) and "_type" in f}


def _innermost(feature: Any) -> Any:
    """A list's feature is written as `[item]` or as `{"feature": item}`."""
    if isinstance(feature, list) and feature:
        return _innermost(feature[0])
    if isinstance(feature, dict) and "feature" in feature:
        return _innermost(feature["feature"])
    return feature


def _named(cell: Any, names: Sequence[str]) -> Any:
    """A ClassLabel of -1 is no label."""
    if isinstance(cell, list):
        known = [name for item in cell if (name := _named(item, names)) is not None]
        return None if cell and not known else known
    if type(cell) is not int or cell >= len(names):
        return cell
    return names[cell] if cell >= 0 else None
