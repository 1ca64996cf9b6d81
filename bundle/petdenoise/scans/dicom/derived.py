"""The headers of a derived series: new pixels, the source's units, and every input to SUV unchanged."""

from dataclasses import dataclass
from functools import cached_property

from pydicom import uid
from pydicom.datadict import keyword_dict

from petdenoise import __version__
from petdenoise.scans.dicom.file import PIXEL_DATA, DicomFile
from petdenoise.scans.dicom.header import Element, Header, code, header_of, is_private, new_header
from petdenoise.scans.dicom.kinds import is_lossy
from petdenoise.scans.dicom.plane import PER_FRAME, SHARED, planes_of
from petdenoise.scans.dicom.private import suv_tags
from petdenoise.scans.scan import Derivation

MAKER = "petdenoise"
_DENOISER = "petdenoise denoiser"
_SERIES_NUMBER_OFFSET = 1000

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
    )
    for keyword in keywords.split()
}
_PALETTES = range(0x00281100, 0x00281300)
_CURVES_AND_OVERLAYS = range(0x50000000, 0x61000000)
_DATA_SET = range(0x00080000, PIXEL_DATA & 0xFFFF0000)

_SOURCE_PURPOSE = code("121322", "DCM", "Source image for image processing operation")


def new_uid(*parts: str) -> str:
    """A UID that is the same for the same parts."""
    return uid.generate_uid(entropy_srcs=["\n".join((MAKER, *parts))])


def read_derivation(header: Header) -> Derivation | None:
    """What the header says of an earlier denoising by petdenoise."""
    for equipment in header.items("ContributingEquipmentSequence"):
        if equipment.text("ManufacturerModelName") == _DENOISER:
            weights = equipment.text("SoftwareVersions").partition("\\")[2]
            return Derivation("Denoised", header.text("DerivationDescription"), denoised=True, weights=weights)
    return None


@dataclass(frozen=True)
class DerivedSeries:
    """Makes the headers of one derived series from those of its source.

    Attributes:
        first: The header of the source's first slice.
    """

    first: Header
    derivation: Derivation
    series_uid: str

    def header(self, source: DicomFile, slope: float, limits: tuple[int, int]) -> Header:
        """The header of the file that stands for `source`, given its slope and the range of stored values."""
        header = source.header
        kept = {tag for tag in header.elements if _is_kept(tag)} | suv_tags(header)
        derived = header.only(kept) | self._common
        if is_lossy(header):
            derived = derived.updated(LossyImageCompression="01")
        if "PresentationLUTShape" in header:
            derived = derived.updated(PresentationLUTShape="IDENTITY")
        for key in ("ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
            if key in header:
                derived = derived.updated(**{key: new_uid(self.series_uid, header.text(key))})
        if PER_FRAME in header:
            return _with_derived_frames(derived, source, slope, limits)
        return derived.updated(SourceImageSequence=[_reference(header)], RescaleIntercept="0", RescaleSlope=slope)

    @cached_property
    def _common(self) -> Header:
        first, derivation = self.first, self.derivation
        equipment = new_header(
            Manufacturer=MAKER,
            ManufacturerModelName=_DENOISER if derivation.denoised else MAKER,
            SoftwareVersions="\\".join(filter(None, (__version__, derivation.weights))),
            ContributionDescription=derivation.details[:1024],
            PurposeOfReferenceCodeSequence=code("109102", "DCM", "Processing Equipment"),
        )
        return new_header(
            ImageType=_derived_type(first.codes("ImageType") if "FrameType" in first else []),
            SeriesInstanceUID=self.series_uid,
            SeriesNumber=(int(first.number("SeriesNumber") or 0) + _SERIES_NUMBER_OFFSET) % 2**31,
            SeriesDescription=_description(derivation.label, first),
            DerivationDescription=derivation.details[:1024],
            ContributingEquipmentSequence=[*first.items("ContributingEquipmentSequence"), equipment],
        )


def _is_kept(tag: int) -> bool:
    stale = tag in _STALE or tag in _PALETTES or tag in _CURVES_AND_OVERLAYS or not tag & 0xFFFF
    return tag in _DATA_SET and not stale and not is_private(tag)


def _derived_type(values: list[str]) -> str:
    return "\\".join(["DERIVED", "PRIMARY", *values[2:]])


def _description(label: str, source: Header) -> bytes:
    """The label, then as many whole characters of the source's description as fit in 64 bytes."""
    text = b": ".join(filter(None, (label.encode("ascii", "replace"), source.raw("SeriesDescription"))))
    if len(text) <= 64:
        return text
    # An escape starts a multi-byte run of ISO 2022, which cannot be cut.
    return text[:64].partition(b"\x1b")[0].decode(source.codec, "ignore").encode(source.codec, "ignore")


def _reference(source: Header) -> Header:
    return new_header(
        ReferencedSOPClassUID=source.text("SOPClassUID"),
        ReferencedSOPInstanceUID=source.text("SOPInstanceUID"),
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=_SOURCE_PURPOSE,
    )


def _with_derived_frames(derived: Header, source: DicomFile, slope: float, limits: tuple[int, int]) -> Header:
    """An enhanced file's header, with the slope and references in its functional groups."""
    header, shared = source.header, source.header.item(SHARED)
    old = [plane.rescale for plane in planes_of(source)]
    frames = [
        _derived_groups(groups, old[index], slope, limits).updated(
            DerivationImageSequence=[
                new_header(
                    DerivationCodeSequence=code("113087", "DCM", "Smoothing"),
                    SourceImageSequence=[_reference(header).updated(ReferencedFrameNumber=index + 1)],
                )
            ]
        )
        for index, groups in enumerate(header.items(PER_FRAME))
    ]
    instance = _reference(header).without("SpatialLocationsPreserved", "PurposeOfReferenceCodeSequence")
    series = new_header(SeriesInstanceUID=header.text("SeriesInstanceUID"), ReferencedSOPSequence=[instance])
    return derived.without("RescaleSlope", "RescaleIntercept").updated(
        SharedFunctionalGroupsSequence=[
            _derived_groups(shared, old[0], slope, limits).without("DerivationImageSequence")
        ],
        PerFrameFunctionalGroupsSequence=frames,
        SourceImageEvidenceSequence=[
            new_header(StudyInstanceUID=header.text("StudyInstanceUID"), ReferencedSeriesSequence=[series])
        ],
    )


def _derived_groups(groups: Header, old: tuple[float, float], slope: float, limits: tuple[int, int]) -> Header:
    """Functional groups for new stored values. Their windows are in rescaled units, and still hold."""
    if rescale := groups.items("PixelValueTransformationSequence"):
        transformation = rescale[0].updated(RescaleIntercept="0", RescaleSlope=slope)
        groups = groups.updated(PixelValueTransformationSequence=[transformation])
    if maps := groups.items("RealWorldValueMappingSequence"):
        linear = [_remapped(each, old, slope, limits) for each in maps if "RealWorldValueSlope" in each]
        groups = groups.updated(RealWorldValueMappingSequence=linear)
    for tag, element in groups.elements.items():
        if "FrameType" in (item := groups.item(tag)):
            typed = item.updated(FrameType=_derived_type(item.codes("FrameType")))
            groups |= header_of([element._replace(value=(typed,))])
    return groups


def _remapped(mapping: Header, old: tuple[float, float], slope: float, limits: tuple[int, int]) -> Header:
    """A real-world value map that gives the same real value for the same rescaled value."""
    gain = (mapping.number("RealWorldValueSlope") or 0.0) / (old[0] or 1.0)
    ends = zip(("RealWorldValueFirstValueMapped", "RealWorldValueLastValueMapped"), limits, strict=True)
    vr = "SS" if limits[0] < 0 else "US"
    return mapping.updated(
        RealWorldValueSlope=gain * slope,
        RealWorldValueIntercept=(mapping.number("RealWorldValueIntercept") or 0.0) - gain * old[1],
    ) | header_of(Element(keyword_dict[key], vr, end.to_bytes(2, "little", signed=end < 0)) for key, end in ends)
