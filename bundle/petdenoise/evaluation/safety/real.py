"""Real scans: the noise that is left, their tumours, and foci planted in their own noise."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize, stats

from petdenoise.evaluation.detection.hotelling import roc_area
from petdenoise.evaluation.safety.candidate import Candidate, Method
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.extremes import spot
from petdenoise.measures.body import tissue_level
from petdenoise.measures.noise import relative_noise
from petdenoise.measures.uptake import measure_uptake
from petdenoise.scans import read_scan
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation.lesions import LesionKind, insert_lesions, plain_tissue

_FOCUS_MM, _SURROUND_MM, _APART_MM = 10.0, 30.0, 45.0
_FAINT_SD, _CLEAR_SD = 2.5, 9.0
_ROUNDS, _MOST_SITES, _LESIONS = 4, 60, 20


class RealScan(NamedTuple):
    voxels: Volume
    spacing: Spacing
    tumour: NDArray[np.bool_] | None = None


def read_real(path: Path, tumour: Path | None = None) -> RealScan:
    scans = [read_scan(each, pet_only=False) for each in (path, tumour) if each]
    (voxels, spacing), *masks = (as_axial(scan.voxels, scan.affine) for scan in scans)
    return RealScan(voxels, spacing, masks[0][0] > 0 if masks else None)


def noise_and_tumours(method: Method, scans: Sequence[RealScan], name: str) -> list[Row]:
    left, changes = [], []
    for voxels, spacing, tumour in scans:
        pair = _denoised(voxels, spacing, method), voxels
        after, before = (relative_noise(image, axial_affine(spacing)) for image in pair)
        left.append(100 * after / before)
        if tumour is not None:
            new, old = (measure_uptake(image, tumour, spacing) for image in pair)
            changes.append((100 * (new.mean / old.mean - 1), 100 * (new.peak / old.peak - 1)))
    rows = [Row(f"Noise left in {name}", float(np.median(left)), "%", most=55)]
    if changes:
        means, peaks = zip(*changes, strict=True)
        rows.append(Row("Their tumours' SUVmean: worst change", max(means, key=abs), "%", -3, 3))
        rows.append(Row("Their SUVpeak: median change", float(np.median(peaks)), "%", -2, 2))
    return rows


def inserted_lesions(method: Method, scans: Sequence[RealScan]) -> list[Row]:
    """The lesions that `qualify patients` inserts, in the scans' own noise, beside a Gaussian that leaves as much."""
    changes, rng = [], np.random.default_rng(0)
    for voxels, spacing, _ in scans:
        places = plain_tissue(voxels, spacing)
        scan, lesions = insert_lesions(voxels, spacing, rng, _LESIONS, LesionKind(), places)
        image, numbers = _denoised(scan, spacing, method), np.unique(lesions[lesions > 0])
        raw, *others = (ndimage.mean(each, lesions, numbers) for each in (scan, image, as_smooth(scan, image, spacing)))
        changes.append(100 * (others / raw - 1))
    ours, filtered = np.concatenate(changes, axis=1).mean(axis=1).tolist()
    return [
        Row("SUVmean of lesions inserted into those scans: change", ours, "%", -8, 8),
        Row("The same under a Gaussian that leaves the same noise", filtered, "%"),
        Row("How much closer the model is", abs(filtered) - abs(ours), " points", least=0),
    ]


def _denoised(voxels: Volume, spacing: Spacing, method: Method) -> Volume:
    return Candidate.of(method)(voxels, spacing)[0]


def as_smooth(scan: Volume, image: Volume, spacing: Spacing) -> Volume:
    """The scan under the Gaussian filter that leaves as much noise as `image` has."""
    affine = axial_affine(spacing)
    wanted = relative_noise(image, affine)
    best = optimize.minimize_scalar(
        lambda mm: abs(relative_noise(blur(scan, spacing, mm), affine) - wanted), bounds=(0, 25), options={"xatol": 0.1}
    )
    return blur(scan, spacing, best.x)


def planted_foci(method: Method, scans: Sequence[RealScan]) -> list[Row]:
    """Foci of 10 mm go into plain tissue. Their height is set in standard deviations of a matched filter nearby."""
    scores: dict[tuple[str, float], list[float]] = {}
    uptakes, rng = [], np.random.default_rng(0)
    for voxels, spacing, _ in scans:
        plain, noise = _plain_tissue(voxels, spacing)
        smooth = _denoised(voxels, spacing, method)
        for _ in range(_ROUNDS if plain.any() else 0):
            sites = _sites(rng, plain, spacing)
            points = np.zeros(voxels.shape, np.float32)
            points[sites] = noise[sites]
            unit = blur(points, spacing, _FOCUS_MM)
            unit *= np.median(noise[sites] / _response(unit, spacing)[sites])
            images = {0.0: (voxels, smooth)} | {
                sd: (voxels + sd * unit, _denoised(voxels + sd * unit, spacing, method))
                for sd in (_FAINT_SD, _CLEAR_SD)
            }
            for sd in (0.0, _FAINT_SD):
                for name, image in zip(("raw", "denoised"), images[sd], strict=True):
                    scores.setdefault((name, sd), []).extend(_response(image, spacing)[sites] / noise[sites])
            for centre in zip(*sites, strict=True):
                core = spot(voxels.shape, spacing, centre, _FOCUS_MM) > 0.5
                uptakes.append(images[_CLEAR_SD][1][core].mean() / images[_CLEAR_SD][0][core].mean())
    raw, ours = (roc_area(scores[name, _FAINT_SD], scores[name, 0.0]) for name in ("raw", "denoised"))
    return [
        Row(f"{len(uptakes)} foci planted in real scans at 2.5 SD: ROC area without denoising", raw),
        Row("How much denoising lowers it", raw - ours, most=0.04),
        Row("Their uptake at 9 SD, against the raw scan's", 100 * float(np.mean(uptakes)), "%", least=93),
    ]


def _response(image: Volume, spacing: Spacing) -> Volume:
    return blur(image, spacing, _FOCUS_MM) - blur(image, spacing, _SURROUND_MM)


def _plain_tissue(voxels: Volume, spacing: Spacing) -> tuple[NDArray[np.bool_], Volume]:
    """Where the uptake is even, and the standard deviation of the response there, which grows with its root."""
    level, reach = blur(voxels, spacing, 20.0), [2 * round(10 / size) + 1 for size in spacing]
    lowest = ndimage.minimum_filter(level, reach, mode="constant")
    plain = (ndimage.maximum_filter(level, reach) < 1.5 * lowest) & (lowest > 0.4 * tissue_level(level))
    root = np.sqrt(np.maximum(level, 1e-9))
    spread = (
        stats.median_abs_deviation((_response(voxels, spacing) / root)[plain], scale="normal") if plain.any() else 0
    )
    return plain, np.float32(spread) * root


def _sites(rng: np.random.Generator, allowed: NDArray[np.bool_], spacing: Spacing) -> tuple[NDArray[np.intp], ...]:
    chosen: list[NDArray[np.intp]] = []
    for place in rng.choice(np.argwhere(allowed), 5 * _MOST_SITES):
        if len(chosen) < _MOST_SITES and all(np.linalg.norm((place - at) * spacing) > _APART_MM for at in chosen):
            chosen.append(place)
    return tuple(np.transpose(chosen))
