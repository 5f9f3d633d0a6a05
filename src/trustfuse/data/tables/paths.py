"""The files that a cell names, and the folder that their paths start from."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlparse

import numpy as np

from trustfuse.core.errors import UserError
from trustfuse.core.wording import some
from trustfuse.data.sources import exists, is_url, resolve
from trustfuse.data.tables.cells import PLACEHOLDERS, is_list, split_list, text_of

_MAYBE_SEVERAL = re.compile(r"[|;,\n\[]")
EXTENSION = re.compile(r"\.(?=\d*[A-Za-z])[A-Za-z\d]{2,5}$")
T = TypeVar("T")

_PROBES = 64
_FOLDERS = 500
_DEPTH = 3


def names_in(cell: Any) -> list[str]:
    """A separator parts the cell only if every part has an extension: names can hold commas."""
    if is_list(cell):
        return [name for item in cell for name in names_in(item)]
    if isinstance(cell, os.PathLike):
        return [os.fspath(cell)]
    if not isinstance(cell, str | int | float) or text_of(cell).lower() in PLACEHOLDERS:
        return []
    text = cell.strip() if isinstance(cell, str) else text_of(cell)
    if _MAYBE_SEVERAL.search(text):
        for separator in (r"[|;,\n]", r"[|;\n]", r"[|\n]"):
            if all(map(EXTENSION.search, parts := split_list(text, separator))):
                return parts
        return split_list(text, r"[|\n]")
    return [text]


def all_names(cells: Sequence[Any]) -> list[str]:
    return [name for cell in cells if not isinstance(cell, np.ndarray) for name in names_in(cell)]


def locate(name: str, folder: str, rebase: bool = False) -> str:
    """Where `name` is, also if it was written on Windows or its accents were saved on a Mac.

    With `rebase`, an absolute path is first looked for under `folder`, by its longest tail that is
    there, since it may have been written on another machine.
    """
    if name.startswith("file://"):
        from urllib.request import url2pathname

        name = url2pathname(urlparse(name).path)
    elif is_url(name):
        return name
    name = name.replace("\\", "/").removeprefix("./")
    if rebase and _is_absolute(name) and (found := _under(folder, name)):
        return found
    return _joined(folder, name)


def _is_absolute(name: str) -> bool:
    return name.startswith(("/", "~/")) or name[1:2] == ":"


def _under(folder: str, path: str) -> str | None:
    parts = [part for part in path.split("/") if part]
    tails = ("/".join(parts[start:]) for start in range(not path.startswith("/"), len(parts)))
    return next(filter(exists, (_joined(folder, tail) for tail in tails)), None)


def _joined(folder: str, name: str) -> str:
    # Joining by hand is far quicker than pathlib, which matters at a million rows.
    is_plain = not (_is_absolute(name) or name.startswith("."))
    location = f"{folder}/{name}" if is_plain else resolve(name, folder)
    if name.isascii() or is_url(location) or exists(location):
        return location
    forms = (unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next(filter(exists, (resolve(form, folder) for form in forms)), location)


def folder_of(location: str) -> str:
    return location.rpartition("/")[0] if is_url(location) else str(Path(location).parent)


def spaced_sample(names: Sequence[T]) -> Sequence[T]:
    """A few of the names, from all over the list."""
    return names[:: max(1, len(names) // _PROBES)]


def count_existing(folder: str, names: Sequence[str]) -> int:
    return sum(exists(locate(name, folder)) for name in names)


def folders_holding(names: Sequence[str], start: str) -> list[str]:
    """The folders at, under, above or beside `start` in which the most of these paths exist."""
    if is_url(start):
        return []
    tried = spaced_sample(names)
    here = Path(start).resolve()
    below = islice(_breadth_first(here, _DEPTH), _FOLDERS)
    beside = islice(_breadth_first(here.parent, 1), _FOLDERS)
    for folders in (below, beside):
        hits = {str(f): count_existing(str(f), tried) for f in folders}
        # A name such as 1.jpg may turn up anywhere by chance.
        if (best := max(hits.values())) >= len(tried) / 4:
            return [folder for folder, count in hits.items() if count == best]
    return []


def no_file_found(modality: str, locations: Sequence[str], option: str) -> UserError:
    """The error for a modality none of whose files is there, with the folder that has them."""
    problem = f"No file of '{modality}' was found, such as {locations[0]}."
    tried = [Path(location) for location in spaced_sample(locations) if not is_url(location)]
    if tried:
        shared = Path(os.path.commonpath([path.parent for path in tried]))
        start = next(folder for folder in (shared, *shared.parents) if exists(str(folder)))
        names = [str(path.relative_to(shared)) for path in tried]
        if folders := folders_holding(names, str(start)):
            return UserError(
                f"{problem} Such files are in {some(folders)}, not in '{shared}'. Set {option} in "
                "params.yaml to match."
            )
    return UserError(f"{problem} Set {option} in params.yaml to the folder that holds them.")


def _breadth_first(start: Path, depth: int) -> Iterator[Path]:
    level = [start]
    yield start
    for _ in range(depth):
        parents, level = level, []
        for parent in parents:
            _, names, _ = next(os.walk(parent), ("", [], []))
            children = [parent / name for name in sorted(names) if not name.startswith(".")]
            level += children
            yield from children
