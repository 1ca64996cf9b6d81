"""DICOM attributes, kept as the bytes that the file held.

The slices of a series repeat nearly all of their attributes. A `Header` is immutable, so slices share the repeated
elements, which are parsed once and encoded once. Text is never transcoded, so it survives any character set.
"""

import math
import re
import struct
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydicom.charset import convert_encodings, decode_bytes, encode_string, python_encoding
from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_dict
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.encaps import itemize_fragment
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import data_element_generator
from pydicom.filewriter import write_data_element
from pydicom.tag import BaseTag
from pydicom.valuerep import format_number_as_ds
from pydicom.values import convert_SQ

_BINARY = {"US": "H", "SS": "h", "UL": "I", "SL": "i", "FL": "f", "FD": "d", "AT": "H", "OW": "H"}
# Where a Legacy Converted file keeps those attributes of its slices that have no functional group.
_CONVERTED = (0x00209170, 0x00209171)
_ESCAPE = b"\x1b"
# What steers a terminal, breaks a line or turns its direction, and the bytes that stand for no character.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Private(NamedTuple):
    """A private attribute, whose tag depends on the block that its creator reserved."""

    group: int
    creator: str
    offset: int


# The vendors' private attributes that SUV depends on.
PHILIPS_SUV_FACTOR = Private(0x7053, "Philips PET Private Group", 0x00)
PHILIPS_ACTIVITY_FACTOR = Private(0x7053, "Philips PET Private Group", 0x09)
GE_SCAN_TIME = Private(0x0009, "GEMS_PETD_01", 0x0D)
SIEMENS_DECAY_TIME = Private(0x0071, "SIEMENS MED PT", 0x22)
SUV_INPUTS = (PHILIPS_SUV_FACTOR, PHILIPS_ACTIVITY_FACTOR, GE_SCAN_TIME, SIEMENS_DECAY_TIME)

# A keyword, a tag, or a private attribute.
Key = str | int | Private


class Element(NamedTuple):
    """One attribute. Binary values are little-endian; a sequence's value is its items."""

    tag: int
    vr: str
    value: "bytes | tuple[Header, ...]"


@dataclass(frozen=True, eq=False)
class Header:
    """A data set. Absent, empty and malformed attributes all read as empty."""

    elements: dict[int, Element] = field(default_factory=dict)

    def __contains__(self, key: Key) -> bool:
        return self.tag(key) in self.elements

    def __or__(self, other: "Header") -> "Header":
        return Header(self.elements | other.elements)

    def tag(self, key: Key) -> int:
        """That of a private attribute lies in its creator's block. If the creator is gone, the usual one is assumed."""
        if not isinstance(key, Private):
            return keyword_dict[key] if isinstance(key, str) else key
        first, creator = key.group << 16, key.creator.upper()
        creators = sorted(self.elements.keys() & range(first | 0x10, first | 0x20))
        block = next((each & 0xFF for each in creators if self.text(each).upper() == creator), 0x10)
        return first | block << 8 | key.offset

    def raw(self, key: Key) -> bytes:
        """The value's bytes, without padding."""
        element = self.elements.get(self.tag(key))
        return element.value.rstrip(b" \0") if element and isinstance(element.value, bytes) else b""

    def text(self, key: Key) -> str:
        """A code, UID, date or time."""
        return self.raw(key).decode("latin-1").strip()

    def codes(self, key: Key) -> list[str]:
        """Each value of a code string, in upper case."""
        return [code.strip() for code in self.text(key).upper().split("\\") if code.strip()]

    def readable(self, key: Key, item: "Header | None" = None) -> str:
        """A name or description, as one line that is safe to show. A sequence's `item` has this character set too."""
        text, _ = self.decode((item or self).raw(key))
        return _UNSAFE.sub(" ", text).strip()

    def decode(self, text: bytes) -> tuple[str, Callable[[str], bytes]]:
        """Text of this data set as characters, and the way back to its bytes."""
        declared = self.text("SpecificCharacterSet").split("\\")
        if _ESCAPE in text:
            with warnings.catch_warnings(action="ignore"):
                encodings = convert_encodings(declared)
                return decode_bytes(text, encodings, set()), lambda part: encode_string(part, encodings)
        codec = python_encoding.get(declared[-1], "latin-1")
        # UTF-8 is often sent under another name, and other text is hardly ever valid UTF-8.
        is_utf_8 = text.decode("utf-8", "ignore").encode() == text
        codec = "utf-8" if is_utf_8 else "latin-1" if codec.startswith("iso2022") else codec
        return text.decode(codec, "surrogateescape"), lambda part: part.encode(codec, "surrogateescape")

    def numbers(self, key: Key) -> tuple[float, ...]:
        element = self.elements.get(self.tag(key))
        return _numbers(element) if element else ()

    def number(self, key: Key) -> float | None:
        return next(iter(self.numbers(key)), None)

    def items(self, key: Key) -> "tuple[Header, ...]":
        element = self.elements.get(self.tag(key))
        return element.value if element and isinstance(element.value, tuple) else ()

    def item(self, key: Key) -> "Header":
        """A sequence's first item."""
        return next(iter(self.items(key)), Header())

    def updated(self, **values: "Value") -> "Header":
        """A copy with these attributes set, by keyword."""
        return self | header_of(_new_element(keyword_dict[keyword], value) for keyword, value in values.items())

    def without(self, *keys: Key) -> "Header":
        return self.only(self.elements.keys() - {self.tag(key) for key in keys})

    def only(self, tags: Collection[int]) -> "Header":
        return Header({tag: element for tag, element in self.elements.items() if tag in tags})

    def encode(self, implicit_vr: bool) -> bytes:
        """The data set in little-endian DICOM."""
        return b"".join([_encode_once(self.elements[tag], implicit_vr) for tag in sorted(self.elements)])


Value = bytes | str | float | Sequence[float] | Sequence[Header]


def header_of(elements: Iterable[Element]) -> Header:
    return Header({element.tag: element for element in elements})


def new_header(**values: Value) -> Header:
    return Header().updated(**values)


def code(value: str, scheme: str, meaning: str) -> list[Header]:
    """A code sequence of one item."""
    return [new_header(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def creator_of(tag: int) -> int:
    """The tag that names the creator of a private attribute."""
    return tag & 0xFFFF0000 | tag >> 8 & 0xFF


def parse_header(stream: BinaryIO, implicit_vr: bool) -> Header:
    """The rest of a little-endian stream that is known to be sound."""
    return header_of(map(from_pydicom, data_element_generator(stream, implicit_vr, True)))


def is_private(tag: int) -> bool:
    return bool(tag & 0x10000)


def from_pydicom(parsed: RawDataElement | DataElement) -> Element:
    """An element as pydicom's reader gives it.

    Private attributes inside sequences are left out, except for the inputs to SUV of a Legacy Converted file.
    """
    tag, vr = int(parsed.tag), parsed.VR or "UN"
    value: Any = parsed.value or b""
    if vr == "UN" and dictionary_has_tag(tag):
        vr = dictionary_VR(tag)[:2]
    if vr == "SQ":
        if is_private(tag):
            return Element(tag, vr, ())
        if isinstance(parsed, RawDataElement):
            value = convert_SQ(value, parsed.is_implicit_VR or parsed.VR == "UN", parsed.is_little_endian)
        return Element(tag, vr, tuple(_item(item.values(), tag in _CONVERTED) for item in value))
    if isinstance(value, str):
        # pydicom has decoded a private creator.
        value = value.encode("latin-1", "replace")
    if vr in _BINARY and isinstance(parsed, RawDataElement) and not parsed.is_little_endian:
        value = np.frombuffer(value, _BINARY[vr]).byteswap().tobytes()
    return Element(tag, vr, _padded(bytes(value), vr))


def _item(elements: Iterable[RawDataElement | DataElement], converted: bool) -> Header:
    kept = (each for each in elements if not is_private(each.tag) or (converted and _may_give_suv(each.tag)))
    # Element 0 is a group's length, which would no longer be right.
    return header_of(from_pydicom(each) for each in kept if each.tag.element)


def _may_give_suv(tag: int) -> bool:
    """Whether a private tag can be an input to SUV or its creator, whichever block that has."""
    is_creator = tag & 0xFF00 == 0
    return any(tag >> 16 == each.group and (is_creator or tag & 0xFF == each.offset) for each in SUV_INPUTS)


def _padded(value: bytes, vr: str) -> bytes:
    return value + (b"\0" if vr in ("UI", "OB", "UN") else b" ") * (len(value) % 2)


def _new_element(tag: int, value: Value) -> Element:
    vr = dictionary_VR(tag)[:2]
    if isinstance(value, str):
        value = value.encode("ascii", "replace")
    if isinstance(value, bytes):
        return Element(tag, vr, _padded(value, vr))
    values: list = list(value) if isinstance(value, Iterable) else [value]
    if vr == "SQ":
        return Element(tag, vr, tuple(values))
    if vr in _BINARY:
        return Element(tag, vr, np.array(values, f"<{_BINARY[vr]}").tobytes())
    texts = (format_number_as_ds(float(number)) if vr == "DS" else str(round(number)) for number in values)
    return _new_element(tag, "\\".join(texts))


@lru_cache(maxsize=1024)
def _numbers(element: Element) -> tuple[float, ...]:
    if not isinstance(element.value, bytes):
        return ()
    try:
        if element.vr in _BINARY:
            numbers = [number for (number,) in struct.iter_unpack(f"<{_BINARY[element.vr]}", element.value)]
        else:
            # Some consoles write the decimal comma of their locale.
            numbers = [float(text) for text in element.value.rstrip(b"\0").replace(b",", b".").split(b"\\")]
    except (ValueError, struct.error):
        return ()
    return tuple(numbers) if all(map(math.isfinite, numbers)) else ()


def encode_element(element: Element, implicit_vr: bool) -> bytes:
    tag, vr, value = element
    if isinstance(value, tuple):
        value = b"".join(itemize_fragment(item.encode(implicit_vr)) for item in value)
    stream = DicomBytesIO()
    stream.is_implicit_VR, stream.is_little_endian = implicit_vr, True
    write_data_element(stream, RawDataElement(BaseTag(tag), vr, len(value), value, 0, implicit_vr, True))
    return stream.getvalue()


_encode_once = lru_cache(maxsize=1024)(encode_element)
