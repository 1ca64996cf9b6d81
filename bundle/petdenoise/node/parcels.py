"""A file of the spool that is to be sent, and what a courier needs of a way to send it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from petdenoise.jobs.harmonised import NAME as HARMONISED
from petdenoise.node.entries import Series, file_name
from petdenoise.node.repeats import version_of
from petdenoise.scans.dicom.file import DicomFile, FileReader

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


Store = Callable[[Path], int]
"""Sends one file, and returns the destination's status as C-STORE gives it."""


class NotStoredError(ConnectionError):
    """The destination surely has not stored the image. After other trouble, it may have."""


class RefusalError(NotStoredError):
    """The destination has answered, and does not want this. Only evidence is given up for that."""


class Link(Protocol):
    """Trouble is a `ConnectionError`, whose words follow the destination's name and may be shown anywhere."""

    def opened(self, first: Parcel) -> AbstractContextManager[Store]:
        """For files of this one's part, class and syntax."""

    def held_of(self, series: Series) -> set[str]:
        """The UIDs of the images that the destination says it has; none if it cannot be asked."""

    def hang_up(self) -> None:
        """End the attempt that another thread is making, if that can be done."""
