"""Reading a pack: an immutable Zarr group, named after its manifest, which hashes every file.

The hash check is `Pack.read_verified`, through which every file of a pack is read.

A row's key is its recipe and its input's digest. Its "check" is a checksum of its stored values,
by which an index refers to it.
"""

import json
import mmap
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trustfuse.core.errors import UserError
from trustfuse.core.hashing import digest_bytes, digest_json
from trustfuse.core.parallel import processors
from trustfuse.core.rows import DIGEST

NO_ROW = np.uint64(0)
"""The check of a row that has no values."""
FORMAT = 1
MANIFEST = "zarr.json"
SUFFIX = ".zarr"
REPAIR = "Run `trustfuse cache repair`, then run this again."


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything but the input that decides a row's values: never a path, label or device."""

    encoder: dict[str, Any]
    """Its type, version and options, and the digest of its weights."""
    corruption: dict[str, Any] | None = None
    """Its name, version, severity and seed."""

    @cached_property
    def key(self) -> str:
        return digest_json(asdict(self))


class DamagedPackError(UserError):
    def __init__(self, pack: Path, fault: str) -> None:
        super().__init__(f"The pack {pack.name} is damaged: {fault}. {REPAIR}")


def pack_name(manifest: bytes) -> str:
    return digest_bytes(manifest) + SUFFIX


def packs_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{SUFFIX}"))


def file_hash(data: bytes | mmap.mmap) -> str:
    return xxhash.xxh3_128_hexdigest(data)


class Pack:
    """Opening checks the manifest's hash and each file's size; reading checks a file's hash."""

    def __init__(self, path: Path) -> None:
        self.path = path
        manifest = (path / MANIFEST).read_bytes() if (path / MANIFEST).is_file() else b""
        if pack_name(manifest) != path.name:
            raise DamagedPackError(path, f"{MANIFEST} is missing or changed")
        attributes = json.loads(manifest)["attributes"]
        if attributes["format"] > FORMAT:
            raise UserError(f"The pack {path.name} needs a newer trustfuse. Upgrade it.")
        self._files: dict[str, tuple[int, str]] = attributes["files"]
        self._verified: set[str] = set()
        self.blocks = [
            Block(self, name, **{**block, "recipe": Recipe(**block["recipe"])})
            for name, block in attributes["blocks"].items()
        ]
        for name, (size, _) in self._files.items():
            if not (path / name).is_file():
                raise DamagedPackError(path, f"{name} is missing")
            if (actual := (path / name).stat().st_size) != size:
                raise DamagedPackError(path, f"{name} has {actual} bytes instead of {size}")
        self.verify(MANIFEST)

    @property
    def size(self) -> int:
        return sum(size for size, _ in self._files.values())

    def read_verified(self, name: str) -> mmap.mmap:
        """A file's bytes, once they have been found to match their hash in the manifest."""
        with (self.path / name).open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if name not in self._verified and file_hash(data) != self._files[name][1]:
            raise DamagedPackError(self.path, f"{name} does not match its hash")
        self._verified.add(name)
        return data

    def verify(self, suffix: str = "") -> None:
        """Check the hash of every file, or of those whose names end in `suffix`."""
        for name in self._files:
            if name.endswith(suffix):
                self.read_verified(name)


@dataclass(frozen=True, eq=False)
class Block:
    """A pack's rows of one recipe and precision."""

    pack: Pack
    name: str
    recipe: Recipe
    exact: bool
    rows: int
    width: int
    chunk_rows: int

    @cached_property
    def inputs(self) -> np.ndarray:
        data = self.pack.read_verified(f"{self.name}/inputs/c/0/0")
        return np.frombuffer(data, DIGEST, self.rows).copy()

    @cached_property
    def checks(self) -> np.ndarray:
        data = self.pack.read_verified(f"{self.name}/checks/c/0")
        return np.frombuffer(data, "<u8", self.rows).copy()

    def values(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), self.width), dtype=np.float32)
        self.read_into(out, np.arange(len(rows)), rows)
        return out

    def read_into(self, out: np.ndarray, positions: np.ndarray, rows: np.ndarray) -> None:
        """`out[positions] = values[rows]`. Each thread verifies a chunk and then copies it."""

        def copy(group: tuple[int, np.ndarray]) -> None:
            number, chosen = group
            within, targets = rows[chosen] % self.chunk_rows, positions[chosen]
            data = self.pack.read_verified(f"{self.name}/values/c/{number}/0")
            chunk = np.ndarray((self.chunk_rows, self.width), "<f4", data)
            if (np.diff(targets) == 1).all():
                # Copies once, where indexing and then assigning would copy twice.
                chunk.take(within, 0, out[targets[0] : targets[-1] + 1], mode="clip")
            else:
                out[targets] = chunk[within]

        list(_read_threads(os.getpid()).map(copy, grouped(rows // self.chunk_rows)))


def row_checks(inputs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """One uint64 a row. Seeding by the input ties the values to it."""
    rows = np.ascontiguousarray(values, dtype="<f4")
    checks = (
        xxhash.xxh3_64_intdigest(row, seed=int(digest[:16], 16)) or 1
        for digest, row in zip(inputs.tolist(), rows, strict=True)
    )
    return np.fromiter(checks, dtype="<u8", count=len(rows))


@cache
def _read_threads(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child would wait for ever on its parent's threads."""
    return ThreadPoolExecutor(min(processors(), 8))


def grouped(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct label with its positions, in rising order."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)
