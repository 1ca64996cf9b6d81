"""A file of the spool that is to be sent, and how it is known when it comes back."""

import hashlib
import warnings
from pathlib import Path
from typing import NamedTuple

from pydicom import dcmread

from petdenoise.jobs.harmonised import NAME as HARMONISED
from petdenoise.node.entries import file_name
from petdenoise.scans.dicom.attribute_policy import kept
from petdenoise.scans.dicom.file import PIXEL_DATA, DicomFile, FileReader
from petdenoise.scans.dicom.header import from_pydicom, header_of
from petdenoise.scans.dicom.identity import meaning

ORIGINAL, DENOISED = "original", "denoised"


class Parcel(NamedTuple):
    """One file.

    Attributes:
        file: Its path within its series' folder.
        part: `original`, `denoised`, or the name of a further series, such as `harmonised`.
        instance: A hash of its UID.
        version: What tells an original from its correction. The UID of a result does that, so it has none.
        sender: Of an original, as `AET@ADDRESS`.
    """

    file: str
    part: str
    sop_class: str
    syntax: str
    instance: str
    version: str = ""
    sender: str = ""

    @property
    def is_evidence(self) -> bool:
        return self.part not in (ORIGINAL, DENOISED, HARMONISED)


def original(file: DicomFile, name: str, sender: str) -> Parcel:
    """For a file that has, or will have, this name among those received."""
    return Parcel(f"received/{name}", ORIGINAL, *_encoding(file), name, version_of(file.path), sender)


def results_in(outgoing: Path) -> list[Parcel]:
    """In the order of sending: PET first, and measurements after the segmentation that they refer to."""
    further = sorted(filter(Path.is_dir, outgoing.iterdir()), key=lambda each: (each.name == HARMONISED, each))
    parcels, reader = [], FileReader()
    for folder in (outgoing, *reversed(further)):
        for path in sorted(folder.glob("*.dcm")):
            file, part = reader.read(path) or DicomFile(path), DENOISED if folder == outgoing else folder.name
            instance = file_name(file.header.text("SOPInstanceUID"))
            parcels.append(Parcel(str(path.relative_to(outgoing.parent)), part, *_encoding(file), instance))
    return parcels


def _encoding(file: DicomFile) -> tuple[str, str]:
    return file.header.text("MediaStorageSOPClassUID"), file.header.text("TransferSyntaxUID")


def version_of(path: Path) -> str:
    """A hash of a file's content, without the times and private attributes that an archive adds to what it routes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            header = header_of(map(from_pydicom, dcmread(path).values()))
            content = meaning(kept(header)) + header.raw(PIXEL_DATA)
    except Exception:  # What cannot be parsed is forwarded all the same.
        content = path.read_bytes()
    return hashlib.sha256(content).hexdigest()[:32]
