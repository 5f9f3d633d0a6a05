"""The columns to use when `init` is given only a folder, or an export that names its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trustfuse.core.samples import Kind
from trustfuse.data.tables import label_studio
from trustfuse.data.tables.cells import folded
from trustfuse.data.tables.folders import SPLIT, listing
from trustfuse.data.tables.formats import read_table
from trustfuse.data.tables.paths import all_names, kind_of_file, spaced_sample
from trustfuse.data.tables.table import Table

_LABEL_NAMES = ("label", "labels", "choice", "choices", "class", "sentiment", "taxonomy")


@dataclass(frozen=True)
class DefaultFlags:
    label: str | None = None
    roles: Mapping[Kind, Sequence[str]] = field(default_factory=dict)
    """The input columns of each kind."""
    split: str | None = None


def default_flags(
    location: str, *, sheet: str | None = None, encoding: str | None = None
) -> DefaultFlags:
    """For a folder, a pattern, or an export of Label Studio or Hugging Face; else empty."""
    table = read_table(location, (), sheet=sheet, encoding=encoding)
    if table.unit == "file":
        # The most frequent kind alone: a text beside each picture often holds its label.
        return DefaultFlags(_label(table, ()), {table.kinds[0]: table.header[:1]}, _split(table))
    is_export = table.has(label_studio.MARKER)
    if not (is_export or table.kinds or table.class_names or listing(location)):
        return DefaultFlags()
    titles = [title for title in table.header if title and title not in label_studio.BOOKKEEPING]
    table = read_table(location, titles, sheet=sheet, encoding=encoding)
    roles: dict[Kind, list[str]] = {}
    others = []
    for title in titles:
        if kind := _kind(table, title):
            roles.setdefault(kind, []).append(title)
        elif folded(title) != SPLIT:
            others.append(title)
    return DefaultFlags(_label(table, others if is_export else ()), roles, _split(table))


def _split(table: Table) -> str | None:
    return SPLIT if table.has(SPLIT) else None


def _label(table: Table, candidates: Sequence[str]) -> str | None:
    """The only ClassLabel, a column with a label's usual name, or the only one of `candidates`."""
    declared = [table.header[position] for position in table.class_names]
    named = [title for title in table.header if folded(title) in _LABEL_NAMES]
    return next((found[0] for found in (declared, named, candidates) if len(found) == 1), None)


def _kind(table: Table, title: str) -> Kind | None:
    if declared := table.kinds.get(table.position(title)):
        return declared
    if folded(title) == "text":
        return "text"
    # Beside the media themselves, a column of file names only says where they came from.
    names = [] if table.kinds else all_names(spaced_sample(table.column(title)))
    found = {kind_of_file(name) for name in names}
    return found.pop() if len(found) == 1 else None
