"""Checking the three copies of each file that DVC tracks, and repairing one from another.

The copies are in the working tree, in DVC's cache and on the remote. Nothing on the remote is
overwritten or deleted unless the caller has approved that very change.
"""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterator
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
class DvcObject:
    """One file of a DVC output, or the listing of a folder, which has no `path`."""

    oid: str
    path: Path | None

    def matches(self, md5: str | None) -> bool:
        return md5 == self.oid.removesuffix(".dir")


@dataclass(frozen=True)
class RemoteChange:
    """A repair that destroys a file on the remote."""

    output: Path
    file: DvcObject
    remote_path: str
    deletes: bool
    """Otherwise the file is overwritten with a good copy."""


@dataclass
class OutputStatus:
    """What was found of one DVC output, and what was done about it."""

    path: Path
    is_pack: bool
    damaged_in: set[str] = field(default_factory=set)
    """Where a copy was damaged or incomplete."""
    lost: bool = False
    """Some file has no good copy."""
    pushed: bool = True
    uploaded: int = 0
    """How many files the remote lacked, and was sent."""
    unapproved: list[RemoteChange] = field(default_factory=list)
    applied: list[RemoteChange] = field(default_factory=list)


@dataclass(frozen=True)
class IntegrityReport:
    outputs: list[OutputStatus]
    has_remote: bool
    remote_is_empty: bool


def check_outputs(project: Project, *, remote: bool, repair: bool) -> IntegrityReport:
    """With `repair`, replaces damaged local copies and uploads what a pushed output lacks."""
    with _outputs(project, remote) as (copies, outputs):
        report = IntegrityReport([], copies.has_remote, copies.remote_is_empty)
        for path, oid in outputs.items():
            status = OutputStatus(path, is_pack=path.parent == project.pool)
            report.outputs.append(_OutputChecker(copies, status, repair).check(oid))
        return report


def apply_remote_changes(
    project: Project, approved: Collection[RemoteChange]
) -> list[RemoteChange]:
    """Returns those that were made. Each is checked again: a teammate may have been quicker."""
    applied = []
    with _outputs(project, with_remote=True) as (copies, outputs):
        for path in sorted({change.output for change in approved}):
            status = OutputStatus(path, is_pack=path.parent == project.pool)
            applied += _OutputChecker(copies, status, True, approved).check(outputs[path]).applied
    return applied


def local_md5(path: Path | None) -> str | None:
    if path is None or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def copy_over(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


class FileCopies:
    """A file's copies in DVC's cache and on the default remote."""

    def __init__(self, repo: Any, with_remote: bool) -> None:
        self._cache = repo.cache.local
        configured = with_remote and repo.config["core"].get("remote")
        self._remote: Any = repo.cloud.get_remote_odb() if configured else None
        self._download = Path(repo.tmp_dir) / "trustfuse-download"

    @property
    def has_remote(self) -> bool:
        return self._remote is not None

    @property
    def remote_is_empty(self) -> bool:
        """As an unmounted disk or a misspelt bucket looks."""
        return self.has_remote and not self._exists(self._remote.path)

    def cached(self, file: DvcObject) -> Path:
        return Path(self._cache.oid_to_path(file.oid))

    def remote_path(self, file: DvcObject) -> str:
        return self._remote.oid_to_path(file.oid)

    def on_remote(self, file: DvcObject) -> bool:
        return self.has_remote and self._exists(self.remote_path(file))

    def downloaded(self, file: DvcObject) -> Path | None:
        """The remote's copy, in a scratch file that the next call replaces."""
        if not self.on_remote(file):
            return None
        self._download.unlink(missing_ok=True)
        self._remote.fs.get_file(self.remote_path(file), str(self._download))
        return self._download

    def upload(self, source: Path, file: DvcObject) -> None:
        target = self.remote_path(file)
        self._remote.fs.makedirs(self._remote.fs.parent(target), exist_ok=True)
        self._remote.fs.put_file(str(source), target)

    def remove_from_remote(self, file: DvcObject) -> None:
        self._remote.fs.remove(self.remote_path(file))

    def close(self) -> None:
        self._download.unlink(missing_ok=True)

    def _exists(self, path: str) -> bool:
        """fsspec's own `exists` answers no to a refusal or an outage as well."""
        try:
            self._remote.fs.info(path)
        except FileNotFoundError:
            return False
        return True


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


@dataclass
class _OutputChecker:
    copies: FileCopies
    status: OutputStatus
    repair: bool
    approved: Collection[RemoteChange] = ()

    def check(self, oid: str) -> OutputStatus:
        status, is_folder = self.status, oid.endswith(".dir")
        top = DvcObject(oid, None if is_folder else status.path)
        status.pushed = self.copies.on_remote(top)
        good = self._check_file(top)
        if is_folder and good:
            for member in list(_files_listed(good, status.path)):
                self._check_file(member)
            # `dvc push` takes a folder's listing on the remote as proof that its files are there.
            if self.repair and status.pushed and status.lost and REMOTE in status.damaged_in:
                self._change_remote(top, None)
        return status

    def _check_file(self, file: DvcObject) -> Path | None:
        """Returns a good copy, if there is one."""
        status = self.status
        paths = {
            "DVC's cache": self.copies.cached(file),
            "the working tree": file.path,
            REMOTE: self.copies.downloaded(file),
        }
        in_cache, in_tree, on_remote = md5s = [local_md5(path) for path in paths.values()]
        good = next((p for p, m in zip(paths.values(), md5s, strict=True) if file.matches(m)), None)
        # A stage's output may differ because the stage was run by hand; a pack never may.
        tree_must_match = status.is_pack or (in_tree is not None and in_tree == in_cache)
        must_match = (
            in_cache is not None,
            file.path is not None and tree_must_match and status.path.exists(),
            status.pushed or on_remote is not None,
        )
        status.lost |= good is None
        for (place, path), md5, required in zip(paths.items(), md5s, must_match, strict=True):
            if required and not file.matches(md5):
                status.damaged_in.add(place)
                if self.repair:
                    self._replace(file, place, path, good)
        return good

    def _replace(self, file: DvcObject, place: str, bad: Path | None, good: Path | None) -> None:
        """With no good copy the bad one is removed, so that a later push or pull replaces it."""
        if bad is None:  # The remote lacks it.
            if good:
                self.copies.upload(good, file)
                self.status.uploaded += 1
        elif place == REMOTE:
            self._change_remote(file, good)
        elif good:
            copy_over(good, bad)
        else:
            bad.unlink(missing_ok=True)

    def _change_remote(self, file: DvcObject, good: Path | None) -> None:
        change = RemoteChange(self.status.path, file, self.copies.remote_path(file), good is None)
        if change not in self.approved:
            self.status.unapproved.append(change)
            return
        self.copies.remove_from_remote(file)
        if good:
            self.copies.upload(good, file)
        self.status.applied.append(change)


def _files_listed(listing: Path, folder: Path) -> Iterator[DvcObject]:
    for entry in json.loads(listing.read_bytes()):
        path = folder / entry["relpath"]
        if path.resolve().is_relative_to(folder.resolve()):
            yield DvcObject(entry["md5"], path)
