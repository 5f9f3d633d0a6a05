"""Repairing DVC's own files: the packs' `.dvc` pointers, and its list of read and write locks.

DVC empties such a file and then writes it, so a kill can leave it empty or cut short. A merge can
also leave conflict markers in a pointer. DVC then stops, or passes over the pack without a word.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from trustfuse.core.errors import UserError
from trustfuse.core.files import write_text
from trustfuse.core.project import Project
from trustfuse.store.dvc import tracking
from trustfuse.store.dvc.tracking import dvc_repo, git, pointer
from trustfuse.store.packs.pack import DamagedPackError, Pack
from trustfuse.store.packs.pool import Pool, locked


def recover(project: Project) -> list[str]:
    """Returns a sentence for each repair. With nothing to repair, it takes no lock."""
    return [*_remove_damaged_lock_list(project), *_repair_pointers(project)]


def damaged_pointers(project: Project) -> list[Path]:
    """The packs whose pointer does not give their name and hash."""
    return [
        pack
        for pack in tracking.tracked_packs(project)
        if not _describes(pointer(pack).read_text("utf-8", "replace"), pack)
    ]


def _remove_damaged_lock_list(project: Project) -> list[str]:
    path = project.root / ".dvc" / "tmp" / "rwlock"
    if not _is_damaged_json(path):
        return []
    from dvc.lock import make_lock

    # The file is also empty while a live DVC process rewrites it, which it does under this lock.
    with dvc_repo(project) as repo:
        hardlink = repo.config["core"].get("hardlink_lock", False)
        with make_lock(f"{path}.lock", tmp_dir=str(path.parent), hardlink_lock=hardlink):
            if not _is_damaged_json(path):
                return []
            path.unlink()
    return ["Removed .dvc/tmp/rwlock, which a DVC process left unfinished."]


def _is_damaged_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except FileNotFoundError:
        return False
    except ValueError:
        return True
    return False


def _repair_pointers(project: Project) -> list[str]:
    if not damaged_pointers(project):
        return []
    done, to_track = [], []
    # Pointers are written under this lock, so one that is still damaged inside it is abandoned.
    with locked(Pool(project).lock_file):
        for pack in damaged_pointers(project):
            path = pointer(pack)
            if text := next((t for t in _git_versions(project, path) if _describes(t, pack)), None):
                write_text(path, text)
                git(project, "add", "--force", "--", str(path))
                done.append(f"Restored the damaged pointer {path.name} from git.")
                continue
            tracking.remove_pointer(project, pack)
            try:
                Pack(pack).verify()
                to_track.append(pack)
                done.append(f"Wrote the damaged pointer {path.name} again from its pack.")
            except DamagedPackError:
                done.append(
                    f"Removed the damaged pointer {path.name}: git has no good version of it, and "
                    "its pack is missing or damaged."
                )
        # DVC reads every pointer before it adds one.
        tracking.track(project, to_track)
    return done


def _describes(text: str, pack: Path) -> bool:
    try:
        (out,) = YAML(typ="safe").load(text)["outs"]
        # For a remote with cloud versioning, DVC lists the files in place of the folder's hash.
        hashed = "files" in out or re.fullmatch(r"[0-9a-f]{32}\.dir", out["md5"])
        return bool(hashed) and out["path"] == pack.name
    except (YAMLError, KeyError, TypeError, ValueError):
        return False


def _git_versions(project: Project, path: Path) -> Iterator[str]:
    """The staged one, each side of a conflict, then the committed ones from the newest.

    A pack is named after its content, so every good version describes the same files.
    """
    name = path.relative_to(project.root).as_posix()
    commits = git(project, "log", "--all", "--full-history", "--format=%H", "--", name).split()
    for revision in (":0", ":2", ":3", *commits):
        with suppress(UserError, UnicodeDecodeError):
            yield git(project, "show", f"{revision}:./{name}")
