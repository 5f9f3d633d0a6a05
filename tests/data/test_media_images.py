import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from support.media import picture_bytes
from trustfuse.core import process
from trustfuse.core.errors import UnreadableInputError, UserError
from trustfuse.core.samples import Source
from trustfuse.data.media.decoding import decoding
from trustfuse.data.media.images import read_image
from trustfuse.data.media.texts import read_text
from trustfuse.data.sources import decode_text, text_file_input

COLOURS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
RAMP = np.tile(np.linspace(0, 1, 256), (4, 1))


def read(value, value_range=None, **selector):
    return np.asarray(read_image(Source(value=value, selector=selector), value_range))


def png(width, height, depth, colour_type, rows):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + data) + chunk(b"IEND")


@pytest.mark.parametrize("form", ["PNG", "TIFF", "BMP"])
def test_the_format_comes_from_the_bytes_and_not_the_extension(tmp_path, form):
    (tmp_path / "a.jpg").write_bytes(picture_bytes(COLOURS, form))
    np.testing.assert_array_equal(read_image(Source(str(tmp_path / "a.jpg"))), COLOURS)


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_a_photo_stored_on_its_side_is_turned_upright_before_it_is_cropped(form):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = picture_bytes(np.rot90(COLOURS), form, exif=exif)
    np.testing.assert_array_equal(read(sideways, crop=(0.5, 0, 1, 1)), COLOURS[:, 10:])


def test_broken_exif_does_not_spoil_a_picture():
    np.testing.assert_array_equal(read(picture_bytes(COLOURS, exif=b"Exif\0\0garbage!")), COLOURS)


def test_transparency_of_every_kind_shows_white():
    palette = Image.new("P", (4, 4), 0)
    palette.putpalette([0, 0, 0])
    files = [
        picture_bytes(Image.new("RGBA", (4, 4), (9, 9, 9, 0))),
        picture_bytes(Image.new("LA", (4, 4), (9, 0))),
        picture_bytes(palette, transparency=0),
        picture_bytes(palette, "GIF", transparency=0),
    ]
    assert all((read(file) == 255).all() for file in files)
    assert (read(picture_bytes(Image.new("RGBA", (4, 4), (0, 0, 0, 51)))) == 204).all()


def test_cmyk_gives_its_colours():
    red = picture_bytes(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")
    np.testing.assert_allclose(read(red)[0, 0], (255, 0, 0), atol=2)


@pytest.mark.parametrize(
    ("peak", "dtype", "form"),
    [(4095, "<u2", "PNG"), (8000, ">u2", "TIFF"), (65535, "<u2", "PNG"), (9.5, "<f4", "TIFF")],
)
def test_a_deep_picture_is_neither_black_nor_clipped(peak, dtype, form):
    levels = read(picture_bytes((RAMP * peak).astype(dtype), form))
    np.testing.assert_allclose(levels[..., 0], RAMP * 255, atol=1.01)


def test_twelve_bits_in_a_sixteen_bit_colour_file_are_not_lost():
    rows = np.repeat(RAMP * 4095, 3, axis=1).astype(">u2")
    levels = read(png(256, 4, 16, 2, [row.tobytes() for row in rows]))
    np.testing.assert_allclose(levels[..., 1], RAMP * 255, atol=1.01)


def test_a_fixed_range_keeps_depths_comparable_between_pictures():
    near, far = (np.full((4, 4), depth, np.uint16) for depth in (1000, 4000))
    assert [read(picture_bytes(d), (0, 5000))[0, 0, 0] for d in (near, far)] == [51, 204]


def test_pixels_without_a_reading_do_not_darken_a_depth_map():
    assert read(np.array([[1000, 5000, 65535]], np.uint16))[0, :, 0].tolist() == [51, 255, 255]
    assert read(np.array([[1, 5, np.nan]]))[0, :, 0].tolist() == [51, 255, 0]


@pytest.mark.parametrize("form", ["PNG", "TIFF", "PPM", "JPEG2000", "array"])
@pytest.mark.parametrize("dark_rows", [2, 9])
def test_a_dark_shape_on_sixteen_bit_white_stays_dark(form, dark_rows):
    values = np.full((10, 10), 65535, np.uint16)
    values[:dark_rows] = 9000
    levels = read(values if form == "array" else picture_bytes(values, form))
    assert (levels[0, 0, 0], levels[-1, 0, 0]) == (35, 255)


def test_the_top_value_is_white_in_a_mostly_white_or_a_colour_picture():
    page = np.array([[1000, 9000, 65535, 65535, 65535]], np.uint16)
    assert read(page)[0, :3, 0].tolist() == [4, 35, 255]
    colour = np.array([65535, 1000, 9000], ">u2").tobytes()
    assert read(png(1, 1, 16, 2, [colour]))[0, 0].tolist() == [255, 4, 35]


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_deep_tiff_in_which_zero_is_white_is_no_negative(dtype, compression):
    values = np.array([[0, 16000, 64000]], dtype)
    file = picture_bytes(values, "TIFF", tiffinfo={262: 0}, compression=compression)
    assert read(file)[0, :, 0].tolist() == [255, 191, 0]


def heic_bytes(*pictures, **options):
    heif, file = pillow_heif.HeifFile(), io.BytesIO()
    for picture in pictures:
        heif.add_from_pillow(Image.fromarray(picture))
    heif.save(file, quality=-1, chroma=444, **options)
    return file.getvalue()


@pytest.mark.parametrize("orientation", [1, 2, 5, 6])
@pytest.mark.parametrize("form", ["HEIC", "AVIF"])
def test_heic_and_avif_are_turned_upright_once(form, orientation):
    blocks = np.kron(COLOURS[:2, :3], np.ones((32, 32, 1), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = orientation
    expected = read(picture_bytes(blocks, exif=exif))
    if form == "HEIC":
        file = heic_bytes(blocks, exif=exif.tobytes())
    else:
        file = picture_bytes(blocks, form, exif=exif, quality=100, subsampling="4:4:4")
    np.testing.assert_allclose(read(file), expected, atol=6)


def test_heic_gives_its_primary_image_and_registers_no_plugin():
    shades = [np.full((64, 64, 3), level, np.uint8) for level in (20, 120, 220)]
    np.testing.assert_allclose(read(heic_bytes(*shades, primary_index=1)), 120, atol=2)
    assert "HEIF" not in Image.OPEN
    with pytest.raises(UnreadableInputError, match="cannot be decoded"):
        read(heic_bytes(shades[0])[:-30])


def test_a_deep_grey_heic_keeps_its_brightness():
    np.testing.assert_allclose(read(heic_bytes(np.full((64, 64), 16384, np.uint16))), 64, atol=2)


def test_a_host_programs_size_limit_is_kept_and_named(monkeypatch):
    monkeypatch.setattr(process, "_is_ours", False)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(UnreadableInputError, match=r"PIL\.Image\.MAX_IMAGE_PIXELS \(100\)"):
        read(picture_bytes(COLOURS))
    assert Image.MAX_IMAGE_PIXELS == 100
    monkeypatch.setattr(process, "_is_ours", True)
    np.testing.assert_array_equal(read(picture_bytes(COLOURS)), COLOURS)


def test_importing_the_readers_leaves_the_size_limit_alone():
    program = (
        "from PIL import Image; Image.MAX_IMAGE_PIXELS = 7; import trustfuse.data.digests, "
        "trustfuse.data.media.images, trustfuse.data.media.videos; print(Image.MAX_IMAGE_PIXELS)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "7\n"


def test_colours_read_the_same_in_any_number_type_and_from_a_row_of_an_array_file(tmp_path):
    dim = COLOURS // 2
    for values in (dim, dim / 255, dim.astype(float), dim.astype(int)):
        np.testing.assert_array_equal(read(values), dim)
    np.savez(tmp_path / "a.npz", images=[COLOURS, dim], labels=[0, 1])
    source = Source(str(tmp_path / "a.npz"), selector={"array": "images", "row": 1})
    np.testing.assert_array_equal(read_image(source), dim)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        pytest.param(b"", "not an image", id="empty"),
        pytest.param(b"<html>404</html>", "not an image", id="page"),
        pytest.param(picture_bytes(COLOURS, "JPEG")[:-90], "truncated", id="truncated"),
        pytest.param(picture_bytes(COLOURS, "EPS"), "PostScript", id="program"),
        pytest.param(png(60_000, 60_000, 8, 2, []), "limit", id="huge"),
        pytest.param(png(50_000, 1, 8, 2, []), "thinner", id="thin"),
        pytest.param(np.zeros((3, 9, 9)), "shape", id="channels first"),
    ],
)
def test_a_bad_picture_is_unreadable_with_its_reason(value, reason):
    with pytest.raises(UnreadableInputError, match=reason):
        read(value)


@pytest.mark.parametrize("error", [UserError, MemoryError])
def test_a_fault_of_the_run_is_not_blamed_on_the_input(error):
    with pytest.raises(error), decoding("an image"):
        raise error


def test_half_an_emoji_does_not_spoil_a_text():
    assert read_text(Source(value="café \ud83d")) == "café ?"


@pytest.mark.parametrize("text", [" \n", "a" * 1_000_001], ids=["blank", "too long"])
def test_a_blank_or_endless_text_is_unreadable(text):
    with pytest.raises(UnreadableInputError, match=r"empty|limit"):
        read_text(Source(value=text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_text_file_reads_the_same_in_any_form_of_unicode(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_bytes("café\r\n猫".encode(encoding))
    assert read_text(Source(str(path))) == text_file_input(str(path))[0].value == "café\r\n猫"


def test_a_code_page_is_used_when_named_and_never_guessed():
    assert decode_text("café".encode("cp1252"), "cp1252") == "café"
    assert decode_text("café".encode("utf-8-sig"), "cp1252") == "café"
    with pytest.raises(UnicodeDecodeError):
        decode_text("café".encode("cp1252"))
