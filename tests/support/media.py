"""Makers of small pictures, sounds and videos, as a file's bytes."""

import io
import wave

import av
import numpy as np
from PIL import Image


def numbered(count):
    """Frames that spell their own number in ten black and white bars."""
    bits = (np.arange(count)[:, None] >> np.arange(10)) & 1
    bars = np.repeat(bits * 255, 16, axis=1).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(bars[:, None, :, None], (count, 16, 160, 3)))


def picture_bytes(image, form="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file, form, **options
    )
    return file.getvalue()


def tone(hertz, seconds, rate):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def wav_bytes(samples, rate, channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(np.repeat(samples * 32767, channels).astype("<i2").tobytes())
    return file.getvalue()


def clip_bytes(
    form,
    frames=(),
    sound=None,
    codecs=("libx264", "aac"),
    rate=10,
    matrix=None,
    aspect=None,
    ticks=None,
    **options,
):
    """A file with RGB or 16-bit `frames` at `rate` a second, a 48 kHz `sound`, or both.

    `matrix` is (a, b, c, d) of the display matrix, and `ticks` are the frames' times, in frames.
    """
    file = io.BytesIO()
    with av.open(file, "w", form, options=options) as container:
        jobs = []
        if len(frames):
            is_deep = frames[0].dtype == np.uint16
            track = container.add_stream(codecs[0], rate=rate)
            track.height, track.width = frames[0].shape[:2]
            track.pix_fmt = "gray16le" if is_deep else "yuv420p"
            if matrix:
                a, b, c, d = (value << 16 for value in matrix)
                track.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
            if aspect:
                track.codec_context.sample_aspect_ratio = aspect
            layout = "gray16le" if is_deep else "rgb24"
            jobs += [(track, av.VideoFrame.from_ndarray(frame, layout)) for frame in frames]
            for (_, frame), tick in zip(jobs, ticks or (), strict=False):
                frame.pts = tick
            jobs.append((track, None))
        if sound is not None:
            track = container.add_stream(codecs[1], rate=48000, layout="mono")
            block = av.AudioFrame.from_ndarray(sound[None].astype(np.float32), "flt", "mono")
            block.sample_rate, block.pts = 48000, 0
            jobs += [(track, block), (track, None)]
        for track, item in jobs:
            container.mux(track.encode(item))
    return file.getvalue()
