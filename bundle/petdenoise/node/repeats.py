"""Whether an image that comes again under its UID, from its sender or from an archive, is still the same."""

import hashlib
import warnings
from pathlib import Path

import numpy as np
from pydicom import dcmread

from petdenoise.errors import InputError
from petdenoise.node.entries import Change
from petdenoise.scans.dicom.attribute_policy import kept
from petdenoise.scans.dicom.file import PIXEL_DATA, DicomFile, FileReader
from petdenoise.scans.dicom.header import from_pydicom, header_of
from petdenoise.scans.dicom.identity import meaning, same_headers
from petdenoise.scans.dicom.pixels import stored_images
from petdenoise.scans.dicom.plane import planes_of


def change_from(held: Path, digest: str, new: DicomFile, reader: FileReader) -> Change:
    """Compare `new` with the file `held`, whose bytes had this digest when they were acknowledged.

    Raises `InputError` if `new` is damaged, so that it cannot take a good image's place.
    """
    content = held.read_bytes()
    is_as_queued = hashlib.sha256(content).hexdigest() == digest
    if is_as_queued and content == new.path.read_bytes():
        return "none"
    old = reader.read(held)
    if old is None or old.pixels_at is None:  # What is held is damaged, or is not PET.
        return "none" if is_as_queued and version_of(held) == version_of(new.path) else "new"
    try:
        old_values = _values(old)
    except InputError:
        return "new"
    if new.pixels_at is None or not np.array_equal(old_values, _values(new)):
        return "pixels"
    return "none" if is_as_queued and same_headers(old, new) else "headers"


def _values(file: DicomFile) -> list[np.ndarray]:
    rescales = (plane.rescale for plane in planes_of(file))
    images = zip(stored_images(file), rescales, strict=True)
    return [image * np.float32(slope) + np.float32(intercept) for image, (slope, intercept) in images]


def version_of(path: Path) -> str:
    """A hash of a file's content, without the times and private attributes that an archive adds to what it routes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            header = header_of(map(from_pydicom, dcmread(path).values()))
            content = meaning(kept(header)) + header.raw(PIXEL_DATA)
    except Exception:  # What cannot be parsed is forwarded all the same.
        content = path.read_bytes()
    return hashlib.sha256(content).hexdigest()[:32]
