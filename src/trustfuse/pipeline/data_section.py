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
from trustfuse.data.schema import file_and_array
from trustfuse.data.sources import is_url, resolve
from trustfuse.data.tables.formats import read_table
from trustfuse.data.tables.numbers import holds_categories
from trustfuse.data.tables.paths import (
    all_names,
    count_existing,
    folders_holding,
    spaced_sample,
)
from trustfuse.data.tables.table import Table

_NAMING_ORDER = ("image", "video", "audio", "text", "numeric", "series", "features")
"""Of two roles for one column, the earlier takes the column's name."""
_ARRAY_FILES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf")


@dataclass(frozen=True)
class DataSection:
    section: Section
    modalities: Mapping[str, Kind]
    multilabel: bool
    notes: Sequence[str]
    """What was decided for the user, and what reading the data turned up."""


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
    **options: Any,
) -> DataSection:
    """For `--table`. Relative paths start from the working folder.

    `roles` holds each flag's values as typed: `COL` or `NAME=COL`; for numeric, `NAME=COL,COL`; for
    features and series, also `NAME=FILE[:ARRAY]`. `media_roots` are `COL=DIR`, or `DIR` for all.
    `options` are other keys of the section, such as `id` or `label_separator`; None is left out.
    """
    location, labels = _absolute(table), [label] if isinstance(label, str) else list(label)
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
    sheet, encoding = options.get("sheet"), options.get("encoding")
    found = read_table(location, set(wanted) - {""}, sheet=sheet, encoding=encoding)
    notes: list[str] = []
    inputs: dict[str, Section] = {}
    for kind, flag in flags:
        name, role = _role(kind, flag, found, notes)
        if name in inputs and inputs[name]["kind"] != kind:
            # One column in two roles, such as a video and its sound track.
            column = {} if role.keys() & {"columns", "file"} else {"column": name}
            name, role = f"{name}_{kind}", {"kind": kind, **column, **role}
        if name in inputs:
            raise UserError(f"--{kind} {flag} is given twice. Give each modality its own name.")
        inputs[name] = role
    _add_roots(inputs, media_roots, found, notes)
    section["inputs"] = {n: role if len(role) > 1 else role["kind"] for n, role in inputs.items()}
    if (
        not section.get("decimal")
        and TableDataset.parse(section, "data").proven_decimal(found) == ","
    ):
        section["decimal"] = ","
    return _checked(section, notes, project)


def _readings(flag: str) -> list[str]:
    columns = flag.partition("=")[2] or flag
    return [columns, *(column.strip() for column in columns.split(","))]


def _role(kind: Kind, flag: str, table: Table, notes: list[str]) -> tuple[str, Section]:
    name, _, source = flag.partition("=")
    if table.has(flag) or not source:
        name, source = "", flag
    if kind == "numeric":
        columns = [source] if table.has(source) else [c for c in _readings(f"={source}")[1:] if c]
        role: Section = {"kind": kind, "columns": columns}
        if categorical := [column for column in columns if holds_categories(table.column(column))]:
            role["categorical"] = categorical
            notes.append(f"These columns are read as categories: {some(categorical)}.")
        return name or (source if len(columns) == 1 else kind), role
    file, array = file_and_array(source)
    is_file = file.lower().endswith(_ARRAY_FILES) and not table.has(source)
    if kind in ("features", "series") and is_file:
        role = {"kind": kind, "file": _absolute(file), **({"array": array} if array else {})}
        return name or array or Path(file).stem, role
    table.position(source)
    return name or source, {"kind": kind, **({"column": source} if name else {})}


def _add_roots(
    inputs: Mapping[str, Section], flags: Sequence[str], table: Table, notes: list[str]
) -> None:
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
            notes.append(f"The files of '{name}' are in {role['root']}.")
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
    return DataSection(portable, samples.modalities, samples.multilabel, [*notes, *samples.notes])


def _portable(section: Section, project: Path) -> Section:
    """Paths inside the project become relative, so that a clone finds its own copies."""

    def portable(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _portable(value, project)
        if key in ("table", "root", "file") and Path(value).is_relative_to(project):
            return Path(value).relative_to(project).as_posix()
        return value

    return {key: portable(key, value) for key, value in section.items()}
