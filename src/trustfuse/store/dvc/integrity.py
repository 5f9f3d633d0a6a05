"""Checking the three copies of each file that DVC tracks, and mending one from another.

The copies are in the working tree, in DVC's cache and on the remote.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trustfuse.core.errors import UserError
from trustfuse.core.files import replacing
from trustfuse.core.project import Project
from trustfuse.store.dvc.tracking import dvc_repo

REMOTE = "the remote"


@dataclass(frozen=True)
class Tracked:
    """One file of a DVC output, or the listing of a folder, which has no `path`."""

    oid: str
    path: Path | None

    def matches(self, md5: str | None) -> bool:
        return md5 == self.oid.removesuffix(".dir")


def local_md5(path: Path | None) -> str | None:
    if path is None or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


class FileCopies:
    def __init__(self, repo: Any, with_remote: bool) -> None:
        self._cache = repo.cache.local
        configured = with_remote and repo.config["core"].get("remote")
        self._remote = repo.cloud.get_remote_odb() if configured else None
        self._download = Path(repo.tmp_dir) / "trustfuse-download"

    @property
    def has_remote(self) -> bool:
        return self._remote is not None

    def cached(self, file: Tracked) -> Path:
        return Path(self._cache.oid_to_path(file.oid))

    def downloaded(self, file: Tracked) -> Path | None:
        """The remote's copy, in a scratch file that the next call replaces."""
        if not self.on_remote(file):
            return None
        assert self._remote is not None
        self._download.unlink(missing_ok=True)
        self._remote.fs.get_file(self._remote.oid_to_path(file.oid), str(self._download))
        return self._download

    def on_remote(self, file: Tracked) -> bool:
        return self._remote is not None and self._exists(self._remote.oid_to_path(file.oid))

    @property
    def remote_is_blank(self) -> bool:
        """As an unmounted disk or a misspelt bucket looks."""
        return self._remote is not None and not self._exists(self._remote.path)

    def _exists(self, path: str) -> bool:
        """fsspec's own `exists` answers no to a refusal or an outage as well."""
        assert self._remote is not None
        try:
            self._remote.fs.info(path)
        except FileNotFoundError:
            return False
        return True

    def upload(self, source: Path, file: Tracked) -> None:
        assert self._remote is not None
        self.remove_from_remote(file)
        target = self._remote.oid_to_path(file.oid)
        self._remote.fs.makedirs(self._remote.fs.parent(target), exist_ok=True)
        self._remote.fs.put_file(str(source), target)

    def remove_from_remote(self, file: Tracked) -> None:
        if self._remote is not None and self.on_remote(file):
            self._remote.fs.remove(self._remote.oid_to_path(file.oid))

    def members(self, listing: Path, folder: Path) -> Iterator[Tracked]:
        for entry in json.loads(listing.read_bytes()):
            path = folder / entry["relpath"]
            if path.resolve().is_relative_to(folder.resolve()):
                yield Tracked(entry["md5"], path)

    def close(self) -> None:
        self._download.unlink(missing_ok=True)


def copy_over(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


@dataclass
class FileCheck:
    """The state of one DVC output."""

    path: Path
    is_pack: bool
    places: set[str] = field(default_factory=set)
    """Where a copy is damaged or incomplete."""
    lost: bool = False
    """Some file has no good copy."""
    pushed: bool = True


@dataclass(frozen=True)
class IntegrityReport:
    findings: list[FileCheck]
    has_remote: bool
    remote_is_blank: bool


@contextmanager
def _outputs(project: Project, with_remote: bool) -> Iterator[tuple[FileCopies, dict[Path, str]]]:
    try:
        with dvc_repo(project) as repo, closing(FileCopies(repo, with_remote)) as copies:
            outs = [out for out in repo.index.outs if out.use_cache and out.hash_info]
            yield copies, {Path(out.fs_path): out.hash_info.value for out in outs}
    except UserError:
        raise
    except Exception as error:  # Each kind of remote raises types of its own.
        raise UserError(f"The cache or the remote could not be checked: {error!r}") from error


def examine(project: Project, with_remote: bool, mend: bool) -> IntegrityReport:
    with _outputs(project, with_remote) as (copies, outputs):
        health = IntegrityReport([], copies.has_remote, copies.remote_is_blank)
        for path, oid in outputs.items():
            health.findings.append(FileCheck(path, is_pack=path.parent == project.pool))
            _Examination(copies, health.findings[-1], mend).output(oid)
        return health


@dataclass
class _Examination:
    copies: FileCopies
    finding: FileCheck
    mend: bool

    def output(self, oid: str) -> None:
        path = self.finding.path
        self.finding.pushed = pushed = self.copies.on_remote(Tracked(oid, None))
        if not oid.endswith(".dir"):
            self._file(Tracked(oid, path), pushed)
            return
        # DVC takes a folder's listing on the remote as proof that all its files are there.
        listing = Tracked(oid, None)
        if good := self._file(listing, pushed):
            for member in list(self.copies.members(good, path)):
                self._file(member, pushed)
        if self.mend and self.finding.lost and REMOTE in self.finding.places:
            self.copies.remove_from_remote(listing)

    def _file(self, file: Tracked, pushed: bool) -> Path | None:
        """Returns a good copy, if there is one."""
        paths = {
            "DVC's cache": self.copies.cached(file),
            "the working tree": file.path,
            REMOTE: self.copies.downloaded(file),
        }
        in_cache, in_tree, on_remote = md5s = [local_md5(path) for path in paths.values()]
        good = next((p for p, m in zip(paths.values(), md5s, strict=True) if file.matches(m)), None)
        # A stage's output may differ because the stage was run by hand; a pack never may.
        owed_in_tree = self.finding.is_pack or (in_tree is not None and in_tree == in_cache)
        expected = (
            in_cache is not None,
            file.path is not None and owed_in_tree and self.finding.path.exists(),
            pushed or on_remote is not None,
        )
        self.finding.lost |= good is None
        for (place, path), md5, owed in zip(paths.items(), md5s, expected, strict=True):
            if owed and not file.matches(md5):
                self.finding.places.add(place)
                if self.mend:
                    self._replace(file, None if place == REMOTE else path, good)
        return good

    def _replace(self, file: Tracked, local: Path | None, good: Path | None) -> None:
        """With no good copy the bad one is removed, so that a later push or pull replaces it."""
        if local is None and good:
            self.copies.upload(good, file)
        elif local is None:
            self.copies.remove_from_remote(file)
        elif good:
            copy_over(good, local)
        else:
            local.unlink(missing_ok=True)
