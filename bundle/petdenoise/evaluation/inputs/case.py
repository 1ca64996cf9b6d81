"""One examination in memory: every image in axial order, on one grid and in the same units."""

from dataclasses import dataclass

import numpy as np
from skimage.measure import label

from petdenoise.denoising.checks import compare, measure
from petdenoise.denoising.model import Model
from petdenoise.denoising.series import further_channels
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.evaluation.inputs.grids import axial_affine_of
from petdenoise.evaluation.inputs.regions import Regions
from petdenoise.evaluation.metrics.fidelity import best_gaussian
from petdenoise.evaluation.request import GAUSSIAN, LOW, REFERENCE, CaseFiles, Request
from petdenoise.jobs.channels import read_extras
from petdenoise.measures.body import body_box
from petdenoise.measures.noise import relative_noise
from petdenoise.measures.roi import Labels, Mask, body_mask, bounding_box
from petdenoise.scans import Scan, ScanFiles, read_labels, read_scan, resample
from petdenoise.scans.geometry.boxes import Box, affine_of, enclosing
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.resampling import require_same_grid
from petdenoise.scans.scan import Affine, Spacing, Volume, only_finite
from petdenoise.scans.suv.units import SharedUnits, total

BODY_HU = -900
# Factors between two images' totals: beyond the first a low dose was not scaled up, beyond the second the units differ.
_UNSCALED, _OTHER_UNITS = 1.25, 10.0


@dataclass(frozen=True, kw_only=True)
class Case:
    """Volumes are cropped to the patient, except `whole`.

    Attributes:
        affine: From the cropped volumes' indices to RAS+ millimetres.
        images: The reference, each method, and any baselines.
        whole: The same images with their whole field of view.
        lesions: One label for each lesion, from 1 without gaps.
        notes: What a reader of the results must know about these images.
        failures: For each method whose result `petdenoise denoise` would refuse or is missing, the reason.
    """

    files: CaseFiles
    affine: Affine
    spacing: Spacing
    units: str
    images: dict[str, Volume]
    whole: dict[str, Volume]
    body: Mask
    lesions: Labels | None
    regions: Regions | None
    gaussian_mm: float | None
    notes: list[str]
    failures: dict[str, str]


def load_case(files: CaseFiles, request: Request, region_names: dict[int, str]) -> Case:
    whole, units, notes = read_images(files, request.match_scale)
    grid = Scan(whole[REFERENCE], axial_affine_of(files.reference))
    _, spacing = as_axial(grid.voxels, grid.affine)
    failures = complete_methods(whole, grid.affine, request, files) if request.low else {}
    if request.low and relative_noise(whole[LOW], grid.affine) < 0.9 * relative_noise(grid.voxels, grid.affine):
        notes.append("The reference is noisier than the low dose. Check that they are not swapped.")
    lesions, regions = (
        read_map(path, files.reference, grid) if path else None for path in (files.lesions, files.regions)
    )
    inside_ct = _read_ct(files.ct, grid) if files.ct else None
    box = enclosing(
        *map(body_box, whole.values()),
        *(bounding_box(mask > 0) for mask in (lesions, regions, inside_ct) if mask is not None and mask.any()),
    )
    body = body_mask(whole[REFERENCE][box], spacing) if inside_ct is None else inside_ct[box]
    gaussian_mm = None
    if request.low:
        whole[GAUSSIAN], gaussian_mm = best_gaussian(whole[LOW], whole[REFERENCE], spacing, _uncrop(body, box, grid))
    return Case(
        files=files,
        affine=affine_of(box, grid.affine),
        spacing=spacing,
        units=units,
        images={name: np.ascontiguousarray(whole[name][box]) for name in (REFERENCE, *request.images)},
        whole=whole,
        body=body,
        lesions=None if lesions is None else label(lesions[box]).astype(np.int32),
        regions=None if regions is None else Regions(regions[box].copy(), region_names),
        gaussian_mm=gaussian_mm,
        notes=notes,
        failures=failures,
    )


def complete_methods(images: dict[str, Volume], affine: Affine, request: Request, files: CaseFiles) -> dict[str, str]:
    """Run the models, and put the input in place of missing results. Returns what fails the denoiser's checks."""
    before, failures = measure(images[LOW], affine), {}
    for name, method in request.methods.items():
        if isinstance(method, Model):
            extras = read_extras({kind: files.extras[kind] for kind in method.description.channels[1:]})
            channels = further_channels(Scan(images[LOW], affine), method, extras)
            images[name] = denoise_volume(images[LOW], affine, method, extras=channels)
        if name not in images:
            images[name], failures[name] = images[LOW], "there is no result, so the low-dose input stands in"
        elif failure := compare([before], [measure(images[name], affine, foci=False)]).failure:
            images[name], failures[name] = only_finite(images[name]), failure
    return failures


def read_images(files: CaseFiles, match_scale: bool) -> tuple[dict[str, Volume], str, list[str]]:
    """The images in axial order and on one scale; their units; and notes on what was done to them."""
    notes: list[str] = []
    units = SharedUnits(_read_pet(REFERENCE, files.reference, notes))
    images = {REFERENCE: units.reference}
    for name, other in files.others.items():
        images[name] = units.convert(_read_pet(name, other, notes))
        ratio = units.ratio(images[name])
        apart = max(ratio, 1 / ratio)
        if match_scale or (name == LOW and apart > _UNSCALED):
            images[name] /= np.float32(ratio)
            notes.append(f"{name} was scaled to the reference's total, so a bias of the whole image cannot show.")
        elif apart > _OTHER_UNITS:
            cause = f"holds {ratio:.3g} times the activity of {files.reference.path}, so their units differ"
            raise InputError(other.path, cause, "Convert both to the same units, or use --match-scale")
    return images, units.name, notes


def _read_pet(name: str, files: ScanFiles, notes: list[str]) -> Scan:
    scan = read_scan(files)
    if not np.isfinite(scan.voxels).all():
        only_finite(scan.voxels, copy=False)
        notes.append(f"{name} held NaN or infinite values, which were taken as 0.")
    if not total(scan.voxels) > 0:
        raise InputError(files.path, "holds no activity", "Give a PET image")
    return scan


def read_map(files: ScanFiles, reference: ScanFiles, grid: Scan) -> Labels:
    """Labels on the scan's grid. A map of the scan's own size that lies elsewhere has lost its header."""
    labels = read_labels(files)
    if sorted(files.shape) == sorted(reference.shape):
        require_same_grid(reference, files)
        return as_axial(labels, files.affine)[0]
    moved = read_labels(files, grid)
    if labels.any() and not moved.any():
        raise InputError(files.path, f"lies outside {reference.path}", "Give labels in the scan's coordinates")
    return moved


def _read_ct(files: ScanFiles, grid: Scan) -> Mask:
    ct = read_scan(files, pet_only=False)
    # Resampling fills what the CT does not cover with 0, which must count as air.
    inside = resample(ct.with_voxels(ct.voxels - BODY_HU), grid).voxels > 0
    if np.nanmin(ct.voxels) > BODY_HU or not inside.any():
        raise InputError(files.path, "is not a CT of this scan in Hounsfield units", "Give the matching CT, or none")
    return inside


def _uncrop(mask: Mask, box: Box, grid: Scan) -> Mask:
    whole = np.zeros(grid.voxels.shape, bool)
    whole[box] = mask
    return whole
