"""One examination in memory: every image in axial order, on one grid and in the same units."""

from dataclasses import dataclass

import numpy as np
from skimage.measure import label

from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.names import TEST, share_of
from petdenoise.denoising.model import Model
from petdenoise.denoising.runner import Runner, Verdict, judge
from petdenoise.errors import InputError
from petdenoise.evaluation.baselines import baseline
from petdenoise.evaluation.metrics.fidelity import best_gaussian
from petdenoise.evaluation.request import GAUSSIAN, LOW, REFERENCE, Request, axial_affine_of, compared_files
from petdenoise.jobs.channels import read_extras
from petdenoise.measures.body import body_box
from petdenoise.measures.noise import relative_noise
from petdenoise.measures.pairs import NoisyPair
from petdenoise.measures.regions import Regions
from petdenoise.measures.roi import Labels, Mask, body_mask, bounding_box
from petdenoise.scans import Scan, ScanFiles, read_labels, read_scan
from petdenoise.scans.geometry.boxes import Box, affine_of, enclosing
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.resampling import anatomy_on_grid, require_same_grid
from petdenoise.scans.protocol import protocol_of, traits_of
from petdenoise.scans.scan import Affine, Spacing, Volume, only_finite
from petdenoise.scans.suv.units import SharedUnits
from petdenoise.threads import in_threads
from petdenoise.training.data.independent import other_events

BODY_HU = -900
# Above this, too few of the reference's events are left to judge by.
_MOST_SHARED = 0.9


@dataclass(frozen=True, kw_only=True)
class Case:
    """Volumes are cropped to the patient, except `whole`.

    Attributes:
        affine: From the cropped volumes' indices to RAS+ millimetres.
        images: The reference, each method, and any baselines.
        whole: The same images with their whole field of view.
        lesions: One label for each lesion, from 1 without gaps.
        settings: What was chosen for each of the request's filters, as columns of metrics.csv.
        independent: The reference without the noise that it shares with the low dose, which is `shared_noise` of that
            image's. None without a low dose, or if the two have next to the same noise.
        notes: What a reader of the results must know about these images.
        verdicts: For each method, whether `petdenoise denoise` would refuse or mark its result. Empty with no low dose.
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
    settings: dict[str, dict[str, float]]
    independent: Volume | None = None
    shared_noise: float | None = None
    notes: list[str]
    verdicts: dict[str, Verdict]


def load_case(files: CaseFiles, request: Request, region_names: dict[int, str]) -> Case:
    whole, units, notes = read_images(files, request.match_scale)
    grid = Scan(whole[REFERENCE], axial_affine_of(files.full))
    _, spacing = as_axial(grid.voxels, grid.affine)
    verdicts = complete_methods(whole, grid.affine, request, files) if request.low else {}
    if request.low and relative_noise(whole[LOW], grid.affine) < 0.9 * relative_noise(grid.voxels, grid.affine):
        notes.append("The reference is noisier than the low dose. Check that they are not swapped.")
    if request.cohort and files.split == TEST:
        notes.append("In the cohort's test split. Its other patients are left out.")
    lesions, regions = (read_map(files, kind, grid) for kind in ("lesions", "regions"))
    inside_ct = _read_ct(files.images["ct"], grid) if request.ct else None
    box = enclosing(
        *map(body_box, whole.values()),
        *(bounding_box(mask > 0) for mask in (lesions, regions, inside_ct) if mask is not None and mask.any()),
    )
    body = body_mask(whole[REFERENCE][box], spacing) if inside_ct is None else inside_ct[box]
    settings, independent, shared = {}, None, None
    if request.low:
        target = whole[REFERENCE]
        if (shared := _shared_noise(NoisyPair(whole[LOW][box], target[box], spacing, body, 1.0), files)) is None:
            notes.append("The low dose has next to no noise that the reference lacks, so there is no independent PSNR.")
        else:
            target = other_events(whole[LOW], target, shared)
            independent = np.ascontiguousarray(target[box])
        settings = add_filters(whole, grid.affine, request, target, _uncrop(body, box, grid))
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
        settings=settings,
        independent=independent,
        shared_noise=shared,
        notes=notes,
        verdicts=verdicts,
    )


def _shared_noise(pair: NoisyPair, files: CaseFiles) -> float | None:
    """The dose, if the low dose is a part of the reference's events. Only the noise tells that from a separate scan.

    Where no dose is stated, the measured share has to do, though fine anatomy raises it.
    """
    shared, dose = max(pair.shared_noise, 0), _stated_dose(files)
    if dose and shared > dose / 2:
        shared = dose
    return shared if shared < _MOST_SHARED else None


def _stated_dose(files: CaseFiles) -> float | None:
    low = files.images["low"]
    if dose := share_of(files.dose) or (low.derivation and low.derivation.simulated_dose):
        return dose
    part, whole = (protocol_of(each).seconds for each in (low, files.full))
    return part / whole if part and whole and part < _MOST_SHARED * whole else None


def complete_methods(
    images: dict[str, Volume], affine: Affine, request: Request, files: CaseFiles
) -> dict[str, Verdict]:
    """Run the models, and put the input in place of missing results. Returns the verdict on each method."""
    low, verdicts = Scan(images[LOW], affine, traits=traits_of(files.images.get("low", files.full).source)), {}
    for name, method in request.methods.items():
        if isinstance(method, Model):
            extras = read_extras({kind: files.images[kind] for kind in method.description.channels[1:]})
            images[name], verdicts[name] = Runner(method)(low, extras)
        elif name in images:
            verdicts[name] = judge(low, Scan(images[name], affine, derivation=files.results[name].derivation))
        else:
            images[name], verdicts[name] = low.voxels, Verdict(refused="has no result, so the low-dose input stands in")
    return verdicts


def add_filters(
    images: dict[str, Volume], affine: Affine, request: Request, target: Volume, body: Mask
) -> dict[str, dict[str, float]]:
    """Add each filter of the low dose, at the setting that comes closest to the target. Returns those settings."""
    low = Scan(images[LOW], affine)
    images[GAUSSIAN], width_mm = best_gaussian(low.voxels, target, as_axial(low.voxels, affine)[1], body)
    settings = {GAUSSIAN: {"gaussian_fwhm_mm": width_mm}}
    for each in map(baseline, dict.fromkeys(request.baselines)):
        images[each.name], strength = each.best(low, target, body)
        settings[each.name] = {"baseline_strength": strength}
    return settings


def read_images(
    files: CaseFiles, match_scale: bool, only: str | None = None
) -> tuple[dict[str, Volume], str, list[str]]:
    """The images in axial order and on one scale; their units; and notes on what was done to them.

    Args:
        only: The one image to read beside the reference.
    """
    others = {name: each for name, each in compared_files(files).items() if only in (None, name)}
    chosen = {REFERENCE: files.full} | others
    scans = dict(zip(chosen, in_threads(read_activity, chosen.values()), strict=True))
    notes = [f"{name} held NaN or infinite values, which were taken as 0." for name in scans if not scans[name][1]]
    units = SharedUnits(scans.pop(REFERENCE)[0])
    images = {REFERENCE: units.reference}
    for name in others:
        excess = units.excess(scans[name][0], low_dose=name == LOW, match_scale=match_scale)
        images[name] = units.convert(scans.pop(name)[0])
        if excess != 1 or match_scale:
            images[name] /= np.float32(excess)
            notes.append(f"{name} was scaled to the reference's total, so a bias of the whole image cannot show.")
    return images, units.name, notes


def read_activity(files: ScanFiles) -> tuple[Scan, bool]:
    """A PET scan with 0 in place of NaN and infinity, and whether it had none."""
    scan = read_scan(files)
    with np.errstate(invalid="ignore"):
        total = scan.voxels.sum(dtype=np.float64)
    if not (was_finite := bool(np.isfinite(total))):
        total = only_finite(scan.voxels, copy=False).sum(dtype=np.float64)
    if not total > 0:
        raise InputError(files.path, "holds no activity", "Give a PET image")
    return scan, was_finite


def read_map(case: CaseFiles, kind: str, grid: Scan) -> Labels | None:
    """Any labels of this kind, on the scan's grid. A map of its own size that lies elsewhere has lost its header."""
    if kind not in case.images:
        return None
    files, reference = case.images[kind], case.full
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
    inside = anatomy_on_grid("ct", ct, grid) > BODY_HU
    if np.nanmin(ct.voxels) > BODY_HU or not inside.any():
        raise InputError(files.path, "is not a CT of this scan in Hounsfield units", "Give the matching CT, or none")
    return inside


def _uncrop(mask: Mask, box: Box, grid: Scan) -> Mask:
    whole = np.zeros(grid.voxels.shape, bool)
    whole[box] = mask
    return whole
