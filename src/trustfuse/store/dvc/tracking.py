"""A pack's `.dvc` pointer: making it, following it and removing it."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from trustfuse.core.errors import UserError
from trustfuse.core.project import Project
from trustfuse.store.packs.pack import SUFFIX
from trustfuse.store.packs.writing import remove_pack


def pointer(pack: Path) -> Path:
    return pack.with_name(f"{pack.name}.dvc")


def tracked_packs(project: Project) -> list[Path]:
    return [path.with_suffix("") for path in sorted(project.pool.glob(f"*{SUFFIX}.dvc"))]


@contextmanager
def dvc_repo(project: Project) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.rwlock import RWLockFileCorruptedError

    try:
        # As `dvc --wait-for-lock`: another DVC process must not make a long extraction fail.
        with Repo(str(project.root), _wait_for_lock=True) as repo:
            yield repo
    except RWLockFileCorruptedError as error:
        raise UserError(f"DVC: {error}. Run `trustfuse cache recover`, then this again.") from error
    except DvcException as error:
        raise UserError(f"DVC: {error}") from error


def git(project: Project, *arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=project.root, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"`git {arguments[0]}` failed: {done.stderr.strip()}")
    return done.stdout


def track(project: Project, packs: Sequence[Path]) -> None:
    """Put each pack in DVC's cache, with a pointer that git has staged."""
    new = [pack for pack in packs if not pointer(pack).exists()]
    try:
        if packs:
            with dvc_repo(project) as repo:
                # DVC's own staging would leave git's index locked if it were killed.
                repo.scm_context.autostage, repo.scm_context.quiet = False, True
                repo.add([str(pack) for pack in packs], relink=False)
    except BaseException:
        for pack in new:
            pointer(pack).unlink(missing_ok=True)
        raise
    stage_in_git(project, "extract/pool/*.dvc")


def stage_in_git(project: Project, *patterns: str | Path) -> None:
    """So that `git commit --all` takes a file that teammates need, even in an ignored folder."""
    if untracked := git(project, "ls-files", "--others", "-z", "--", *map(str, patterns)):
        git(project, "add", "--force", "--", *untracked.rstrip("\0").split("\0"))


def recorded_md5(project: Project, output: Path) -> str | None:
    """What `dvc.lock` says of a stage's output."""
    lock_file, name = project.root / "dvc.lock", output.relative_to(project.root).as_posix()
    try:
        lock = YAML(typ="safe").load(lock_file) if lock_file.exists() else None
    except YAMLError:
        raise UserError(
            "dvc.lock is not valid YAML. After a merge, keep either side of it; otherwise run "
            "`git checkout HEAD -- dvc.lock`."
        ) from None
    stages = (lock or {}).get("stages", {}).values()
    outs = [out for stage in stages for out in stage.get("outs", [])]
    return next((out.get("md5") for out in outs if out["path"] == name), None)


def remove(project: Project, pack: Path) -> None:
    """Remove a pack from the working tree. DVC's cache and the remote keep their copies."""
    remove_pointer(project, pack)
    remove_pack(pack)


def remove_pointer(project: Project, pack: Path) -> None:
    git(project, "rm", "--cached", "-qf", "--ignore-unmatch", "--", str(pointer(pack)))
    pointer(pack).unlink(missing_ok=True)


def pull(project: Project, packs: Sequence[Path]) -> str | None:
    """Bring packs from DVC's cache or the remote. Returns why that failed, if it did."""
    try:
        with dvc_repo(project) as repo:
            targets = [str(pointer(pack)) for pack in packs]
            try:
                repo.checkout(targets, force=True)
            except Exception:  # Not in the cache yet.
                repo.pull(targets, force=True)
    except Exception as error:  # Each kind of remote raises types of its own.
        return str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
    return None
