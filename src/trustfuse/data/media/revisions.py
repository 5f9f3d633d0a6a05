"""Which inputs are decoded differently than in version 0.1.0, and so need other cache keys.

Raising an encoder's `version` would encode every input again and retire every trained head, for
the sake of a few files. These few get another digest instead. The answer depends on the bytes
alone, and a wrong yes costs only one encoding.
"""

import re
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media.arrays import array_format, array_headers, read_array
from trustfuse.data.media.bit_depth import has_true_white
from trustfuse.data.media.decoding import MAX_PIXELS, check_size, decoding
from trustfuse.data.sources import open_source

HEAD_BYTES = 200

# Any other file, such as a JPEG or an 8-bit PNG, is settled without being opened again.
_SIGNATURES = {
    "picture": (
        rb"\x89PNG.{20}\x10",  # 16 bits
        rb"II[*+]\0|MM\0[*+]",  # TIFF
        rb"P[25]\s",  # PGM
        rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",  # JPEG 2000
    ),
    "arrays": (rb"\x93NUMPY.{,30}u2'|PK\x03\x04|\x89HDF|MATLAB",),
    "video": (
        rb".{4}(?:ftyp(?!avi[fs]|hei[cxms]|mif1|M4A )|moov|mdat|wide|free|skip)",  # MP4, QuickTime
        rb"\x1a\x45\xdf\xa3",  # Matroska, WebM
        rb"RIFF.{4}AVI |FLV|YUV4MPEG|DKIF|nut/|\.RMF|OggS.{24}(?:\x80theora|fishead)",
        rb"\x30\x26\xb2\x75|\x06\x0e\x2b\x34|\x1f\x07\x00",  # Windows Media, MXF, DV
        rb"(?:.{4})?G.{187}(?:.{4})?G",  # MPEG transport streams
        rb"\0{2,3}\x01",  # MPEG program streams, and video with no container
    ),
}
_FORMAT = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), b"|".join(s)) for name, s in _SIGNATURES.items()),
    re.DOTALL,
)


def file_decodes_differently(source: Source, head: bytes) -> bool:
    """`head` is the file's first `HEAD_BYTES` bytes."""
    if not (match := _FORMAT.match(head)):
        return False
    try:
        with decoding("media"):
            return _CHECKS[str(match.lastgroup)](source)
    except UnreadableInputError:
        return False  # No cache holds it as a picture or a video.


def array_decodes_differently(values: np.ndarray) -> bool:
    if not (values.size and _is_picture_shape(values.shape)):
        return False
    colours = values[..., :3] if values.ndim == 3 else values
    return has_true_white(colours[..., 0] if colours.shape[2:] == (1,) else colours)


def _is_picture_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or shape[2:] in ((1,), (3,), (4,))


def _picture(source: Source) -> bool:
    from PIL import Image

    from trustfuse.data.media.images import deep_values, is_white_at_zero, pillow_size_limit

    with pillow_size_limit(), open_source(source) as stream, Image.open(stream) as image:
        check_size(*image.size)
        if is_white_at_zero(image):
            return True
        values = deep_values(image, source)
    return values is not None and array_decodes_differently(values)


def _arrays(source: Source) -> bool:
    """A file of several 16-bit pictures counts whole, without being searched."""
    with open_source(source) as stream:
        headers = array_headers(stream) if array_format(stream) else []
    shapes = [shape for shape, type_name in headers if type_name == "uint16" and len(shape) >= 2]
    if len(shapes) == len(headers) == 1 and _is_picture_shape(shapes[0]):
        return array_decodes_differently(read_array(source, MAX_PIXELS))
    return bool(shapes)


def _video(source: Source) -> bool:
    from trustfuse.data.media import videos
    from trustfuse.data.media.containers import open_track

    with open_track(source, "video") as track:
        check_size(track.width, track.height)
        track.thread_count = 1
        first = next(track.container.decode(track))
        is_16_bit_grey = [component.bits for component in first.format.components] == [16]
        if videos.pixel_aspect(track) != 1 or videos.is_mirrored(first) or is_16_bit_grey:
            return True
        # These containers time such frames in the order of decoding, so they come out uneven.
        is_reordered = track.codec_context.has_b_frames and track.name in ("h264", "hevc")
        if is_reordered and track.container.format.name in ("avi", "asf"):
            return True
    spans = videos.frame_spans(source)
    return any(videos.replaced_at(end, start) != end for (_, end), (start, _) in pairwise(spans))


_CHECKS: dict[str, Callable[[Source], bool]] = {
    "picture": _picture,
    "arrays": _arrays,
    "video": _video,
}
