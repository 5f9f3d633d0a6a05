import io
import sys

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate

from support.media import picture_bytes
from trustfuse.core.errors import UnreadableInputError, UserError
from trustfuse.core.samples import Source
from trustfuse.data.media.images import read_image

STEPS = np.array([[0, 1000, 2000, 4000]], np.uint16)
CT = {"RescaleSlope": 1, "RescaleIntercept": -1000}
SOFT_TISSUE = {"WindowCenter": 40, "WindowWidth": 400}
TISSUES = np.array([[0, 940, 1040, 3000]], np.uint16)
"""Stored values of -1000, -60, 40 and 2000 Hounsfield units."""


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def scan(values, interpretation="MONOCHROME2", **elements):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage, **elements)
    dataset.set_pixel_data(values, interpretation, 8 if values.itemsize == 1 else 13)
    return dataset


def saved(dataset):
    file = io.BytesIO()
    pydicom.dcmwrite(file, dataset, enforce_file_format=True)
    return file.getvalue()


def read(file, value_range=None):
    return np.asarray(read_image(Source(value=file), value_range))


def greys(dataset, value_range=None):
    return read(saved(dataset), value_range)[0, :, 0].tolist()


def test_without_a_window_a_scan_runs_from_zero_to_its_peak():
    assert greys(scan(STEPS)) == [0, 64, 128, 255]
    assert greys(scan(np.array([[10, 90]], np.uint8))) == [10, 90]


@pytest.mark.parametrize("shape", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once_after_its_window(shape):
    dataset = scan(TISSUES, "MONOCHROME1", **CT, **SOFT_TISSUE, **shape)
    assert greys(dataset) == [255, 191, 127, 0]


def test_the_first_window_acts_on_rescaled_values_unless_a_range_is_given():
    dataset = scan(TISSUES, **CT, WindowCenter=[40, -600], WindowWidth=[400, 1500])
    assert greys(dataset) == [0, 64, 128, 255]
    assert greys(dataset, (-1000, 4000)) == [0, 48, 53, 153]
    assert greys(scan(TISSUES.astype(np.int16) - 1000, **SOFT_TISSUE)) == [0, 64, 128, 255]


def test_a_window_is_not_stretched_to_the_values_that_occur():
    assert greys(scan(TISSUES[:, 1:3], **CT, **SOFT_TISSUE)) == [64, 128]
    sigmoid = scan(TISSUES[:, 1:3], **CT, **SOFT_TISSUE, VOILUTFunction="SIGMOID")
    assert greys(sigmoid) == [round(255 / (1 + np.e)), 128]


@pytest.mark.parametrize("bits", [8, 12])
def test_a_lookup_table_comes_before_a_window(bits):
    table = item()
    table.add_new("LUTDescriptor", "US", [2001, 1000, bits])
    table.add_new("LUTData", "OW", np.linspace(2**bits - 1, 0, 2001).astype("<u2").tobytes())
    dataset = scan(STEPS, VOILUTSequence=[table], **SOFT_TISSUE)
    assert greys(dataset) == [255, 255, 127, 0]


def test_a_series_of_frames_gives_the_middle_one_with_its_own_window():
    windows = [item(WindowCenter=centre, WindowWidth=400) for centre in (900, 40, 900)]
    dataset = scan(
        np.stack([0 * TISSUES, TISSUES, 0 * TISSUES]),
        SharedFunctionalGroupsSequence=[item(PixelValueTransformationSequence=[item(**CT)])],
        PerFrameFunctionalGroupsSequence=[item(FrameVOILUTSequence=[w]) for w in windows],
    )
    assert greys(dataset) == [0, 64, 128, 255]


def test_colour_in_each_form_comes_out_as_rgb():
    colours = np.array([[[200, 30, 30], [30, 30, 200]]], np.uint8)
    palette = scan(np.array([[0, 1]], np.uint8), "PALETTE COLOR")
    for name, levels in zip(("Red", "Green", "Blue"), colours[0].T, strict=True):
        palette.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [2, 0, 16])
        table = (levels.astype("<u2") * 257).tobytes()
        palette.add_new(f"{name}PaletteColorLookupTableData", "OW", table)
    ybr = pydicom.pixels.convert_color_space(colours, "RGB", "YBR_FULL")
    for dataset in (scan(colours, "RGB"), scan(ybr, "YBR_FULL"), palette):
        np.testing.assert_allclose(read(saved(dataset)), colours, atol=1)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless, uid.JPEGBaseline8Bit])
def test_a_compressed_scan_reads_as_the_plain_one(syntax):
    values = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (64, 1))
    dataset = scan(values)
    if syntax == uid.JPEGBaseline8Bit:
        dataset.PixelData = encapsulate([picture_bytes(values, "JPEG", quality=100)])
        dataset.file_meta.TransferSyntaxUID = syntax
    else:
        dataset.compress(syntax)
    np.testing.assert_allclose(read(saved(dataset))[..., 0], values, atol=2)


def test_a_file_needs_neither_a_suffix_nor_a_preamble(tmp_path):
    dataset = scan(STEPS)
    del dataset.file_meta
    pydicom.dcmwrite(tmp_path / "IM0001", dataset, implicit_vr=True, little_endian=True)
    assert b"DICM" not in (tmp_path / "IM0001").read_bytes()
    np.testing.assert_array_equal(
        read_image(Source(str(tmp_path / "IM0001"))), read(saved(scan(STEPS)))
    )


def test_a_report_or_a_cut_file_is_unreadable():
    report = scan(STEPS)
    del report.PixelData
    for file, reason in [(saved(report), "no picture"), (saved(scan(STEPS))[:-4], "decoded")]:
        with pytest.raises(UnreadableInputError, match=reason):
            read(file)


def test_without_the_extra_the_run_stops_with_the_install_command(monkeypatch):
    file = saved(scan(STEPS))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UserError, match=r"pip install 'trustfuse\[dicom\]'"):
        read(file)
