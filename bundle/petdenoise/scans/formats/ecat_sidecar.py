"""What ECAT 7's headers say of units, times and dose, as the fields of a PET-BIDS sidecar. None names the patient."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from nibabel import ecat

from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.suv.plausibility import UptakeProtocol
from petdenoise.scans.suv.radionuclides import F18_HALF_LIFE_S, half_life_of, start_after_reference

_UNITS = {"bq/cc": "Bq/mL", "bq/ml": "Bq/mL", "kbq/cc": "kBq/mL", "kbq/ml": "kBq/mL", "nci/cc": "nCi/mL"}
_ATTENUATION_CORRECTED, _DECAY_CORRECTED = 0b110, 1 << 9
# The dose has no stated unit. Only Bq gives a number this large.
_LEAST_DOSE_BQ = 1e5
_CALIBRATION_UNITS = next(name for name, _ in ecat.main_header_dtd if name.lower() == "calibration_units")


def calibration_of(main: Any) -> float | None:
    """What multiplies each frame's scale. None if the header has a factor, and does not say whether to apply it.

    As in PET2BIDS, it applies only where `calibration_units` is 1. With 2, the frames' scales hold it already.
    """
    factor = float(main["ecat_calibration_factor"]) or 1.0
    return 1.0 if factor == 1 else {1: factor, 2: 1.0}.get(int(main[_CALIBRATION_UNITS]))


def injection_offset(main: Any, frames: Sequence[Any]) -> tuple[int | None, str | None]:
    """The seconds from the start of the scan to the injection; or why the header's time cannot be true."""
    if not (main["dose_start_time"] and main["scan_start_time"]):
        return None, None
    injection = int(main["dose_start_time"]) - int(main["scan_start_time"])
    starts, durations = (_seconds(frames, name) for name in ("frame_start_time", "frame_duration"))
    # A scan that names no nuclide is held to the times of the usual one.
    half_life = half_life_of(_nuclide(main), _positive(main["isotope_halflife"])) or F18_HALF_LIFE_S
    span = max(starts) - min(starts) + durations[-1]
    protocol = UptakeProtocol(
        half_life, _positive(main["patient_weight"]) or 0, durations, span, dynamic=len(frames) > 1
    )
    fault = protocol.fault(max(min(starts), 0) - injection)
    return None if fault else injection, fault


def sidecar_of(main: Any, frames: Sequence[Any]) -> Sidecar:
    """Times are seconds after the start of the scan, which is `TimeZero`."""
    units = "" if calibration_of(main) is None else _text(main["data_units"])
    injection, _ = injection_offset(main, frames)
    fields: dict[str, object] = {
        "Units": _UNITS.get(units.lower()),
        "TracerName": _text(main["radiopharmaceutical"]),
        "TracerRadionuclide": _nuclide(main),
        "TimeZero": f"{datetime.fromtimestamp(int(main['scan_start_time']), UTC):%H:%M:%S}",
        "ScanStart": 0,
        "InjectionStart": injection,
        "FrameTimesStart": _seconds(frames, "frame_start_time"),
        "FrameDuration": _seconds(frames, "frame_duration"),
        "RadionuclideHalfLife": _positive(main["isotope_halflife"]),
        "InjectedRadioactivityUnits": "MBq",
        "BodyWeight": _positive(main["patient_weight"]),
    }
    corrections = int(frames[0]["corrections_applied"])
    # Without the dose there is no SUV, which an image that is not corrected for attenuation must not have.
    if (dose := _positive(main["dosage"]) or 0) >= _LEAST_DOSE_BQ and corrections & _ATTENUATION_CORRECTED:
        fields["InjectedRadioactivity"] = dose / 1e6
    # Turku's tools write the factor that they applied, and no processing code.
    has_factor = any(_positive(frame["decay_corr_fctr"]) not in (None, 1) for frame in frames)
    fields["ImageDecayCorrected"] = has_factor or bool(corrections & _DECAY_CORRECTED)
    if fields["ImageDecayCorrected"]:
        fields["ImageDecayCorrectionTime"] = _decay_time(main, frames[-1], injection)
    return Sidecar.of({name: value for name, value in fields.items() if value not in (None, "")})


def _decay_time(main: Any, frame: Any, injection: int | None) -> int | None:
    """The start of the scan or the injection, whichever the frame's decay factor leads to within 1%."""
    half_life, factor = _positive(main["isotope_halflife"]), _positive(frame["decay_corr_fctr"])
    if not (half_life and factor and frame["frame_duration"]):
        return None
    start, duration = (int(frame[name]) / 1000 for name in ("frame_start_time", "frame_duration"))
    by_factor = start - start_after_reference(factor, duration, half_life)
    moments = (moment for moment in (0, injection) if moment is not None)
    return next((moment for moment in moments if abs(moment - by_factor) * math.log(2) < 0.01 * half_life), None)


def _seconds(frames: Sequence[Any], name: str) -> list[float]:
    return [int(frame[name]) / 1000 for frame in frames]


def _nuclide(main: Any) -> str:
    return _text(main["isotope_name"]).replace("-", "")


def _text(value: bytes) -> str:
    return value.partition(b"\0")[0].decode("latin-1").strip()


def _positive(value: Any) -> float | None:
    return float(f"{value:.7g}") if 0 < value < math.inf else None
