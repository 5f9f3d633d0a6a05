"""Class names, their words, and targets as arrays."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from statistics import median

import numpy as np

from trustfuse.core.errors import UserError
from trustfuse.core.rows import UNKNOWN, Task
from trustfuse.core.samples import Sample

_WORD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"[-+]?([0-9]{1,30}([.,][0-9]{1,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")
_MOST_RATINGS = 21
"""From 0 to 10 in halves."""
_FILLERS = frozenset({"and", "the", "with", "for", "from", "not", "non", "yes", "true", "false"})


def class_names(rows: Iterable[Sample]) -> tuple[str, ...]:
    """Whole numbers by value, then the other names in alphabetical order."""
    names = {name for labels in {row.labels for row in rows} for name in labels or ()}
    numbers = {name for name in names if re.fullmatch(r"-?[0-9]{1,18}", name)}
    return (*sorted(numbers, key=lambda name: (int(name), name)), *sorted(names - numbers))


def number_in_label(label: str) -> Decimal | None:
    return Decimal(label.replace(",", ".")) if _NUMBER.fullmatch(label) else None


def refuse_measurements(rows: Iterable[Sample], vouched_for: Collection[str | None]) -> None:
    """Refuse labels that are values on a scale, unless one of them is in `vouched_for`.

    Ratings have few values, and numbered classes have many rows each.
    """
    counts = Counter(row.labels[0] for row in rows if row.labels)
    found = {label: n for label in counts if (n := number_in_label(label)) is not None}
    if len(found) <= _MOST_RATINGS / 2 or len(found) < 0.9 * len(counts):
        return
    if any(label in vouched_for or re.match(r"0\d", label) for label in found):
        return
    values = sorted(set(found.values()))
    gaps = [later - earlier for earlier, later in pairwise(values)] or [Decimal(1)]
    usual_rows = median(counts[label] for label in found)
    are_many = len(values) > _MOST_RATINGS
    if any(value != value.to_integral_value() for value in values):
        # Decimal codes, such as ICD-9's, lie far apart; rounded measurements fill their scale.
        is_dense = median(gaps) <= 2 * min(gaps)
        is_measurement = usual_rows < 2 or (are_many and (is_dense or usual_rows < 10))
    else:
        are_numbered = values[0] <= 1 and median(gaps) == 1 and values[-1] < 1.2 * len(values)
        is_measurement = are_many and usual_rows < (2 if are_numbered else 10)
    if is_measurement:
        first = next(iter(found))
        raise UserError(
            f"The label looks continuous: {counts.total():,} rows have {len(values):,} different "
            f"numbers, from {values[0]} to {values[-1]}. trustfuse predicts classes, so bin the "
            "numbers into a few ranges (as pandas.qcut does) and use those as the label. If they "
            "are codes of classes, put a letter before each, or set "
            f"`rename_labels: {{'{first}': '{first}'}}` under `data:` in params.yaml."
        )


def targets_of(rows: Sequence[Sample], task: Task) -> np.ndarray:
    """As in `Rows.targets`. A label that the task does not have counts as unknown."""
    number = {name: position for position, name in enumerate(task.classes)}
    if not task.multilabel:
        found = (number.get(row.labels[0], UNKNOWN) if row.labels else UNKNOWN for row in rows)
        return np.fromiter(found, np.int64, len(rows))
    targets = np.zeros((len(rows), len(number)), np.int8)
    for position, row in enumerate(rows):
        if row.labels is None:
            targets[position] = UNKNOWN
        for names, value in ((row.unknown_labels, UNKNOWN), (row.labels or (), 1)):
            for name in names:
                if name in number:
                    targets[position, number[name]] = value
    return targets


def members(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the class of every true label."""
    if targets.ndim == 2:
        rows, classes = np.nonzero(targets == 1)
        return rows, classes
    rows = np.flatnonzero(targets != UNKNOWN)
    return rows, targets[rows]


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def telling_words(name: str) -> list[str]:
    """The words of a class name that could give it away in a text."""
    return [
        word
        for word in words_of(name)
        if (len(word) > 2 or not word.isascii()) and not word.isdigit() and word not in _FILLERS
    ]


def mask_pattern(classes: Iterable[str], phrases: Iterable[str]) -> re.Pattern[str] | None:
    """Matches each phrase, class name and telling word, in any case and with a plural ending."""
    wanted = set(phrases)
    for name in classes:
        if telling := telling_words(name):
            wanted.update([name, *telling])
    spellings = {r"[\W_]*".join(words) for phrase in wanted if (words := words_of(phrase))}
    if not spellings:
        return None
    longest_first = "|".join(sorted(spellings, key=lambda spelling: (-len(spelling), spelling)))
    # Only Latin letters and digits continue a word: Chinese and Japanese leave no spaces.
    letter = r"[0-9a-z\u00c0-\u024f]"
    return re.compile(rf"(?<!{letter})(?:{longest_first})(?:e?s)?(?!{letter}) ?", re.IGNORECASE)


def slices_of(rows: Sequence[Sample]) -> dict[str, np.ndarray]:
    """For each slice column that any row has, every row's value; empty where it has none."""
    names = dict.fromkeys(name for row in rows for name in row.slices or ())
    return {n: np.array([(row.slices or {}).get(n, "") for row in rows], object) for n in names}
