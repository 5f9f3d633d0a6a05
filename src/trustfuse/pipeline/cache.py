"""Looking after the feature cache: `info`, `verify`, `repair` and `prune`."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from trustfuse.core.errors import UserError
from trustfuse.core.project import Project
from trustfuse.pipeline.inputs import fingerprint_data
from trustfuse.store.dvc import tracking
from trustfuse.store.dvc.integrity import FileCheck, IntegrityReport, examine
from trustfuse.store.dvc.untracked import untracked_packs_in_use
from trustfuse.store.index import Index, index_files
from trustfuse.store.packs.pack import REPAIR, DamagedPackError, Pack, packs_in
from trustfuse.store.packs.pool import Pool, locked
from trustfuse.store.packs.pruning import PruningPlan, RowUsage


def info(project: Project) -> str:
    pool, usage = Pool(project), RowUsage.of(project)
    packs = pool.catalogue().packs
    lines = []
    for pack in packs:
        lines.append(f"{pack.path.name}  {decimal(pack.size)}")
        for block in pack.blocks:
            recipe = block.recipe
            encoder = usage.checkpoints.get(recipe.key, f"{recipe.encoder['type']} encoder")
            damage = recipe.corruption and "{name}:{severity:g}".format(**recipe.corruption)
            name = ", ".join(sorted(usage.names.get(recipe.key, [damage or "clean"])))
            precision = "exact" if block.exact else "reduced precision"
            users = ", ".join(usage.users(block)) or "nobody"
            lines.append(
                f"  {name}: {block.rows:,} rows of {block.width} ({encoder}, {precision}), "
                f"used by {users}"
            )
    lines += [f"{pack.name}  not pulled" for pack in pool.missing_packs()]
    rows = sum(block.rows for pack in packs for block in pack.blocks)
    lines.append(f"{len(packs)} packs, {rows:,} rows, {decimal(sum(p.size for p in packs))}")
    return "\n".join(lines + _unreadable_refs(usage))


def verify(project: Project, remote: bool) -> str:
    """Read every byte. Raises an error that lists whatever is damaged."""
    health = examine(project, remote, mend=False)
    if remote and not health.has_remote:
        raise UserError("This project has no default remote. Add one with `dvc remote add -d`.")
    faults = [str(error).removesuffix(f" {REPAIR}") for error in _damaged_packs(project).values()]
    faults += [
        f"{_name(project, finding)} is damaged or incomplete in {_places(finding)}."
        for finding in health.findings
        if finding.places
    ]
    if faults:
        raise UserError("\n".join([*faults, REPAIR]))
    _find_indexed_rows(project)
    pool = Pool(project)
    pool.fetch()
    pool.require_every_pack()
    for pack in untracked_packs_in_use(project, Index.open_all(project).values()):
        raise UserError(f"The pack {pack.path.name} is in use but has no pointer. Run `dvc repro`.")
    if remote and (unpushed := [_name(project, f) for f in health.findings if not f.pushed]):
        raise UserError(f"The remote does not hold {', '.join(unpushed)}. Run `dvc push`.")
    where = "here and on the remote" if remote else "here (--remote checks the remote too)"
    return f"{len(packs_in(project.pool))} packs verified {where}"


def repair(project: Project) -> str:
    """Replace each damaged copy by a good one. What has none is left for `dvc repro` to redo."""
    pool, lines = Pool(project), []
    with locked(pool.lock_file):
        # Local copies first, so that they are mended even if the remote is out of reach.
        for with_remote in (False, True):
            health = examine(project, with_remote, mend=True)
            lines += [
                f"Mended {_name(project, finding)} in {_places(finding)}."
                for finding in health.findings
                if finding.places and not finding.lost
            ]
        lost = {finding.path for finding in health.findings if finding.lost and finding.is_pack}
        lost |= _damaged_packs(project).keys()
        if lost:
            _require_certain_loss(project, lost, health)
        for pack in sorted(lost):
            tracking.remove(project, pack)
            lines.append(f"{pack.name} has no good copy here or on the remote, and was dropped.")
        pool.fetch()
        try:
            _find_indexed_rows(project)
        except UserError:
            shutil.rmtree(project.indexes)
            lines.append("Run `dvc repro` where the raw data is; it encodes only what was lost.")
    redo = any(f.lost and not f.is_pack and not f.path.exists() for f in health.findings)
    if redo:
        lines.append("Some stage outputs have no good copy; `dvc repro` makes them again.")
    return "\n".join(lines) or "Nothing is damaged."


def prune(project: Project, compact: bool, confirm: Callable[[str], bool]) -> str:
    """`confirm` is shown what would go."""
    pool = Pool(project)
    with locked(pool.lock_file):
        pruning = PruningPlan.plan(pool, compact)
        lines = [
            f"{verb} {pack.path.name}  {decimal(pack.size)}"
            for verb, packs in (("remove", pruning.unused), ("compact", pruning.to_compact))
            for pack in packs
        ]
        if not lines:
            return "\n".join([*_unreadable_refs(pruning.usage), "Nothing to prune."])
        if not confirm("\n".join(lines + _unreadable_refs(pruning.usage))):
            return "Nothing was changed."
        pruning.apply()
    return (
        f"Removed {len(pruning.unused)} packs and compacted {len(pruning.to_compact)}. Commit the "
        "pointers. DVC's cache and the remote keep their copies."
    )


def _damaged_packs(project: Project) -> dict[Path, DamagedPackError]:
    damaged = {}
    for path in packs_in(project.pool):
        try:
            Pack(path).verify()
        except DamagedPackError as error:
            damaged[path] = error
    return damaged


def _find_indexed_rows(project: Project) -> None:
    for path in index_files(project):
        index = Index.open(project, path.stem)
        for variant, checks in index.checks.items():
            index.matrix(variant, checks)


def _require_certain_loss(project: Project, lost: set[Path], health: IntegrityReport) -> None:
    """Only someone who has seen the remote, and can encode the rows again, may give a pack up."""
    pointed = sorted(pack.name for pack in lost if tracking.pointer(pack).exists())
    if not pointed:
        return
    if health.remote_is_blank:
        raise UserError(
            f"There is no good copy of {', '.join(pointed)} here, and the remote looks empty. "
            "Check that it is mounted and spelt right. If it never held these packs, delete their "
            ".dvc files in extract/pool and run this again."
        )
    with suppress(UserError):
        if fingerprint_data(project).reachable:
            return
    raise UserError(
        f"There is no good copy of {', '.join(pointed)} here or on the "
        "remote, and the raw data is not here. Ask a teammate who has the pack or the data to run "
        "`trustfuse cache repair`, `dvc repro` and `dvc push`; then run this again."
    )


def _name(project: Project, finding: FileCheck) -> str:
    return finding.path.relative_to(project.root).as_posix()


def _places(finding: FileCheck) -> str:
    return " and ".join(sorted(finding.places))


def _unreadable_refs(usage: RowUsage) -> list[str]:
    return [
        f"The indexes of {ref} are out of reach, so every pack that it points to counts as used."
        for ref in usage.unreadable_refs
    ]
