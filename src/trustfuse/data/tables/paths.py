"""The files that a cell names, and the folder that their paths start from."""

import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlparse

import numpy as np

from trustfuse.core.errors import UserError
from trustfuse.core.samples import Kind
from trustfuse.core.wording import shortened, some
from trustfuse.data.sources import exists, is_url, resolve
from trustfuse.data.tables import label_studio
from trustfuse.data.tables.cells import PLACEHOLDERS, is_list, split_list, text_of
from trustfuse.data.tables.embedded import is_embedded

T = TypeVar("T")

EXTENSION = re.compile(r"\.(?=\d*[A-Za-z])[A-Za-z\d]{2,5}$")
_EXTENSIONS: dict[Kind, str] = {
    "image": "jpg jpeg jpe jfif png gif bmp webp tif tiff avif heic heif jp2 ppm pgm pbm dcm dicom",
    "video": "mp4 m4v mov avi mkv webm mpg mpeg wmv flv 3gp mts ogv",
    "audio": "wav mp3 flac ogg oga opus m4a aac aif aiff au wma amr caf",
    "text": "txt",
}
MEDIA_KINDS: tuple[str, ...] = tuple(_EXTENSIONS)
_KINDS = {ending: kind for kind, endings in _EXTENSIONS.items() for ending in endings.split()}
_MAYBE_SEVERAL = re.compile(r"[|;,\n\[]")

_SAMPLE_SIZE = 64
_MOST_FOLDERS_SEARCHED = 500
_SEARCH_DEPTH = 3


def kind_of_file(name: str) -> Kind | None:
    _, dot, ending = name.rpartition(".")
    return _KINDS.get(ending.lower()) if dot else None


def names_in(cell: Any) -> list[str]:
    """A separator parts the cell only if every part has an extension: names can hold commas."""
    if is_list(cell):
        return [name for item in cell for name in names_in(item)]
    if not isinstance(cell, str | int | float):
        return [os.fspath(cell)] if isinstance(cell, os.PathLike) else []
    if text_of(cell).lower() in PLACEHOLDERS:
        return []
    text = cell.strip() if isinstance(cell, str) else text_of(cell)
    if is_embedded(text):
        return []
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

    With `rebase`, an absolute path that does not exist, or a link to a file in Label Studio, is
    taken to come from another machine, and is found under `folder` by its longest tail.
    """
    if rebase and (served := label_studio.served_path(name)):
        return name if not is_url(name) and exists(name) else _under(folder, served) or name
    if name.startswith("file://"):
        from urllib.request import url2pathname

        name = url2pathname(urlparse(name).path)
    elif is_url(name):
        return name
    name = name.replace("\\", "/").removeprefix("./")
    location = _joined(folder, name)
    if rebase and _is_absolute(name) and not exists(location):
        return _under(folder, name) or location
    return location


def clashes(found: Mapping[str, str], folder: str) -> dict[str, list[str]]:
    """Each file that `rebase` gave to several different paths, with those paths.

    `found` holds the location of each name.
    """
    uses = Counter(found.values())
    paths: dict[str, dict[str, str]] = {}
    for name, location in found.items():
        if uses[location] > 1:
            paths.setdefault(location, {})[locate(name, folder)] = name
    return {location: list(names.values()) for location, names in paths.items() if len(names) > 1}


def _is_absolute(name: str) -> bool:
    return name.startswith(("/", "~/")) or name[1:2] == ":"


def _under(folder: str, path: str) -> str | None:
    parts = [part for part in posixpath.normpath(path).split("/") if part not in ("", "..")]
    for start in range(not path.startswith("/"), len(parts)):
        if exists(location := _joined(folder, "/".join(parts[start:]))):
            return location
        # The file is missing from its own folder, so one of that name elsewhere is another file.
        if parts[start:-1] and exists(_joined(folder, "/".join(parts[start:-1]))):
            return None
    original = label_studio.name_before_upload(path)
    return location if original and exists(location := _joined(folder, original)) else None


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
    return names[:: max(1, len(names) // _SAMPLE_SIZE)]


def count_existing(folder: str, names: Sequence[str], rebase: bool = False) -> int:
    return sum(exists(locate(name, folder, rebase)) for name in names)


def folders_holding(names: Sequence[str], start: str) -> list[str]:
    """The folders at, under, above or beside `start` in which the most of these paths exist."""
    if is_url(start):
        return []
    tried = spaced_sample(names)
    here = Path(start).resolve()
    below = islice(_breadth_first(here, _SEARCH_DEPTH), _MOST_FOLDERS_SEARCHED)
    beside = islice(_breadth_first(here.parent, 1), _MOST_FOLDERS_SEARCHED)
    for folders in (below, beside):
        hits = {str(f): count_existing(str(f), tried, rebase=True) for f in folders}
        # A name such as 1.jpg may turn up anywhere by chance.
        if (best := max(hits.values())) >= len(tried) / 4:
            return [folder for folder, count in hits.items() if count == best]
    return []


def no_file_found(modality: str, locations: Sequence[str], option: str) -> UserError:
    """The error for a modality none of whose files is there, with the folder that has them."""
    problem = f"No file of '{modality}' was found, such as {shortened(locations[0])}."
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
