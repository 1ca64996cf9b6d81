"""The phantom at each duration: before and after denoising, and after the filter that harmonises it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from petdenoise.cohorts.case import CaseFiles
from petdenoise.denoising.runner import Runner
from petdenoise.errors import InputError
from petdenoise.evaluation.case_images import read_activity
from petdenoise.evaluation.nema import Layout, find_phantom, measure_phantom, require_ratio
from petdenoise.qualification.images import axial_extras, require_noisier, with_inserted_noise
from petdenoise.qualification.phantom.earl import RATIOS, Recovery, RecoveryMeter, best_filter
from petdenoise.qualification.phantom.filling import Filling
from petdenoise.scans import Scan, ScanFiles
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.protocol import traits_of
from petdenoise.scans.scan import Spacing, Volume

INPUT, DENOISED, HARMONISED = "input", "denoised", "harmonised"


@dataclass(frozen=True, kw_only=True)
class Duration:
    """The phantom at one share of the counts.

    Attributes:
        images: By name. A refused result is left out, and so is a harmonised image that needs or has no filter.
        filters: For each standard, as `RecoveryMeter.filters` gives them for the denoised image.
        failure: Why `petdenoise denoise` would refuse or mark the denoised image; empty if it would not.
        planes: Each image's slice through the spheres, as a share of their true activity.
    """

    dose: float
    images: dict[str, Recovery]
    filters: dict[str, list[float]]
    failure: str
    planes: dict[str, Volume]


class PhantomScans:
    """The longest scan of a phantom, in which its spheres are found.

    Attributes:
        is_judged: Whether the filling is one that EARL's limits are for.
    """

    def __init__(self, examination: CaseFiles, filling: Filling, runner: Runner) -> None:
        self._examination, self._filling, self._runner = examination, filling, runner
        scan, _ = read_activity(examination.full)
        (self._full, self.spacing), self._extras = _axial(scan), axial_extras(examination, scan, runner.model)
        self._layout = _layout(examination.full, self._full, self.spacing, filling.ratio)
        self._regions = RecoveryMeter(self._layout, self.spacing, self._full.shape, filling.ratio)
        self.is_judged = RATIOS[0] <= filling.ratio <= RATIOS[1]

    def durations(self, standard: str, simulated: Sequence[float]) -> Iterator[Duration]:
        """The longest, the shorter ones that were given, and the simulated ones."""
        full = self._examination.full
        yield self._measure(1.0, full, self._full, standard)
        for dose, files in sorted(self._examination.shorter.items(), reverse=True):
            voxels, _ = _axial(read_activity(files)[0])
            require_noisier(files, voxels, self._full, self.spacing, dose)
            yield self._measure(dose, files, voxels, standard)
        lows = with_inserted_noise(full, self._full, self.spacing, simulated, seed=0)
        for dose, voxels in zip(simulated, lows, strict=True):
            yield self._measure(dose, full, voxels, standard)

    def _measure(self, dose: float, files: ScanFiles, voxels: Volume, standard: str) -> Duration:
        layout, regions, assayed = self._layout, self._regions, self._filling.expected(files)
        # A phantom's date of birth is made up.
        traits = traits_of(files.source)._replace(age_years=None)
        denoised, verdict = self._runner(Scan(voxels, axial_affine(self.spacing), traits=traits), self._extras)
        failure = str(verdict)
        images = {INPUT: voxels} if verdict.refused else {INPUT: voxels, DENOISED: denoised}
        filters = regions.filters(denoised, assayed) if self.is_judged and not failure else {}
        if width := best_filter(filters.get(standard, [])):
            images[HARMONISED] = blur(denoised, self.spacing, width)
        level = round(layout.spheres[:, 0].mean())
        true = np.float32(self._filling.ratio * np.median(voxels[tuple(np.rint(layout.background).astype(int).T)]))
        return Duration(
            dose=dose,
            images={name: regions.measure(image, assayed) for name, image in images.items()},
            filters=filters,
            failure=failure,
            planes={name: image[level][regions.box[1:]] / true for name, image in images.items()},
        )


def _axial(scan: Scan) -> tuple[Volume, Spacing]:
    voxels, spacing = as_axial(scan.voxels, scan.affine)
    return np.ascontiguousarray(voxels), spacing


def _layout(files: ScanFiles, voxels: Volume, spacing: Spacing, ratio: float) -> Layout:
    if not (layout := find_phantom(voxels, spacing)):
        remedy = "Give a scan of one, with its spheres in an axial plane and activity in the background"
        raise InputError(files.path, "shows no NEMA image-quality phantom", remedy)
    if any(layout.cold):
        raise InputError(files.path, "has cold spheres", "Fill all six, as EARL does, or use petdenoise evaluate")
    require_ratio(files.path, measure_phantom(voxels, spacing, layout), ratio, "the filling ratio")
    return layout
