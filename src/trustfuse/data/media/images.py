"""Reading any picture as upright 8-bit RGB."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from trustfuse.core import process
from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.media import dicom
from trustfuse.data.media.arrays import array_format, read_array
from trustfuse.data.media.bit_depth import ValueRange, to_bytes
from trustfuse.data.media.decoding import MAX_PIXELS, check_size, decoding
from trustfuse.data.sources import open_source

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_AVIF_BRANDS = (b"avif", b"avis")


def read_image(
    source: Source, value_range: ValueRange = None, least_side: int | None = None
) -> Image.Image:
    """The part of the picture that `source` selects. `value_range` is as in `to_bytes`.

    With `least_side`, a large JPEG may be decoded at a fraction of its size, down to that.
    """
    selector: Any = source.selector or {}
    with decoding("an image"), pillow_size_limit():
        image = None
        if not isinstance(source.value, np.ndarray):
            image = _from_file(source, value_range, None if "crop" in selector else least_side)
        if image is None:
            image = image_from_array(read_array(source, MAX_PIXELS), value_range)
        if "crop" in selector:
            image = _crop(image, selector["crop"])
        return _on_white(image)


@contextmanager
def pillow_size_limit() -> Iterator[None]:
    """Pillow's limit guards every frame and tile, but by default refuses a large phone photo."""
    if process.is_ours():
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        if (limit := Image.MAX_IMAGE_PIXELS or MAX_PIXELS) >= MAX_PIXELS:
            raise UnreadableInputError(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
        raise UnreadableInputError(
            f"it has more pixels than this program's PIL.Image.MAX_IMAGE_PIXELS ({limit:,}) "
            f"allows; raise that limit to read pictures of up to {MAX_PIXELS:,} pixels"
        ) from None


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
        head = stream.read(dicom.HEAD_BYTES)
        stream.seek(0)
        if dicom.has_preamble(head):
            return Image.fromarray(dicom.read_dicom(stream, value_range))
        if _is_heif(head):
            return _from_heif(stream, value_range)
        try:
            image: Image.Image = Image.open(stream)
        except UnidentifiedImageError:
            if not dicom.starts_with_element(head):
                raise UnreadableInputError("not an image in any known format") from None
            stream.seek(0)
            return Image.fromarray(dicom.read_dicom(stream, value_range))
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
    if not _is_deep_grey(image):
        return image
    grey = image_from_array(_deep_grey(image), value_range)
    return ImageOps.invert(grey) if is_white_at_zero(image) else grey


def _is_heif(head: bytes) -> bool:
    """AVIF shares the container, and is left to Pillow."""
    brands = _brands(head)
    return not brands.isdisjoint(_HEIF_BRANDS) and brands.isdisjoint(_AVIF_BRANDS)


def _brands(head: bytes) -> set[bytes]:
    """The formats that a file in the MP4 family declares in its first box."""
    end = min(int.from_bytes(head[:4]), len(head)) if head[4:8] == b"ftyp" else 0
    return {head[start : start + 4] for start in range(8, end, 4)}


def _from_heif(stream: BinaryIO, value_range: ValueRange) -> Image.Image:
    """The primary image, which libheif turns upright. No plugin is registered with Pillow."""
    import pillow_heif

    file = pillow_heif.open_heif(stream.read())
    check_size(*file.size)
    image = file[file.primary_index].to_pillow()
    if _is_deep_grey(image):  # Its 10 or 12 bits have been stretched to 16.
        return image_from_array(np.asarray(image), value_range or (0, 65535))
    return image


def deep_values(image: Image.Image, source: Source) -> np.ndarray | None:
    """The values of a picture of more than 8 bits, which `image` was just opened from."""
    if _has_deep_colour(image):
        return _deep_colour(source)
    return _deep_grey(image) if _is_deep_grey(image) else None


def is_white_at_zero(image: Any) -> bool:
    """A TIFF file can say so, which Pillow heeds only up to 8 bits."""
    tag = ExifTags.Base.PhotometricInterpretation
    return image.format == "TIFF" and _is_deep_grey(image) and image.tag_v2.get(tag) == 0


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _deep_grey(image: Image.Image) -> np.ndarray:
    is_widened = image.format == "PPM" and image.mode == "I"  # From 16 bits, by Pillow.
    return np.asarray(image, np.uint16 if is_widened else None)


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
