"""One image of a series, described alike whether it is a file of its own or a frame of an enhanced file."""

import math
from dataclasses import dataclass

from petdenoise.errors import InputError
from petdenoise.scans.dicom.file import DicomFile
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.limits import COPY_AGAIN

PER_FRAME, SHARED = "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"

# UCUM codes of DICOM's context group 84, as Units and SUVType.
_UNITS = {
    "bq/ml": ("BQML", ""),
    "{counts}": ("CNTS", ""),
    "{counts}/s": ("CPS", ""),
    "{propcounts}": ("PROPCNTS", ""),
    "{propcounts}/s": ("PROPCPS", ""),
    "g/ml{suvbw}": ("GML", "BW"),
    "{suvbw}g/ml": ("GML", "BW"),
    "g/ml{suvlbm}": ("GML", "LBM"),
    "g/ml{suvlbm(james128)}": ("GML", "LBMJAMES128"),
    "g/ml{suvlbm(janma)}": ("GML", "LBMJANMA"),
    "g/ml{suvibw}": ("GML", "IBW"),
    "cm2/ml{suvbsa}": ("CM2ML", "BSA"),
}


@dataclass(frozen=True, eq=False)
class Plane:
    """The image at `index` in `file`. Its header has the attributes of a single-frame PET image."""

    file: DicomFile
    index: int
    header: Header

    @property
    def rescale(self) -> tuple[float, float]:
        """Slope and intercept."""
        slope, intercept = self.header.number("RescaleSlope"), self.header.number("RescaleIntercept")
        if slope is None and self.header.text("RescaleSlope"):
            raise InputError(self.file.path, "has a RescaleSlope that is not a number", COPY_AGAIN)
        return 1.0 if slope is None else slope, intercept or 0.0


def planes_of(file: DicomFile) -> list[Plane]:
    frames = file.header.items(PER_FRAME)
    if not frames and file.shape[0] == 1:
        return [Plane(file, 0, file.header)]
    if len(frames) != file.shape[0]:
        cause = f"has {file.shape[0]} frames but gives the position of {len(frames)}"
        raise InputError(file.path, cause, "Export it as Enhanced PET or as single slices")
    common = _flatten(file.header.without(PER_FRAME, SHARED), file.header.item(SHARED))
    return [Plane(file, index, _as_single_frame(_flatten(common, frame))) for index, frame in enumerate(frames)]


def _flatten(header: Header, groups: Header) -> Header:
    """The header with the attributes of each functional group added."""
    for tag in groups.elements:
        header |= groups.item(tag)
    return header


def _as_single_frame(header: Header) -> Header:
    mapped = header.number("RealWorldValueSlope")
    if mapped and "RescaleSlope" not in header:
        header = header.updated(RescaleSlope=mapped, RescaleIntercept=header.number("RealWorldValueIntercept") or 0)
    units = _UNITS.get(header.item("MeasurementUnitsCodeSequence").text("CodeValue").lower())
    # The units describe the rescaled values only if both mappings agree.
    if units and mapped and math.isclose(mapped, header.number("RescaleSlope") or 1.0, rel_tol=1e-4):
        header = header.updated(Units=units[0], SUVType=units[1])
    elif "Units" not in header and header.text("RescaleType") in ("BQML", "GML", "CNTS"):
        header = header.updated(Units=header.text("RescaleType"))
    if duration := header.number("FrameAcquisitionDuration"):
        header = header.updated(ActualFrameDuration=duration)
    if "DecayCorrected" in header:
        header = header.updated(DecayCorrection="START" if header.codes("DecayCorrected") == ["YES"] else "NONE")
    return header
