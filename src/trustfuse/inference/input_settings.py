"""How a model's rows are read and encoded. The model stores it, so later edits change nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from trustfuse.core.options import Options
from trustfuse.core.samples import Kind
from trustfuse.core.source_code import code_digest
from trustfuse.data.dataset import Dataset, LabelOptions
from trustfuse.data.datasets.table import TableDataset
from trustfuse.data.schema import ColumnType, ModelInput, ModelSchema, TableSchema
from trustfuse.fuse.heads.registry import HEADS

_ANY_NUMBER = ColumnType(type="number", unit=None)
"""For a column whose notation was never recorded."""


class InputSettings(Options):
    """The `origin` entry of a trained model's manifest. It holds no path, and names no code."""

    table: ModelSchema
    exact: bool
    """Whether the encoders ran in `precision: exact`."""
    head_code: str | None = None
    """From `own_head_code`."""

    @classmethod
    def of_manifest(cls, manifest: Mapping[str, Any]) -> Self:
        stored = dict(manifest["origin"])
        if "data" in stored:
            # Format 1 held a `data:` section with placeholders for its paths, and no types.
            dataset = TableDataset.parse(stored.pop("data"), "data")
            stored["table"] = model_schema(dataset, dataset.modalities, Path(), {})
        return cls.model_validate(stored)

    def dump(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def model_schema(
    dataset: Dataset, modalities: Mapping[str, Kind], base: Path, prepared: Mapping[str, Any]
) -> ModelSchema:
    """A table's schema, whatever the dataset. `prepared` is what `prepare` found of its columns."""
    table = dataset if isinstance(dataset, TableDataset) else _as_table(dataset, modalities)
    roots = table.media_roots(base)
    inputs = {
        name: ModelInput(
            kind=source.kind,
            column=source.column,
            columns=source.columns,
            array=None if source.file else source.array,
            text_files=source.kind == "text" and source.names_files,
            from_array_file=source.kind in ("features", "series")
            and bool(source.file or not table.table),
            subfolder=roots[name].subfolder() if name in roots else (),
        )
        for name, source in table.inputs.items()
    }
    types = table.given_types() | prepared.get("column_types", {})
    unrecorded = _ANY_NUMBER.with_decimal(table.decimal)
    shared = {name: getattr(table, name) for name in TableSchema.model_fields}
    return ModelSchema.model_validate(
        shared
        | {
            "inputs": inputs,
            "column_types": {name: types.get(name, unrecorded) for name in table.numeric_columns},
            "seen": prepared.get("seen", {}),
        }
    )


def own_head_code(head: str, root: Path) -> str | None:
    """A digest of a user's head, whose thresholds hold only for the code they were set with."""
    return code_digest([HEADS.module(head)], root) if "." in head else None


def _as_table(dataset: Dataset, modalities: Mapping[str, Kind]) -> TableDataset:
    """A built-in dataset's new rows have `id`, `label` and a column for each modality."""
    options = {
        "dataset": "table",
        "table": "",
        "id": "id",
        "label": "label",
        "label_separator": "|" if dataset.defaults().multilabel else None,
        "inputs": dict(modalities),
    }
    return TableDataset.parse(
        options | dataset.model_dump(include=set(LabelOptions.model_fields)), "data"
    )
