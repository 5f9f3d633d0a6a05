"""Reading any sound, or a video's sound track, as one channel at the encoder's rate."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import av
import numpy as np

from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media.arrays import as_float32
from trustfuse.data.media.containers import (
    check_duration,
    frames_before,
    open_track,
    seconds,
    stated_duration,
)
from trustfuse.data.media.decoding import MAX_SOUND_SECONDS, decoding
from trustfuse.data.views import Sound

# Lossy decoders need the packets before a time to give the right samples at it.
_PRE_ROLL_SECONDS = 1.0
# Tags and joins leave a few undecodable packets in MP3 files that every player accepts.
_BAD_PACKETS_ALLOWED = 3


def read_sound(source: Source, rate: int) -> Sound:
    """A file, or an array of samples whose selector gives its own `rate`."""
    selector: Any = source.selector or {}
    start, end = max(selector.get("start", 0), 0), selector.get("end", math.inf)
    if isinstance(source.value, np.ndarray):
        with decoding("audio"):
            frames = _array_frames(source.value, selector.get("rate"))
            return _between(frames, 0, start, end, rate)
    with open_track(source, "audio") as track:
        check_duration(min(end, stated_duration(track) or 0) - start, MAX_SOUND_SECONDS)
        return _between(*_frames_from(track, start), start, end, rate)


def _between(frames: Iterable[Any], began: float, start: float, end: float, rate: int) -> Sound:
    """The sound from `start` to `end`, out of frames of which the first is at the time `began`."""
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
        is_whole = (start, end) == (0, math.inf)
        raise UnreadableInputError("it holds no sound" + ("" if is_whole else " in that range"))
    samples = np.concatenate(pieces)
    if not np.isfinite(samples).all():
        raise UnreadableInputError("some of its samples are not numbers")
    return Sound(samples, rate)


def _array_frames(values: np.ndarray, rate: int | None) -> Iterator[Any]:
    """A second at a time, mixed to one channel. Of two axes, the shorter is the channels."""
    if rate is None or rate < 1:
        raise UnreadableInputError("an array of samples needs a sample rate of 1 or more")
    if values.ndim not in (1, 2) or values.dtype.kind not in "iuf":
        raise UnreadableInputError(
            f"a sound is numbers along one or two axes, not {values.dtype} of shape {values.shape}"
        )
    if not values.size:
        return
    by_time = values.reshape(len(values), -1)
    by_time = by_time if len(by_time) >= by_time.shape[1] else by_time.T
    silence, full_scale = _pcm_scale(values)
    for first in range(0, len(by_time), int(rate)):
        mixed = by_time[first : first + int(rate)].mean(axis=1, dtype=float)
        samples = as_float32((mixed - silence) / full_scale)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = int(rate)
        yield frame


def _pcm_scale(values: np.ndarray) -> tuple[int, int]:
    """The value of silence, and the distance from it to full scale."""
    if values.dtype.kind == "f":
        return 0, 1
    bits = 8 * values.itemsize
    if bits == 64:  # No sound has so many bits: this is what a list of Python integers becomes.
        bits = 16 if -(2**15) <= values.min() <= values.max() < 2**15 else 32
    full_scale = 2 ** (bits - 1)
    return full_scale if values.dtype.kind == "u" else 0, full_scale


def _frames_from(track: Any, start: float) -> tuple[Iterable[Any], float]:
    """Frames that reach back to `start`, and the time of the first."""
    if start <= _PRE_ROLL_SECONDS:
        return _decode(track), 0
    frames = frames_before(track, start - _PRE_ROLL_SECONDS, lambda: _decode(track))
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
