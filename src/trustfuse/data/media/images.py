"""Reading any picture as upright 8-bit RGB."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from trustfuse.core import process
from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media.arrays import array_format, read_array
from trustfuse.data.media.bit_depth import ValueRange, to_bytes
from trustfuse.data.media.decoding import MAX_ASPECT, MAX_PIXELS, decoding
from trustfuse.data.sources import open_source


def read_image(
    source: Source, value_range: ValueRange = None, least_side: int | None = None
) -> Image.Image:
    """The part of the picture that `source` selects. `value_range` is as in `to_bytes`.

    With `least_side`, a large JPEG may be decoded at a fraction of its size, down to that.
    """
    selector: Any = source.selector or {}
    with decoding("an image"):
        image = None
        if not isinstance(source.value, np.ndarray):
            image = _from_file(source, value_range, None if "crop" in selector else least_side)
        if image is None:
            image = image_from_array(read_array(source, MAX_PIXELS), value_range)
        if "crop" in selector:
            image = _crop(image, selector["crop"])
        return _on_white(image)


def check_size(width: int, height: int) -> None:
    size = f"{width:,} x {height:,} pixels"
    if width * height > MAX_PIXELS:
        raise UnreadableInputError(f"{size} is over the limit of {MAX_PIXELS:,} in all")
    if not 0 < max(width, height) <= MAX_ASPECT * min(width, height):
        raise UnreadableInputError(f"{size} is thinner than the limit of {MAX_ASPECT} to 1")


def image_from_array(values: np.ndarray, value_range: ValueRange) -> Image.Image:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.ndim != 2 and values.shape[2:] not in ((3,), (4,)):
        raise UnreadableInputError(
            f"an image has the shape (height, width) or (height, width, 3), not {values.shape}"
        )
    check_size(values.shape[1], values.shape[0])
    if values.shape[2:] == (4,) and values.dtype != np.uint8:
        opaque = (0, 65535) if values.dtype == np.uint16 else None
        colour, alpha = to_bytes(values[..., :3], value_range), to_bytes(values[..., 3], opaque)
        return Image.fromarray(np.dstack([colour, alpha]))
    return Image.fromarray(to_bytes(values, value_range))


def _from_file(
    source: Source, value_range: ValueRange, least_side: int | None
) -> Image.Image | None:
    """None for an array file."""
    with open_source(source) as stream:
        if array_format(stream):
            return None
        if process.is_ours():
            # Pillow's own limit, which guards every frame and tile, is below a large phone photo.
            Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        try:
            image: Image.Image = Image.open(stream)
        except UnidentifiedImageError:
            raise UnreadableInputError("not an image in any known format") from None
        if image.format == "EPS":
            raise UnreadableInputError("PostScript is a program, and is not run; save it as PNG")
        check_size(*image.size)
        if least_side:
            image.draft(None, (least_side, least_side))
        if _has_deep_colour(image):
            deep = image_from_array(_deep_colour(source), value_range)
            deep.info["exif"] = image.getexif().tobytes()
            image = deep
        image.load()
    with suppress(SyntaxError, struct.error, TypeError, ValueError):  # Broken tags, sound pixels.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return image_from_array(np.asarray(image), value_range)
    return image


def _has_deep_colour(image: Any) -> bool:
    """Pillow keeps only the top 8 of 16 bits a colour, which leaves a 12-bit picture black."""
    is_colour = image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA")
    return is_colour and ";16" in str(image.tile[0].args)


def _deep_colour(source: Source) -> np.ndarray:
    from trustfuse.data.media.containers import frame_values, open_track

    with open_track(source, "video") as track:
        return frame_values(next(track.container.decode(track)), "rgba64le")


def _crop(image: Image.Image, fractions: Sequence[float]) -> Image.Image:
    left, top, right, bottom = (
        int(fraction * side) for fraction, side in zip(fractions, image.size * 2, strict=True)
    )
    if not (0 <= left < right <= image.width and 0 <= top < bottom <= image.height):
        raise UnreadableInputError(f"the crop {tuple(fractions)} holds no part of the image")
    check_size(right - left, bottom - top)
    return image.crop((left, top, right, bottom))


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, "white")
    flat.paste(layer, mask=layer)
    return flat
