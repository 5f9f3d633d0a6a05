"""One modality's inputs, from a table's cells."""

import io
import os
import re
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from trustfuse.core.errors import UnreadableInputError, UserError
from trustfuse.core.samples import Input, Kind, Source
from trustfuse.core.wording import some
from trustfuse.data.schema import InputSchema
from trustfuse.data.sources import exists, is_url, text_file_input, text_input
from trustfuse.data.tables.cells import is_list, text_of
from trustfuse.data.tables.embedded import embedded_bytes, is_embedded
from trustfuse.data.tables.paths import all_names, clashes, locate, names_in
from trustfuse.data.tables.table import Table

_MOST_VALUES = 1 << 31
_ONE_PATH = re.compile(r"[\w/-]+\.\w+")
"""The usual cell, which skips the tests for lists, blanks and base64 to save time."""
_WRITTEN_VECTOR = re.compile(r"\[[-+\d\s.,eE]*\d[-+\d\s.,eE]*\]")


def column_inputs(
    table: Table,
    name: str,
    role: InputSchema,
    folder: str,
    problems: dict[int, str] | None = None,
    rebase: bool = False,
) -> list[Input]:
    """Given `problems`, a cell that cannot be used is recorded there by row, and is absent.

    `rebase` is as in `locate`.
    """
    (column,) = role.reads(name)
    selector = {"array": role.array} if role.array else None
    found: dict[str, str] = {}

    def find(path: str) -> str:
        location = locate(path, folder, rebase)
        return found.setdefault(path, location) if rebase else location

    def report(row: int, problem: str) -> None:
        if problems is None:
            raise table.error(row, column, problem) from None
        problems.setdefault(row, f"column '{column}': {problem}")

    inputs = []
    for row, cell in enumerate(table.column(column)):
        try:
            if role.kind != "text":
                inputs.append(_media(cell, role.kind, find, selector))
            else:
                is_file = role.names_files or isinstance(cell, os.PathLike)
                inputs.append(_text_files(cell, find) if is_file else _text(cell))
        except ValueError as error:
            report(row, str(error))
            inputs.append(())
    shared = clashes(found, folder)
    for row, cell in enumerate(table.column(column) if shared else ()):
        for location in shared.keys() & set(map(found.get, all_names([_path_in(cell)]))):
            report(
                row,
                f"{some(shared[location])} all lead to {location}. Give a folder higher up as the "
                "root, or write the paths relative to it.",
            )
    return inputs


def _path_in(cell: Any) -> Any:
    return cell.get("path") if isinstance(cell, dict) else cell


def _text(cell: Any) -> Input:
    if is_list(cell):
        return tuple(source for item in cell for source in _text(item))
    if isinstance(cell, dict):
        raise ValueError("a text was expected, not an object. Give the text a column of its own.")
    return text_input(text_of(cell))


def _text_files(cell: Any, find: Callable[[str], str]) -> Input:
    return tuple(s for name in names_in(cell) for s in text_file_input(find(name)))


def _media(
    cell: Any, kind: Kind, find: Callable[[str], str], selector: Mapping[str, str] | None
) -> Input:
    if type(cell) is str and _ONE_PATH.fullmatch(cell):
        return (Source(find(cell), None, selector),)
    is_array = kind in ("features", "series")
    if is_array and isinstance(cell, str) and _WRITTEN_VECTOR.fullmatch(cell.strip()):
        cell = cell.strip()[1:-1].replace(",", " ").split()
        return array_input(_floats(cell))
    if isinstance(cell, str) and is_embedded(cell.strip()):
        cell = embedded_bytes(cell.strip())
    if cell is None or isinstance(cell, str | int | float | os.PathLike):
        return tuple([Source(find(name), None, selector) for name in names_in(cell)])
    if isinstance(cell, bytes | bytearray):
        return (Source(value=bytes(cell), selector=selector),) if cell else ()
    # Hugging Face datasets keep media as objects. A path beside samples is often another machine's.
    is_sound = kind == "audio" and isinstance(cell, dict) and cell.get("array") is not None
    if is_sound and not cell.get("bytes"):
        files = _media(cell.get("path"), kind, find, selector)
        is_there = files and all(exists(file.location or "") for file in files)
        return files if is_there else _sound(cell["array"], cell.get("sampling_rate"))
    if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:
        return _media(cell.get("bytes") or cell.get("path"), kind, find, selector)
    if isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf" and (is_array or kind == "image"):
        return array_input(cell)
    if is_list(cell) and not (isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf"):
        if is_array and not any(isinstance(item, str | bytes | os.PathLike) for item in cell):
            return array_input(_floats(cell))
        return tuple(source for item in cell for source in _media(item, kind, find, selector))
    if kind == "image" and hasattr(cell, "getexif"):
        return (Source(value=_encoded(cell)),)
    raise ValueError(f"a {type(cell).__name__} cannot be used as {kind}. Give a file or its bytes.")


def _sound(samples: Any, rate: Any) -> Input:
    if not (isinstance(rate, Real) and float(rate) >= 1):
        raise ValueError("the samples of a sound need a `sampling_rate` beside their `array`.")
    try:
        is_numbers = isinstance(samples, np.ndarray) and samples.dtype != object
        values = samples if is_numbers else np.array(list(samples))
        # Whole numbers keep their type, which tells how loud they can be.
        values = values if values.dtype.kind in "iu" else values.astype(np.float32)
    except (ValueError, TypeError):
        raise ValueError(
            "a sound's `array` must hold numbers, in channels of one length."
        ) from None
    return (Source(value=values, selector={"rate": round(float(rate))}),) if values.size else ()


def _floats(values: Any) -> np.ndarray:
    try:
        return np.array(list(values), np.float32)
    except (ValueError, TypeError):
        raise ValueError("the list must hold only numbers, in rows of one length.") from None


def _encoded(image: Any) -> bytes:
    """A Pillow image as a lossless file, so that it is decoded just as its own file would be."""
    from PIL import ImageOps

    file = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        is_png_mode = upright.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
        upright.save(file, "PNG" if is_png_mode else "TIFF", compress_level=0)
    except OSError as error:
        raise ValueError(f"the image cannot be read ({error}).") from None
    return file.getvalue()


def array_input(values: np.ndarray) -> Input:
    """Absent if it holds no number."""
    is_blank = not values.size or (values.flat[0] != values.flat[0] and np.isnan(values).all())
    return () if is_blank else (Source(value=values),)


def file_inputs(location: str, array: str | None, table: Table) -> list[Input]:
    """The entries of one array, which must be as many as the table's rows and in their order."""
    values = _whole_array(location, array)
    if values.ndim == 2 and len(values) != len(table) == values.shape[1]:
        values = values.T
    if values.shape[:1] != (len(table),):
        raise UserError(
            f"{location} holds an array of shape {values.shape}, and {table.source} has "
            f"{len(table):,} rows. It needs one entry for each row, in the same order."
        )
    return [array_input(np.atleast_1d(entry)) for entry in values]


def _whole_array(location: str, array: str | None) -> np.ndarray:
    from trustfuse.data.media.arrays import read_array

    try:
        if location.lower().endswith(".npy") and not is_url(location):
            # Mapped, so that it may be larger than memory.
            values = np.asarray(np.lib.format.open_memmap(location, "r"))
            if values.dtype.kind not in "biuf":
                raise UnreadableInputError(f"it holds {values.dtype.name} values, not numbers")
            return values
        selector = {"array": array} if array else None
        return read_array(Source(location, selector=selector), _MOST_VALUES)
    except (UnreadableInputError, OSError, ValueError) as error:
        raise UserError(
            f"{location} cannot be used as an array: {error}. Name a .npy, .npz, .mat or HDF5 "
            "file, as FILE:ARRAY (`array` in params.yaml) if it holds several."
        ) from None
