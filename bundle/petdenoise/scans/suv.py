"""Body-weight SUV."""

from dataclasses import replace

import numpy as np

from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.dicom.suv import suv_factors
from petdenoise.scans.factor import NoSuvError, SuvFactor
from petdenoise.scans.image_file import ImageFile
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.notes import location
from petdenoise.scans.radionuclides import half_life_of
from petdenoise.scans.scan import SUV_UNITS, Scan
from petdenoise.scans.sidecar import Sidecar

_BECQUERELS = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "gbq": 1e9, "nci": 37.0, "uci": 3.7e4, "mci": 3.7e7}


def suv_factor(scan: Scan | ScanFiles) -> SuvFactor:
    """What multiplies the scan's values to give SUV. Raises `NoSuvError`, whose `reason` says what is missing."""
    source = scan.source
    try:
        if scan.units == SUV_UNITS:
            return SuvFactor(np.ones(()), "the values are SUV already")
        if isinstance(source, DicomSource):
            factors, method = suv_factors([plane.header for plane in source.planes])
            return SuvFactor(np.reshape(factors, (*source.shape[:-2], 1, 1)), method)
        if isinstance(source, ImageFile) and source.sidecar:
            return _from_sidecar(source.sidecar)
        raise NoSuvError("the scan has neither DICOM headers nor a PET-BIDS sidecar")
    except NoSuvError as error:
        raise NoSuvError(error.reason, location(scan)) from None


def to_suv(scan: Scan, *, reuse_memory: bool = False) -> Scan:
    """The scan in body-weight SUV (g/mL), with units `SUVBW`. Raises `NoSuvError` if the headers do not give it.

    With `reuse_memory`, the result overwrites `scan.voxels`.
    """
    if scan.units == SUV_UNITS:
        return scan
    factor = suv_factor(scan).values.astype(np.float32)
    return replace(
        scan, voxels=np.multiply(scan.voxels, factor, out=scan.voxels if reuse_memory else None), units=SUV_UNITS
    )


def _from_sidecar(sidecar: Sidecar) -> SuvFactor:
    """Times in a sidecar are seconds after its TimeZero."""

    def required(name: str) -> float:
        if (number := sidecar.number(name)) is None:
            raise NoSuvError(f"the sidecar has no {name}")
        return number

    if not sidecar.fields:
        raise NoSuvError("the sidecar is empty or not JSON")
    activity, _, volume = sidecar.text("Units").lower().partition("/")
    dose_units = sidecar.text("InjectedRadioactivityUnits").lower()
    if activity not in _BECQUERELS or volume not in ("ml", "cc") or dose_units not in _BECQUERELS:
        raise NoSuvError("the sidecar's Units or InjectedRadioactivityUnits are missing or unknown")
    if sidecar.text("ImageDecayCorrected").lower() != "true":
        raise NoSuvError("the sidecar does not say that decay was corrected")
    weight, dose = required("BodyWeight"), required("InjectedRadioactivity") * _BECQUERELS[dose_units]
    uptake = required("ImageDecayCorrectionTime") - required("InjectionStart")
    half_life = half_life_of(sidecar.text("TracerRadionuclide")) or required("RadionuclideHalfLife")
    if not (0 < weight < 1000 and dose > 0 and -600 <= uptake < 10 * half_life):
        raise NoSuvError("the sidecar's weight, dose or uptake time is implausible")
    factor = _BECQUERELS[activity] * weight * 1000 / (dose * 2 ** (-uptake / half_life))
    method = (
        f"the sidecar: {weight:g} kg; {dose / 1e6:.1f} MBq; decay-corrected to {uptake / 60:.1f} min after injection"
    )
    return SuvFactor(np.array(factor), method)
