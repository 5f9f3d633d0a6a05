"""Running every stage after `prepare` from shared features, with no raw data at hand."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from trustfuse.core.errors import UserError
from trustfuse.core.project import Project
from trustfuse.pipeline.inputs import data_settings_digest
from trustfuse.pipeline.stages.check import write_stamps
from trustfuse.store.dvc.integrity import local_md5
from trustfuse.store.dvc.recovery import recover
from trustfuse.store.dvc.tracking import dvc_repo, recorded_md5
from trustfuse.store.rows_file import RowsFile


def retrain(project: Project) -> int:
    """Returns DVC's exit status."""
    recover(project)
    with dvc_repo(project) as repo:
        has_remote = bool(repo.config["core"].get("remote"))
    if has_remote:
        # Whatever fails to arrive is either made again, or named by the stage that needs it.
        run_dvc(project.root, "pull", "--allow-missing", "dvc.yaml")
    prepared = RowsFile.read(project.rows_file)
    if recorded_md5(project, project.rows_file) not in (local_md5(project.rows_file), None):
        raise UserError(
            "data/rows.parquet is not the one that this commit was made with. Ask whoever made the "
            "commit to run `dvc push`, or import a `trustfuse cache export` of it."
        )
    if prepared.attributes["settings"] != data_settings_digest(project):
        raise UserError(
            "`data:` in params.yaml is not what the shared rows were prepared with. Undo that "
            "change, or run `dvc repro` where the raw data is."
        )
    write_stamps(project, prepared.rows.modalities, inputs=None)
    return run_dvc(project.root, "repro", "--downstream", "extract")


def run_dvc(folder: Path, *arguments: str) -> int:
    """The stages find this environment's `trustfuse`, activated or not."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    command = [sys.executable, "-m", "dvc", *arguments]
    return subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}).returncode
