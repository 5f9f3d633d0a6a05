"""Reading any sound, or a video's sound track, as one channel at the encoder's rate."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import av
import numpy as np

from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media.containers import (
    check_duration,
    frames_before,
    open_track,
    seconds,
    stated_duration,
)
from trustfuse.data.media.decoding import MAX_SOUND_SECONDS
from trustfuse.data.views import Sound

# Lossy decoders need the packets before a time to give the right samples at it.
_RUN_UP_SECONDS = 1.0
# Tags and joins leave a few undecodable packets in MP3 files that every player accepts.
_BAD_PACKETS_ALLOWED = 3


def read_sound(source: Source, rate: int) -> Sound:
    if isinstance(source.value, np.ndarray):
        raise UnreadableInputError("an array has no sample rate; give a sound file or its bytes")
    selector: Any = source.selector or {}
    start, end = max(selector.get("start", 0), 0), selector.get("end", math.inf)
    with open_track(source, "audio") as track:
        check_duration(min(end, stated_duration(track) or 0) - start, MAX_SOUND_SECONDS)
        frames, began = _frames_from(track, start)
        position = round(began * rate) - round(start * rate)
        wanted = round(min(end - start, MAX_SOUND_SECONDS + 1) * rate)
        pieces = []
        for piece in _mono(frames, rate):
            if position >= wanted:
                break
            pieces.append(piece[max(-position, 0) : wanted - position])
            position += len(piece)
            check_duration(position / rate, MAX_SOUND_SECONDS)
    if not any(map(len, pieces)):
        raise UnreadableInputError("it holds no sound" + (" in that range" if selector else ""))
    samples = np.concatenate(pieces)
    if not np.isfinite(samples).all():
        raise UnreadableInputError("some of its samples are not numbers")
    return Sound(samples, rate)


def _frames_from(track: Any, start: float) -> tuple[Iterable[Any], float]:
    """Frames that reach back to `start`, and the time of the first."""
    if start <= _RUN_UP_SECONDS:
        return _decode(track), 0
    frames = frames_before(track, start - _RUN_UP_SECONDS, lambda: _decode(track))
    first = next(frames, None)
    return ((), 0) if first is None else (chain([first], frames), seconds(track, first.pts))


def _decode(track: Any) -> Iterator[Any]:
    bad_packets = 0
    for packet in track.container.demux(track):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            bad_packets += 1
            if bad_packets > _BAD_PACKETS_ALLOWED:
                raise


def _mono(frames: Iterable[Any], rate: int) -> Iterator[np.ndarray]:
    """The mean of the channels. FFmpeg's own mix would make stereo louder than the same mono."""
    for _, alike in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        resampler = av.AudioResampler("flt", rate=rate)
        for frame in chain(alike, [None]):
            for resampled in resampler.resample(frame):
                channels = resampled.to_ndarray().reshape(resampled.samples, -1)
                yield channels @ np.full(channels.shape[1], 1 / channels.shape[1], np.float32)
