"""A user's own table: one row a sample, with a role for each column that is used."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from trustfuse.core.errors import UserError
from trustfuse.core.samples import Input, Kind, Sample, Samples
from trustfuse.core.wording import rows_named
from trustfuse.data.dataset import Dataset, Defaults, Text, Texts
from trustfuse.data.loading import selected
from trustfuse.data.schema import InputSchema
from trustfuse.data.sources import resolve
from trustfuse.data.tables import identity
from trustfuse.data.tables.cells import folded, name_of, text_of
from trustfuse.data.tables.formats import read_table
from trustfuse.data.tables.inputs import column_inputs, file_inputs, numeric_inputs
from trustfuse.data.tables.label_columns import Labels, flags_in, labels_in
from trustfuse.data.tables.numbers import decimal_marks
from trustfuse.data.tables.table import Table
from trustfuse.data.tables.times import times_in


class TableDataset(Dataset):
    table: Text
    label: Texts = Field(min_length=1)
    """One column of names, or one column of 0 and 1 for each label."""
    inputs: dict[Text, InputSchema] = Field(min_length=1)
    id: Text | None = None
    group: Text | None = None
    split: Text | None = None
    time: Text | None = None
    label_separator: str | None = Field(None, min_length=1)
    split_names: dict[Text, Text] = Field(default_factory=dict)
    """What other values of the split column mean: one of the four, or a held-out set's name."""
    publish_ids: bool = False
    """Use the id column in shared outputs even if it holds paths or text."""
    sheet: Text | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None

    @model_validator(mode="after")
    def _keeps_labels_out_of_inputs(self) -> Self:
        for column in self.label:
            if folded(column) in map(folded, self.input_columns):
                raise ValueError(f"'{column}' is both the label and an input. Remove one role.")
        return self

    @property
    def modalities(self) -> Mapping[str, Kind]:
        return {name: role.kind for name, role in self.inputs.items()}

    @property
    def grouping(self) -> str:
        return folded(self.group or "")

    @property
    def filters_itself(self) -> bool:
        return True

    @property
    def input_columns(self) -> list[str]:
        return [column for name, role in self.inputs.items() for column in role.reads(name)]

    @property
    def columns(self) -> list[str]:
        others = filter(None, (self.id, self.group, self.split, self.time))
        return [*self.label, *self.input_columns, *others]

    @property
    def wanted(self) -> list[str]:
        """Also the filters' columns, and those in which new rows may give an array file's part."""
        arrays = (name for name, role in self.inputs.items() if role.file)
        return [*self.columns, *self.keep, *self.drop, *arrays]

    def root_option(self, modality: str) -> str:
        return f"data.inputs.{modality}.root"

    def defaults(self) -> Defaults:
        multilabel = bool(self.label_separator or self.label[1:])
        return Defaults(metric="map" if multilabel else "accuracy", multilabel=multilabel)

    def open(self, location: str, every_row: bool = False) -> Table:
        kinds = {c: role.kind for name, role in self.inputs.items() for c in role.reads(name)}
        return read_table(
            location,
            self.wanted,
            sheet=self.sheet,
            encoding=self.encoding,
            every_row=every_row,
            kinds=kinds,
        )

    def read(self, base: Path) -> Samples:
        location = resolve(self.table, base)
        whole = self.open(location)
        for column in (*self.columns, *self.keep, *self.drop):
            whole.position(column)
        if not len(whole):
            raise UserError(f"{location} has a header and no rows.")
        chosen = self._chosen(whole)
        table = whole if len(chosen) == len(whole) else whole.take(chosen)
        inputs = {}
        for name, role in self.inputs.items():
            if role.file:
                entries = file_inputs(resolve(role.file, base), role.array, whole)
                inputs[name] = [entries[row] for row in chosen]
            else:
                folder = resolve(role.root, base) if role.root else table.folder
                inputs[name] = self.inputs_in(table, name, role, folder, bool(role.root))
        labels = self.labels_in(table)
        notes = [*table.notes, *labels.notes]
        ids = self._ids(table, notes) or [str(row + 1) for row in chosen]
        if not self.group:
            notes += identity.ungrouped_repeats(table, self.columns, labels.of_rows)
        splits = identity.splits_in(table, self.split, self.split_names) if self.split else None
        times = times_in(table, self.time, self.day_first) if self.time else None
        if undated := [id_ for id_, time in zip(ids, times or (), strict=False) if time is None]:
            notes.append(f"'{self.time}' is empty in {rows_named(undated)}, taken as the oldest.")
        rows = self.rows(table, ids, inputs, labels, splits, times)
        return Samples(self.modalities, rows, labels.multilabel, notes)

    def rows(
        self,
        table: Table,
        ids: Sequence[str],
        inputs: Mapping[str, Sequence[Input]],
        labels: Labels,
        splits: Sequence[str | None] | None = None,
        times: Sequence[float | None] | None = None,
    ) -> list[Sample]:
        groups: Any = repeat(None)
        if self.group and table.has(self.group):
            groups = identity.groups_in(table, self.group)
        by_row = (dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True))
        rest = (splits or repeat(None), times or repeat(None), labels.unknown or repeat(()))
        return list(map(Sample, ids, by_row, labels.of_rows, groups, *rest))

    def inputs_in(
        self, table: Table, name: str, role: InputSchema, folder: str, rebase: bool = False
    ) -> list[Input]:
        if role.kind != "numeric":
            return column_inputs(table, name, role, folder, rebase=rebase)
        decimal = cache(lambda: self.decimal or self.proven_decimal(table))
        return numeric_inputs(table, name, role, decimal)

    def proven_decimal(self, table: Table) -> str | None:
        """The one decimal mark that the table's numbers are seen to use, if there is one."""
        marks = {
            mark
            for name, role in self.inputs.items()
            for column in role.reads(name)
            if role.kind == "numeric" and column not in role.categorical and table.has(column)
            for mark in decimal_marks(table.column(column))
        }
        return marks.pop() if len(marks) == 1 else None

    def labels_in(self, table: Table, classes: Collection[str] = ()) -> Labels:
        if len(self.label) > 1:
            return flags_in(table, self.label)
        return labels_in(
            table, self.label[0], self.label_separator, [*self.rename_labels, *classes], self.split
        )

    def _chosen(self, table: Table) -> list[int]:
        def values_in(column: str) -> list[Collection[str]]:
            values: list[Collection[str]] = [{text_of(c), name_of(c)} for c in table.column(column)]
            if [table.position(column)] == [table.position(name) for name in self.label]:
                labels = self.labels_in(table).of_rows
                return [{*own, *(names or ())} for own, names in zip(values, labels, strict=True)]
            return values

        return selected(self, len(table), [*self.keep, *self.drop], values_in)

    def _ids(self, table: Table, notes: list[str]) -> list[str] | None:
        """The id column, unless sharing it would share the inputs too."""
        if not self.id:
            return None
        ids = identity.unique_ids(table, self.id)
        is_input = table.position(self.id) in map(table.position, self.input_columns)
        if self.publish_ids or not (is_input or identity.reveal_content(ids)):
            return ids
        notes.append(
            f"'{self.id}' holds paths or text, so outputs that are shared name each row by its "
            "number. To use the column all the same, set `publish_ids: true` under `data:`."
        )
        return None
