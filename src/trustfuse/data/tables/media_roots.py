"""The one folder in which the files of new rows are looked for.

It follows from where the new table is, never from which files exist: the training files often have
the same names as new ones, so a search would read them in their place.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trustfuse.core.hashing import digest_json
from trustfuse.data.sources import is_url


class MediaRoot(NamedTuple):
    """Where one modality's training files are, and the training table."""

    root: str
    table_folder: str

    def subfolder(self) -> tuple[str, ...]:
        """What a model stores of it: digests, since a model is shared and holds no path."""
        if is_url(self.root) or is_url(self.table_folder):
            return ()
        root, folder = Path(self.root).resolve(), Path(self.table_folder).resolve()
        names = root.relative_to(folder).parts if root.is_relative_to(folder) else ()
        return tuple(map(digest_json, names))

    def beside(self, here: str) -> str:
        """The folder that lies to `here` as the root does to the training table, or else `here`.

        That is the root itself only for a table in the training table's own folder.
        """
        if _same(here, self.table_folder):
            return self.root
        if any(map(is_url, (here, *self))):
            return here
        found = Path(here, os.path.relpath(*map(os.path.realpath, self))).resolve()
        return str(found) if found.is_dir() and not _same(str(found), self.root) else here


def subfolder_of(here: str, digests: Sequence[str]) -> str:
    """The folder under `here` that `MediaRoot.subfolder` described, or else `here`."""
    folder = Path(here)
    for digest in digests:
        _, names, _ = next(os.walk(folder), ("", [], []))
        if not (name := next((name for name in names if digest_json(name) == digest), None)):
            return here
        folder /= name
    return str(folder) if digests else here


def _same(first: str, second: str) -> bool:
    if is_url(first) or is_url(second):
        return first.rstrip("/") == second.rstrip("/")
    return Path(first).resolve() == Path(second).resolve()
