"""How a head's columns are read. It is stored with the head, so later edits cannot change it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trustfuse.core.project import Project
from trustfuse.core.samples import Kind
from trustfuse.core.source_code import code_digest
from trustfuse.data.dataset import parse_data
from trustfuse.data.datasets.table import TableDataset
from trustfuse.data.new_rows import as_table
from trustfuse.extract.selection import ExtractSettings
from trustfuse.fuse.heads.registry import HEADS

_KEPT = {
    *("dataset", "label", "inputs", "id", "group", "label_separator", "rename_labels"),
    *("sheet", "encoding", "decimal"),
}
_MASKING = {"mask_words", "mask_label_words"}
# A head is pushed and exported, so it holds no path. These keep what having one means.
_STAND_INS = {"root": ".", "file": "an array file"}


def reading_of(project: Project, modalities: Mapping[str, Kind]) -> dict[str, Any]:
    """`data` is a table's section, whatever the dataset: reading it runs no user's code."""
    dataset = parse_data(project.params.data)
    layout = as_table(dataset, modalities)
    section = layout.model_dump(mode="json", include=_KEPT, exclude_defaults=True)
    section |= dataset.model_dump(mode="json", include=_MASKING, exclude_defaults=True)
    section["table"] = layout.table and "table"
    for role in section["inputs"].values():
        role.update({key: stand_in for key, stand_in in _STAND_INS.items() if key in role})
        if role["kind"] != "text":
            role.pop("root", None)
    precision = ExtractSettings.parse(project.params.extract, "extract").precision
    return {"data": section, "exact": precision == "exact"}


def own_head_code(head: str, root: Path) -> str | None:
    """A digest of a user's head, whose thresholds hold only for the code they were set with."""
    return code_digest([HEADS.module(head)], root) if "." in head else None


def with_folders(section: Mapping[str, Any], project: Project) -> dict[str, Any]:
    """The same reading, with the project's present word on where each column's files are."""
    if project.params.data.get("dataset") != "table":
        return dict(section)
    now = TableDataset.parse(project.params.data, "data")
    inputs = {name: dict(role) for name, role in section["inputs"].items()}
    for name, role in inputs.items():
        names_files = "root" in role if role["kind"] == "text" else "file" not in role
        if names_files and role["kind"] != "numeric" and name in now.inputs:
            role.update(now.inputs[name].model_dump(include={"root"}, exclude_none=True))
    return {**section, "table": now.table, "inputs": inputs}
