"""Work in progress: small packs that outlive a crash, until they are sealed into the pool."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from trustfuse.store import tracking
from trustfuse.store.merging import merge
from trustfuse.store.pack import MANIFEST, DamagedPackError, Pack, packs_in
from trustfuse.store.pool import Pool
from trustfuse.store.writing import Part, remove_pack, write_pack

FLUSH_SECONDS = 15.0
FLUSH_BYTES = 32 << 20


class StagingWriter:
    """Collects encoded rows, and saves them often enough that a crash loses little.

    A pack is written while the next one's rows arrive, so that no encoder waits for the disk.
    """

    def __init__(self, folder: Path, scratch: Path) -> None:
        self._folder, self._scratch = folder, scratch
        self._parts: list[Part] = []
        self._bytes = 0
        self._flushed = time.monotonic()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[Pack] | None = None

    def add(self, part: Part) -> None:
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
    """Oldest first, so that sealed rows keep their order. A damaged one is dropped and redone."""
    packs = []
    for path in packs_in(pool.project.staging):
        try:
            pack = Pack(path)
            pack.verify()
            packs.append(pack)
        except DamagedPackError:
            remove_pack(path)
    return sorted(packs, key=lambda pack: (pack.path / MANIFEST).stat().st_mtime_ns)


def seal(pool: Pool) -> None:
    """Move all staged rows into the pool. Safe to interrupt, and to run again."""
    pooled = pool.catalogue()
    for group, sealed in merge(pool, staged_packs(pool), lambda block: ~pooled.holds(block)):
        for pack in group:
            remove_pack(pack.path)
        if sealed:
            tracking.track(pool.project, [sealed.path])
