"""Body-weight SUV from a series' headers, for each kind of Units."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from petdenoise.scans.dicom.decay import decay_of
from petdenoise.scans.dicom.header import PHILIPS_ACTIVITY_FACTOR, PHILIPS_SUV_FACTOR, Header, Private
from petdenoise.scans.dicom.kinds import is_attenuation_corrected
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.dicom.value_maps import suv_per_value
from petdenoise.scans.suv.factor import ImplausibleError, NoSuvError, SuvFactor
from petdenoise.scans.suv.plausibility import in_kilograms, require_plausible_dose

# Headers give doses in Bq or MBq, and heights in m or cm. These numbers lie between.
_DOSE_IN_BQ, _HEIGHT_IN_CM = 1e4, 3
# How far a factor that the scanner computed and rounded may be from ours.
_SAME_FACTOR = 0.02
# Lean body mass over weight, at body mass indices of about 90 and 9.
_LEAN_SHARES = 0.3, 1.08
_INJECTED, _DOSE = "RadiopharmaceuticalInformationSequence", "RadionuclideTotalDose"


def suv_factor_of(source: DicomSource) -> SuvFactor:
    """The factor of each image, as far as headers tell."""
    header = source.header
    units = header.text("Units").upper()
    if not units:
        raise NoSuvError("the header gives no Units")
    if is_attenuation_corrected(header) is False:
        raise NoSuvError("the series is not corrected for attenuation")
    gains = [suv_per_value(plane.header, plane.rescale) or 0.0 for plane in source.planes]
    if min(gains) <= 0 or (units == "GML" and header.text("SUVType").upper() in ("", "BW")):
        return _from_units(source, units)
    mapped = _factor(source, gains, "the file's map of body-weight SUV")
    try:
        computed = _from_units(source, units)
    except ImplausibleError:
        raise
    except NoSuvError:
        return mapped
    if not _agree(computed, mapped):
        ratio = float(np.median(mapped.values / computed.values))
        raise NoSuvError(f"the file's map of SUV gives {ratio:.3g} times the SUV that the rest of its header gives")
    return computed


def weight_kg(header: Header) -> float:
    weight = in_kilograms(header.number("PatientWeight") or 0.0) or 0.0
    if weight <= 0:
        raise NoSuvError("the header has no patient weight")
    return weight


def lean_share(header: Header) -> float | None:
    """Lean body mass by Janmahasatian's formula, over the weight. None without a sex and a plausible height."""
    try:
        share = _body_size(header, "LBMJANMA") / 1000 / weight_kg(header)
    except NoSuvError:
        return None
    return share if _LEAN_SHARES[0] < share < _LEAN_SHARES[1] else None


def dose_bq(header: Header) -> float:
    dose = header.item(_INJECTED).number(_DOSE) or 0.0
    if dose <= 0:
        raise NoSuvError("the header has no injected dose")
    if len({item.encode(implicit_vr=True) for item in header.items(_INJECTED) if item.number(_DOSE)}) > 1:
        raise NoSuvError("the header lists more than one injection")
    return dose if dose >= _DOSE_IN_BQ else dose * 1e6


def _from_units(source: DicomSource, units: str) -> SuvFactor:
    header = source.header
    if units == "BQML":
        return _from_activity(source, 1.0, "Bq/mL")
    if units in ("GML", "CM2ML"):
        _require_one_value(source, "SUVType")
        kind = header.text("SUVType").upper() or ("BSA" if units == "CM2ML" else "BW")
        if (kind == "BSA") != (units == "CM2ML"):
            raise NoSuvError(f"Units {units} and SUVType {kind} contradict each other")
        if kind == "BW":
            return _factor(source, 1.0, "the values are SUV already")
        factor = weight_kg(header) * 1000 / _body_size(header, kind)
        return _factor(source, factor, f"SUV ({kind}), rescaled to body weight")
    if units == "CNTS":
        return _from_philips_factors(source)
    voxel_ml = math.prod(header.numbers("PixelSpacing")) * (header.number("SliceThickness") or 0.0) / 1000
    if units == "CPS" and "DCAL" in header.codes("CorrectedImage") and voxel_ml > 0:
        return _from_activity(source, 1 / voxel_ml, "calibrated counts a second over voxel volume")
    raise NoSuvError(f"values in {units} cannot be converted to activity")


def _from_philips_factors(source: DicomSource) -> SuvFactor:
    """The SUV factor holds the weight and dose of the day. Where they were corrected later, it no longer counts."""
    headers = [plane.header for plane in source.planes]
    to_bq_ml, to_suv = (_private_factors(headers, each) for each in (PHILIPS_ACTIVITY_FACTOR, PHILIPS_SUV_FACTOR))
    what = "counts times Philips' activity factor (7053,1009)"
    if not to_suv or source.header.text("SUVType").upper() not in ("", "BW"):
        if not to_bq_ml:
            raise NoSuvError("the values are counts, and the header has no factor that converts them")
        return _from_activity(source, to_bq_ml, what)
    stated = _factor(source, to_suv, "counts times Philips' SUV factor (7053,1000)")
    try:
        computed = _from_activity(source, to_bq_ml or 1.0, what)
    except ImplausibleError:
        raise
    except NoSuvError:
        return stated
    return computed if to_bq_ml and not _agree(computed, stated) else replace(stated, weight_kg=computed.weight_kg)


def _from_activity(source: DicomSource, to_bq_ml: ArrayLike, what: str) -> SuvFactor:
    weight, dose = weight_kg(source.header), dose_bq(source.header)
    _require_one_value(source, "PatientWeight", "DecayCorrection", _DOSE, "RadionuclideHalfLife")
    _require_one_value(source, "RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime")
    require_plausible_dose(dose, weight)
    decay = decay_of(source, weight)
    factors = np.multiply(to_bq_ml, weight * 1000 / dose) / decay.remaining
    method = f"{what}; {weight:g} kg; {dose / 1e6:.1f} MBq; {decay.method}"
    return replace(_factor(source, factors, method), weight_kg=weight)


def _factor(source: DicomSource, factors: ArrayLike, method: str) -> SuvFactor:
    """From one number, or one for each image. Those that differ only by their rounding become one."""
    values = np.resize(np.asarray(factors, float), (*source.shape[:-2], 1, 1))
    return SuvFactor(np.full_like(values, values.flat[0]) if np.ptp(values) < 1e-6 * values.min() else values, method)


def _agree(one: SuvFactor, other: SuvFactor) -> bool:
    return np.allclose(one.values, other.values, rtol=_SAME_FACTOR, atol=0)


def _require_one_value(source: DicomSource, *keys: str) -> None:
    for key in keys:
        holders = (plane.header.item(_INJECTED) if key.startswith("Radio") else plane.header for plane in source.planes)
        if len({holder.numbers(key) or holder.raw(key) for holder in holders} - {b""}) > 1:
            raise ImplausibleError(f"the images of the series differ in {key}")


def _private_factors(headers: Sequence[Header], attribute: Private) -> list[float]:
    """Empty unless every image has one; Philips writes 0 for none."""
    factors = [header.number(attribute) or 0.0 for header in headers]
    return factors if min(factors) > 0 else []


def _body_size(header: Header, kind: str) -> float:
    """What SUV of this kind was normalised by: grams or, for body surface, square centimetres."""
    weight, height = weight_kg(header), header.number("PatientSize") or 0.0
    if height <= 0:
        raise NoSuvError(f"the values are SUV ({kind}), and the header has no patient height")
    height *= 1 if height > _HEIGHT_IN_CM else 100
    if kind == "BSA":
        return 71.84 * height**0.725 * weight**0.425
    squared, bmi = (weight / height) ** 2, weight / (height / 100) ** 2
    male_and_female = {
        "LBM": (1.10 * weight - 120 * squared, 1.07 * weight - 148 * squared),
        "LBMJAMES128": (1.10 * weight - 128 * squared, 1.07 * weight - 148 * squared),
        "LBMJANMA": (9270 * weight / (6680 + 216 * bmi), 9270 * weight / (8780 + 244 * bmi)),
        "IBW": (48.0 + 1.06 * (height - 152), 45.5 + 0.91 * (height - 152)),
    }
    if kind not in male_and_female:
        raise NoSuvError(f"SUVType {kind} is unknown")
    male, female = male_and_female[kind]
    kilograms = {"M": male, "F": female, "O": (male + female) / 2}.get(header.text("PatientSex").upper(), 0.0)
    if kilograms <= 0:
        raise NoSuvError(f"the values are SUV ({kind}), which the header's sex, height and weight do not give")
    return kilograms * 1000
