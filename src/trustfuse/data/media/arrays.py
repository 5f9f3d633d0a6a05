"""Reading one array, or one row of it, from .npy, .npz, .mat or HDF5. Nothing is unpickled."""

import math
import threading
import zipfile
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from trustfuse.core.errors import UnreadableInputError, suggestion
from trustfuse.core.samples import Source
from trustfuse.data.media.decoding import MAX_UNPACKED_BYTES, decoding
from trustfuse.data.sources import is_url, open_source

_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"\x89HDF": "hdf5",
    b"MATLAB 7.3": "hdf5-mat",
    b"MATLAB 5": "mat",
}
_unpacking = threading.Lock()


def as_float32(values: np.ndarray) -> np.ndarray:
    """A copy, with NaN for anything that is infinite or too large."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    single[np.isinf(single)] = np.nan
    return single


def holds_array(source: Source) -> bool:
    if isinstance(source.value, np.ndarray):
        return True
    with open_source(source) as stream:
        return array_format(stream) is not None


def array_format(stream: IO[bytes]) -> str | None:
    """Which array format a file is in, whatever its extension."""
    head = stream.read(16)
    stream.seek(0)
    return next((name for mark, name in _SIGNATURES.items() if head.startswith(mark)), None)


def read_array(source: Source, most: int) -> np.ndarray:
    """The numbers that `source` selects by `array` and `row`, if there are `most` at most."""
    selector: Any = source.selector or {}
    name, row = selector.get("array"), int(selector["row"]) if "row" in selector else None
    if isinstance(source.value, np.ndarray):
        return _select(source.value, row, most)
    with open_source(source) as stream, decoding("an array"):
        form = array_format(stream)
        if form is None:
            raise UnreadableInputError("not a .npy, .npz, .mat or HDF5 file")
        if form == "npy":
            return _from_npy(stream, row, most)
        if form.startswith("hdf5"):
            return _from_hdf5(stream, name, row, most, reverse=form == "hdf5-mat")
        if row is None or source.location is None:
            return _select(_unpack(stream, name, most if row is None else None), row, most)
        with _unpacking:
            whole = _unpacked(source.location, name, _version(source.location))
        return _select(whole, row, most)


def array_headers(stream: IO[bytes]) -> list[tuple[tuple[int, ...], str]]:
    """The shape of each array in a file, and the name of its number type."""
    form = array_format(stream)
    if form == "npy":
        shape, _, dtype = _npy_header(stream)
        return [(shape, dtype.name)]
    if form == "npz":
        with zipfile.ZipFile(stream) as archive:
            members = (archive.open(name) for name in archive.namelist() if name.endswith(".npy"))
            return [header for member in members for header in array_headers(member)]
    if form == "mat":
        from scipy import io

        return [(shape, type_name) for _, shape, type_name in io.whosmat(stream)]
    import h5py

    with h5py.File(stream) as file:
        return [(file[name].shape, file[name].dtype.name) for name in _hdf5_names(file)]


def _hdf5_names(file: Any) -> list[str]:
    import h5py

    paths: list[str] = []
    file.visit(paths.append)
    return [path for path in paths if isinstance(file[path], h5py.Dataset)]


def _check(shape: tuple[int, ...], dtype: np.dtype, row: int | None, most: int | None) -> None:
    if dtype.kind not in "biuf":
        raise UnreadableInputError(f"it holds {dtype.name} values, not plain numbers")
    if row is not None and not (shape and 0 <= row < shape[0]):
        raise UnreadableInputError(f"an array of shape {shape} has no row {row}")
    count = math.prod(shape if row is None else shape[1:])
    limit = most or MAX_UNPACKED_BYTES // dtype.itemsize
    if count > limit:
        raise UnreadableInputError(f"{count:,} values is over the limit of {limit:,}")
    if count == 0:
        raise UnreadableInputError("the array is empty")


def _select(values: np.ndarray, row: int | None, most: int) -> np.ndarray:
    _check(values.shape, values.dtype, row, most)
    return values if row is None else np.array(values[row])


def _choose(name: str | None, names: Collection[str]) -> str:
    if name is None and len(names) == 1:
        return next(iter(names))
    if name is None:
        raise UnreadableInputError(f"it must hold one array, and holds {sorted(names)}")
    if name not in names:
        raise UnreadableInputError(f"it has no array '{name}'. {suggestion(name, names)}")
    return name


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    return read_header(stream)


def _from_npy(stream: IO[bytes], row: int | None, most: int | None) -> np.ndarray:
    shape, by_column, dtype = _npy_header(stream)
    _check(shape, dtype, row, most)
    if row is None:
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)
    start, count, size = stream.tell(), math.prod(shape[1:]), dtype.itemsize
    if by_column:
        runs = [(start + (row + shape[0] * n) * size, size) for n in range(count)]
    else:
        runs = [(start + row * count * size, count * size)]
    data = bytearray()
    for offset, length in runs:
        stream.seek(offset)
        data += stream.read(length)
    return np.frombuffer(data, dtype).reshape(shape[1:], order="F" if by_column else "C")


def _from_hdf5(
    stream: IO[bytes], name: str | None, row: int | None, most: int, reverse: bool
) -> np.ndarray:
    """MATLAB writes its axes in `reverse`."""
    import h5py

    with h5py.File(stream) as file:
        if name is None or name not in file:
            name = _choose(name, _hdf5_names(file))
        dataset = file[name]
        _check(dataset.shape[::-1] if reverse else dataset.shape, dataset.dtype, row, most)
        index = ... if row is None else (..., row) if reverse else row
        return np.asarray(dataset[index]).T if reverse else np.asarray(dataset[index])


def _unpack(stream: IO[bytes], name: str | None, most: int | None) -> np.ndarray:
    if array_format(stream) == "npz":
        with zipfile.ZipFile(stream) as archive:
            names = [n.removesuffix(".npy") for n in archive.namelist() if n.endswith(".npy")]
            with archive.open(f"{_choose(name, names)}.npy") as member:
                return _from_npy(member, None, most)
    from scipy import io, sparse

    shapes = {variable: shape for variable, shape, _ in io.whosmat(stream)}
    name = _choose(name, shapes)
    _check(shapes[name], np.dtype(float), None, most)
    values = io.loadmat(stream, variable_names=[name])[name]
    return values.toarray() if sparse.issparse(values) else values


def _version(location: str) -> tuple[int, int] | None:
    status = None if is_url(location) else Path(location).stat()
    return status and (status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=4)
def _unpacked(location: str, name: str | None, version: Any) -> np.ndarray:
    """Unpacking once for each row would be quadratic. `version` only tells a changed file."""
    with open_source(Source(location)) as stream:
        return _unpack(stream, name, None)
