import io
from fractions import Fraction

import h5py
import numpy as np
import pytest
import scipy.io

from support.media import clip_bytes, numbered, picture_bytes, tone, wav_bytes
from trustfuse.core.hashing import digest_bytes, digest_json
from trustfuse.core.samples import Source
from trustfuse.data.digests import Digester
from trustfuse.data.splits.history import KEY_DIGITS

PAGE = np.array([[9000, 65535, 65535]] * 2, np.uint16)
DEPTHS = np.array([[1000, 5000, 65535]] * 2, np.uint16)
PAUSED = [0, 1, 2, 40, 41, 42]


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def hdf5(file, values):
    with h5py.File(file, "w") as opened:
        opened["group/pictures"] = values


AS_BEFORE = {
    "jpeg": lambda: picture_bytes(numbered(2)[1], "JPEG"),
    "png": lambda: picture_bytes(numbered(2)[1]),
    "tiff": lambda: picture_bytes(numbered(2)[1], "TIFF"),
    "x-ray": lambda: picture_bytes(DEPTHS // 16),
    "depth map": lambda: picture_bytes(DEPTHS),
    "depth array": lambda: written(lambda file: np.save(file, DEPTHS)),
    "features": lambda: written(lambda file: np.savez(file, np.ones((4, 4)))),
    "cut picture": lambda: picture_bytes(PAGE)[:40],
    "sound": lambda: wav_bytes(tone(440, 0.1, 8000), 8000),
    "sound in mp4": lambda: clip_bytes("mp4", sound=tone(440, 0.1, 48000)),
    "video": lambda: clip_bytes("mp4", numbered(20)),
    "rounded times": lambda: clip_bytes("matroska", numbered(20), rate=30),
    "turned video": lambda: clip_bytes("mp4", numbered(2), matrix=(0, 1, -1, 0)),
}
DIFFERENTLY = {
    **{
        form: lambda form=form: picture_bytes(PAGE, form)
        for form in ("PNG", "TIFF", "PPM", "JPEG2000")
    },
    "white is zero": lambda: picture_bytes(DEPTHS, "TIFF", tiffinfo={262: 0}),
    "npy": lambda: written(lambda file: np.save(file, PAGE)),
    "npz": lambda: written(lambda file: np.savez(file, [PAGE, PAGE], [0, 1])),
    "mat": lambda: written(lambda file: scipy.io.savemat(file, {"page": PAGE})),
    "hdf5": lambda: written(lambda file: hdf5(file, PAGE)),
    "reordered avi": lambda: clip_bytes("avi", numbered(20)),
    "mirrored": lambda: clip_bytes("mp4", numbered(2), matrix=(-1, 0, 0, 1)),
    "wide pixels": lambda: clip_bytes("mp4", numbered(2), aspect=Fraction(4, 3)),
    **{
        f"uneven {form}": lambda form=form: clip_bytes(form, numbered(6), ticks=PAUSED)
        for form in ("mp4", "matroska", "mpegts")
    },
}


def digest(*sources, database=None):
    return Digester(database).inputs([sources]).values[0].decode()


def assert_another_key_in_the_same_split(new, old):
    assert new != old
    assert (len(new), new[:KEY_DIGITS]) == (len(old), old[:KEY_DIGITS])


@pytest.mark.parametrize("name", AS_BEFORE)
def test_an_input_that_decodes_as_before_keeps_its_key(name):
    file = AS_BEFORE[name]()
    assert digest(Source(value=file)) == digest_bytes(file)


@pytest.mark.parametrize("name", DIFFERENTLY)
def test_an_input_that_decodes_differently_gets_another_key(tmp_path, name):
    (path := tmp_path / "file").write_bytes(file := DIFFERENTLY[name]())
    assert_another_key_in_the_same_split(digest(Source(str(path))), digest_bytes(file))
    assert digest(Source(str(path))) == digest(Source(value=file))


def test_so_do_an_array_a_part_of_such_a_file_and_a_pool_that_holds_one():
    old = digest_bytes(b"<u2(2, 3)" + PAGE.tobytes())
    assert_another_key_in_the_same_split(digest(Source(value=PAGE)), old)
    page, depths, crop = picture_bytes(PAGE), picture_bytes(DEPTHS), {"crop": (0, 0, 1, 0.5)}
    old = digest_json([digest_json([digest_bytes(page), crop]), digest_bytes(depths)])
    new = digest(Source(value=page, selector=crop), Source(value=depths))
    assert_another_key_in_the_same_split(new, old)
