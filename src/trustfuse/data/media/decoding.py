"""What all decoders share: their size limits, and how a failure marks an input as unreadable."""

from collections.abc import Iterator
from contextlib import contextmanager

from trustfuse.core.errors import UnreadableInputError, UserError

MAX_PIXELS = 210_000_000
"""A phone's largest photo has 200 million."""
MAX_ASPECT = 1000
"""Scaling the short side of a thinner strip up to an encoder's size would take gigabytes."""
MAX_CHARACTERS = 1_000_000
MAX_SOUND_SECONDS = 2 * 3600
MAX_VIDEO_SECONDS = 12 * 3600
MAX_SERIES_VALUES = 25_000_000
MAX_SERIES_BYTES = 400_000_000
MAX_CHANNELS = 4096
MAX_FEATURES = 1_000_000
MAX_UNPACKED_BYTES = 4 << 30
"""Of one array in a compressed file, which must be unpacked whole to reach any of its rows."""


def check_size(width: int, height: int) -> None:
    size = f"{width:,} x {height:,} pixels"
    if width * height > MAX_PIXELS:
        raise UnreadableInputError(f"{size} is over the limit of {MAX_PIXELS:,} in all")
    if not 0 < max(width, height) <= MAX_ASPECT * min(width, height):
        raise UnreadableInputError(f"{size} is thinner than the limit of {MAX_ASPECT} to 1")


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Report a decoder's failure as one unreadable input. Faults of the run itself pass through."""
    try:
        yield
    except (UnreadableInputError, UserError, MemoryError, ImportError):
        raise
    except Exception as error:  # Decoders raise almost any type on damaged bytes.
        detail = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableInputError(f"cannot be decoded as {what} ({detail})") from error
