"""Work in progress: small packs that outlive a crash, and merging them into the pool's."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from trustfuse.store.dvc import tracking
from trustfuse.store.packs.pack import MANIFEST, Block, DamagedPackError, Pack, packs_in
from trustfuse.store.packs.pool import Pool
from trustfuse.store.packs.writing import PendingRows, remove_pack, write_pack

PACK_BYTES = 2 << 30
"""Bounds the spare disk that a merge needs, and what one lost pack can cost."""
FLUSH_SECONDS = 15.0
FLUSH_BYTES = 32 << 20


def merge(
    pool: Pool, packs: Sequence[Pack], wanted: Callable[[Block], np.ndarray]
) -> Iterator[tuple[list[Pack], Pack | None]]:
    """Copy the rows that `wanted` marks into new packs in the pool, each distinct row once.

    Yields each group of old packs with the one that replaces it; the caller removes the old.
    """
    for group in _groups(packs):
        blocks = [block for pack in group for block in pack.blocks]
        checks = np.concatenate([block.checks for block in blocks])
        first = np.zeros(len(checks), dtype=bool)
        # A check covers the input and the values but not the recipe, so the name is mixed in.
        names = np.unique([block.name for block in blocks], return_inverse=True)[1]
        sizes = [block.rows for block in blocks]
        first[np.unique(checks + np.repeat(names, sizes).astype("<u8"), return_index=True)[1]] = 1
        parts = [
            PendingRows.of_block(block, np.flatnonzero(new & wanted(block)))
            for block, new in zip(blocks, np.split(first, np.cumsum(sizes)[:-1]), strict=True)
        ]
        kept = any(len(part.inputs) for part in parts)
        yield group, write_pack(parts, pool.project.pool, pool.scratch) if kept else None


def _groups(packs: Sequence[Pack]) -> Iterator[list[Pack]]:
    group: list[Pack] = []
    size = 0
    for pack in packs:
        if group and size + pack.size > PACK_BYTES:
            yield group
            group, size = [], 0
        group.append(pack)
        size += pack.size
    if group:
        yield group


class StagingWriter:
    """Collects encoded rows, and saves them often enough that a crash loses little.

    A pack is written while the next one's rows arrive, so that no encoder waits for the disk.
    """

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._parts: list[PendingRows] = []
        self._bytes = 0
        self._flushed = time.monotonic()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[Pack] | None = None

    def add(self, part: PendingRows) -> None:
        self._parts.append(part)
        self._bytes += 4 * part.width * len(part.inputs)
        if self._bytes >= FLUSH_BYTES or time.monotonic() - self._flushed >= FLUSH_SECONDS:
            self._start_writing()

    def flush(self) -> None:
        """Returns once every row is on disk."""
        self._start_writing()
        self._wait()

    def _start_writing(self) -> None:
        self._wait()
        parts, self._parts, self._bytes = self._parts, [], 0
        if parts:
            self._writing = self._writer.submit(write_pack, parts, self._folder, self._scratch)
        self._flushed = time.monotonic()

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


def staged_packs(pool: Pool) -> list[Pack]:
    """Oldest first, so that merged rows keep their order. A damaged one is dropped and redone."""
    packs = []
    for path in packs_in(pool.project.staging):
        try:
            pack = Pack(path)
            pack.verify()
            packs.append(pack)
        except DamagedPackError:
            remove_pack(path)
    return sorted(packs, key=lambda pack: (pack.path / MANIFEST).stat().st_mtime_ns)


def move_staged_to_pool(pool: Pool) -> None:
    """Move all staged rows into the pool. Safe to interrupt, and to run again."""
    pooled = pool.catalogue()
    for group, merged in merge(pool, staged_packs(pool), lambda block: ~pooled.contains(block)):
        for pack in group:
            remove_pack(pack.path)
        if merged:
            tracking.track(pool.project, [merged.path])
