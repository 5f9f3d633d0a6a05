"""The append-only file of assignments. It holds digests only, and merges by `merge=union`.

A line is `scheme,split,group,inputs`. The scheme is a digest of the settings that drew the split,
and a row's inputs are its modalities' digests, shortened and sorted.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from trustfuse.core.errors import UserError
from trustfuse.core.files import write_text
from trustfuse.core.rows import FITTING_SPLITS, TEST

SPLITS = (*FITTING_SPLITS, TEST)
"""Where two lines disagree the earlier split wins: a row that was trained on is never tested."""

KEY_DIGITS = 12
_HEADER = "scheme (format 1),split,group,inputs"
_LINE = re.compile(rf"([0-9a-f]+),({'|'.join(SPLITS)}),([0-9a-f]*),([0-9a-f ]+)")
_CONFLICT_MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")


@dataclass
class PastSplits:
    """Positions in `SPLITS`, by key."""

    groups: dict[str, int] = field(default_factory=dict)
    contents: dict[str, int] = field(default_factory=dict)

    def of_edited(self, new: Collection[str], present: Collection[str]) -> dict[str, int]:
        """The splits of `new` rows that share an input with one vanished row, and no other.

        A row whose text was corrected, or that gained or lost a modality, is still that row.
        """
        vanished = self.contents.keys() - present
        if not vanished or not new:
            return {}
        uses = Counter(part for key in (*vanished, *new) for part in key.split())
        split_of = {part: self.contents[key] for key in vanished for part in key.split()}
        return {
            key: min(splits)
            for key in new
            if (splits := [split_of[p] for p in key.split() if uses[p] == 2 and p in split_of])
        }


class SplitHistory:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
        self._added: list[str] = []
        self.schemes: dict[str, PastSplits] = {}
        for number, line in enumerate(self._text.splitlines(), 1):
            if found := _LINE.fullmatch(line):
                self._learn(*found.groups())
            elif line.strip() and line != _HEADER and not line.startswith(_CONFLICT_MARKERS):
                raise UserError(
                    f"{path}, line {number} is not an assignment that this version wrote. Restore "
                    "the file from git, or delete it to draw new splits."
                )

    def _learn(self, scheme: str, split: str, group: str, content: str) -> None:
        known = self.schemes.get(scheme) or self.schemes.setdefault(scheme, PastSplits())
        rank = SPLITS.index(split)
        known.contents[content] = min(rank, known.contents.get(content, rank))
        if group:
            known.groups[group] = min(rank, known.groups.get(group, rank))

    def add(self, scheme: str, rows: Iterable[tuple[int, str, str]]) -> None:
        """Note each (split, group, content) that says something new."""
        known = self.schemes.get(scheme, PastSplits())
        self._added += {
            f"{scheme},{SPLITS[split]},{group},{content}\n"
            for split, group, content in rows
            if content not in known.contents or (group and group not in known.groups)
        }

    def save(self) -> None:
        if self._added or not self._text:
            old = self._text.rstrip("\n") or _HEADER
            write_text(self._path, f"{old}\n{''.join(sorted(self._added))}")
