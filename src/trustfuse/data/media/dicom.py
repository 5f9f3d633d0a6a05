"""Reading a DICOM picture as a viewer shows it (DICOM PS3.3, C.11.1 and C.11.2)."""

import io
from typing import Any, BinaryIO

import numpy as np

from trustfuse.core.errors import UnreadableInputError, UserError
from trustfuse.data.media.bit_depth import ValueRange, to_bytes
from trustfuse.data.media.decoding import check_size

HEAD_BYTES = 132
_INSTALL = "Run: pip install 'trustfuse[dicom]'"


def has_preamble(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def starts_with_element(head: bytes) -> bool:
    """Older files have no preamble, and begin with an early element of group 2 or 8."""
    return len(head) > 8 and head[:2] in (b"\2\0", b"\10\0") and head[2] <= 0x16 and head[3] == 0


def read_dicom(stream: BinaryIO, value_range: ValueRange) -> np.ndarray:
    """The middle frame as 8-bit grey or RGB. `value_range` replaces the file's own window."""
    try:
        import pydicom
        from pydicom import pixels
    except ImportError:
        raise UserError(f"Reading DICOM files needs the `dicom` extra. {_INSTALL}") from None
    # pydicom takes any buffered stream for a file that it can open again by name.
    dataset = pydicom.dcmread(io.BytesIO(stream.read()), force=True)
    if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
        raise UnreadableInputError("it is a DICOM file that holds no picture")
    check_size(dataset.Columns, dataset.Rows)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        uid = pydicom.uid
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    syntax = dataset.file_meta.TransferSyntaxUID
    if not pixels.get_decoder(syntax).is_available:
        raise UserError(f"No decoder is installed for DICOM files in {syntax.name}. {_INSTALL}")
    frame = int(dataset.get("NumberOfFrames") or 1) // 2
    values = pixels.pixel_array(dataset, index=frame)  # YBR comes out as RGB.
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(values, dataset)[..., :3]
        return to_bytes(colours, (0, 65535) if colours.max() > 255 else (0, 255))
    if values.ndim == 3:
        return to_bytes(values, value_range or (0, 2**dataset.BitsStored - 1))
    _take_frame_settings(dataset, frame)
    levels = _grey_levels(pixels.apply_modality_lut(values, dataset), dataset, value_range)
    # A MONOCHROME1 file may say both, and still means one inversion.
    is_inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return 255 - levels if is_inverted else levels


def _take_frame_settings(dataset: Any, frame: int) -> None:
    """Enhanced files keep rescale and window in functional groups, where pydicom does not look."""
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    own = dataset.get("PerFrameFunctionalGroupsSequence") or []
    for group in (*shared, *own[frame : frame + 1]):
        for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            if group.get(name):
                dataset.update(group[name][0])
    for name in ("RescaleSlope", "RescaleIntercept"):
        if name in dataset and dataset[name].is_empty:
            del dataset[name]


def _grey_levels(values: np.ndarray, dataset: Any, value_range: ValueRange) -> np.ndarray:
    from pydicom import pixels

    if value_range:
        return to_bytes(values.astype(np.float32), value_range)
    if dataset.get("VOILUTSequence"):
        table = dataset.VOILUTSequence[0]
        entries, first, bits = table.LUTDescriptor
        # pydicom indexes the table in the type of its entries, which must not overflow.
        table.LUTDescriptor = [entries, first, 16]
        indices = values.astype(float).round().clip(first, first + (entries or 2**16) - 1)
        return to_bytes(pixels.apply_voi(indices.astype(int), dataset), (0, 2**bits - 1))
    if dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        for name, default in (("BitsStored", 16), ("PixelRepresentation", 0)):
            dataset.setdefault(name, default)  # Float pixels have neither.
        with np.errstate(over="ignore"):
            # pydicom's black and white depend on the file's bit depth and rescale.
            black, white = pixels.apply_windowing(np.array([-np.inf, np.inf]), dataset).tolist()
            return to_bytes(pixels.apply_windowing(values, dataset), (black, white))
    if dataset.BitsAllocated <= 8 and 0 <= values.min() <= values.max() <= 255:
        return to_bytes(values.astype(np.float32), (0, 2**dataset.BitsStored - 1))
    return to_bytes(values, None)
