"""Reading a video's frames at evenly spaced times."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media.bit_depth import ValueRange
from trustfuse.data.media.containers import (
    check_duration,
    frame_values,
    frames_before,
    open_track,
    seconds,
    stated_duration,
)
from trustfuse.data.media.decoding import MAX_VIDEO_SECONDS
from trustfuse.data.media.images import check_size, image_from_array

# Key frames are rarely further apart. Over a shorter gap a seek could land behind the decoder.
_SEEK_GAP_SECONDS = 10.0
# Stated durations are often a little longer than the frames last.
_SHORTFALL_SECONDS = 1.0
_FALLBACK_RATE = 25


def read_frames(
    source: Source,
    count: int,
    fit: Callable[[Image.Image], np.ndarray],
    value_range: ValueRange = None,
) -> np.ndarray:
    """The frames on show at the middles of `count` equal parts of the clip, each after `fit`."""
    with open_track(source, "video") as track:
        check_size(track.width, track.height)
        start, end = _time_range(source, track)
        player = _Player(track)
        times = start + (end - start) * (np.arange(count) + 0.5) / count
        return np.stack([fit(_picture(player.frame_at(time), value_range)) for time in times])


def _frame_rate(track: Any) -> float:
    return float(track.guessed_rate or track.average_rate or _FALLBACK_RATE)


def _time_range(source: Source, track: Any) -> tuple[float, float]:
    selector: Any = source.selector or {}
    rate = _frame_rate(track)
    start = max(selector.get("start", 0), selector.get("first_frame", 0) / rate)
    end = min(selector.get("end", math.inf), selector.get("end_frame", math.inf) / rate)
    duration = stated_duration(track)
    check_duration(min(end, duration or 0) - start, MAX_VIDEO_SECONDS)
    # The file's duration may be that of a longer sound track, and a live recording states none.
    if duration is None or (not track.duration and end == math.inf):
        duration = _measured_duration(source)
    end = min(end, duration)
    if end <= start:
        raise UnreadableInputError("it holds no frames" + (" in that range" if selector else ""))
    check_duration(end - start, MAX_VIDEO_SECONDS)
    return start, end


def _measured_duration(source: Source) -> float:
    with open_track(source, "video") as track:
        step, end, last_of_any = 1 / _frame_rate(track), 0.0, 0.0
        for packet in track.container.demux():
            if packet.pts is not None:
                ends = (packet.pts + (packet.duration or 0)) * packet.time_base
                last_of_any = max(last_of_any, float(ends))
            if packet.size and packet.stream.index == track.index:
                end = end + step if packet.pts is None else max(end, _end(track, packet))
        if (stated_duration(track) or 0) - max(end, last_of_any) > _SHORTFALL_SECONDS:
            raise UnreadableInputError(f"it is cut short: there is no frame after {end:.1f} s")
        return end


def _end(track: Any, item: Any) -> float:
    """When a frame, or the frame in a packet, leaves the screen."""
    lasts = float(item.duration * track.time_base) if item.duration else 1 / _frame_rate(track)
    return seconds(track, item.pts) + lasts


class _Player:
    """Moves forward through a track, decoding no more than the frames asked for depend on."""

    def __init__(self, track: Any) -> None:
        track.thread_count = 1  # Several videos are decoded at once already.
        self._track = track
        self._frames = self._decode()
        self._frame: Any = None
        self._shown_until = 0.0
        self._wanted = 0.0

    def frame_at(self, time: float) -> Any:
        self._wanted = time + 1e-6  # On a boundary between two frames, rounding must not choose.
        if time - self._shown_until > _SEEK_GAP_SECONDS and self._track.start_time is not None:
            self._frames = frames_before(self._track, time, self._decode)
        while self._shown_until <= self._wanted and (frame := next(self._frames, None)):
            self._frame = frame
            if frame.pts is None:
                self._shown_until += 1 / _frame_rate(self._track)
            else:
                self._shown_until = _end(self._track, frame)
        if self._frame is None or time - self._shown_until > _SHORTFALL_SECONDS:
            raise UnreadableInputError(f"it is cut short: there is no frame at {time:.1f} s")
        return self._frame

    def _decode(self) -> Iterator[Any]:
        track = self._track
        for packet in track.container.demux(track):
            # A frame that is gone before the wanted time matters only if others are built on it.
            gone = packet.pts is not None and _end(track, packet) < self._wanted - 0.1
            track.codec_context.skip_frame = "NONREF" if gone else "DEFAULT"
            yield from packet.decode()


def _picture(frame: Any, value_range: ValueRange) -> Image.Image:
    check_size(frame.width, frame.height)
    components = frame.format.components
    if len(components) == 1 and 8 < components[0].bits <= 16:
        depths = frame_values(frame, "gray16le") >> (16 - components[0].bits)
        image = image_from_array(depths, value_range).convert("RGB")
    else:
        image = Image.fromarray(frame_values(frame, "rgb24"))
    # Phones store an upright video on its side, with a note to turn it.
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
