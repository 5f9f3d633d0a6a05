"""Opening sound and video files with PyAV, and finding a time in them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import av
import numpy as np

from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media.decoding import decoding
from trustfuse.data.sources import open_source

# A playlist names other files and URLs, which FFmpeg would otherwise go and read.
_THIS_FILE_ONLY = {"protocol_whitelist": "none"}


@contextmanager
def open_track(source: Source, kind: str) -> Iterator[Any]:
    """The first `audio` or `video` stream of a file. Cover art is not a video."""
    with (
        open_source(source) as file,
        decoding(kind),
        av.open(file, "r", container_options=_THIS_FILE_ONLY, metadata_errors="ignore") as opened,
    ):
        for track in getattr(opened.streams, kind):
            if not track.disposition & av.stream.Disposition.attached_pic:
                yield track
                return
        raise UnreadableInputError(f"it has no {'sound' if kind == 'audio' else kind} track")


def frame_values(frame: Any, pixel_format: str) -> np.ndarray:
    """On one thread: PyAV keeps its converter's threads, and a fork would wait for them forever."""
    return frame.to_ndarray(format=pixel_format, threads=1)


def seconds(track: Any, timestamp: int) -> float:
    """A timestamp as the time since the track began."""
    return float((timestamp - (track.start_time or 0)) * track.time_base)


def stated_duration(track: Any) -> float | None:
    if track.duration:
        return float(track.duration * track.time_base)
    return track.container.duration / av.time_base if track.container.duration else None


def check_duration(duration: float, limit: int) -> None:
    if duration > limit:
        raise UnreadableInputError(f"it is longer than the limit of {limit / 3600:g} hours")


def frames_before(track: Any, time: float, decode: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Seek, and give the frames of `decode` from one at or before `time`.

    In formats without an index a seek can land too late, so it is repeated from further back.
    """
    margin = 0.0
    while True:
        target = time - margin
        offset = (track.start_time or 0) + int(max(target, 0) / track.time_base)
        track.container.seek(offset if target > 0 else min(offset, 0), stream=track)
        frames = decode()
        first = next(frames, None)
        if first is not None and (target <= 0 or seconds(track, first.pts) <= time):
            return chain([first], frames)
        if target <= 0:
            return frames
        margin = 4 * margin + 1
