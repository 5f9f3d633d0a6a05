"""Reading a video's frames at evenly spaced times."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from av.sidedata.sidedata import SideDataContainer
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
from trustfuse.data.media.decoding import MAX_VIDEO_SECONDS, check_size
from trustfuse.data.media.images import image_from_array

# Key frames are rarely further apart. Over a shorter gap a seek could land behind the decoder.
_SEEK_GAP_SECONDS = 10.0
# Stated durations are often a little longer than the frames last.
_SHORTFALL_SECONDS = 1.0
# Timestamps are rounded, often to milliseconds, so frames seldom meet exactly.
_ROUNDING_SECONDS = 0.005
# Scaling a video to an even size leaves its pixels this near to square.
_NEARLY_SQUARE = 0.01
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
        reader, aspect = _FrameReader(track), pixel_aspect(track)
        times = start + (end - start) * (np.arange(count) + 0.5) / count
        return np.stack([fit(_picture(reader.frame_at(t), aspect, value_range)) for t in times])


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
    elif end > duration and track.duration and track.average_rate != track.guessed_rate:
        # With an uneven rate and reordered frames, an MP4 can state less than its frames last.
        last = max((start for start, _ in frame_spans(source)), default=0)
        duration = last + 1 / rate if last > duration + _ROUNDING_SECONDS else duration
    end = min(end, duration)
    if end <= start:
        raise UnreadableInputError("it holds no frames" + (" in that range" if selector else ""))
    check_duration(end - start, MAX_VIDEO_SECONDS)
    return start, end


def _measured_duration(source: Source) -> float:
    with open_track(source, "video") as track:
        step, end, last_of_any, last_pts = 1 / _frame_rate(track), 0.0, 0.0, -math.inf
        for packet in track.container.demux():
            if packet.pts is not None:
                ends = (packet.pts + (packet.duration or 0)) * packet.time_base
                last_of_any = max(last_of_any, float(ends))
            if packet.size and packet.stream.index == track.index:
                if packet.pts is None:
                    end += step
                elif packet.pts >= last_pts:
                    last_pts, end = packet.pts, _end(track, packet)
        if (stated_duration(track) or 0) - max(end, last_of_any) > _SHORTFALL_SECONDS:
            raise UnreadableInputError(f"it is cut short: there is no frame after {end:.1f} s")
        return end


def frame_spans(source: Source) -> list[tuple[float, float]]:
    """When each frame starts, and when it says that it ends, in order. Nothing is decoded."""
    with open_track(source, "video") as track:
        shown = (p for p in track.container.demux(track) if p.pts is not None and not p.is_discard)
        return sorted((seconds(track, packet.pts), _end(track, packet)) for packet in shown)


def _end(track: Any, item: Any) -> float:
    """When a frame, or the frame in a packet, says that it ends."""
    lasts = float(item.duration * track.time_base) if item.duration else 1 / _frame_rate(track)
    return seconds(track, item.pts) + lasts


def replaced_at(stated_end: float, next_start: float) -> float:
    """A frame stays until the next one starts. Many formats give all frames one duration anyway."""
    return stated_end if abs(next_start - stated_end) <= _ROUNDING_SECONDS else next_start


class _FrameReader:
    """Moves forward through a track, decoding little more than the frames asked for depend on."""

    def __init__(self, track: Any) -> None:
        track.thread_count = 1  # Several videos are decoded at once already.
        self._track = track
        self._frames = self._decode()
        self._frame: Any = None
        self._next: Any = None
        self._stated_end = 0.0
        self._wanted = 0.0

    def frame_at(self, time: float) -> Any:
        self._wanted = time + 1e-6  # On a boundary between two frames, rounding must not choose.
        if time - self._next_start() > _SEEK_GAP_SECONDS and self._track.start_time is not None:
            self._frames = frames_before(self._track, time, self._decode)
            self._next = None
        self._next = self._next or next(self._frames, None)
        while self._next and (self._frame is None or self._next_start() <= self._wanted):
            self._frame, self._next = self._next, next(self._frames, None)
            if self._frame.pts is None:
                self._stated_end += 1 / _frame_rate(self._track)
            else:
                self._stated_end = _end(self._track, self._frame)
        if self._frame is None or time - self._next_start() > _SHORTFALL_SECONDS:
            raise UnreadableInputError(f"it is cut short: there is no frame at {time:.1f} s")
        return self._frame

    def _next_start(self) -> float:
        if self._next is None or self._next.pts is None:
            return self._stated_end
        return replaced_at(self._stated_end, seconds(self._track, self._next.pts))

    def _decode(self) -> Iterator[Any]:
        track, latest_due = self._track, -math.inf
        for packet in track.container.demux(track):
            start = math.inf if packet.pts is None else seconds(track, packet.pts)
            if start < self._wanted - _ROUNDING_SECONDS:
                latest_due = max(latest_due, start)
            # A frame that is replaced before the wanted time matters only if others build on it.
            track.codec_context.skip_frame = "NONREF" if start < latest_due else "DEFAULT"
            yield from packet.decode()


def pixel_aspect(track: Any) -> float:
    """A pixel's width over its height."""
    aspect = float(track.sample_aspect_ratio or 1)
    return 1 if abs(aspect - 1) < _NEARLY_SQUARE else aspect


def is_mirrored(frame: Any) -> bool:
    # `frame.side_data` makes a reference cycle, which keeps the frame until the next collection.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return False
    a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
    return a * d < b * c


def _deep_grey_values(frame: Any) -> np.ndarray | None:
    components = frame.format.components
    if len(components) == 1 and 8 < components[0].bits <= 16:
        return frame_values(frame, "gray16le") >> (16 - components[0].bits)
    return None


def _picture(frame: Any, aspect: float, value_range: ValueRange) -> Image.Image:
    """The frame as a player shows it."""
    shown_size = round(frame.width * aspect), frame.height
    check_size(frame.width, frame.height)
    check_size(*shown_size)
    if (values := _deep_grey_values(frame)) is not None:
        image = image_from_array(values, value_range).convert("RGB")
    else:
        image = Image.fromarray(frame_values(frame, "rgb24"))
    if aspect != 1:
        image = image.resize(shown_size, Image.Resampling.BICUBIC)
    # `rotation` says where the display matrix takes the x axis, so a mirror reverses the y axis.
    if is_mirrored(frame):
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
