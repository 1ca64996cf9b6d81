"""The PET-BIDS fields of a dynamic series, which keep its times when it becomes an image file."""

from contextlib import suppress
from typing import Any

from petdenoise.scans.dicom.decay import decay_of, injection_of
from petdenoise.scans.dicom.frames import frame_times
from petdenoise.scans.dicom.kinds import tracer_name
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.dicom.suv import dose_bq, suv_factor_of, weight_kg
from petdenoise.scans.dicom.timing import half_life
from petdenoise.scans.suv.factor import ImplausibleError, NoSuvError
from petdenoise.scans.suv.plausibility import ADULT_KG, in_kilograms
from petdenoise.scans.tracers import Tracer


def bids_fields(source: DicomSource) -> dict[str, Any]:
    """Empty if the frames' times are unknown. The weight and the dose are given only if the series has an SUV."""
    if (times := frame_times(source.frames)) is None:
        return {}
    header, zero = source.header, times[0][0].replace(microsecond=0)
    starts = [round((start - zero).total_seconds(), 3) for start, _ in times]
    correction = header.text("DecayCorrection").upper()
    fields = {
        "Modality": "PT",
        "TracerName": tracer_name(header) or None,
        "TracerRadionuclide": Tracer.of(header).nuclide or None,
        "RadionuclideHalfLife": half_life(header),
        "TimeZero": f"{zero:%H:%M:%S}",
        "ScanStart": starts[0],
        "FrameTimesStart": starts,
        "FrameDuration": [round(seconds, 3) for _, seconds in times],
        "ImageDecayCorrected": correction != "NONE" if correction else None,
    }
    with suppress(NoSuvError):
        suv_factor_of(source)
        weight, dose = weight_kg(header), dose_bq(header)
        fields |= {"BodyWeight": weight, "InjectedRadioactivity": dose / 1e6, "InjectedRadioactivityUnits": "MBq"}
    with suppress(NoSuvError):
        injected = fields["InjectionStart"] = (injection_of(source, _weight(source)) - zero).total_seconds()
        if correction != "NONE" and len(uptakes := set(decay_of(source, _weight(source)).uptakes)) == 1:
            fields["ImageDecayCorrectionTime"] = round(injected + uptakes.pop(), 3)
    return {name: value for name, value in fields.items() if value is not None}


def time_fault(source: DicomSource) -> str:
    """How the times of the injection and of the decay correction are wrong, if so. A missing one is no fault."""
    try:
        injection_of(source, _weight(source))
    except NoSuvError as error:
        return error.reason if isinstance(error, ImplausibleError) else ""
    if source.header.text("DecayCorrection").upper() != "START" or not half_life(source.header):
        return ""
    try:
        uptakes = set(decay_of(source, _weight(source)).uptakes)
    except NoSuvError as error:
        return error.reason
    return "" if len(uptakes) == 1 else "the frames were not decay-corrected to one time"


def _weight(source: DicomSource) -> float:
    return in_kilograms(source.header.number("PatientWeight") or ADULT_KG) or ADULT_KG
