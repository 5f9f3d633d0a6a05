"""Writing a pack. It appears under its name whole, or not at all."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from trustfuse.core.files import flush
from trustfuse.core.rows import DIGEST
from trustfuse.store.packs.pack import (
    FORMAT,
    MANIFEST,
    Block,
    Pack,
    Recipe,
    file_hash,
    grouped,
    pack_name,
    row_checks,
)

CHUNK_BYTES = 8 << 20


@dataclass(frozen=True, eq=False)
class PendingRows:
    """Rows to write. Their values are asked for a chunk at a time, by position."""

    recipe: Recipe
    exact: bool
    inputs: np.ndarray
    width: int
    values: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def of_array(cls, recipe: Recipe, exact: bool, inputs: np.ndarray, values: np.ndarray) -> Self:
        return cls(recipe, exact, inputs, values.shape[1], values.__getitem__)

    @classmethod
    def of_block(cls, block: Block, rows: np.ndarray) -> Self:
        inputs = block.inputs[rows]
        return cls(block.recipe, block.exact, inputs, block.width, lambda n: block.values(rows[n]))


def write_pack(parts: Iterable[PendingRows], folder: Path, scratch: Path) -> Pack:
    """Build the pack at `scratch`, which the caller alone may use, and move it into `folder`."""
    import zarr

    blocks: dict[str, list[PendingRows]] = {}
    for part in parts:
        if len(part.inputs):
            name = f"{part.recipe.key}-{part.width}-{'exact' if part.exact else 'half'}"
            blocks.setdefault(name, []).append(part)
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        root = zarr.create_group(scratch)
        described = {n: _write_block(root.create_group(n), blocks[n]) for n in sorted(blocks)}
        files = {}
        for path in sorted(scratch.glob("*/**/*")):
            if path.is_file():
                flush(path)
                data = path.read_bytes()
                files[path.relative_to(scratch).as_posix()] = [len(data), file_hash(data)]
        root.update_attributes({"format": FORMAT, "blocks": described, "files": files})
        flush(scratch / MANIFEST)
        target = folder / pack_name((scratch / MANIFEST).read_bytes())
        folder.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            scratch.rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return Pack(target)


def remove_pack(path: Path) -> None:
    """It is renamed first, so that a crash cannot leave half a pack under its name."""
    hidden = path.parent / ".removing"
    shutil.rmtree(hidden, ignore_errors=True)
    if path.exists():
        path.rename(hidden)
        shutil.rmtree(hidden)


def _write_block(group: Any, parts: Sequence[PendingRows]) -> dict[str, Any]:
    from zarr.codecs import Crc32cCodec

    def create(name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: str) -> Any:
        # The checksum protects those who open the pack with plain zarr.
        return group.create_array(
            name,
            shape=shape,
            chunks=chunks,
            dtype=dtype,
            compressors=Crc32cCodec(),
            config={"write_empty_chunks": True},
        )

    inputs = np.concatenate([part.inputs for part in parts]).astype(DIGEST)
    starts = np.cumsum([0] + [len(part.inputs) for part in parts])
    rows, width = len(inputs), parts[0].width
    # Zarr pads the last chunk, so chunks are made as even as they can be.
    chunks = -(-rows // max(1, CHUNK_BYTES // (4 * width)))
    chunk_rows = -(-rows // chunks)

    values = create("values", (rows, width), (chunk_rows, width), "<f4")
    checks = np.empty(rows, dtype="<u8")
    for start in range(0, rows, chunk_rows):
        span = slice(start, min(start + chunk_rows, rows))
        wanted = np.arange(span.start, span.stop)
        owners = grouped(np.searchsorted(starts, wanted, side="right") - 1)
        chunk = np.concatenate([parts[n].values(wanted[at] - starts[n]) for n, at in owners])
        values[span] = chunk
        checks[span] = row_checks(inputs[span], chunk)
    create("checks", (rows,), (rows,), "<u8")[:] = checks
    digits = inputs.view(np.uint8).reshape(rows, -1)
    create("inputs", digits.shape, digits.shape, "u1")[:] = digits
    return {
        "recipe": asdict(parts[0].recipe),
        "exact": parts[0].exact,
        "rows": rows,
        "width": width,
        "chunk_rows": chunk_rows,
    }
