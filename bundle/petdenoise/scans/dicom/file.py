"""One DICOM file: its header, and where its pixels are."""

import math
import struct
import warnings
import zlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from io import SEEK_END, BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.filereader import data_element_generator

from petdenoise.errors import InputError
from petdenoise.scans.dicom.header import Element, Header, from_pydicom
from petdenoise.scans.limits import COPY_AGAIN, MAX_HEADER_BYTES, MAX_TRAILING_BYTES, expands_too_far, require_size

PIXEL_DATA = 0x7FE00010
PET_CLASSES = (
    uid.PositronEmissionTomographyImageStorage,
    uid.EnhancedPETImageStorage,
    uid.LegacyConvertedEnhancedPETImageStorage,
)
_PREAMBLE = 128
_AFTER_META, _AFTER_IDENTITY = 0x00030000, 0x00210000
_UNDEFINED_LENGTH = 0xFFFFFFFF
_MALFORMED = (
    BytesLengthException,
    EOFError,
    NotImplementedError,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)


@dataclass(frozen=True, eq=False)
class DicomFile:
    """A file's header, as far as it was needed and could be read.

    Attributes:
        pixels_at: Where the pixel data starts in `open()`; None unless the file is a wanted image.
        deflated_at: Where the deflated data set starts, if there is one.
        fault: Why the file cannot be used, if it is damaged.
    """

    path: Path
    header: Header = field(default_factory=Header)
    syntax: uid.UID = uid.ExplicitVRLittleEndian
    pixels_at: int | None = None
    deflated_at: int | None = None
    fault: InputError | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """Images, rows and columns."""
        number = self.header.number
        return int(number("NumberOfFrames") or 1), int(number("Rows") or 0), int(number("Columns") or 0)

    @property
    def pixel_bytes(self) -> int:
        """The size of the pixel data when it is not compressed."""
        return math.prod(self.shape) * int(self.header.number("BitsAllocated") or 0) // 8

    def open(self) -> BinaryIO:
        """The file, or its inflated data set."""
        if self.deflated_at is None:
            return self.path.open("rb")
        limit = (self.pixels_at or 0) + self.pixel_bytes + MAX_TRAILING_BYTES
        inflated = _inflate(self.path, self.deflated_at, limit)
        if len(inflated) == limit:
            raise expands_too_far(self.path)
        return BytesIO(inflated)


def is_volume_image(header: Header, pet_only: bool) -> bool:
    """Whether the attributes up to group 0020 describe an image that may be part of a volume."""
    sop_class, modality = header.text("SOPClassUID"), header.text("Modality").upper()
    if sop_class.startswith(uid.SecondaryCaptureImageStorage):
        return False
    if modality in ("PT", "PET"):
        return sop_class in PET_CLASSES or "ImagePositionPatient" in header
    if modality in ("CT", "MR"):
        return not pet_only and "Image" in uid.UID(sop_class).name
    return sop_class in PET_CLASSES


class FileReader:
    """Reads headers. An element whose bytes repeat those of the last file is not parsed again."""

    def __init__(self, pet_only: bool = True) -> None:
        self._pet_only = pet_only
        self._last: dict[tuple[bool, bool], dict[bytes, tuple[bytes, Element]]] = defaultdict(dict)

    def read(self, path: Path) -> DicomFile | None:
        """The file's header, or None if it is not DICOM."""
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            start = stream.read(_PREAMBLE + 4)
            if not start.endswith(b"DICM"):
                # Old archives hold data sets with no preamble. These start with group 0002 or 0008.
                if start[:2] not in (b"\x02\0", b"\x08\0") or start[3:4] != b"\0":
                    return None
                stream.seek(0)
            header = Header()
            try:
                return self._read(path, stream, header.elements)
            except InputError as fault:
                return DicomFile(path, header, fault=fault)
            except _MALFORMED:
                return DicomFile(path, header, fault=InputError(path, "is cut off or damaged", COPY_AGAIN))

    def _read(self, path: Path, stream: BinaryIO, elements: dict[int, Element]) -> DicomFile:
        header = Header(elements)
        self._parse(stream, (False, True), _AFTER_META, elements)
        file = DicomFile(path, header, uid.UID(header.text("TransferSyntaxUID") or uid.ExplicitVRLittleEndian))
        if header.text("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
            return file
        if file.syntax == uid.DeflatedExplicitVRLittleEndian:
            file = replace(file, deflated_at=stream.tell())
            stream = BytesIO(_inflate(path, stream.tell(), MAX_HEADER_BYTES))

        # The first element shows whether VRs are implicit; the declared syntax is sometimes wrong or absent.
        position = stream.tell()
        first_vr = stream.read(6)[4:]
        stream.seek(position)
        encoding = (not (first_vr.isalpha() and first_vr.isupper()), file.syntax != uid.ExplicitVRBigEndian)
        if encoding[0] and file.syntax == uid.ExplicitVRLittleEndian:
            file = replace(file, syntax=uid.ImplicitVRLittleEndian)

        ended = not self._parse(stream, encoding, _AFTER_IDENTITY, elements)
        if ended and "SeriesInstanceUID" not in header:
            raise EOFError
        if not is_volume_image(header, self._pet_only):
            return file
        if not self._parse(stream, encoding, PIXEL_DATA, elements):
            raise EOFError
        require_size(path, file.shape)
        position = stream.tell()
        if file.deflated_at is not None:
            stream = replace(file, pixels_at=position).open()
            stream.seek(position)
        return replace(file, pixels_at=_find_pixels(file, stream, encoding))

    def _parse(self, stream: BinaryIO, encoding: tuple[bool, bool], stop: int, elements: dict[int, Element]) -> bool:
        """Add the elements before the tag `stop`, and say whether the file goes on after them."""
        last, position = self._last[encoding], stream.tell()
        parser = data_element_generator(stream, *encoding, defer_size=MAX_HEADER_BYTES)
        tag_format = struct.Struct("<HH" if encoding[1] else ">HH")
        while len(tag := stream.read(4)) == 4:
            group, number = tag_format.unpack(tag)
            if group << 16 | number >= stop:
                stream.seek(position)
                return True
            rest, element = last.get(tag, (b"", None))
            if element is None or stream.read(len(rest)) != rest:
                stream.seek(position)
                parsed = next(parser, None)
                if parsed is None or not group or _is_short(parsed):
                    raise EOFError
                end = stream.tell()
                stream.seek(position + 4)
                rest, element = last[tag] = stream.read(end - position - 4), from_pydicom(parsed)
            elements[element.tag] = element
            position += 4 + len(rest)
        return False


def _is_short(parsed: object) -> bool:
    return isinstance(parsed, RawDataElement) and parsed.length not in (len(parsed.value or b""), _UNDEFINED_LENGTH)


def _find_pixels(file: DicomFile, stream: BinaryIO, encoding: tuple[bool, bool]) -> int:
    """Where the value of the pixel data element starts. All of it must be there."""
    pixels = next(data_element_generator(stream, *encoding, defer_size=0), None)
    if not isinstance(pixels, RawDataElement) or pixels.tag != PIXEL_DATA:
        raise EOFError
    end = stream.tell()
    if end > stream.seek(0, SEEK_END):
        raise EOFError
    if pixels.length != _UNDEFINED_LENGTH and pixels.length < file.pixel_bytes:
        raise InputError(file.path, "holds fewer pixels than its header claims", COPY_AGAIN)
    return pixels.value_tell


def _inflate(path: Path, start: int, limit: int) -> bytes:
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(path.read_bytes()[start:], limit)
