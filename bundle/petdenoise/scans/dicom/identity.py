"""What a derived series depends on in its source, as one hash.

Sites correct a patient, a time, a weight or even the pixels without giving new UIDs. So the hash covers the values
and every attribute that reaches a derived series. It leaves out what does not: file names, the transfer syntax, how
a number is spelt, windows, and private attributes that are dropped.
"""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache

import numpy as np
from pydicom.valuerep import STR_VR

from petdenoise.scans.derivation import Derivation
from petdenoise.scans.dicom.derived import DerivedSeries
from petdenoise.scans.dicom.file import DicomFile
from petdenoise.scans.dicom.header import Element, Header, header_of, is_private
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.scan import Scan, Volume
from petdenoise.threads import in_threads

# They stand for any derivation and any release, so that only the source's share of a derived header varies.
# Stored records hold the hash, so neither may change.
_ANY, _ANY_VERSION = Derivation("", ""), "0.3.0"


@dataclass(frozen=True, eq=False)
class _SourceWithValues(DicomSource):
    values: bytes = b""

    @cached_property
    def identity(self) -> str:
        return hashlib.sha256(headers_identity(self).encode() + self.values).hexdigest()


def identified(scan: Scan) -> Scan:
    """The same scan, whose source remembers the values that the scan has now.

    Call it before they are changed. `identity` then need not read the files again.
    """
    source = scan.source
    return replace(scan, source=_with_values(source, scan.voxels)) if isinstance(source, DicomSource) else scan


def identity(source: DicomSource) -> str:
    """The hash of a source's headers and values."""
    if isinstance(source, _SourceWithValues):
        return source.identity
    # A simulated source has no files to read.
    return headers_identity(source) if source.simulated else _with_values(source, source.read_voxels()).identity


def headers_identity(source: DicomSource) -> str:
    """The hash of a source's headers alone. No pixel is read."""
    return _inherited(source.header, source.by_file())


def same_headers(one: DicomFile, other: DicomFile) -> bool:
    """Whether two files would give a derived file the same header."""
    return _inherited(one.header, [one]) == _inherited(other.header, [other])


def meaning(header: Header) -> bytes:
    """Bytes that are the same for headers that say the same, however they were encoded."""
    return b"".join([_element_meaning(header.elements[tag]) for tag in sorted(header.elements)])


def _inherited(first: Header, files: Iterable[DicomFile]) -> str:
    signed = bool(first.number("PixelRepresentation"))
    series = DerivedSeries(first, _ANY, first.text("SeriesInstanceUID"), signed, _ANY_VERSION)
    digest = hashlib.sha256(first.raw("SeriesDescription"))
    for file in files:
        digest.update(meaning(series.header(file, slope=1.0)))
    return digest.hexdigest()


def _with_values(source: DicomSource, voxels: Volume) -> _SourceWithValues:
    headers = {field.name: getattr(source, field.name) for field in fields(DicomSource)}
    return _SourceWithValues(**headers, values=checksums(voxels))


def checksums(voxels: Volume) -> bytes:
    """A CRC-32 for each slice. It misses a change once in 4 billion times, and takes a fraction of SHA-256's time."""
    slices = voxels.reshape(-1, *voxels.shape[-2:])
    return np.array(in_threads(lambda image: zlib.crc32(np.ascontiguousarray(image).data), slices), "<u4").tobytes()


@lru_cache(maxsize=1024)
def _element_meaning(element: Element) -> bytes:
    tag, vr, value = element
    if isinstance(value, tuple):
        value = b"".join(hashlib.sha256(meaning(item)).digest() for item in value)
    elif not is_private(tag) and vr in STR_VR:
        # Implicit VR hides a private attribute's type, so only standard ones are read as text or numbers.
        numbers = header_of([element]).numbers(tag) if vr in ("DS", "IS") else ()
        value = repr(numbers).encode() if numbers else value.rstrip(b" \0")
    return b"%08x %d " % (tag, len(value)) + value
