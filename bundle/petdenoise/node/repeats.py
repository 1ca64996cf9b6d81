"""How an image differs from the one that came before under the same UID."""

import hashlib
from pathlib import Path

import numpy as np

from petdenoise.errors import InputError
from petdenoise.node.entries import Change
from petdenoise.node.parcels import version_of
from petdenoise.scans.dicom.file import DicomFile, FileReader
from petdenoise.scans.dicom.identity import same_headers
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
