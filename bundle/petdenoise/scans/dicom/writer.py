"""Writing uncompressed DICOM files. A scan becomes a folder, with one for each file of its source."""

from collections.abc import Callable
from operator import call
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from petdenoise import __version__
from petdenoise.scans.derivation import Derivation
from petdenoise.scans.dicom.attribute_policy import is_philips_counts
from petdenoise.scans.dicom.derived import DerivedSeries, new_uid
from petdenoise.scans.dicom.file import PIXEL_DATA, DicomFile
from petdenoise.scans.dicom.header import Header, encode_element, new_header
from petdenoise.scans.dicom.identity import checksums, headers_identity, identity
from petdenoise.scans.dicom.pixels import choose_slopes, quantise
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.scan import Scan, Volume, only_finite
from petdenoise.threads import in_threads

_IMPLEMENTATION = new_header(
    FileMetaInformationVersion=b"\0\1",
    ImplementationClassUID=new_uid("implementation"),
    ImplementationVersionName=f"PETDENOISE {__version__}"[:16],
)
_START = bytes(128) + b"DICM"
_UNNAMED = Derivation("Derived", f"Values changed by a program that uses petdenoise {__version__}")


def write_series(scan: Scan, source: DicomSource, folder: Path) -> None:
    """Make `folder` and write the scan's voxels into it, with headers made from the source's."""
    images = scan.voxels.reshape(-1, *source.shape[-2:])
    extremes = np.array(in_threads(_extremes, images))
    if not np.isfinite(extremes).all():
        images = only_finite(images)
        extremes = np.array(in_threads(_extremes, images))
    signed = bool(source.header.number("PixelRepresentation") or extremes.min() < 0)
    series = _derived_series(scan, source, signed)
    slopes = _slopes(source, np.abs(extremes).max(axis=1), series.dtype)

    def writer(number: int, file: DicomFile, by_index: dict[int, int]) -> Callable[[], None]:
        """The header is made at once, and the pixels are left to another thread."""
        places = [by_index[index] for index in sorted(by_index)]
        # ITK and dcm2niix apply one slope to all the frames of a file, even if each has its own.
        slope = max(slopes[place] for place in places)
        if source.simulated and scan.derivation is None:
            header = file.header.updated(SeriesInstanceUID=series.series_uid, RescaleSlope=slope) | series.pixel_format
        else:
            header = series.header(file, slope)
        header = header.updated(SOPInstanceUID=new_uid(series.series_uid, str(number)))

        def write() -> None:
            pixels = b"".join(quantise(images[place], slope, series.dtype).data for place in places)
            with (folder / f"{number:05d}.dcm").open("xb") as stream:
                write_file(stream, header.updated(PixelData=pixels), file.syntax == uid.ImplicitVRLittleEndian)

        return write

    folder.mkdir()
    in_threads(call, (writer(number, *each) for number, each in enumerate(source.by_file().items(), start=1)))


def write_file(stream: BinaryIO, header: Header, implicit_vr: bool) -> None:
    """Write a data set, with any pixels, in little-endian DICOM."""
    meta = _IMPLEMENTATION.updated(
        MediaStorageSOPClassUID=header.raw("SOPClassUID"),
        MediaStorageSOPInstanceUID=header.raw("SOPInstanceUID"),
        TransferSyntaxUID=uid.ImplicitVRLittleEndian if implicit_vr else uid.ExplicitVRLittleEndian,
    ).encode(implicit_vr=False)
    stream.write(_START + new_header(FileMetaInformationGroupLength=len(meta)).encode(False) + meta)
    # `Header.encode` would keep the pixels in its cache.
    stream.write(header.without(PIXEL_DATA).encode(implicit_vr))
    if pixels := header.elements.get(PIXEL_DATA):
        vr = "OW" if header.number("BitsAllocated") == 16 else "OB"
        stream.write(encode_element(pixels._replace(vr=vr), implicit_vr))


def derived_uid(scan: Scan, source: DicomSource) -> str:
    """The UID of the series that `write_series` would write."""
    return _derived_series(scan, source, signed=False).series_uid


def _extremes(image: Volume) -> tuple[float, float]:
    return float(image.min()), float(image.max())


def _slopes(source: DicomSource, peaks: NDArray[np.floating], dtype: type[np.integer]) -> list[float]:
    """Counts with Philips' factors keep their slope of 1 if they fit.

    Some programs apply the factors to stored values and others to rescaled ones, and only then are both right.
    """
    are_counts = all(is_philips_counts(plane.header) and plane.rescale == (1, 0) for plane in source.planes)
    return [1.0] * len(peaks) if are_counts and peaks.max() <= np.iinfo(dtype).max else choose_slopes(peaks, dtype)


def _derived_series(scan: Scan, source: DicomSource, signed: bool) -> DerivedSeries:
    """A denoised series is named by its source, model and settings; any other by its own values."""
    derivation = scan.derivation or _UNNAMED
    if derivation.weights and not source.simulated:
        origin = identity(source)
    else:
        origin = headers_identity(source) + checksums(scan.voxels).hex()
    series_uid = new_uid(origin, derivation.label, derivation.text, derivation.weights)
    return DerivedSeries(source.header, derivation, series_uid, signed)
