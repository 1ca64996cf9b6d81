"""Stored pixel values: decoding them, and making them from real values."""

import struct
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from petdenoise.errors import InputError
from petdenoise.scans.dicom.file import DicomFile
from petdenoise.scans.dicom.jpeg import decoder_for
from petdenoise.scans.limits import COPY_AGAIN, expands_too_far
from petdenoise.scans.scan import Volume

# The markers of baseline, extended, progressive and lossless JPEG, and of JPEG-LS.
_START_OF_FRAME = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_UNDECODABLE = (RuntimeError, ValueError, AttributeError, struct.error)


def stored_images(file: DicomFile) -> Iterator[NDArray[np.integer]]:
    """The file's images, one by one, before rescaling."""
    count, rows, columns = file.shape
    bits = int(file.header.number("BitsAllocated") or 0)
    options: dict[str, Any] = {
        "rows": rows,
        "columns": columns,
        "number_of_frames": count,
        "samples_per_pixel": 1,
        "bits_allocated": bits,
        "bits_stored": int(file.header.number("BitsStored") or bits),
        "pixel_representation": int(file.header.number("PixelRepresentation") or 0),
        "photometric_interpretation": "MONOCHROME2",
        "pixel_keyword": "PixelData",
        "pixel_vr": "OW",
    }
    with file.open() as stream, warnings.catch_warnings(action="ignore"):
        try:
            decoder = decoder_for(file.syntax)
            if file.syntax.is_compressed:
                stream.seek(file.pixels_at or 0)
                _require_declared_size(file, stream)
            stream.seek(file.pixels_at or 0)
            for image, _ in decoder.iter_array(stream, indices=range(count), **options):
                yield image
        except InputError:
            raise
        except NotImplementedError as error:
            cause = f"is compressed in a way that cannot be read ({file.syntax.name})"
            raise InputError(file.path, cause, "Export it uncompressed") from error
        except BaseException as error:
            # The RLE decoder is written in Rust, whose panics are of a class that cannot be imported.
            if not isinstance(error, _UNDECODABLE) and type(error).__name__ != "PanicException":
                raise
            raise InputError(file.path, "has pixel data that cannot be decoded", COPY_AGAIN) from error


def _require_declared_size(file: DicomFile, stream: BinaryIO) -> None:
    """A JPEG stream states a size of its own, which its decoder would allocate."""
    from pydicom.encaps import generate_frames

    if file.syntax == uid.RLELossless:
        return
    count, rows, columns = file.shape
    stated_pixels = _jpeg_2000_pixels if file.syntax in uid.JPEG2000TransferSyntaxes else _jpeg_pixels
    for frame in generate_frames(stream, number_of_frames=count):
        if stated_pixels(frame) > rows * columns:
            raise expands_too_far(file.path)


def _jpeg_2000_pixels(frame: bytes) -> int:
    from openjpeg import get_parameters

    stated = get_parameters(frame)
    return int(stated["rows"]) * int(stated["columns"])


def _jpeg_pixels(frame: bytes) -> int:
    """From the start-of-frame segment. The decoder would decode the whole image to tell."""
    position = 2
    while True:
        marker, length, rows, columns = struct.unpack_from(">xBHxHH", frame, position)
        if marker in _START_OF_FRAME:
            return int(rows * columns)
        position += 1 if marker == 0xFF else 2 + length


def choose_slopes(peaks: NDArray[np.floating], dtype: type[np.integer]) -> list[float]:
    """For each peak magnitude, a slope that fits it into `dtype` and is exact as a 16-character decimal string."""
    # An empty slice would have a slope of zero, which viewers divide by.
    least = max(float(peaks.max()) * 1e-6, 1e-30) if peaks.any() else 1.0
    slopes = [float(f"{max(float(peak), least) / np.iinfo(dtype).max:.8e}") for peak in peaks]
    # ITK reads a series as integers, and ruins it, if the first slope is a whole number.
    return [float(f"{slope * 1.00001:.8e}") if slope.is_integer() else slope for slope in slopes]


def quantise(image: Volume, slope: float, dtype: type[np.integer]) -> NDArray[np.integer]:
    """The stored values that come nearest to `image` when multiplied by `slope`."""
    steps = image / np.float32(slope)
    return np.rint(steps, out=steps).astype(np.dtype(dtype).newbyteorder("<"), order="C")
