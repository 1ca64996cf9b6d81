"""The frames of a derived enhanced file: their slope, their value maps and where they came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pydicom.datadict import keyword_dict

from petdenoise.scans.dicom.attribute_policy import UNASSIGNED, Rescale, kept, with_philips_factors
from petdenoise.scans.dicom.header import Element, Header, code, header_of, new_header
from petdenoise.scans.dicom.plane import PER_FRAME, SHARED
from petdenoise.scans.dicom.value_maps import MAPS

_TRANSFORMATION = "PixelValueTransformationSequence"
_SOURCE_PURPOSE = code("121322", "DCM", "Source image for image processing operation")


def derived_type(values: list[str]) -> str:
    return "\\".join(["DERIVED", "PRIMARY", *values[2:]])


def reference_to(source: Header) -> Header:
    return new_header(
        ReferencedSOPClassUID=source.text("SOPClassUID"),
        ReferencedSOPInstanceUID=source.text("SOPInstanceUID"),
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=_SOURCE_PURPOSE,
    )


@dataclass(frozen=True)
class DerivedFrames:
    """The functional groups of an enhanced file, for new stored values that all have one slope.

    Attributes:
        source: The header of the source's file.
        old: For each frame, what turned its stored values into the scan's.
        units: Those of the scan.
        factors_stay: Whether Philips' factors are right as they are.
    """

    source: Header
    old: Sequence[Rescale]
    units: str
    slope: float
    signed: bool
    factors_stay: bool

    def header(self, derived: Header) -> Header:
        """The file's header, from what it has in common with that of a single slice."""
        source, groups = self.source, kept(self.source)
        shared, frames = groups.item(SHARED).without("DerivationImageSequence"), groups.items(PER_FRAME)
        if MAPS in source and not any(MAPS in each for each in (shared, *frames)):
            shared = shared.updated(**{MAPS: source.items(MAPS)})
        if not any(each.items(_TRANSFORMATION) for each in (shared, *frames)):
            shared = shared.updated(**{_TRANSFORMATION: [new_header(RescaleType=source.text("RescaleType") or "US")]})
        if MAPS in shared and len(set(self.old)) > 1:
            # One map cannot serve frames whose stored values were scaled differently.
            frames = tuple(shared.only({keyword_dict[MAPS]}) | frame for frame in frames)
            shared = shared.without(MAPS)

        instance = reference_to(source).without("SpatialLocationsPreserved", "PurposeOfReferenceCodeSequence")
        series = new_header(SeriesInstanceUID=source.text("SeriesInstanceUID"), ReferencedSOPSequence=[instance])
        return self._without_rescale(derived).updated(
            SharedFunctionalGroupsSequence=[self._groups(shared, self.old)],
            PerFrameFunctionalGroupsSequence=[
                self._groups(frame, [self.old[index]]) | self._origin(index) for index, frame in enumerate(frames)
            ],
            SourceImageEvidenceSequence=[
                new_header(StudyInstanceUID=source.text("StudyInstanceUID"), ReferencedSeriesSequence=[series])
            ],
        )

    def _without_rescale(self, header: Header) -> Header:
        """Outside its functional group, a slope would be stale. So would its units, if the maps overruled it."""
        overruled = self._rescaled_per_value is None and header.text("Units") != self.units
        return header.without("RescaleSlope", "RescaleIntercept", *(("Units", "RescaleType") if overruled else ()))

    def _origin(self, index: int) -> Header:
        derivation = new_header(
            DerivationCodeSequence=code("113087", "DCM", "Smoothing"),
            SourceImageSequence=[reference_to(self.source).updated(ReferencedFrameNumber=index + 1)],
        )
        return new_header(DerivationImageSequence=[derivation])

    @cached_property
    def _rescaled_per_value(self) -> float | None:
        """What RescaleSlope gave for a value of 1 in the scan, which may have been read through a map instead.

        None if that meant nothing: it differed between frames, or the slope was a placeholder of 1.
        """
        shared = self.source | self.source.item(SHARED).item(_TRANSFORMATION)
        headers = (shared | frame.item(_TRANSFORMATION) for frame in self.source.items(PER_FRAME))
        stated = [header.number("RescaleSlope") or 1.0 for header in headers]
        ratios = [slope / old for slope, (old, _) in zip(stated, self.old, strict=True) if old]
        if all(math.isclose(ratio, 1, rel_tol=1e-4) for ratio in ratios):
            return 1.0
        is_steady = all(math.isclose(ratio, ratios[0], rel_tol=1e-4) for ratio in ratios)
        return ratios[0] if is_steady and set(stated) != {1.0} else None

    def _groups(self, groups: Header, old: Sequence[Rescale]) -> Header:
        """One frame's functional groups, or the shared ones. Windows are in rescaled units, and hold if those do."""
        ratio = self._rescaled_per_value
        if ratio is None:
            groups = groups.without("FrameVOILUTSequence")
        if _TRANSFORMATION in groups:
            rescale = groups.item(_TRANSFORMATION).updated(RescaleIntercept="0", RescaleSlope=self.slope * (ratio or 1))
            groups = groups.updated(**{_TRANSFORMATION: [rescale if ratio else rescale.updated(RescaleType="US")]})
        linear = [self._remapped(each, old[0]) for each in groups.items(MAPS) if "RealWorldValueSlope" in each]
        groups = groups.updated(**{MAPS: linear}) if linear else groups.without(MAPS)
        for key in UNASSIGNED:
            if key in groups:
                rest = self._without_rescale(groups.item(key))
                rest = rest if self.factors_stay else with_philips_factors(rest, old, self.slope)
                groups = groups.updated(**{key: [rest]})
        for tag, element in groups.elements.items():
            if "FrameType" in (item := groups.item(tag)):
                typed = item.updated(FrameType=derived_type(item.codes("FrameType")))
                groups |= header_of([element._replace(value=(typed,))])
        return groups

    def _remapped(self, mapping: Header, old: Rescale) -> Header:
        """A real-world value map that gives the same real value for the same value in the scan."""
        gain = (mapping.number("RealWorldValueSlope") or 0.0) / (old[0] or 1.0)
        vr, limits = ("SS", (-(2**15), 2**15 - 1)) if self.signed else ("US", (0, 2**16 - 1))
        ends = zip(("RealWorldValueFirstValueMapped", "RealWorldValueLastValueMapped"), limits, strict=True)
        mapping = mapping.without(
            "DoubleFloatRealWorldValueFirstValueMapped", "DoubleFloatRealWorldValueLastValueMapped"
        )
        return mapping.updated(
            RealWorldValueSlope=gain * self.slope,
            RealWorldValueIntercept=(mapping.number("RealWorldValueIntercept") or 0.0) - gain * old[1],
        ) | header_of(
            Element(keyword_dict[key], vr, end.to_bytes(2, "little", signed=self.signed)) for key, end in ends
        )
