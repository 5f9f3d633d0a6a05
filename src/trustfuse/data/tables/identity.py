"""A table's ids, groups and splits."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from trustfuse.core.errors import UserError, suggestion
from trustfuse.core.rows import CALIBRATION, TEST, TRAIN, VALIDATION
from trustfuse.core.wording import shortened
from trustfuse.data.tables.cells import PLACEHOLDERS, each, folded, key_of, name_of, text_of
from trustfuse.data.tables.paths import EXTENSION
from trustfuse.data.tables.table import ID_LIKE, Table

_SPELLINGS = {
    TRAIN: ("train", "training", "trn"),
    VALIDATION: ("validation", "val", "valid", "validate", "dev", "devel", "development"),
    CALIBRATION: ("calibration", "cal", "calib", "calibrate"),
    TEST: ("test", "testing", "tst", "holdout"),
}
_SPLITS = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}
_SET = re.compile(r"[ _-]?set$")
_REVEALING = re.compile(rf"[/\\@]|\s\S+\s|{EXTENSION.pattern}")
_SCIENTIFIC = re.compile(r"-?\d(?:[.,](\d{1,14}))?[Ee]\+(\d\d)")
_SPREADSHEET_DIGITS = 15


def unique_ids(table: Table, name: str) -> list[str]:
    ids = table.texts(name)
    first: dict[str, int] = {}
    for row, id_ in enumerate(ids):
        if not id_:
            raise table.error(row, name, "the id is empty. Fill it in, or name no id column.")
        if first.setdefault(id_, row) != row:
            if _is_rounded(id_) or _ends_in_lost_digits(id_):
                raise _rounded_error(table, row, name)
            raise table.error(
                row,
                name,
                f"the id '{shortened(id_)}' is also in {table.place(first[id_])}. An id names one "
                "row; if this column says which rows belong together, give it as the group.",
            )
    return ids


def groups_in(table: Table, name: str) -> list[str | None]:
    groups = each(table.column(name), key_of)
    for group in () if table.every_row else dict.fromkeys(groups):
        if group and "+" in group and _is_rounded(group):
            raise _rounded_error(table, groups.index(group), name)
    return groups


def _is_rounded(text: str) -> bool:
    """As in `1.23161E+18`, which is how a spreadsheet saves a number of twelve digits or more."""
    found = _SCIENTIFIC.fullmatch(text)
    return bool(found and int(found[2]) > max(len(found[1] or ""), 10))


def _ends_in_lost_digits(text: str) -> bool:
    """Whether it is a long number with a spreadsheet's 15 digits, from text or from a float."""
    if not (text.isdecimal() and _SPREADSHEET_DIGITS < len(text) < 100):
        return False
    return float(f"{int(text):.{_SPREADSHEET_DIGITS}g}") == float(text) and (
        not text[_SPREADSHEET_DIGITS:].strip("0") or int(float(text)) == int(text)
    )


def _rounded_error(table: Table, row: int, name: str) -> UserError:
    return table.error(
        row,
        name,
        f"'{text_of(table.column(name)[row])}' is a long number that a spreadsheet rounded, so "
        "different values have become equal. Export the table again from its source, with this "
        "column as text, or do not use the column.",
    )


def reveal_content(ids: Sequence[str]) -> bool:
    """Whether they look like paths, addresses or sentences."""
    return any(map(_REVEALING.search, ids))


def split_named(text: str) -> str | None:
    """The split that a word such as `Val` or `training_set` stands for."""
    return _SPLITS.get(_SET.sub("", folded(text)))


def splits_in(table: Table, name: str, own: Mapping[str, str]) -> list[str | None]:
    known = _SPLITS | {folded(old): _SPLITS.get(folded(new), new) for old, new in own.items()}
    texts = each(table.column(name), name_of)
    splits: dict[str, str | None] = {}
    for text in dict.fromkeys(texts):
        key = folded(text)
        splits[text] = known.get(key) or known.get(_SET.sub("", key))
        if not splits[text] and key not in PLACEHOLDERS:
            raise table.error(
                texts.index(text),
                name,
                f"'{shortened(text)}' is not a split. {suggestion(key, _SPELLINGS)} Or say what it "
                f"means by data.split_names in params.yaml, as in `{{{shortened(text)!r}: test}}`.",
            )
    return [splits[text] for text in texts]


def ungrouped_repeats(
    table: Table, used: Collection[str], labels: Sequence[tuple[str, ...] | None]
) -> Iterator[str]:
    """A note for each column that looks as if it should have been the group."""
    taken = {table.position(name) for name in used}
    for position, cells in table.cells.items():
        title = table.header[position]
        if position in taken or not ID_LIKE.search(title):
            continue
        values = [text_of(cell) for cell in cells]
        counts = Counter(filter(None, values))
        repeated = sum(count for count in counts.values() if count > 1)
        renames_label = len(set(zip(values, labels, strict=True))) == len(set(labels))
        if len(counts) > 3 and repeated >= 0.02 * len(table) and not renames_label:
            value, count = counts.most_common(1)[0]
            if _is_rounded(value):
                continue
            yield (
                f"The column '{title}' looks like an id and repeats: {repeated:,} rows share a "
                f"value, and '{shortened(value)}' has {count:,}. Related rows in train and test "
                f"flatter the scores; to keep them together, set `group: {title!r}` under `data:`."
            )
