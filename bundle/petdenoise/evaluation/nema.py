"""The NEMA NU 2 image-quality phantom: sphere recovery and background variability. Volumes are in axial order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize
from scipy.spatial.distance import cdist

from petdenoise.errors import InputError
from petdenoise.evidence.observer import Focus, find_foci
from petdenoise.measures.roi import Mask, ball, ball_mean, ball_outline
from petdenoise.measures.uptake import UptakeMeter
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation.nema import DIAMETERS_MM, LUNG_DIAMETER_MM, RING_RADIUS_MM

Points = NDArray[np.float64]

BACKGROUND_REGIONS = 12
BACKGROUND_SLICES_MM = (-20, -10, 0, 10, 20)
_TOLERANCE_MM = 6.0
# A sphere under this share of the background holds no activity. Blur leaves a cold one of 13 mm at about half.
_COLD_BELOW = 0.7
# Bounds on the share of its true contrast that a scanner shows: in NEMA's disc, where edge overshoot adds a little,
# and in the peak of a sphere of 22 mm or more, which keeps over 0.6 at a resolution of 12 mm.
_MOST_IN_DISC, _LEAST_IN_PEAK = 1.15, 0.6


@dataclass(frozen=True)
class Layout:
    """Where the regions lie, as fractional (slice, row, column). Find it in one image, and measure all with it.

    Attributes:
        spheres: Six centres, from the smallest sphere to the largest.
        background: Centres of the background discs, twelve on each of five slices.
        cold: For each sphere, whether it was filled without activity.
    """

    spheres: Points
    background: Points
    cold: tuple[bool, ...]


@dataclass(frozen=True, kw_only=True)
class Sphere:
    """One sphere in one image, in the image's units.

    Attributes:
        mean: Over the sphere's true volume. `max` and `peak` are taken there too.
        disc_mean: Over NEMA's disc, in the slice through the centre.
        background: The mean of the background discs of the same diameter.
        variability: NEMA's background variability: those discs' standard deviation over their mean.
    """

    diameter_mm: int
    cold: bool
    mean: float
    max: float
    peak: float
    disc_mean: float
    background: float
    variability: float

    def contrast_recovery(self, ratio: float) -> float:
        """NEMA's measured share of the true contrast, given the filling ratio of the hot spheres to the background."""
        return self.contrast / (-1 if self.cold else ratio - 1)

    @property
    def contrast(self) -> float:
        return self.disc_mean / self.background - 1

    def share_of(self, reference: "Sphere") -> float:
        """What is kept of the same sphere in another image: of its mean or, if it is cold, of its contrast."""
        return self.contrast / reference.contrast if self.cold else self.mean / reference.mean


@dataclass(frozen=True)
class Quality:
    """The spheres from small to large, and the background's mean and voxel noise (standard deviation over mean)."""

    spheres: list[Sphere]
    background: float
    noise: float


def find_phantom(voxels: Volume, spacing: Spacing, foci: Sequence[Focus] | None = None) -> Layout | None:
    """The layout, if at least four spheres show on the phantom's ring, in a uniform background. Three must be hot.

    Args:
        foci: The image's graded foci, if they have been found already.
    """
    foci = find_foci(voxels, spacing, strongest=0) if foci is None else foci
    foci = sorted(foci, key=lambda focus: -focus.height * focus.volume_ml)
    ring, hot = _fit_ring(np.reshape([focus.position for focus in foci[:12]], (-1, 3)) * spacing)
    if ring is None:
        return None
    centres = ring / spacing
    level = round(centres[:, 0].mean())
    plane = blur(voxels[max(0, level - 2) : level + 3], spacing, 8.0).mean(axis=0)
    between = (centres + np.roll(centres, 1, axis=0))[:, 1:] / 2
    water = float(np.median(ndimage.map_coordinates(plane, between.T, order=1)))
    if water <= 0:
        return None
    cold = np.array([ball_mean(voxels, centre, 13.0, spacing) < _COLD_BELOW * water for centre in centres])
    if hot + cold.sum() < 4:
        return None
    order = _by_size(np.array([ball_mean(voxels, centre, 40.0, spacing) / water - 1 for centre in centres]), cold)
    sized = zip(centres[order], DIAMETERS_MM, strict=True)
    spheres = np.array([_centre(voxels, spacing, *pair, water) for pair in sized])
    discs = _background_discs(plane > water / 2, spheres[:, 1:], spacing[1:])
    if discs is None or np.std(values := ndimage.map_coordinates(plane, discs.T, order=1)) > 0.2 * np.mean(values):
        return None
    levels = np.unique(np.clip(level + np.rint(np.divide(BACKGROUND_SLICES_MM, spacing[0])), 0, len(voxels) - 1))
    return Layout(spheres, np.array([(index, *disc) for index in levels for disc in discs]), (*cold[order].tolist(),))


def measure_phantom(voxels: Volume, spacing: Spacing, layout: Layout) -> Quality:
    def disc_mean(centre: Points, diameter_mm: float) -> float:
        return ball_mean(voxels[round(centre[0])], centre[1:], diameter_mm, spacing[1:])

    spheres = []
    for centre, diameter, cold in zip(layout.spheres, DIAMETERS_MM, layout.cold, strict=True):
        uptake = UptakeMeter(*ball_outline(centre, diameter, spacing, voxels.shape), spacing, voxels.shape)(voxels)
        discs = [disc_mean(disc, diameter) for disc in layout.background]
        spheres.append(
            Sphere(
                diameter_mm=diameter,
                cold=cold,
                mean=uptake.mean,
                max=uptake.max,
                peak=uptake.peak,
                disc_mean=disc_mean(centre, diameter),
                background=float(np.mean(discs)),
                variability=float(np.std(discs, ddof=1) / np.mean(discs)),
            )
        )
    values = voxels[background_mask(layout, spacing, voxels.shape)].astype(float)
    return Quality(spheres, float(values.mean()), float(values.std() / values.mean()))


def background_mask(layout: Layout, spacing: Spacing, shape: tuple[int, ...]) -> Mask:
    """The voxels of the largest background discs."""
    water = np.zeros(shape, bool)
    for disc in layout.background:
        box, shares = ball(disc[1:], DIAMETERS_MM[-1], spacing[1:], shape[1:])
        water[round(disc[0])][box] |= shares >= 0.5
    return water


def require_ratio(subject: object, quality: Quality, ratio: float, option: str = "--nema-ratio") -> None:
    """Refuse a filling ratio that the largest hot sphere could not have been measured from."""
    sphere = [each for each in quality.spheres if not each.cold][-1]
    in_peak = (sphere.peak / sphere.background - 1) / (ratio - 1)
    if sphere.contrast_recovery(ratio) > _MOST_IN_DISC or in_peak < _LEAST_IN_PEAK:
        cause = (
            f"does not fit {option} {ratio:g}: its {sphere.diameter_mm} mm sphere measures "
            f"{sphere.contrast + 1:.1f}:1, which would be a contrast recovery of {sphere.contrast_recovery(ratio):.0%}"
        )
        raise InputError(subject, cause, "Check the ratio against the filling record")


def _by_size(excess: Points, cold: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The order of the spheres, from their excess over the water in a ball of 40 mm.

    Among the hot and among the cold, the excess grows with the size. A cold sphere's tells its volume, as its
    filling is known. The hot ones take the sizes that are left.
    """
    blurred_shares = 0.9 * (np.array(DIAMETERS_MM) / 40) ** 3
    _, cold_sizes = optimize.linear_sum_assignment(np.subtract.outer(-excess[cold], blurred_shares) ** 2)
    order = np.empty(len(excess), np.intp)
    order[cold_sizes] = np.flatnonzero(cold)
    order[np.setdiff1d(range(len(excess)), cold_sizes)] = np.flatnonzero(~cold)[np.argsort(excess[~cold])]
    return order


def _fit_ring(foci_mm: Points) -> tuple[Points | None, int]:
    """The six places of the transaxial hexagon that holds most foci, with a focus where there is one; and how many."""
    angles = np.arange(6) * np.pi / 3
    best, most = None, 2
    for first, second in permutations(foci_mm, 2):
        side = complex(*(second - first)[1:])
        if abs(abs(side) - RING_RADIUS_MM) > _TOLERANCE_MM:
            continue
        # A hexagon's side equals its radius, so two neighbours and the centre form an equilateral triangle.
        spoke = RING_RADIUS_MM * side / abs(side) * np.exp(1j * np.pi / 3)
        places = complex(*first[1:]) + spoke - spoke * np.exp(1j * angles)
        ring = np.column_stack([np.full(6, (first[0] + second[0]) / 2), places.real, places.imag])
        distances = cdist(ring, foci_mm)
        held = distances.min(axis=1) <= 1.5 * _TOLERANCE_MM
        if held.sum() > most:
            best, most = np.where(held[:, None], foci_mm[distances.argmin(axis=1)], ring), held.sum()
    return best, most


def _centre(voxels: Volume, spacing: Spacing, guess: Points, diameter_mm: float, water: float) -> Points:
    """The position near a guess where a sphere of this size differs most from the water."""
    step = np.divide(_TOLERANCE_MM / 2, spacing)
    return optimize.minimize(
        lambda centre: -abs(ball_mean(voxels, centre, diameter_mm, spacing) / water - 1),
        guess,
        method="Nelder-Mead",
        bounds=optimize.Bounds(guess - step, guess + step),
        options={"initial_simplex": guess + np.vstack([np.zeros(3), np.diag(step / 3)]), "xatol": 0.05},
    ).x


def _background_discs(active: NDArray[np.bool_], spheres: Points, spacing: tuple[float, ...]) -> Points | None:
    """Twelve spread-out centres for 37 mm discs that keep 15 mm from the wall, the spheres and the lung insert."""
    grid = np.argwhere(np.ones_like(active))
    things = np.vstack([spheres, spheres.mean(axis=0)])
    to_things = (cdist(grid * spacing, things * spacing) - np.divide([*DIAMETERS_MM, LUNG_DIAMETER_MM], 2)).min(axis=1)
    to_wall = ndimage.distance_transform_edt(np.pad(ndimage.binary_fill_holes(active), 1), sampling=spacing)
    room = np.minimum(to_things, to_wall[1:-1, 1:-1].ravel())
    free = grid[room >= DIAMETERS_MM[-1] / 2 + 15]
    if len(free) < BACKGROUND_REGIONS:
        return None
    chosen = grid[[room.argmax()]]
    while len(chosen) < BACKGROUND_REGIONS:
        chosen = np.vstack([chosen, free[cdist(free * spacing, chosen * spacing).min(axis=1).argmax()]])
    return chosen.astype(float)
