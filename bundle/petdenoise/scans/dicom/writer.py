"""A scan as a folder of uncompressed DICOM files, one for each file of its source."""

import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from petdenoise import __version__
from petdenoise.scans.dicom.derived import DerivedSeries, new_uid
from petdenoise.scans.dicom.file import PIXEL_DATA
from petdenoise.scans.dicom.header import Element, Header, encode_element, new_header
from petdenoise.scans.dicom.pixels import choose_slopes, quantise
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.scan import Derivation, Scan, Volume

_IMPLEMENTATION = new_header(
    FileMetaInformationVersion=b"\0\1",
    ImplementationClassUID=new_uid("implementation"),
    ImplementationVersionName=f"PETDENOISE {__version__}"[:16],
)
_UNNAMED = Derivation("Derived", f"Values changed by a program that uses petdenoise {__version__}")


def write_series(scan: Scan, source: DicomSource, folder: Path) -> None:
    """Make `folder` and write the scan's voxels into it, with headers made from the source's."""
    images = scan.voxels.reshape(-1, *source.shape[-2:])
    extremes = np.array([_extremes(image) for image in images])
    if not np.isfinite(extremes).all():
        images = np.nan_to_num(images, nan=0.0, posinf=0.0, neginf=0.0)
        extremes = np.array([_extremes(image) for image in images])
    signed = bool(source.header.number("PixelRepresentation")) or extremes.min() < 0
    dtype: type[np.integer] = np.int16 if signed else np.uint16
    pixel_format = new_header(
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(signed),
    )
    series = _derived_series(scan, source)
    slopes = choose_slopes(np.abs(extremes).max(axis=1), dtype)

    folder.mkdir()
    for number, (file, by_index) in enumerate(source.by_file().items(), start=1):
        places = [by_index[index] for index in sorted(by_index)]
        # ITK and dcm2niix apply one slope to all the frames of a file, even if each has its own.
        slope = max(slopes[place] for place in places)
        if source.simulated and scan.derivation is None:
            header = file.header.updated(SeriesInstanceUID=series.series_uid, RescaleSlope=slope)
        else:
            header = series.header(file, slope, (np.iinfo(dtype).min, np.iinfo(dtype).max))
        header = (header | pixel_format).updated(SOPInstanceUID=new_uid(series.series_uid, str(number)))
        stored = [quantise(images[place], slope, dtype) for place in places]
        _write_file(folder / f"{number:05d}.dcm", header, stored, file.syntax == uid.ImplicitVRLittleEndian)


def _extremes(image: Volume) -> tuple[float, float]:
    return float(image.min()), float(image.max())


def _derived_series(scan: Scan, source: DicomSource) -> DerivedSeries:
    """A denoised series is named by its source, model and settings; any other by its values too."""
    derivation = scan.derivation or _UNNAMED
    values = "" if derivation.weights else str(zlib.crc32(np.ascontiguousarray(scan.voxels).data))
    return DerivedSeries(source.header, derivation, new_uid(source.fingerprint, derivation.details, values))


def _write_file(path: Path, header: Header, images: list[NDArray[np.integer]], implicit_vr: bool) -> None:
    meta = _IMPLEMENTATION.updated(
        MediaStorageSOPClassUID=header.raw("SOPClassUID"),
        MediaStorageSOPInstanceUID=header.raw("SOPInstanceUID"),
        TransferSyntaxUID=uid.ImplicitVRLittleEndian if implicit_vr else uid.ExplicitVRLittleEndian,
    ).encode(implicit_vr=False)
    pixels = Element(PIXEL_DATA, "OW", b"".join(image.data for image in images))
    with path.open("xb") as stream:
        stream.write(bytes(128) + b"DICM" + new_header(FileMetaInformationGroupLength=len(meta)).encode(False) + meta)
        stream.write(header.encode(implicit_vr))
        stream.write(encode_element(pixels, implicit_vr))
