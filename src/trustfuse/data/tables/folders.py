"""A folder or a glob pattern as a table: its shards joined, or a row for each media file."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from trustfuse.core.errors import UserError
from trustfuse.core.samples import Kind
from trustfuse.core.wording import counted, some
from trustfuse.data.sources import exists, filesystem, is_url, resolve, with_retries
from trustfuse.data.tables.cells import folded
from trustfuse.data.tables.identity import split_named
from trustfuse.data.tables.paths import MEDIA_KINDS, kind_of_file
from trustfuse.data.tables.table import Table

LABEL, SPLIT = "label", "split"

_WILDCARD = re.compile(r"[*?\[]")
_PARQUET = (".parquet", ".parq", ".pq")
_TABLES = (*_PARQUET, ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".gz")
_ARRAYS = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".csv", ".tsv")
_NUMBERED_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}")
_NOT_DATA = re.compile(
    r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)(\.txt|\.md)?$|(thumbs\.db|desktop\.ini)$)", re.I
)


def listing(location: str) -> tuple[str, list[str]] | None:
    """For a folder or a glob pattern, the folder and the files in it. None for one file."""
    if location.startswith(("http://", "https://")):
        return None
    if _is_folder(location):
        folder = location.rstrip("/")
        names = _matching_files(folder, "**") if is_url(folder) else _local_files(folder)
    elif (wildcard := _WILDCARD.search(location)) and not exists(location):
        folder = location[: wildcard.start()].rpartition("/")[0]
        names = _matching_files(folder, location[len(folder) + 1 :])
    else:
        return None
    found = sorted(name for name in names if not _NOT_DATA.search(name))
    if not found:
        raise UserError(f"No file was found at {location}. Check the path.")
    return folder, found


def _is_folder(location: str) -> bool:
    if not is_url(location):
        return os.path.isdir(location)  # noqa: PTH112 (Path.is_dir raises on an overlong name)
    fs, path = filesystem(location)
    return not path.lower().endswith(_TABLES) and with_retries(location, lambda: fs.isdir(path))


def _local_files(folder: str) -> Iterator[str]:
    """Links to folders are followed, which fsspec does not do, except those that lead back up."""
    for parent, children, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in (here, *here.parents)}
        children[:] = [c for c in children if c[0] != "." and (here / c).resolve() not in above]
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        yield from (prefix + name for name in names)


def _matching_files(folder: str, pattern: str) -> Iterator[str]:
    fs, path = filesystem(folder)
    prefix = f"{path.rstrip('/')}/"
    found = with_retries(folder, lambda: fs.glob(prefix + pattern, detail=True))
    return (n.removeprefix(prefix) for n, info in found.items() if info["type"] != "directory")


def shards_among(location: str, names: Sequence[str]) -> list[str]:
    """The files to be joined. Empty if the rows are the media files themselves."""
    if not _is_folder(location) and all(name.lower().endswith(_TABLES) for name in names):
        return list(names)
    shards = [name for name in names if name.lower().endswith(_PARQUET)]
    # Shards may have a picture or a note beside them, and pictures a file of predictions.
    is_named_so = any(_NUMBERED_SHARD.match(PurePosixPath(name).name) for name in shards)
    if not is_named_so and len(shards) < sum(map(bool, map(kind_of_file, names))):
        return []
    firsts = [name for name in shards if re.search(r"(^|/)train-0+-of-", name)]
    if len(firsts) > 1:
        raise UserError(
            f"{location} holds several datasets, which begin with {some(firsts)}. Name the folder "
            "of one, or a pattern that matches the files to join, as in 'FOLDER/*/*.parquet'."
        )
    return shards


def joined_shards(
    location: str, folder: str, names: Sequence[str], read: Callable[[str], Table]
) -> Table:
    """Columns are matched by name. The files' paths may add `split` and `KEY=VALUE` columns."""
    shards = [read(resolve(name, folder)) for name in names]
    from_paths = [_columns_in_path(name) for name in names]
    if not any(split_named(columns.get(SPLIT) or "") for columns in from_paths):
        from_paths = [_partitions(name) for name in names]
    stored: list[str] = []
    taken: set[str] = set()
    for shard in shards:
        stored += [title for title in shard.header if title and folded(title) not in taken]
        taken.update(map(folded, stored))
    added = list({key: None for keys in from_paths for key in keys if folded(key) not in taken})
    cells: dict[int, Sequence[Any]] = {}
    types, kinds, class_names = {}, {}, {}
    notes = [note for shard in shards for note in shard.notes]
    for position, title in enumerate(stored):
        holders = [shard for shard in shards if shard.has(title)]
        own = holders[0].header.index(title)
        if own not in holders[0].cells:
            continue
        cells[position] = [
            cell
            for shard in shards
            for cell in (shard.column(title) if shard.has(title) else [None] * len(shard))
        ]
        types[position] = next(filter(None, (s.declared_type(title) for s in holders)), None)
        if own in holders[0].kinds:
            kinds[position] = holders[0].kinds[own]
        if own in holders[0].class_names:
            class_names[position] = holders[0].class_names[own]
        if lacking := [n for n, s in zip(names, shards, strict=True) if not s.has(title)]:
            notes.append(f"There is no column '{title}' in {some(lacking)}, so it is empty there.")
    owners = [n for n, shard in enumerate(shards) for _ in range(len(shard))]
    for position, key in enumerate(added, len(stored)):
        cells[position] = [from_paths[n].get(key) for n in owners]
    places: list[str] = []
    problems: dict[int, str] = {}
    for name, shard in zip(names, shards, strict=True):
        problems |= {len(places) + row: f"{name}, {why}" for row, why in shard.row_problems.items()}
        places += [f"{place} of {name}" for place in shard.places]
    return Table(
        location,
        [*stored, *added],
        cells,
        places,
        shards[0].unit,
        notes,
        has_semicolons=all(shard.has_semicolons for shard in shards),
        types=types,
        kinds=kinds,
        class_names=class_names,
        row_problems=problems,
    )


def _columns_in_path(name: str) -> dict[str, str | None]:
    """Hugging Face names a shard `SPLIT-00000-of-00002`, `SPLIT` or `SPLIT/0000`."""
    path = PurePosixPath(name)
    numbered = _NUMBERED_SHARD.match(path.name)
    own = numbered[1] if numbered else None
    words = [*re.split(r"[\W\d_]+", own or path.name), *path.parent.parts]
    return {SPLIT: next(filter(split_named, words), own)} | _partitions(name)


def _partitions(name: str) -> dict[str, str | None]:
    """Spark and pyarrow keep a partitioning column in folder names alone."""
    pairs = (part.split("=", 1) for part in name.split("/")[:-1] if "=" in part)
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def table_of_files(
    location: str, names: Sequence[str], wanted: Collection[str], kinds: Mapping[str, Kind]
) -> Table:
    """A row for each file. Files of different kinds share one if only their endings differ."""
    columns = _files_by_column(names, wanted, kinds)
    if not columns:
        tables = [name for name in names if name.lower().endswith(_TABLES)]
        remedy = f"Name one of its tables, such as {some(tables)}." if tables else "Check the path."
        raise UserError(f"{location} holds no images, sounds, videos, texts or Parquet. {remedy}")
    rows: dict[tuple[str, int], dict[str, str]] = {}
    for column, files in columns.items():
        seen: Counter[str] = Counter()
        for name in files:
            stem = name.rpartition(".")[0]
            rows.setdefault((stem, seen[stem]), {})[column] = name
            seen[stem] += 1
    ordered = sorted(rows.values(), key=lambda row: next(iter(row.values())))
    places = [next(iter(row.values())) for row in ordered]
    # As paths, so that a name with a comma or a bar in it is never taken for a list.
    cells: dict[str, Sequence[Any]] = {
        column: [PurePosixPath(row[column]) if column in row else None for row in ordered]
        for column in columns
    }
    for column, values in _folder_columns(places).items():
        cells.setdefault(column, values)
    unused = sorted(set(names).difference(*columns.values()))
    notes = [
        f"{location} also has {counted(len(unused), 'file')} of other types, such as '{name}', "
        "which are not used."
        for name in unused[:1]
    ]
    found = {n: kind_of_file(files[0]) for n, files in enumerate(columns.values())}
    return Table(
        location,
        list(cells),
        dict(enumerate(cells.values())),
        places,
        "file",
        notes,
        kinds={position: kind for position, kind in found.items() if kind},
    )


def _files_by_column(
    names: Sequence[str], wanted: Collection[str], kinds: Mapping[str, Kind]
) -> dict[str, list[str]]:
    by_kind: dict[str, list[str]] = {}
    for name in names:
        if kind := kind_of_file(name):
            by_kind.setdefault(kind, []).append(name)
    if kinds:
        arrays = [name for name in names if name.lower().endswith(_ARRAYS)]
        sounds = by_kind.get("audio") or by_kind.get("video", [])
        usable = by_kind | {"audio": sounds, "series": arrays, "features": arrays}
        # Two columns of one kind would hold the same files.
        first = {kind: column for column, kind in reversed(list(kinds.items()))}
        if asked := {column: usable[kind] for kind, column in first.items() if usable.get(kind)}:
            return dict(reversed(asked.items()))
    by_count = sorted(by_kind, key=lambda kind: (-len(by_kind[kind]), MEDIA_KINDS.index(kind)))
    titles = {folded(name): name for name in wanted if "=" not in name}
    columns = {kind: by_kind[kind] for kind in by_count if kind in titles or not titles}
    others = titles.keys() - {LABEL, SPLIT, *MEDIA_KINDS}
    spare = [kind for kind in by_count if kind not in columns]
    if spare and len(others) == 1 and not kinds:
        columns[titles[others.pop()]] = by_kind[spare[0]]
    return columns or {kind: by_kind[kind] for kind in by_count}


def _folder_columns(names: Sequence[str]) -> dict[str, Sequence[str | None]]:
    """The split and the label of each file, as far as the folders above it tell."""
    below = {folder: tuple(folder.split("/")) for name in names if (folder := _parent(name))}
    columns: dict[str, dict[str, str]] = {}
    for _ in range(2):
        below = _without_shared_start(below, keep_split=SPLIT not in columns)
        if SPLIT not in columns and _starts_with_splits(below.values()):
            column = SPLIT
        elif LABEL not in columns:
            column = LABEL
        else:
            break
        if below:
            columns[column] = {folder: parts[0] for folder, parts in below.items()}
        below = {folder: parts[1:] for folder, parts in below.items() if parts[1:]}
    return {
        column: [values.get(_parent(name)) for name in names] for column, values in columns.items()
    }


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _without_shared_start(
    below: dict[str, tuple[str, ...]], keep_split: bool
) -> dict[str, tuple[str, ...]]:
    """A folder that holds all the others, such as `images`, is no class."""
    while len(firsts := {parts[0] for parts in below.values()}) == 1:
        if min(map(len, below.values())) == 1 or (keep_split and split_named(firsts.pop())):
            break
        below = {folder: parts[1:] for folder, parts in below.items()}
    return below


def _starts_with_splits(paths: Collection[tuple[str, ...]]) -> bool:
    """A class may be called `train`, so the other folders beside it decide."""
    firsts = {parts[0] for parts in paths}
    splits = set(filter(split_named, firsts))
    with_folders = {parts[0] for parts in paths if parts[1:]}
    return bool(splits) and (splits == firsts or 2 * len(splits & with_folders) >= len(firsts))
