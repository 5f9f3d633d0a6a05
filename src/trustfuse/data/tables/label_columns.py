"""Labels from one column of names or lists, or from a column of 0 and 1 for each."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from trustfuse.core.wording import counted, shortened, some
from trustfuse.data.labels import number_in_label
from trustfuse.data.tables import label_studio
from trustfuse.data.tables.cells import (
    PLACEHOLDERS,
    each,
    folded,
    is_list,
    key_of,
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


def labels_in(
    table: Table, name: str, separator: str | None, known: Collection[str], split: str | None = None
) -> Labels:
    """A spelling in `known` is kept as it is, and wins over those that differ only in case.

    `split` names the split column, which helps to tell what a label of -1 means.
    """
    cells = each(table.column(name), label_studio.answer_in)
    multilabel = bool(separator) or any(type(cell) is not str and is_list(cell) for cell in cells)
    rows = each(cells, lambda cell: _names(cell, separator))
    for row, names in enumerate(rows if multilabel else ()):
        if names and len(names) > 2 and set(names) <= {"0", "1"}:
            if not table.every_row:
                raise table.error(row, name, "list the names of the row's labels, not 0s and 1s.")
            rows[row] = None
    counts = Counter(label for names in rows for label in names or ())
    spelling = _spellings(counts, known)
    # A model or a setting may name a Hugging Face class by its number.
    for number, label in enumerate(table.class_names.get(table.position(name), ())):
        if label in spelling and label not in known and str(number) in known:
            spelling[label] = str(number)
    if table.every_row:
        spelling |= _same_values([old for old in spelling if spelling[old] not in known], known)
    changed = {label: new for label, new in spelling.items() if new != label}
    notes = [
        f"In '{name}', {some([label])} is read as "
        + (f"the class {some([new])}" if new else "no label")
        + ". To keep it as a class, map it to itself in data.rename_labels."
        for label, new in list(changed.items())[:5]
    ]
    if not multilabel and spelling.get("-1") == "-1" and "-1" not in known:
        is_blank, note = _minus_one(table, name, rows, set(spelling.values()) - {"", "-1"}, split)
        spelling["-1"] = "" if is_blank else "-1"
        notes += filter(None, [note])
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


def _same_values(labels: Collection[str], known: Collection[str]) -> dict[str, str]:
    """For each label, the one known class of the same value: `00501` for `501`, `1` for `True`."""
    classes: dict[Decimal | None, list[str]] = {}
    for label in dict.fromkeys(known):
        classes.setdefault(_value(label), []).append(label)
    classes.pop(None, None)
    found = {label: classes.get(_value(label), []) for label in labels}
    return {label: matches[0] for label, matches in found.items() if len(matches) == 1}


def _value(label: str) -> Decimal | None:
    if len(label) > 1 and label.lower() in _TRUTHS:
        return Decimal(_TRUTHS[label.lower()])
    return number_in_label(label)


def _minus_one(
    table: Table, name: str, rows: Sequence[Names | None], others: set[str], split: str | None
) -> tuple[bool, str | None]:
    """Whether -1 means no label, as in many datasets' test splits, and what to say of it."""
    if table.every_row:
        return True, None
    numbers = [number for number in map(number_in_label, others) if number is not None]
    if len(others) < 2 or any(number < 0 for number in numbers):
        return False, None
    splits = each(table.column(split), key_of) if split else []
    marked = Counter(key for key, names in zip(splits, rows, strict=False) if names == ("-1",))
    labelled = {key for key, names in zip(splits, rows, strict=False) if names and names != ("-1",)}
    count = counted(rows.count(("-1",)), "row")
    if not numbers or any(size > 1 and key not in labelled for key, size in marked.items()):
        reason = "they fill a whole split" if numbers else "the other labels are words"
        return True, (
            f"In '{name}', the {count} with -1 seem to have no label, as {reason}, and are kept as "
            "unlabelled. To say so, set `rename_labels: {'-1': null}` under `data:`; if -1 is a "
            "class, set `rename_labels: {'-1': '-1'}`."
        )
    if max(numbers) <= 1:
        return False, None
    return False, (
        f"In '{name}', -1 counts as a class, with {count}. If it means no label, set "
        "`rename_labels: {'-1': null}` under `data:`."
    )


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
                f"The labels in '{name}' look like lists, such as {some(lists[:1])} in "
                f"{table.place(rows.index((lists[0],)))}, and each list counts as one class. For "
                f"several labels a row, set `label_separator: '{mark}'` under `data:`."
            )
            return


def flags_in(table: Table, names: Sequence[str]) -> Labels:
    """A blank is false in a column that only ticks, and unknown in one that also says 0."""
    columns = []
    for name in names:
        texts = [name_of(cell).lower() for cell in table.column(name)]
        strays = set(texts) - _TRUTHS.keys() - PLACEHOLDERS - {"-1"}
        if strays and not table.every_row:
            row = min(map(texts.index, strays))
            found = shortened(text_of(table.column(name)[row]))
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
