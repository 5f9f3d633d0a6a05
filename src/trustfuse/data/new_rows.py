"""Rows to predict on: read as the training rows were, with none filtered out."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trustfuse.core.errors import UserError, suggestion
from trustfuse.core.samples import Input, Kind, Samples
from trustfuse.core.wording import some
from trustfuse.data.dataset import Dataset, parse_data
from trustfuse.data.datasets.table import TableDataset
from trustfuse.data.loading import collector_paused, masked, renamed
from trustfuse.data.schema import InputSchema, file_and_array
from trustfuse.data.sources import is_url, resolve
from trustfuse.data.tables.arrow import table_from_frame
from trustfuse.data.tables.inputs import file_inputs
from trustfuse.data.tables.label_columns import Labels
from trustfuse.data.tables.paths import (
    all_names,
    count_existing,
    folder_of,
    folders_holding,
    spaced_sample,
)
from trustfuse.data.tables.table import Table


@collector_paused()
def new_samples(
    section: Mapping[str, Any],
    data: Any,
    base: Path,
    classes: Sequence[str],
    *,
    modalities: Mapping[str, Kind] | None = None,
    roots: Mapping[str, str] | None = None,
) -> Samples:
    """The rows of `data`, a table's path or URL or a DataFrame, in their order.

    The section's own paths start from `base`. `classes` and `modalities` are the trained head's.
    `roots` gives, by modality, the folder of its files or the `FILE[:ARRAY]` of its features.
    """
    dataset = parse_data(section)
    layout = as_table(dataset, modalities or dataset.modalities)
    roots = roots or {}
    for name in roots:
        if name not in layout.inputs:
            raise UserError(f"There is no modality '{name}'. {suggestion(name, layout.inputs)}")
    if isinstance(data, str | os.PathLike):
        location = resolve(os.fspath(data), Path.cwd())
        table = layout.open(location, every_row=True)
    else:
        table = table_from_frame(data, layout.wanted)
    if not len(table):
        raise UserError(f"{table.source} has no rows.")
    notes = list(table.notes)
    inputs = {
        name: _inputs(
            layout, name, table, roots.get(name), _folders(layout, role, table.folder, base), notes
        )
        for name, role in layout.inputs.items()
    }
    ids = table.texts(layout.id) if layout.id and table.has(layout.id) else [""] * len(table)
    ids = [id_ or str(number) for number, id_ in enumerate(ids, 1)]
    labelled = all(map(table.has, layout.label))
    labels = layout.labels_in(table, classes) if labelled else Labels([None] * len(table))
    rows = renamed(dataset, layout.rows(table, ids, inputs, labels), labels.multilabel)
    samples = masked(dataset, Samples(layout.modalities, rows, labels.multilabel), classes)
    if strangers := sorted({name for row in rows for name in row.labels or ()} - set(classes)):
        notes.append(f"The labels {some(strangers)} are not among the classes that were trained.")
    return replace(samples, notes=notes)


def as_table(dataset: Dataset, modalities: Mapping[str, Kind]) -> TableDataset:
    """A built-in dataset's new rows have `id`, `label` and a column for each modality."""
    if isinstance(dataset, TableDataset):
        return dataset
    options = {
        "dataset": "table",
        "table": "",
        "id": "id",
        "label": "label",
        "label_separator": "|" if dataset.defaults().multilabel else None,
        "inputs": dict(modalities),
        "rename_labels": dataset.rename_labels,
    }
    return TableDataset.parse(options, "data")


def _folders(layout: TableDataset, role: InputSchema, here: str, base: Path) -> list[str]:
    """Where the new rows' paths may start. Nearest first: training files may have their names."""
    if not role.root:
        return [here]
    root, trained = resolve(role.root, base), folder_of(resolve(layout.table, base))
    if is_url(root) or is_url(trained):
        return [here, root]
    return [resolve(os.path.relpath(root, trained), here), here, root]


def _inputs(
    layout: TableDataset,
    name: str,
    table: Table,
    given: str | None,
    folders: Sequence[str],
    notes: list[str],
) -> list[Input]:
    role = layout.inputs[name]
    given = given and resolve(given, Path.cwd())
    if role.kind in ("features", "series") and not table.has(role.column or name):
        if given and (role.file or not layout.table):
            return file_inputs(*file_and_array(given), table)
        if role.file:
            raise UserError(
                f"'{name}' was trained from {role.file}. For new rows, add a column '{name}' of "
                f"array files or of lists, or give their array by --media-root {name}=FILE[:ARRAY]."
            )
    if role.file:
        role = InputSchema.model_validate(role.kind)
    if role.kind == "numeric" or (role.kind == "text" and not role.root):
        return layout.inputs_in(table, name, role, folders[0])
    names = spaced_sample(all_names(table.column(role.reads(name)[0])))
    hits = {
        folder: count_existing(folder, names, bool(given))
        for folder in ([given] if given else folders)
    }
    folder = max(hits, key=hits.__getitem__)
    if names and not hits[folder]:
        found = folders_holding(names, folders[min(1, len(folders) - 1)])
        notes.append(
            f"No file of '{name}' is in {folder}. Give their folder by --media-root "
            f"'{name}={found[0] if found else 'FOLDER'}'."
        )
    return layout.inputs_in(table, name, role, folder, bool(given))
