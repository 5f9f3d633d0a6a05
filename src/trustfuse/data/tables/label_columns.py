"""Labels from one column of names or lists, or from a column of 0 and 1 for each."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from trustfuse.core.wording import some
from trustfuse.data.tables.cells import (
    PLACEHOLDERS,
    each,
    folded,
    is_list,
    name_of,
    split_list,
    text_of,
)
from trustfuse.data.tables.table import Table

Names = tuple[str, ...]

_TRUTHS = {"1": True, "true": True, "yes": True, "y": True, "x": True}
_TRUTHS |= {"0": False, "false": False, "no": False, "n": False}


@dataclass(frozen=True)
class Labels:
    of_rows: Sequence[Names | None]
    multilabel: bool = False
    unknown: Sequence[Names] | None = None
    notes: Sequence[str] = field(default_factory=tuple)


def labels_in(table: Table, name: str, separator: str | None, known: Collection[str]) -> Labels:
    """A spelling in `known` is kept as it is, and wins over those that differ only in case."""
    cells = table.column(name)
    multilabel = bool(separator) or any(type(cell) is not str and is_list(cell) for cell in cells)
    rows = each(cells, lambda cell: _names(cell, separator))
    for row, names in enumerate(rows if multilabel else ()):
        if names and len(names) > 2 and set(names) <= {"0", "1"}:
            raise table.error(row, name, "list the names of the row's labels, not 0s and 1s.")
    counts = Counter(label for names in rows for label in names or ())
    spelling = _spellings(counts, known)
    changed = {label: new for label, new in spelling.items() if new != label}
    notes = [
        f"In '{name}', '{label}' is read as {f'the class {new!r}' if new else 'no label'}. To keep "
        f"it as a class, map it to itself in data.rename_labels."
        for label, new in list(changed.items())[:5]
    ]
    if not multilabel:
        notes += _doubts(table, name, rows, counts.keys() - changed.keys() - set(known))
    respelt: dict[Names | None, Names | None] = {None: None, (): ()}
    for names in set(rows) - respelt.keys():
        kept = (spelling[label] for label in names or ())
        respelt[names] = tuple(dict.fromkeys(filter(None, kept))) or None
    return Labels([respelt[names] for names in rows], multilabel, notes=notes)


def _names(cell: Any, separator: str | None) -> Names | None:
    if is_list(cell):
        return tuple(filter(None, map(name_of, cell)))
    text = name_of(cell)
    if text and separator:
        return tuple(map(name_of, split_list(text, re.escape(separator))))
    return (text,) if text else None


def _spellings(counts: Counter[str], known: Collection[str]) -> dict[str, str]:
    """Each label's usual spelling; empty for a placeholder among numbers."""

    def key(label: str) -> str:
        # Single letters in two cases are two classes, as in handwriting.
        return folded(label) if len(label) > 1 else label

    usual: dict[str, str] = {}
    for label in (*known, *sorted(counts, key=lambda label: (-counts[label], len(label), label))):
        usual.setdefault(key(label), label)
    real = [label for label in counts if label.lower() not in PLACEHOLDERS]
    if len(real) > 1 and all(re.fullmatch(r"-?[\d.]+", label) for label in real):
        usual |= {key(label): "" for label in counts.keys() - real}
    return {label: label if label in known else usual[key(label)] for label in counts}


def _doubts(
    table: Table, name: str, rows: Sequence[Names | None], classes: Collection[str]
) -> Iterator[str]:
    if blanks := sorted(c for c in classes if c.lower() in PLACEHOLDERS - {"none"}):
        yield (
            f"In '{name}', {some(blanks)} counts as a class. If it means no label, map it to null "
            "in data.rename_labels."
        )
    for mark in ",;|/":
        parts = {label: split_list(label, re.escape(mark)) for label in sorted(classes)}
        uses = Counter(part for items in parts.values() for part in items)
        lists = [
            c for c, items in parts.items() if len(items) > 1 and any(uses[p] > 1 for p in items)
        ]
        if lists:
            yield (
                f"The labels in '{name}' look like lists, such as '{lists[0]}' in "
                f"{table.place(rows.index((lists[0],)))}, and each list counts as one class. For "
                f"several labels a row, set `label_separator: '{mark}'` under `data:`."
            )
            return


def flags_in(table: Table, names: Sequence[str]) -> Labels:
    """A blank is false in a column that only ticks, and unknown in one that also says 0."""
    columns = []
    for name in names:
        texts = [name_of(cell).lower() for cell in table.column(name)]
        if strays := set(texts) - _TRUTHS.keys() - PLACEHOLDERS - {"-1"}:
            row = min(map(texts.index, strays))
            found = text_of(table.column(name)[row])
            raise table.error(row, name, f"'{found}' must be 1, 0, or -1 or empty for unknown.")
        blank = None if any(_TRUTHS.get(text) is False for text in set(texts)) else False
        columns.append([_TRUTHS.get(text) if text else blank for text in texts])
    labels: list[Names | None] = []
    unknown = []
    filled = zip(*(table.texts(name) for name in names), strict=True)
    for flags, texts_of_row in zip(zip(*columns, strict=True), filled, strict=True):
        true = tuple(name for name, flag in zip(names, flags, strict=True) if flag)
        labels.append(true if any(texts_of_row) else None)
        unknown.append(tuple(n for n, flag in zip(names, flags, strict=True) if flag is None))
    return Labels(labels, True, unknown)
