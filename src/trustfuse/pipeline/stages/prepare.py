"""The `prepare` stage."""

from trustfuse.core.project import Project
from trustfuse.data import prepare as preparing
from trustfuse.pipeline.inputs import data_settings_digest, hinting_at_retrain
from trustfuse.store.dvc.tracking import stage_in_git
from trustfuse.store.rows_file import RowsFile


def prepare(project: Project) -> str:
    with hinting_at_retrain(project):
        prepared = preparing.prepare(project.params.data, project)
    attributes = {
        "settings": data_settings_digest(project),
        "unreadable": [[missing.id, missing.modality] for missing in prepared.unreadable],
    }
    RowsFile(prepared.rows, attributes=attributes).write(project.rows_file)
    stage_in_git(project, project.splits_file)
    return prepared.summary()
