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
from trustfuse.data.sources import filesystem, is_url, open_location, open_source, with_retries

# A file this fresh could change again within one tick of a coarse filesystem clock.
_SETTLE_SECONDS = 2.0
_VERSION_FIELDS = {"etag", "lastmodified", "last-modified", "last_modified", "mtime", "generation"}
_READERS = 16
_FILES_IN_SHARE, _FILES_WORTH_FORKING = 256, 4096
_FILES_WORTH_A_LISTING = 200
_FILES_A_QUERY, _SHARES_A_COMMIT = 900, 32

Found = dict[str, str | UnreadableInputError]
"""Each file's digest, or why it has none."""


@dataclass(frozen=True)
class Digests:
    values: np.ndarray
    """One digest an input; `ABSENT` for an empty or unreadable one."""
    unreadable: dict[int, str]
    """The reason, by the input's position."""


class Digester:
    """Remembers files' digests in the SQLite file `memory`, if one is given."""

    def __init__(self, memory: Path | None = None) -> None:
        self._memory = memory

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
                values[position] = digests[0] if len(parts) == 1 else digest_json(digests)
        return Digests(np.array(values, dtype=DIGEST), unreadable)

    def files(self, locations: Collection[str]) -> Found:
        found: Found = {}
        stale: dict[str, str | None] = {}
        if not locations:
            return found
        _refresh_listings([location for location in locations if is_url(location)])
        with self._connected() as memory:
            for location, (remembered, digest) in _recalled(memory, sorted(locations)):
                try:
                    version = _version(location)
                except UnreadableInputError as error:
                    found[location] = error
                    continue
                if version and version == remembered:
                    found[location] = digest
                else:
                    stale[location] = version
            with closing(_read_all(list(stale))) as shares:
                while unsaved := list(islice(shares, _SHARES_A_COMMIT)):
                    rows = []
                    for share in unsaved:
                        found.update(share)
                        rows += [
                            (os.fsencode(location), version, digest)
                            for location, digest in share.items()
                            if (version := stale[location]) and isinstance(digest, str)
                        ]
                    with memory:
                        memory.executemany("REPLACE INTO files VALUES (?, ?, ?)", rows)
        return found

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if self._memory:
            self._memory.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self._memory or ":memory:", timeout=600)) as memory:
                memory.execute(
                    "CREATE TABLE IF NOT EXISTS files "
                    "(location BLOB PRIMARY KEY, version TEXT, digest TEXT) WITHOUT ROWID"
                )
                yield memory
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"{self._memory}: {error}. Free some disk space, or delete that file, which only "
                "saves time; then run this again."
            ) from None


def _recalled(memory: sqlite3.Connection, locations: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each location, with the version and the digest that it had, or blanks."""
    for start in range(0, len(locations), _FILES_A_QUERY):
        keys = list(map(os.fsencode, asked := locations[start : start + _FILES_A_QUERY]))
        query = f"SELECT * FROM files WHERE location IN ({','.join('?' * len(keys))})"
        known = {key: rest for key, *rest in memory.execute(query, keys)}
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
        if abs(time.time() - status.st_mtime) < _SETTLE_SECONDS:
            return None
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    fs, path = filesystem(location)
    info = with_retries(location, lambda: fs.info(path))
    fields = sorted((k.lower(), str(v)) for k, v in info.items() if k.lower() in _VERSION_FIELDS)
    return json.dumps([info["size"], fields]) if fields else None


def _read_all(locations: list[str]) -> Generator[Found, None, None]:
    """On small files, threads spend longer taking turns at the interpreter than hashing."""
    size = min(max(len(locations) // (4 * _READERS), 1), _FILES_IN_SHARE)
    shares = [locations[start : start + size] for start in range(0, len(locations), size)]
    if len(locations) >= _FILES_WORTH_FORKING and can_fork() and not any(map(is_url, locations)):
        return forked_map(_read_share, shares, _READERS // 2)
    return threaded_map(_read_share, shares, _READERS)


def _read_share(locations: list[str]) -> Found:
    found: Found = {}
    for location in locations:
        try:
            found[location] = _read_digest(location)
        except UnreadableInputError as error:
            found[location] = error
    return found


def _read_digest(location: str) -> str:
    """After a fault a remote file resumes. A local one starts again, which has less overhead."""

    def whole() -> str:
        with open_location(location) as stream:
            return digest_stream(stream)

    if not is_url(location):
        return with_retries(location, whole)
    with open_source(Source(location)) as stream:
        return digest_stream(stream)


def _source_digest(source: Source, files: Found) -> str:
    value = source.value
    if source.location:
        digest = files[source.location]
        if isinstance(digest, UnreadableInputError):
            raise UnreadableInputError(f"{shortened(source.location)}: {digest}")
    elif isinstance(value, str):
        digest = digest_bytes(value.encode(errors="surrogatepass"))
    elif isinstance(value, bytes):
        digest = digest_bytes(value)
    elif isinstance(value, np.ndarray):
        digest = digest_bytes(f"{value.dtype.str}{value.shape}".encode() + value.tobytes())
    else:
        digest = digest_json(value)
    return digest_json([digest, dict(source.selector)]) if source.selector else digest
