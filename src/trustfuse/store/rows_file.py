"""Rows as a Parquet file that carries its own digest. Prepared rows and indexes both use it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from trustfuse.core.errors import UserError
from trustfuse.core.files import replacing
from trustfuse.core.rows import DIGEST, Rows, Task
from trustfuse.store.packs.pack import REPAIR

FORMAT = 1


@dataclass(frozen=True, eq=False)
class RowsFile:
    rows: Rows
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Further numeric columns, one value a row."""
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        rows = self.rows
        arrays = {
            "id": _strings(rows.ids),
            "split": _strings(rows.splits),
            "group": _plain(rows.groups.astype("<i8")),
            "target": _plain(rows.targets.astype("i1" if rows.task.multilabel else "<i8")),
            **{f"input:{name}": _plain(rows.inputs[name].astype(DIGEST)) for name in rows.inputs},
            **{name: _plain(column) for name, column in self.columns.items()},
        }
        header = json.dumps(
            {
                "format": FORMAT,
                "classes": rows.task.classes,
                "multilabel": rows.task.multilabel,
                "modalities": dict(rows.modalities),
                "columns": {name: column.dtype.str for name, column in self.columns.items()},
                "attributes": dict(self.attributes),
            }
        )
        metadata = {"trustfuse": header, "digest": self._digest(header)}
        with replacing(path) as scratch:
            pq.write_table(pa.table(arrays, metadata=metadata), scratch, compression="zstd")

    @classmethod
    def read(cls, path: Path, stream: BinaryIO | None = None) -> Self:
        """Read the file at `path`, or a `stream` that stands for it."""
        if stream is None and not path.is_file():
            raise UserError(
                f"{path.name} has not been made yet. Run `dvc repro`, or `dvc pull` if a teammate "
                "has pushed it."
            )
        try:
            table = pq.ParquetFile(stream or path).read()
            header = table.schema.metadata[b"trustfuse"].decode()
            if json.loads(header)["format"] > FORMAT:
                raise UserError(f"{path.name} needs a newer trustfuse. Upgrade it.")
            found = cls._of_table(table, json.loads(header))
            if found._digest(header).encode() == table.schema.metadata[b"digest"]:
                return found
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            pass
        raise UserError(f"{path.name} is damaged. {REPAIR}")

    @classmethod
    def _of_table(cls, table: pa.Table, header: dict[str, Any]) -> Self:
        task = Task(tuple(header["classes"]), header["multilabel"])
        targets = _array(table["target"], "i1" if task.multilabel else "<i8")
        rows = Rows(
            task=task,
            modalities=header["modalities"],
            ids=np.array(table["id"].to_pylist(), dtype=object),
            groups=_array(table["group"], "<i8"),
            splits=_few_strings(table["split"]),
            targets=targets.reshape(-1, len(task.classes)) if task.multilabel else targets,
            inputs={name: _array(table[f"input:{name}"], DIGEST) for name in header["modalities"]},
        )
        columns = {name: _array(table[name], dtype) for name, dtype in header["columns"].items()}
        return cls(rows, columns, header["attributes"])

    def _digest(self, header: str) -> str:
        rows = self.rows
        digest = xxhash.xxh3_128(header.encode())
        digest.update("\0".join([*rows.ids.tolist(), *rows.splits.tolist()]).encode())
        targets = rows.targets.astype("i1" if rows.task.multilabel else "<i8")
        inputs = [digests.astype(DIGEST) for digests in rows.inputs.values()]
        for array in (rows.groups.astype("<i8"), targets, *inputs, *self.columns.values()):
            digest.update(array.tobytes())
        return digest.hexdigest()


# Arrow's own conversions to and from numpy import pandas, which would add to every stage's start.


def _plain(array: np.ndarray) -> pa.Array:
    whole_row = array.dtype.kind in "Sb" or array.ndim > 1
    width = array.itemsize * int(np.prod(array.shape[1:]))
    kind = pa.binary(width) if whole_row else pa.from_numpy_dtype(array.dtype)
    return pa.Array.from_buffers(kind, len(array), [None, pa.py_buffer(array.tobytes())])


def _strings(array: np.ndarray) -> pa.Array:
    encoded = [text.encode() for text in array.tolist()]
    offsets = np.cumsum([0, *map(len, encoded)], dtype="<i8")
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def _few_strings(column: pa.ChunkedArray) -> np.ndarray:
    coded = column.combine_chunks().dictionary_encode()
    codes = _array(pa.chunked_array([coded.indices]), "<i4")
    return np.array(coded.dictionary.to_pylist(), dtype=str)[codes]


def _array(column: pa.ChunkedArray, dtype: Any) -> np.ndarray:
    width = column.type.byte_width
    pieces = [
        np.frombuffer(chunk.buffers()[1], "u1", len(chunk) * width, chunk.offset * width)
        for chunk in column.chunks
        if len(chunk)
    ]
    return np.concatenate([np.empty(0, "u1"), *pieces]).view(dtype)
