"""Building the `data:` section of a new project from `init`'s flags, checked against the data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trustfuse.core.errors import UserError, suggestion
from trustfuse.core.params import Section
from trustfuse.core.samples import Kind
from trustfuse.core.wording import some
from trustfuse.data.dataset import DATASETS
from trustfuse.data.datasets.table import TableDataset
from trustfuse.data.loading import load_samples
from trustfuse.data.media.series import channel_names
from trustfuse.data.schema import ColumnType, file_and_array
from trustfuse.data.sources import is_url, resolve
from trustfuse.data.tables import type_inference as inference
from trustfuse.data.tables.cells import folded
from trustfuse.data.tables.default_flags import default_flags
from trustfuse.data.tables.folders import listing
from trustfuse.data.tables.formats import read_table
from trustfuse.data.tables.paths import (
    all_names,
    count_existing,
    folders_holding,
    spaced_sample,
)
from trustfuse.data.tables.table import DeclaredType, Table

_NAMING_ORDER = ("image", "video", "audio", "text", "numeric", "series", "features")
"""Of two roles for one column, the earlier takes the column's name."""
_ARRAY_FILES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf")


@dataclass(frozen=True)
class DataSection:
    section: Section
    modalities: Mapping[str, Kind]
    multilabel: bool
    notes: Sequence[str]
    """What reading the data turned up."""
    channels: Mapping[str, Sequence[str]]
    """Of each series whose files have a header."""

    def schema_table(self) -> str:
        """What was decided of each input column, to be printed. A run of like columns is a line."""
        if self.section["dataset"] != "table":
            return ""
        dataset = TableDataset.parse(self.section, "data")
        types, lines = dataset.given_types(), [("Modality", "Column", "Read as")]
        for name, source in dataset.inputs.items():
            if source.kind == "numeric":
                by_type: dict[str, list[str]] = {}
                for column in source.reads(name):
                    by_type.setdefault(_described(types[column]), []).append(column)
                lines += [(name, some(columns, ""), how) for how, columns in by_type.items()]
                continue
            how = f"{source.kind}"
            if source.names_files:
                how += f" files in {source.root or 'the folder of the table'}"
            if name in self.channels:
                how += f", with the channels {', '.join(self.channels[name])}"
            lines.append((name, source.file or source.reads(name)[0], how))
        if dataset.time in types:
            lines.append(("(time)", dataset.time, _described(types[dataset.time])))
        first, second = (max(len(line[n]) for line in lines) for n in (0, 1))
        return "\n".join(f"{a:{first}}  {b:{second}}  {c}" for a, b, c in lines)


def dataset_section(name: str, root: str | None, project: Path) -> DataSection:
    """For `--dataset NAME [--root PATH]`. Relative paths start from the working folder."""
    field = DATASETS.load(name).model_fields.get("root")
    if name == "table":
        raise UserError("For a table of your own, give --table FILE in place of --dataset.")
    if root is None and field and field.is_required():
        raise UserError(f"The dataset '{name}' needs --root, the path of your copy of it.")
    if root is not None and not field:
        raise UserError(f"The dataset '{name}' takes no --root.")
    return _checked({"dataset": name, **({"root": _absolute(root)} if root else {})}, [], project)


def table_section(
    table: str,
    label: str | Sequence[str],
    roles: Mapping[Kind, Sequence[str]],
    project: Path,
    media_roots: Sequence[str] = (),
    categorical: Sequence[str] = (),
    **options: Any,
) -> DataSection:
    """For `--table`. Relative paths start from the working folder.

    `roles` holds each flag's values as typed: `COL` or `NAME=COL`; for numeric, `NAME=COL,COL`; for
    features and series, also `NAME=FILE[:ARRAY]`. `media_roots` are `COL=DIR`, or `DIR` for all.
    `categorical` are `COL` or `COL,COL`. `options` are other keys of the section, such as `id`;
    None is left out.
    """
    location, labels = _absolute(table), [label] if isinstance(label, str) else list(label)
    sheet, encoding = options.get("sheet"), options.get("encoding")
    has_roles = any(roles.values())
    if not (labels and has_roles) or listing(location):
        # A folder or a tool's export says by itself which column is which.
        usual = default_flags(location, sheet=sheet, encoding=encoding)
        labels = labels or list(filter(None, [usual.label]))
        roles = roles if has_roles else usual.roles
        options["split"] = options.get("split") or usual.split
    if not labels:
        raise UserError("Name the column of labels by --label COL.")
    kinds = sorted(roles, key=_NAMING_ORDER.index)
    flags = [(kind, flag) for kind in kinds for flag in roles[kind] or ()]
    if not flags:
        raise UserError("Give at least one input column, as in --image COL or --text COL.")
    section: Section = {
        "dataset": "table",
        "table": location,
        "label": labels[0] if len(labels) == 1 else labels,
        **{key: value for key, value in options.items() if value is not None},
    }
    # A column's own name may hold = or a comma, so the header decides how a flag reads.
    wanted = [*labels, *(part for _, flag in flags for part in (flag, *_readings(flag)))]
    wanted.append(options.get("time") or "")
    media = {flag.rpartition("=")[2]: kind for kind, flag in flags}
    found = read_table(location, set(wanted) - {""}, sheet=sheet, encoding=encoding, kinds=media)
    notes: list[str] = []
    inputs: dict[str, Section] = {}
    for kind, flag in flags:
        name, role = _role(kind, flag, found)
        if name in inputs and inputs[name]["kind"] != kind:
            # One column in two roles, such as a video and its sound track.
            column = {} if role.keys() & {"columns", "file"} else {"column": name}
            name, role = f"{name}_{kind}", {"kind": kind, **column, **role}
        if name in inputs:
            raise UserError(f"--{kind} {flag} is given twice. Give each modality its own name.")
        inputs[name] = role
    _add_roots(inputs, media_roots, found)
    section["inputs"] = {n: role if len(role) > 1 else role["kind"] for n, role in inputs.items()}
    dataset = TableDataset.parse(section, "data")
    if types := _column_types(dataset, found, categorical, notes):
        section["column_types"] = {name: _as_written(column) for name, column in types.items()}
    return _checked(section, notes, project)


def _readings(flag: str) -> list[str]:
    columns = flag.partition("=")[2] or flag
    return [columns, *(column.strip() for column in columns.split(","))]


def _role(kind: Kind, flag: str, table: Table) -> tuple[str, Section]:
    name, _, source = flag.partition("=")
    if table.has(flag) or not source:
        name, source = "", flag
    if kind == "numeric":
        columns = [source] if table.has(source) else [c for c in _readings(f"={source}")[1:] if c]
        role: Section = {"kind": kind, "columns": columns}
        return name or (source if len(columns) == 1 else kind), role
    file, array = file_and_array(source)
    is_file = file.lower().endswith(_ARRAY_FILES) and not table.has(source)
    if kind in ("features", "series") and is_file:
        role = {"kind": kind, "file": _absolute(file), **({"array": array} if array else {})}
        return name or array or Path(file).stem, role
    table.position(source)
    return name or source, {"kind": kind, **({"column": source} if name else {})}


def _column_types(
    dataset: TableDataset, table: Table, categorical: Sequence[str], notes: list[str]
) -> dict[str, ColumnType]:
    columns = dataset.numeric_columns
    by_name = {folded(column): column for column in columns}
    kinds: dict[str, DeclaredType] = {}
    for flag in categorical:
        for name in [flag] if folded(flag) in by_name else _readings(f"={flag}")[1:]:
            if folded(name) not in by_name:
                raise UserError(
                    f"--categorical: '{name}' is not a column of a --numeric input. "
                    + suggestion(name, columns)
                )
            kinds[name if name in columns else by_name[folded(name)]] = "category"
    kinds = {name: kinds.get(name) or inference.basic_type(table, name) for name in columns}
    numbers = [name for name, kind in kinds.items() if kind == "number"]
    types = inference.number_types(table, numbers, dataset.decimal)
    for name, kind in kinds.items():
        if kind == "category":
            types[name] = inference.category_type(table, name)
        elif kind == "date":
            types[name] = inference.date_type(table, name, dataset.day_first)
        elif kind == "boolean":
            types[name] = ColumnType(type=kind)
    if codes := [name for name in numbers if inference.looks_like_codes(table, name)]:
        notes.append(
            f"These whole numbers are read as quantities, and may be codes: {', '.join(codes)}. "
            "For those that are, give --categorical COL, or write `category` under "
            "data.column_types in params.yaml."
        )
    types = {name: types[name] for name in columns}
    if dataset.time and dataset.time not in types:
        types[dataset.time] = inference.time_type(table, dataset.time, dataset.day_first)
    return types


def _as_written(column: ColumnType) -> Section | str:
    written = column.model_dump(exclude_defaults=True)
    if column.type in ("number", "date"):
        written |= column.model_dump(include={"decimal" if column.type == "number" else "format"})
    return written if len(written) > 1 else column.type


def _described(column: ColumnType) -> str:
    if column.type == "number":
        unit = f" in {column.unit}" * bool(column.unit)
        return f"number{unit}, decimal mark '{column.decimal}'"
    return f"date as {column.format}" if column.type == "date" else column.type


def _add_roots(inputs: Mapping[str, Section], flags: Sequence[str], table: Table) -> None:
    columns = {
        name: role.get("column", name)
        for name, role in inputs.items()
        if role["kind"] != "numeric" and "file" not in role
    }
    given: dict[str, str] = {}
    for flag in flags:
        named = {n: key for n, c in columns.items() for key in (c, n) if flag.startswith(f"{key}=")}
        if not named and "=" in flag and not is_url(flag) and not Path(flag).is_dir():
            key = flag.partition("=")[0]
            raise UserError(f"--media-root: '{key}' is no input. {suggestion(key, columns)}")
        if named:
            given |= {name: _absolute(flag[len(key) + 1 :]) for name, key in named.items()}
        else:
            given = {n: _absolute(flag) for n in columns if inputs[n]["kind"] != "text"} | given
    for name, column in columns.items():
        role = inputs[name]
        names = spaced_sample(all_names(spaced_sample(table.column(column))))
        is_text = role["kind"] == "text"
        if is_text and name not in given and not all(n.lower().endswith(".txt") for n in names):
            continue
        if role["kind"] in ("features", "series"):
            names = [n for n in names if any(c.isalpha() and c not in "eE" for c in n)]
        folder = given.get(name, table.folder)
        if names and not count_existing(folder, names, name in given):
            role["root"] = _only_folder(name, names, folder, name in given)
        elif name in given or (is_text and names):
            role["root"] = folder


def _only_folder(modality: str, names: Sequence[str], folder: str, was_given: bool) -> str:
    found = folders_holding(names, folder)
    if len(found) == 1 and not was_given:
        return found[0]
    raise UserError(
        f"No file of '{modality}' is in {folder}, such as '{names[0]}'. "
        + (f"Such files are in {some(found)}. " if found else "")
        + f"Give their folder by --media-root '{modality}={found[0] if found else 'FOLDER'}'."
    )


def _absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(resolve(path, Path.cwd()))  # noqa: PTH100


def _checked(section: Section, notes: list[str], project: Path) -> DataSection:
    samples = load_samples(section, project)
    portable = _portable(section, Path(_absolute(str(project))))
    channels = {
        name: channel_names(spaced_sample([s for row in samples.rows for s in row.inputs[name]]))
        for name, kind in samples.modalities.items()
        if kind == "series"
    }
    named = {name: found for name, found in channels.items() if found}
    notes = [*notes, *samples.notes]
    return DataSection(portable, samples.modalities, samples.multilabel, notes, named)


def _portable(section: Section, project: Path) -> Section:
    """Paths become relative to the project, so that they hold wherever the two are moved together.

    A path stays absolute if it has only the file system's root in common with the project.
    """
    project = project.resolve()

    def relative(options: Section) -> Section:
        paths = {key: options[key] for key in ("table", "root", "file") if key in options}
        for key, path in paths.items():
            if not is_url(path):
                # The last name may be a link that the user means to keep.
                real = Path(path).parent.resolve() / Path(path).name
                if real.parts[:2] == project.parts[:2]:
                    paths[key] = Path(os.path.relpath(real, project)).as_posix()
        return options | paths

    if inputs := section.get("inputs"):
        inputs = {
            n: relative(given) if isinstance(given, dict) else given for n, given in inputs.items()
        }
        section = section | {"inputs": inputs}
    return relative(section)
