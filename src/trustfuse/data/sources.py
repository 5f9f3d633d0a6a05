"""Opening files and URLs, and telling a bad input from a bad connection."""

import errno
import glob
import io
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from trustfuse.core.errors import UnreadableInputError, UserError
from trustfuse.core.samples import Input, Source
from trustfuse.data.media.decoding import MAX_CHARACTERS

T = TypeVar("T")

ATTEMPTS = 5
FIRST_WAIT_SECONDS = 0.5
_MOST_TEXT_BYTES = 4 * MAX_CHARACTERS + 1


def is_url(location: str) -> bool:
    return "://" in location


def resolve(location: str, base: str | Path) -> str:
    """`location` as it reads from the folder or URL `base`."""
    if is_url(location):
        return location
    if is_url(str(base)):
        return f"{str(base).rstrip('/')}/{location}"
    return str(Path(base, Path(location).expanduser()))


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec filesystem of a URL, and the path within it."""
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise UserError(f"{url} cannot be opened: {error}") from error


def with_retries(location: str, action: Callable[[], T]) -> T:
    """Run `action`, which touches `location`, until it works or plainly never will.

    Only a file that is not there, or a local one that may not be read, counts as unreadable. Any
    other failure that outlasts the retries stops the run: an outage must not become an absence.
    """
    attempt = 1
    while True:
        try:
            return action()
        except UserError:
            raise
        except Exception as error:  # Each remote filesystem raises types of its own.
            if reason := _lasting_reason(location, error):
                raise UnreadableInputError(reason) from error
            if attempt == ATTEMPTS:
                raise UserError(
                    f"{location} could not be read in {ATTEMPTS} attempts "
                    f"({error.__cause__ or error}). Check the disk, the connection and the "
                    "credentials, then run again."
                ) from error
        time.sleep(FIRST_WAIT_SECONDS * 2 ** (attempt - 1))
        attempt += 1


def _lasting_reason(location: str, error: Exception) -> str | None:
    if isinstance(error, PermissionError) and not is_url(location):
        return "no permission to read it"
    if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
        return "no such file"
    if not isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return None
    # fsspec reports every HTTP failure as a missing file, and keeps the real one as the cause.
    if location.startswith("http") and error.__cause__:
        return "no such file" if getattr(error.__cause__, "status", None) in (404, 410) else None
    return "no such file"


def open_location(location: str) -> BinaryIO:
    """A seekable binary file, with no retries."""
    if is_url(location):
        fs, path = filesystem(location)
        return fs.open(path, "rb")
    return Path(location).open("rb")


class _RetryingFile(io.RawIOBase):
    """Retries each read, and remembers an outage that a decoder might report as a broken file."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._file = with_retries(location, lambda: open_location(location))
        self.outage: UserError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._file.tell()

        def read() -> bytes:
            self._file.seek(start)
            return self._file.read(len(buffer))

        try:
            data = with_retries(self._location, read)
        except UserError as outage:
            self.outage = outage
            raise
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


@contextmanager
def open_source(source: Source) -> Iterator[BinaryIO]:
    """The bytes of a file or of an in-memory `bytes` value, as a seekable stream."""
    if isinstance(source.value, bytes):
        yield io.BytesIO(source.value)
        return
    if source.location is None:
        raise UnreadableInputError(f"a file was expected, not {type(source.value).__name__}")
    raw = _RetryingFile(source.location)
    try:
        with io.BufferedReader(raw, buffer_size=1 << 18) as stream:
            yield stream
    finally:
        if raw.outage is not None:
            raise raw.outage


def read_bytes(location: str) -> bytes:
    try:
        return _read(location)
    except UnreadableInputError as error:
        raise UserError(f"{location} cannot be read: {error}. Check the path.") from None


def _read(location: str, most: int = -1) -> bytes:
    def read() -> bytes:
        with open_location(location) as file:
            return file.read(most)

    return with_retries(location, read)


def exists(location: str) -> bool:
    if not is_url(location):
        return os.path.exists(location)  # noqa: PTH110 (Path.exists raises on an overlong name)
    fs, path = filesystem(location)
    return with_retries(location, lambda: fs.exists(path))


def find(folder: str, pattern: str) -> list[str]:
    """The paths that match a glob pattern, sorted, relative to `folder`, with forward slashes."""
    if not is_url(folder):
        found = glob.glob(pattern, root_dir=folder)  # noqa: PTH207 (Path.glob lists hidden files)
        return sorted(Path(name).as_posix() for name in found)
    fs, path = filesystem(folder)
    prefix = f"{path.rstrip('/')}/"
    names = with_retries(folder, lambda: fs.glob(glob.escape(prefix) + pattern))
    return sorted(name.removeprefix(prefix) for name in names)


def decode_text(data: bytes, encoding: str | None = None, errors: str = "strict") -> str:
    """UTF-8, or `encoding`, unless the first bytes show another form of Unicode.

    A code page is never guessed: a wrong guess gives plausible text with the wrong letters. Line
    ends stay as they are. Raises `UnicodeDecodeError`, or `LookupError` for an unknown `encoding`.
    """
    shown = json.detect_encoding(data)
    return data.decode(encoding if encoding and shown == "utf-8" else shown, errors)


def text_input(text: str | None) -> Input:
    stripped = (text or "").strip()
    return (Source(value=stripped),) if stripped else ()


def text_file_input(location: str, encoding: str | None = None, errors: str = "strict") -> Input:
    try:
        data = _read(location, _MOST_TEXT_BYTES)
        if len(data) < _MOST_TEXT_BYTES:
            return text_input(decode_text(data, encoding, errors))
    except (UnreadableInputError, UnicodeDecodeError):
        pass
    # Passing on the location gets the file counted and listed with the other unreadable ones.
    return (Source(location),)
