"""The `report` stage."""

from trustfuse.core.project import Project
from trustfuse.evaluate.report.build import build_report


def report(project: Project) -> str:
    return build_report(project)
