"""Packs without a pointer: left by another branch, a stash, an experiment or a teammate's pruning.

Their rows may be used, so that nothing is encoded twice. Once an index relies on one it must get a
pointer, or no push would carry it. The others get none, or pruning would never stick.
"""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from trustfuse.core.project import Project
from trustfuse.store.dvc import tracking
from trustfuse.store.index import Index
from trustfuse.store.packs.catalogue import Catalogue, positions
from trustfuse.store.packs.pack import Pack, packs_in
from trustfuse.store.packs.pool import Pool, locked


def untracked_packs_in_use(project: Project, indexes: Iterable[Index]) -> list[Pack]:
    """The packs without a pointer that hold an indexed row which no other pack has."""
    pool = Pool(project)
    pool.fetch()
    packs = pool.catalogue().packs
    tracked = [pack for pack in packs if tracking.pointer(pack.path).exists()]
    used: dict[str, list[np.ndarray]] = {}
    for index in indexes if len(tracked) < len(packs) else ():
        for variant, checks in index.checks.items():
            used.setdefault(variant.recipe, []).append(checks)

    needed: list[Pack] = []
    for pack in packs:
        others = Catalogue([*tracked, *needed])
        for block in pack.blocks if pack not in tracked else ():
            indexed = np.concatenate([np.empty(0, "<u8"), *used.get(block.recipe.key, [])])
            if (~others.contains(block) & (positions(indexed, block.checks) >= 0)).any():
                needed.append(pack)
                break
    return needed


def track_packs_in_use(project: Project, indexes: Iterable[Index]) -> None:
    with locked(Pool(project).lock_file):
        untracked = untracked_packs_in_use(project, indexes)
        for pack in untracked:
            pack.verify()  # DVC would record the hash of whatever bytes it is given.
        tracking.track(project, [pack.path for pack in untracked])


def sync_experiment_pool(project: Project) -> None:
    """In the scratch copy that `dvc exp run --temp` or `--queue` makes, share the real pool."""
    workspace = Project(Path(os.environ.get("DVC_ROOT", project.root)).resolve())
    if not project.root.is_relative_to(workspace.root / ".dvc"):
        return
    with locked(Pool(workspace).lock_file):
        for source, target in ((workspace, project), (project, workspace)):
            scratch = Pool(target).scratch
            for pack in packs_in(source.pool):
                if not (target.pool / pack.name).exists():
                    shutil.rmtree(scratch, ignore_errors=True)
                    shutil.copytree(pack, scratch, copy_function=os.link)
                    target.pool.mkdir(exist_ok=True)
                    scratch.rename(target.pool / pack.name)
