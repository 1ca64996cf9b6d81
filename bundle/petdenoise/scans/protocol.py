"""What a scan's headers say of its time, activity and tracer, and of the patient's weight and age."""

import math
import re
from contextlib import suppress
from datetime import date
from statistics import median
from typing import NamedTuple

from petdenoise.scans import DicomSource, NoSuvError, ScanFiles
from petdenoise.scans.dicom.suv import dose_bq, weight_kg
from petdenoise.scans.dicom.timing import timings_of
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.scan import ScanSource, Traits
from petdenoise.scans.suv import sidecar_suv
from petdenoise.scans.suv.plausibility import require_plausible_dose
from petdenoise.scans.tracers import Tracer

_YEARS_IN = {"D": 1 / 365.25, "W": 7 / 365.25, "M": 1 / 12, "Y": 1.0, "": 1.0}


class Protocol(NamedTuple):
    """None where the headers do not tell.

    Attributes:
        seconds: For each bed; the median where beds differ.
    """

    seconds: float | None = None
    weight_kg: float | None = None
    mbq_per_kg: float | None = None


def protocol_of(files: ScanFiles) -> Protocol:
    seconds = weight = becquerels = None
    if isinstance(source := files.source, DicomSource):
        seconds = median(each.duration for each in timings_of([plane.header for plane in source.planes]))
        with suppress(NoSuvError):
            weight = weight_kg(source.header)
            becquerels = dose_bq(source.header)
    elif isinstance(source, ImageFile) and source.sidecar:
        seconds = sum(source.sidecar.numbers("FrameDuration"))
        with suppress(NoSuvError):
            weight = sidecar_suv.weight_kg(source.sidecar)
            becquerels = sidecar_suv.dose_bq(source.sidecar)
    per_kg = None
    if weight and becquerels:
        with suppress(NoSuvError):
            require_plausible_dose(becquerels, weight)
            per_kg = becquerels / 1e6 / weight
    return Protocol(*(value if value and 0 < value < math.inf else None for value in (seconds, weight, per_kg)))


def tracer_of(source: ScanSource | None) -> Tracer:
    if isinstance(source, DicomSource):
        return Tracer.of(source.header)
    if isinstance(source, ImageFile) and source.sidecar:
        isotope, half_life = source.sidecar.text("TracerRadionuclide"), source.sidecar.number("RadionuclideHalfLife")
        return Tracer(source.tracer, isotope=isotope, half_life=half_life)
    return Tracer()


def traits_of(source: ScanSource | None) -> Traits:
    return Traits(tracer_of(source).nuclide, _age_years(source) if source else None)


def _age_years(source: ScanSource) -> float | None:
    """Anonymisers write an age of 0, or the scan's date for the birth's. Neither is an age."""
    stated = re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", source.dicom_text("PatientAge").upper())
    if stated and int(stated[1]):
        return int(stated[1]) * _YEARS_IN[stated[2]]
    with suppress(ValueError):
        born, scanned = (date.fromisoformat(source.dicom_text(key)) for key in ("PatientBirthDate", "StudyDate"))
        # By the calendar, so that a patient is 18 on the birthday.
        years = scanned.year - born.year + (scanned.month - born.month + (scanned.day - born.day) / 31) / 12
        return years if years > 0 else None
    return None
