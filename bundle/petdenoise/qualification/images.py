"""An examination's images at full dose and at each lower dose: in axial order, and on one scale."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

import numpy as np

from petdenoise.cohorts.case import CaseFiles
from petdenoise.denoising.model import IDENTITY, Model
from petdenoise.denoising.series import further_channels
from petdenoise.errors import InputError
from petdenoise.evaluation.case_images import read_activity
from petdenoise.jobs.channels import read_extras
from petdenoise.measures.body import body_box
from petdenoise.measures.noise import relative_noise
from petdenoise.qualification.pages import percent
from petdenoise.scans import Scan, ScanFiles
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.scans.suv.units import SharedUnits
from petdenoise.simulation.lower_dose import sweep_doses

# Noise should grow as the dose to the power −0.5. Anatomy hides some of that, and the measure itself varies a little.
_LEAST_GROWTH, _NOISE_TOLERANCE = 0.2, 0.03
# The sweep holds this many doses in memory at once.
_DOSES_AT_ONCE = 4
_LOCAL_MEAN_MM = 20.0


class DoseSource(StrEnum):
    """Where the lower doses come from."""

    INSERTED = "inserted noise"
    RECONSTRUCTIONS = "shorter reconstructions"
    HALVES = "two halves"


class NoiseInsertionError(InputError):
    """No true lower dose can be made of this scan."""


def source_of(examination: CaseFiles) -> DoseSource:
    if examination.part:
        return DoseSource.HALVES
    simulated = any(scan.derivation and scan.derivation.simulated_dose for scan in examination.shorter.values())
    return DoseSource.RECONSTRUCTIONS if examination.shorter and not simulated else DoseSource.INSERTED


class DoseImages:
    """The images of one examination, cropped to the patient.

    Attributes:
        full: With halves, their mean.
        extras: The model's further images, such as CT, on the same grid.
    """

    def __init__(self, examination: CaseFiles, model: Model = IDENTITY) -> None:
        self._examination, (scan, _) = examination, read_activity(examination.full)
        self._units, self.spacing = SharedUnits(scan), as_axial(scan.voxels, scan.affine)[1]
        self._box = body_box(self._units.reference)
        self.full = self._first_half = np.ascontiguousarray(self._units.reference[self._box])
        self.extras = axial_extras(examination, scan, model, self._box)
        if examination.part:
            self.full = (self._first_half + self._read(examination.images["half2"])) / 2
            require_noisier(examination.full, self._first_half, self.full, self.spacing, 0.5)

    def at(self, doses: Sequence[float], seed: int) -> Iterator[Volume]:
        """From the highest dose down."""
        examination = self._examination
        yield from (self.full for dose in doses if dose == 1)
        doses = [dose for dose in doses if dose < 1]
        if examination.part:
            yield from (_from_halves(self._first_half, self.full, self.spacing, dose) for dose in doses)
        elif examination.shorter:
            for dose in doses:
                low = self._read(examination.shorter[dose])
                require_noisier(examination.shorter[dose], low, self.full, self.spacing, dose)
                yield low
        else:
            yield from with_inserted_noise(examination.full, self.full, self.spacing, doses, seed)

    def _read(self, files: ScanFiles) -> Volume:
        scan, _ = read_activity(files)
        excess = self._units.excess(scan, low_dose=True)
        return np.ascontiguousarray(self._units.convert(scan)[self._box]) / np.float32(excess)


def axial_extras(examination: CaseFiles, scan: Scan, model: Model, box: Box = ()) -> dict[str, Scan]:
    """The model's further images on the grid of `scan`, in axial order and cut to `box`."""
    files = {kind: examination.images[kind] for kind in model.description.channels[1:]}
    volumes = (as_axial(each, scan.affine) for each in further_channels(scan, model, read_extras(files)))
    return {
        kind: Scan(np.ascontiguousarray(voxels[box]), axial_affine(spacing))
        for kind, (voxels, spacing) in zip(files, volumes, strict=True)
    }


def with_inserted_noise(
    files: ScanFiles, full: Volume, spacing: Spacing, doses: Sequence[float], seed: int
) -> Iterator[Volume]:
    try:
        for start in range(0, len(doses), _DOSES_AT_ONCE):
            yield from sweep_doses(full, spacing, doses[start : start + _DOSES_AT_ONCE], np.random.default_rng(seed))
    except InputError as error:
        raise NoiseInsertionError(files.path, error.cause, error.remedy) from error


def require_noisier(files: ScanFiles, low: Volume, full: Volume, spacing: Spacing, dose: float) -> None:
    """A mislabelled or more strongly filtered scan would pass for a good low dose."""
    noise, at_full = (relative_noise(image, axial_affine(spacing)) for image in (low, full))
    if noise <= (dose**-_LEAST_GROWTH - _NOISE_TOLERANCE) * at_full or np.array_equal(low, full):
        cause = f"has too little noise for {percent(dose)} of the counts ({noise:.1%}, and {at_full:.1%} at full dose)"
        raise InputError(files.path, cause, "Check its name, and reconstruct every duration with the same settings")


def _from_halves(half: Volume, full: Volume, spacing: Spacing, dose: float) -> Volume:
    """A half less the mean of both is the scanner's own noise, as strong as the mean's and independent of it."""
    gain = np.float32(np.sqrt((1 - dose) / dose))
    if gain <= 1:
        return full + gain * (half - full)
    # Noise of few counts is skewed upward and never negative. It is nearly symmetric in the square root.
    one, other = (np.sqrt(np.maximum(each, 0)) for each in (half, 2 * full - half))
    mean, noise = (one + other) / 2, gain * (one - other) / 2
    wanted, raised = (blur(each, spacing, _LOCAL_MEAN_MM) for each in (full, mean**2 + noise**2))
    return np.asarray((mean + noise) ** 2 * np.divide(wanted, raised, out=np.zeros_like(raised), where=raised > 0))
