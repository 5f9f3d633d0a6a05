"""What the benchmarks share: scratch projects, and a line that names the machine."""

import os
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from trustfuse.core.project import Project
from trustfuse.pipeline.data_section import dataset_section
from trustfuse.pipeline.scaffold import init
from trustfuse.store.index import Index


def hardware() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return f"{os.cpu_count()} cores of {named[1] if named else platform.processor()}"


def edit_params(folder: Path, edit: Callable[[dict[str, Any]], None]) -> Project:
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    edit(params)
    yaml.dump(params, folder / "params.yaml")
    return Project(folder)


def mvsa_project(folder: Path, root: str, precision: str, rows: int | None = None) -> Project:
    """A project that encodes clean rows only."""
    init(folder, dataset_section("mvsa", root, folder), ["concat"], {})

    def edit(params: dict[str, Any]) -> None:
        params["data"]["pilot"] = rows
        params["extract"].update(precision=precision, damage=[])
        params["protocols"] = {"risk": {}}

    return edit_params(folder, edit)


def stored_latents(project: Project) -> dict[str, dict[str, np.ndarray]]:
    """Clean latents, by modality and row id."""
    found: dict[str, dict[str, np.ndarray]] = {}
    for index in Index.open_all(project).values():
        for split in np.unique(index.rows.splits):
            examples = index.examples(split)
            for modality, values in examples.latents.values.items():
                found.setdefault(modality, {}).update(zip(examples.ids, values, strict=True))
    return found
