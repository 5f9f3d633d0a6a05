"""Digests of inputs. A file is read again only when its size, times or ETag change."""

import json
import os
import sqlite3
import stat
import time
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from trustfuse.core.errors import UnreadableInputError, UserError
from trustfuse.core.hashing import digest_bytes, digest_json, digest_stream
from trustfuse.core.parallel import can_fork, forked_map, threaded_map
from trustfuse.core.rows import DIGEST
from trustfuse.core.samples import Input, Source
from trustfuse.core.wording import shortened
from trustfuse.data.media.revisions import (
    HEAD_BYTES,
    array_decodes_differently,
    file_decodes_differently,
)
from trustfuse.data.sources import filesystem, is_url, open_source, with_retries

# A file this fresh could change again within one tick of a coarse filesystem clock.
_RECENT_SECONDS = 2.0
_VERSION_FIELDS = {"etag", "lastmodified", "last-modified", "last_modified", "mtime", "generation"}
_READERS = 16
_REVISED = "+2"
"""Follows the digest of a source that version 0.1.0 decoded differently."""
_FILES_PER_CHUNK, _FILES_WORTH_FORKING = 256, 4096
_FILES_WORTH_A_LISTING = 200
_FILES_PER_QUERY, _CHUNKS_PER_COMMIT = 900, 32

FileDigests = dict[str, str | UnreadableInputError]
"""Each file's digest, or why it has none."""


@dataclass(frozen=True)
class Digests:
    values: np.ndarray
    """One digest an input; `ABSENT` for an empty or unreadable one."""
    unreadable: dict[int, str]
    """The reason, by the input's position."""


class Digester:
    """Remembers files' digests in the SQLite file `database`, if one is given."""

    def __init__(self, database: Path | None = None) -> None:
        self._database = database

    def inputs(self, inputs: Sequence[Input]) -> Digests:
        files = self.files({s.location for parts in inputs for s in parts if s.location})
        values, unreadable = [""] * len(inputs), {}
        for position, parts in enumerate(inputs):
            try:
                digests = [_source_digest(source, files) for source in parts]
            except UnreadableInputError as error:
                unreadable[position] = str(error)
                continue
            if digests:
                values[position] = _input_digest(digests)
        return Digests(np.array(values, dtype=DIGEST), unreadable)

    def files(self, locations: Collection[str]) -> FileDigests:
        found: FileDigests = {}
        stale: dict[str, str | None] = {}
        if not locations:
            return found
        _refresh_listings([location for location in locations if is_url(location)])
        with self._connected() as database:
            for location, (remembered, digest) in _look_up(database, sorted(locations)):
                try:
                    version = _version(location)
                except UnreadableInputError as error:
                    found[location] = error
                    continue
                if version and version == remembered:
                    found[location] = digest
                else:
                    stale[location] = version
            with closing(_read_all(list(stale))) as chunks:
                while unsaved := list(islice(chunks, _CHUNKS_PER_COMMIT)):
                    rows = []
                    for chunk in unsaved:
                        found.update(chunk)
                        rows += [
                            (os.fsencode(location), version, digest)
                            for location, digest in chunk.items()
                            if (version := stale[location]) and isinstance(digest, str)
                        ]
                    with database:
                        database.executemany("REPLACE INTO digests VALUES (?, ?, ?)", rows)
        return found

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if self._database:
            self._database.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self._database or ":memory:", timeout=600)) as database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS digests "
                    "(location BLOB PRIMARY KEY, version TEXT, digest TEXT) WITHOUT ROWID"
                )
                yield database
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"{self._database}: {error}. Free some disk space, or delete that file, which only "
                "saves time; then run this again."
            ) from None


def _look_up(database: sqlite3.Connection, locations: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each location, with the version and the digest that it had, or blanks."""
    for start in range(0, len(locations), _FILES_PER_QUERY):
        keys = list(map(os.fsencode, asked := locations[start : start + _FILES_PER_QUERY]))
        query = f"SELECT * FROM digests WHERE location IN ({','.join('?' * len(keys))})"
        known = {key: rest for key, *rest in database.execute(query, keys)}
        yield from zip(asked, (known.get(key, ["", ""]) for key in keys), strict=True)


def _refresh_listings(urls: list[str]) -> None:
    """One listing answers for a thousand objects. Where it is refused, each is asked for."""
    for folder, count in Counter(url.rpartition("/")[0] for url in urls).items():
        fs, path = filesystem(folder)
        fs.invalidate_cache(path)
        if count >= _FILES_WORTH_A_LISTING and not folder.startswith("http"):
            with suppress(Exception):
                fs.ls(path)


def _version(location: str) -> str | None:
    """What changes whenever the file's bytes do; None if nothing can be relied on for that."""
    if not is_url(location):
        status = with_retries(location, lambda: os.stat(location))  # noqa: PTH116 (hot path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableInputError("not a file")
        if abs(time.time() - status.st_mtime) < _RECENT_SECONDS:
            return None
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    fs, path = filesystem(location)
    info = with_retries(location, lambda: fs.info(path))
    fields = sorted((k.lower(), str(v)) for k, v in info.items() if k.lower() in _VERSION_FIELDS)
    return json.dumps([info["size"], fields]) if fields else None


def _read_all(locations: list[str]) -> Generator[FileDigests, None, None]:
    """On small files, threads spend longer taking turns at the interpreter than hashing."""
    size = min(max(len(locations) // (4 * _READERS), 1), _FILES_PER_CHUNK)
    chunks = [locations[start : start + size] for start in range(0, len(locations), size)]
    if len(locations) >= _FILES_WORTH_FORKING and can_fork() and not any(map(is_url, locations)):
        return forked_map(_read_chunk, chunks, _READERS // 2)
    return threaded_map(_read_chunk, chunks, _READERS)


def _read_chunk(locations: list[str]) -> FileDigests:
    found: FileDigests = {}
    for location in locations:
        try:
            found[location] = _read_digest(Source(location))
        except UnreadableInputError as error:
            found[location] = error
    return found


def _read_digest(source: Source) -> str:
    with open_source(source) as stream:
        head = stream.read(HEAD_BYTES)
        stream.seek(0)  # Within the buffer, so nothing is read twice.
        digest = digest_stream(stream)
    return digest + _REVISED if file_decodes_differently(source, head) else digest


def _source_digest(source: Source, files: FileDigests) -> str:
    value = source.value
    if source.location:
        digest = files[source.location]
        if isinstance(digest, UnreadableInputError):
            raise UnreadableInputError(f"{shortened(source.location)}: {digest}")
    elif isinstance(value, str):
        digest = digest_bytes(value.encode(errors="surrogatepass"))
    elif isinstance(value, bytes):
        digest = _read_digest(source)
    elif isinstance(value, np.ndarray):
        digest = digest_bytes(f"{value.dtype.str}{value.shape}".encode() + value.tobytes())
        digest += _REVISED if array_decodes_differently(value) else ""
    else:
        digest = digest_json(value)
    if not source.selector:
        return digest
    plain = digest.removesuffix(_REVISED)
    return digest_json([plain, dict(source.selector)]) + digest[len(plain) :]


def _input_digest(parts: list[str]) -> str:
    """A revised input gets another cache key. Splits go by the digest's first half, which stays."""
    plain = [part.removesuffix(_REVISED) for part in parts]
    digest = plain[0] if len(plain) == 1 else digest_json(plain)
    if plain == parts:
        return digest
    half = len(digest) // 2
    return digest[:half] + digest_json(parts)[half:]
