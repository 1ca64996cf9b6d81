"""Body-weight SUV from a series' headers, for each kind of Units."""

import math
from collections.abc import Sequence

from petdenoise.scans.dicom.decay import remaining_dose
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.dicom.kinds import is_attenuation_corrected
from petdenoise.scans.dicom.private import PHILIPS_ACTIVITY_FACTOR, PHILIPS_SUV_FACTOR, Private
from petdenoise.scans.factor import NoSuvError

# Headers give doses in Bq or MBq, weights in kg or g, and heights in m or cm. These numbers lie between.
_DOSE_IN_BQ, _WEIGHT_IN_G, _HEIGHT_IN_CM = 1e4, 1000, 3


def suv_factors(headers: Sequence[Header]) -> tuple[list[float], str]:
    """For each image of a series, the SUV of a rescaled value of 1; and how that was found."""
    first = headers[0]
    units = first.text("Units").upper()
    if not units:
        raise NoSuvError("the header gives no Units")
    if is_attenuation_corrected(first) is False:
        raise NoSuvError("the series is not corrected for attenuation")
    if units == "BQML":
        return _from_activity(headers, [1.0] * len(headers), "Bq/mL")
    if units in ("GML", "CM2ML"):
        kind = "BSA" if units == "CM2ML" else first.text("SUVType").upper() or "BW"
        if kind == "BW":
            return [1.0] * len(headers), "the values are SUV already"
        factor = _weight_kg(first) * 1000 / _body_size(first, kind)
        return [factor] * len(headers), f"SUV ({kind}), rescaled to body weight"
    if units == "CNTS":
        if factors := _private_factors(headers, PHILIPS_SUV_FACTOR):
            return factors, "counts times Philips' SUV factor (7053,1000)"
        if factors := _private_factors(headers, PHILIPS_ACTIVITY_FACTOR):
            return _from_activity(headers, factors, "counts times Philips' activity factor (7053,1009)")
        raise NoSuvError("the values are counts, and the header has no factor that converts them")
    voxel_ml = math.prod(first.numbers("PixelSpacing")) * (first.number("SliceThickness") or 0.0) / 1000
    if units == "CPS" and "DCAL" in first.codes("CorrectedImage") and voxel_ml > 0:
        return _from_activity(headers, [1 / voxel_ml] * len(headers), "calibrated counts a second over voxel volume")
    raise NoSuvError(f"values in {units} cannot be converted to activity")


def _from_activity(headers: Sequence[Header], to_bq_ml: list[float], what: str) -> tuple[list[float], str]:
    weight = _weight_kg(headers[0])
    dose = headers[0].item("RadiopharmaceuticalInformationSequence").number("RadionuclideTotalDose") or 0.0
    if dose <= 0:
        raise NoSuvError("the header has no injected dose")
    dose *= 1 if dose >= _DOSE_IN_BQ else 1e6
    remaining, decay = remaining_dose(headers)
    factors = [scale * weight * 1000 / (dose * left) for scale, left in zip(to_bq_ml, remaining, strict=True)]
    return factors, f"{what}; {weight:g} kg; {dose / 1e6:.1f} MBq; {decay}"


def _private_factors(headers: Sequence[Header], attribute: Private) -> list[float]:
    """Empty unless every image has one; Philips writes 0 for none."""
    factors = [header.number(attribute.tag(header)) or 0.0 for header in headers]
    return factors if min(factors) > 0 else []


def _weight_kg(header: Header) -> float:
    weight = header.number("PatientWeight") or 0.0
    if weight <= 0:
        raise NoSuvError("the header has no patient weight")
    return weight / 1000 if weight > _WEIGHT_IN_G else weight


def _body_size(header: Header, kind: str) -> float:
    """What SUV of this kind was normalised by: grams or, for body surface, square centimetres."""
    weight, height = _weight_kg(header), header.number("PatientSize") or 0.0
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
