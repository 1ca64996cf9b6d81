"""Which of its source's attributes a derived image keeps."""

from collections.abc import Sequence
from functools import cache, lru_cache

from pydicom.datadict import keyword_dict

from petdenoise.scans.dicom.file import PIXEL_DATA
from petdenoise.scans.dicom.header import (
    PHILIPS_ACTIVITY_FACTOR,
    PHILIPS_SUV_FACTOR,
    SUV_INPUTS,
    Element,
    Header,
    creator_of,
    header_of,
    is_private,
    new_header,
)

# What describes the source's pixels or the source's instance, and would be wrong for ours.
_STALE = {
    keyword_dict[keyword]
    for keywords in (
        "SmallestImagePixelValue LargestImagePixelValue SmallestPixelValueInSeries LargestPixelValueInSeries",
        "SmallestImagePixelValueInPlane LargestImagePixelValueInPlane PixelPaddingValue PixelPaddingRangeLimit",
        "WindowCenter WindowWidth WindowCenterWidthExplanation VOILUTFunction VOILUTSequence ModalityLUTSequence",
        "RealWorldValueMappingSequence IconImageSequence HistogramSequence PlanarConfiguration",
        "MACParametersSequence DigitalSignaturesSequence EncryptedAttributesSequence OriginalAttributesSequence",
        "InstanceCreationDate InstanceCreationTime InstanceCreatorUID InstanceCoercionDateTime",
        "DerivationCodeSequence SourceImageSequence SeriesDescriptionCodeSequence LengthToEnd",
        "RetrieveAETitle RetrieveURL InstanceAvailability QueryRetrieveLevel",
        "StorageMediaFileSetID StorageMediaFileSetUID",
    )
    for keyword in keywords.split()
}
_PALETTES = range(0x00281100, 0x00281300)
_CURVES, _OVERLAYS = range(0x50000000, 0x51000000), range(0x60000000, 0x61000000)
_DATA_SET = range(0x00080000, PIXEL_DATA & 0xFFFF0000)

# Where a Legacy Converted file keeps the attributes of its single slices that fit no functional group.
UNASSIGNED = ("UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence")
_PHILIPS_FACTORS = (PHILIPS_SUV_FACTOR, PHILIPS_ACTIVITY_FACTOR)

# A slope and an intercept.
Rescale = tuple[float, float]


def is_philips_counts(header: Header) -> bool:
    """Whether an image's values are counts that only Philips' factors turn into activity or SUV."""
    return header.text("Units").upper() == "CNTS" and any(header.number(each) for each in _PHILIPS_FACTORS)


def kept(header: Header) -> Header:
    """The attributes that stay true for new pixels, or that a derived series puts right."""
    inputs = {header.tag(each) for each in SUV_INPUTS if each in header}
    private = inputs | {creator_of(tag) for tag in inputs}
    return Header(
        {
            tag: _cleaned(element) if element.vr == "SQ" else element
            for tag, element in header.elements.items()
            if _is_kept(tag) or tag in private
        }
    )


@cache
def _is_kept(tag: int) -> bool:
    stale = tag in _STALE or tag in _PALETTES or tag in _CURVES or tag in _OVERLAYS or not tag & 0xFFFF
    return tag in _DATA_SET and not stale and not is_private(tag)


@lru_cache(maxsize=1024)
def _cleaned(sequence: Element) -> Element:
    """A sequence with no private attribute at any depth, but for the inputs to SUV."""

    def clean(item: Header) -> Header:
        if sequence.tag in (keyword_dict[key] for key in UNASSIGNED):
            return kept(item)
        elements = (each for each in item.elements.values() if not is_private(each.tag))
        return header_of(_cleaned(each) for each in elements)

    return sequence._replace(value=tuple(map(clean, sequence.value))) if isinstance(sequence.value, tuple) else sequence


def with_philips_factors(header: Header, old: Sequence[Rescale], slope: float) -> Header:
    """Philips' factors multiply stored values, so they follow the slope, or are dropped if no one number can.

    Args:
        old: The slope and intercept of each image that the header speaks for.
    """
    for attribute in _PHILIPS_FACTORS:
        if factor := header.number(tag := header.tag(attribute)):
            if len(set(old)) == 1 and old[0][0] and not old[0][1]:
                text = new_header(RescaleSlope=factor * slope / old[0][0]).elements[keyword_dict["RescaleSlope"]]
                header |= header_of([text._replace(tag=tag)])
            else:
                header = header.without(tag)
    return header
