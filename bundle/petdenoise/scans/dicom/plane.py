"""One image of a series, described alike whether it is a file of its own or a frame of an enhanced file."""

from dataclasses import dataclass

from petdenoise.errors import InputError
from petdenoise.scans.dicom.file import DicomFile
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.dicom.value_maps import MAPS, choose_scales
from petdenoise.scans.limits import COPY_AGAIN

PER_FRAME, SHARED = "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"


@dataclass(frozen=True, eq=False)
class Plane:
    """The image at `index` in `file`. Its header has the attributes of a single-frame PET image.

    Attributes:
        mapped: The slope and intercept of the real-world value map that gives its values, if one does.
    """

    file: DicomFile
    index: int
    header: Header
    mapped: tuple[float, float] | None = None

    @property
    def rescale(self) -> tuple[float, float]:
        """The slope and intercept that turn stored values into the header's Units."""
        if self.mapped:
            return self.mapped
        slope, intercept = self.header.number("RescaleSlope"), self.header.number("RescaleIntercept")
        if slope is None and self.header.text("RescaleSlope"):
            raise InputError(self.file.path, "has a RescaleSlope that is not a number", COPY_AGAIN)
        return 1.0 if slope is None else slope, intercept or 0.0


def has_frame_groups(header: Header) -> bool:
    """Whether it is an enhanced image. Some exporters leave the sequence in a classic one, with nothing in it."""
    return any(frame.elements for frame in header.items(PER_FRAME))


def planes_of(file: DicomFile) -> list[Plane]:
    frames = file.header.items(PER_FRAME)
    if not has_frame_groups(file.header) and file.shape[0] == 1:
        return [Plane(file, 0, file.header)]
    if len(frames) != file.shape[0]:
        cause = f"has {file.shape[0]} frames but gives the position of {len(frames)}"
        raise InputError(file.path, cause, "Export it as Enhanced PET or as single slices")
    common = _flatten(file.header.without(PER_FRAME, SHARED), file.header.item(SHARED))
    headers = [_as_single_frame(_flatten(common, frame)) for frame in frames]
    scales = choose_scales(file.path, headers)
    headers = list(map(_with_rescale, headers))
    if scales is None:
        return [Plane(file, index, header) for index, header in enumerate(headers)]
    return [
        Plane(file, index, header.updated(Units=scale.units, SUVType=scale.suv_type), (scale.slope, scale.intercept))
        for index, (header, scale) in enumerate(zip(headers, scales, strict=True))
    ]


def _flatten(header: Header, groups: Header) -> Header:
    """The header with the attributes of each functional group added, and with all its value maps."""
    for tag in groups.elements:
        header |= groups.item(tag)
    return header.updated(**{MAPS: groups.items(MAPS)}) if groups.items(MAPS) else header


def _with_rescale(header: Header) -> Header:
    """A frame without a RescaleSlope takes its first map's, which the fingerprints in stored records include."""
    mapped = header.number("RealWorldValueSlope")
    if not mapped or "RescaleSlope" in header:
        return header
    return header.updated(RescaleSlope=mapped, RescaleIntercept=header.number("RealWorldValueIntercept") or 0)


def _as_single_frame(header: Header) -> Header:
    if header.items(MAPS) and "RescaleSlope" not in header:
        # Units and RescaleType cannot describe a scale that the file does not have.
        header = header.without("Units", "RescaleType")
    if not header.text("Units") and header.text("RescaleType") in ("BQML", "GML", "CM2ML", "CNTS"):
        header = header.updated(Units=header.text("RescaleType"))
    if duration := header.number("FrameAcquisitionDuration"):
        header = header.updated(ActualFrameDuration=duration)
    if header.codes("DecayCorrected") == ["NO"]:
        header = header.updated(DecayCorrection="NONE")
    elif header.codes("DecayCorrected") and (header.text("DecayCorrectionDateTime") or not _is_to_injection(header)):
        header = header.updated(DecayCorrection="START")
    return header


def _is_to_injection(header: Header) -> bool:
    return header.codes("DecayCorrection") == ["ADMIN"]
