"""The project's packs: those in `extract/pool`, and those that its pointers name."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from trustfuse.core.errors import UserError
from trustfuse.core.files import write_text
from trustfuse.core.project import Project
from trustfuse.store.dvc import tracking
from trustfuse.store.packs.catalogue import Catalogue
from trustfuse.store.packs.pack import REPAIR, DamagedPackError, Pack, packs_in
from trustfuse.store.packs.writing import remove_pack


@contextmanager
def locked(lock_file: Path) -> Iterator[None]:
    """Hold a lock, which the system frees if this process dies. It may be taken again inside."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Waiting for another trustfuse run in this project...", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Pool:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.lock_file = project.local / "pool.lock"
        self.scratch = project.staging / ".pool"
        """Where the holder of the lock builds a pack."""
        self._pulling = project.local / "pulling"
        self._pull_failure: str | None = None

    def catalogue(self) -> Catalogue:
        if self._pulling.exists():
            self.fetch()
        return Catalogue(Pack(path) for path in packs_in(self.project.pool))

    def missing_packs(self) -> list[Path]:
        return [pack for pack in tracking.tracked_packs(self.project) if not pack.exists()]

    def fetch(self) -> None:
        """Pull the packs that have a pointer but are not here, as far as that is possible."""
        if not (self.missing_packs() or self._pulling.exists()):
            return
        with locked(self.lock_file):
            self._discard_half_pulled()
            if wanted := self.missing_packs():
                write_text(self._pulling, "\n".join(pack.name for pack in wanted))
                self._pull_failure = tracking.pull(self.project, wanted)
                if self._pull_failure:
                    self._discard_half_pulled()
                self._pulling.unlink(missing_ok=True)

    def require_every_pack(self) -> None:
        """Rows that seem to be missing may lie in a pack that could not be pulled."""
        if missing := self.missing_packs():
            raise UserError(
                f"The pack {', '.join(pack.name for pack in missing)} could not be pulled "
                f"({self._pull_failure}). Check that the remote is within reach, and that whoever "
                f"made the pack has run `dvc push`. If so, the remote's copy is damaged. {REPAIR}"
            )

    def _discard_half_pulled(self) -> None:
        for name in self._pulling.read_text().split() if self._pulling.exists() else []:
            try:
                Pack(self.project.pool / name)
            except DamagedPackError:
                remove_pack(self.project.pool / name)
        self._pulling.unlink(missing_ok=True)
