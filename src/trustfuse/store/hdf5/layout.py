"""What the writer and the reader of the HDF5 file agree on."""

import json
from collections.abc import Iterator

import h5py
import numpy as np
import xxhash

from trustfuse.store.packs.writing import CHUNK_BYTES

FORMAT = 1
RESTORE = "restore"


def row_slices(dataset: h5py.Dataset) -> Iterator[slice]:
    """Slices of rows that are small enough to hold in memory."""
    row_bytes = dataset.dtype.itemsize * int(np.prod(dataset.shape[1:]))
    step = max(1, CHUNK_BYTES // max(1, row_bytes))
    return (slice(start, start + step) for start in range(0, len(dataset), step))


def content_digest(file: h5py.File) -> str:
    """Covers every name, attribute and value, which HDF5's own checksums do not."""
    digest = xxhash.xxh3_128()

    def add(name: str, item: h5py.Group | h5py.Dataset) -> None:
        attributes = {key: str(value) for key, value in item.attrs.items() if key != "digest"}
        digest.update(json.dumps([name, attributes], sort_keys=True).encode())
        if isinstance(item, h5py.Dataset):
            for span in row_slices(item):
                rows = item[span]
                digest.update(b"\0".join(rows) if rows.dtype == object else rows.tobytes())

    add("/", file)
    file.visititems(add)
    return digest.hexdigest()
