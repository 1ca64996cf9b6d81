"""The real-world value maps of an enhanced file: which of them give its values, and in which units."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from petdenoise.errors import InputError
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.suv.radionuclides import in_bq_per_ml

MAPS = "RealWorldValueMappingSequence"

# Units and SUVType by UCUM code, with any annotation moved to the end. Those that give SUV come first, best first.
_UNITS = {
    "bq/ml": ("BQML", ""),
    "g/ml{suvbw}": ("GML", "BW"),
    "g/ml{suvlbm}": ("GML", "LBM"),
    "g/ml{suvlbm(james128)}": ("GML", "LBMJAMES128"),
    "g/ml{suvlbm(janma)}": ("GML", "LBMJANMA"),
    "g/ml{suvibw}": ("GML", "IBW"),
    "cm2/ml{suvbsa}": ("CM2ML", "BSA"),
    "{counts}": ("CNTS", ""),
    "/s{counts}": ("CPS", ""),
    "{propcounts}": ("PROPCNTS", ""),
    "/s{propcounts}": ("PROPCPS", ""),
}
_GIVE_SUV = ("BQML", "GML", "CM2ML")


class Scale(NamedTuple):
    """What turns one frame's stored values into real ones. The units are empty if they are unknown."""

    slope: float
    intercept: float
    units: str
    suv_type: str


def choose_scales(path: Path, frames: Sequence[Header]) -> list[Scale] | None:
    """Each frame's scale from the maps; None if RescaleSlope is the scale and the maps do not name its units.

    Maps apply to stored values, as RescaleSlope does, which in an enhanced file need not mean anything.
    """
    by_frame = [_linear_maps(frame) for frame in frames]
    order = {code: place for place, code in enumerate(_UNITS)}
    codes = sorted(
        (code for code in by_frame[0] if all(code in maps for maps in by_frame)),
        key=lambda code: order.get(code, len(order)),
    )
    options = [[maps[code] for maps in by_frame] for code in codes]
    options = [scales for scales in options if scales[0].units in _GIVE_SUV] or options
    slopes = [1.0 if (slope := frame.number("RescaleSlope")) is None else slope for frame in frames]
    named = frames[0].text("Units").upper()
    if not options:
        if not named and any(frame.items(MAPS) for frame in frames):
            cause = "has no real-world value map that is one straight line in every frame"
            raise InputError(path, cause, "Export it as single slices")
        return None

    # The values that viewers show are kept where a map confirms them.
    if confirmed := [scales for scales in options if _gain(scales, slopes) == 1 and scales[0].units]:
        return confirmed[0]
    best = options[0]
    if named and _gain(best, slopes) and best[0].units not in (named, "BQML") and named in _GIVE_SUV:
        return None
    if len({scale.slope for scale in best}) == 1 < len(set(slopes)):
        cause = "has a RescaleSlope for each frame but one real-world value map for all, so its scale is unclear"
        raise InputError(path, cause, "Export it as single slices")
    return None if not best[0].units and _gain(best, slopes) == 1 else best


def suv_per_value(frame: Header, rescale: tuple[float, float]) -> float | None:
    """What multiplies a frame's values to give those of its map of body-weight SUV, if it has one."""
    scale, (slope, intercept) = _linear_maps(frame).get("g/ml{suvbw}"), rescale
    if not scale or slope <= 0 or scale.slope <= 0:
        return None
    gain = scale.slope / slope
    return gain if math.isclose(scale.intercept, gain * intercept, rel_tol=1e-4, abs_tol=1e-6) else None


def _gain(scales: Sequence[Scale], slopes: Sequence[float]) -> float | None:
    """What the maps are to RescaleSlope, if that is the same in every frame."""
    gains = [scale.slope / slope for scale, slope in zip(scales, slopes, strict=True) if slope and scale.slope]
    if not gains or not math.isclose(min(gains), max(gains), rel_tol=2e-4):
        return None
    return 1 if math.isclose(gains[0], 1, rel_tol=1e-4) else gains[0]


def _linear_maps(frame: Header) -> dict[str, Scale]:
    """The maps by their units, without tables and without those that are made of several different pieces."""
    pieces: dict[str, set[Scale | None]] = {}
    for item in frame.items(MAPS):
        code, times = _unit_code(item.item("MeasurementUnitsCodeSequence"))
        slope, intercept = item.number("RealWorldValueSlope"), item.number("RealWorldValueIntercept") or 0.0
        scale = None if slope is None else Scale(slope * times, intercept * times, *_UNITS.get(code, ("", "")))
        pieces.setdefault(code, set()).add(scale)
    return {code: scale for code, scales in pieces.items() if len(scales) == 1 and (scale := scales.pop())}


def _unit_code(item: Header) -> tuple[str, float]:
    """One spelling for a unit, and what converts to it."""
    code = (item.text("CodeValue") or item.text("LongCodeValue")).lower().replace(" ", "")
    code = re.sub(r"^(\{.*\})(.+)$", r"\2\1", code)
    return ("bq/ml", size) if (size := in_bq_per_ml(code)) else (code, 1.0)
