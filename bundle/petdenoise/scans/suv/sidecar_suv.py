"""Body-weight SUV from a PET-BIDS sidecar, whose times are seconds after its TimeZero."""

import numpy as np

from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.suv.factor import NoSuvError, SuvFactor
from petdenoise.scans.suv.plausibility import (
    EARLIEST_START,
    LONG_LIVED,
    MINUTE,
    UptakeProtocol,
    in_kilograms,
    require_plausible_dose,
)
from petdenoise.scans.suv.radionuclides import (
    BECQUERELS,
    half_life_of,
    in_bq_per_ml,
    mean_rate_delay,
    start_after_reference,
)

# Some scanners put the positron fraction into DecayCorrectionFactor, which for Ga-68 equals 0.17 half-lives.
_FACTOR_TOLERANCE = 0.2


def suv_from_sidecar(sidecar: Sidecar, frames: int) -> SuvFactor:
    if not sidecar.fields:
        raise NoSuvError("the sidecar is empty or not JSON")
    if (to_bq_ml := 1.0 if sidecar.units == "BQML" else in_bq_per_ml(sidecar.text("Units"))) is None:
        raise NoSuvError("the sidecar's Units are missing or unknown")
    corrected = sidecar.text("ImageDecayCorrected").lower()
    if corrected not in ("true", "false"):
        raise NoSuvError("the sidecar does not say whether decay was corrected")
    weight, dose = weight_kg(sidecar), dose_bq(sidecar)
    require_plausible_dose(dose, weight)
    half_life = half_life_of(sidecar.text("TracerRadionuclide"), sidecar.number("RadionuclideHalfLife"))
    if half_life is None:
        raise NoSuvError("the sidecar has no RadionuclideHalfLife, and no TracerRadionuclide that is known")

    injection = _required(sidecar, "InjectionStart")
    starts, durations = sidecar.numbers("FrameTimesStart"), sidecar.numbers("FrameDuration")
    span = max(starts, default=0) - min(starts, default=0) + sum(durations[-1:])
    protocol = UptakeProtocol(half_life, weight, durations or [0.0], span, dynamic=frames > 1)
    # Some converters count FrameTimesStart from the start of the scan, whatever TimeZero is.
    given_starts = starts[:1] + sidecar.numbers("ScanStart")[:1]
    start = max(given_starts) if given_starts else _required(sidecar, "ImageDecayCorrectionTime")
    if fault := protocol.fault(start - injection):
        raise NoSuvError(f"the sidecar's InjectionStart gives an implausible uptake time: {fault}")

    if corrected == "true":
        uptake = np.array(_correction_time(sidecar, start, protocol) - injection)
        how = f"decay-corrected to {uptake / 60:.1f} min after injection"
    elif len(starts) == len(durations) == frames and starts[0] == start and min(durations) > 0:
        delays = [mean_rate_delay(duration, half_life) for duration in durations]
        uptake = (np.add(starts, delays) - injection).reshape((frames, 1, 1, 1) if frames > 1 else ())
        how = "not decay-corrected, so each frame at its own time"
    else:
        raise NoSuvError("decay is not corrected, and the sidecar does not give each frame's start and duration")
    if uptake.min() < -EARLIEST_START or uptake.max() > start + span - injection + MINUTE or span > 100 * half_life:
        raise NoSuvError("the sidecar's values refer to a time before the injection or after the scan")
    factor = to_bq_ml * weight * 1000 / dose * 2 ** (uptake / half_life)
    return SuvFactor(np.asarray(factor), f"the sidecar: {weight:g} kg; {dose / 1e6:.1f} MBq; {how}", weight)


def _required(sidecar: Sidecar, name: str) -> float:
    if (number := sidecar.number(name)) is None:
        raise NoSuvError(f"the sidecar has no {name}")
    return number


def dose_bq(sidecar: Sidecar) -> float:
    if (unit := BECQUERELS.get(sidecar.text("InjectedRadioactivityUnits").lower())) is None:
        raise NoSuvError("the sidecar's InjectedRadioactivityUnits are missing or unknown")
    return _required(sidecar, "InjectedRadioactivity") * unit


def weight_kg(sidecar: Sidecar) -> float:
    if not (stated := sidecar.number("BodyWeight")):
        missing = "the sidecar has no BodyWeight, and no sessions or participants table gives this participant's weight"
        raise NoSuvError(sidecar.weight_fault or missing)
    if (weight := in_kilograms(stated, sidecar.text("BodyWeightUnits"))) is None:
        raise NoSuvError("the sidecar's BodyWeightUnits are unknown")
    return weight


def _correction_time(sidecar: Sidecar, start: float, protocol: UptakeProtocol) -> float:
    """ImageDecayCorrectionTime, unless the sidecar's other times contradict it."""
    moment = _required(sidecar, "ImageDecayCorrectionTime")
    if sidecar.numbers("FrameTimesStart")[:1] == [moment] and start > moment + 0.01 * protocol.half_life:
        raise NoSuvError("the sidecar's FrameTimesStart and ScanStart disagree, so the time of correction is unclear")
    applied = next(iter(sidecar.numbers("DecayCorrectionFactor")), 1.0)
    if applied > 1 and protocol.durations[0] > 0 and protocol.half_life < LONG_LIVED:
        by_factor = start - start_after_reference(applied, protocol.durations[0], protocol.half_life)
        if abs(by_factor - moment) > _FACTOR_TOLERANCE * protocol.half_life:
            raise NoSuvError("the sidecar's DecayCorrectionFactor and ImageDecayCorrectionTime disagree")
    return moment
