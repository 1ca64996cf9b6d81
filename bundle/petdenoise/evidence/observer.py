"""The model observer: a fixed rule that finds hot foci and grades them.

It has no trained part and knows nothing of how an image was made. It smooths the image as the eye
does, and measures how far each peak rises above what surrounds it. docs/observer.md gives the rule.
"""

import heapq
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from petdenoise.denoising.noise_map import Band, NoiseMap
from petdenoise.denoising.preprocess import map_noise
from petdenoise.measures.blocks import SLAB, gaussian_weights, smoothed
from petdenoise.measures.body import tissue_level
from petdenoise.measures.noise import noise_by_slice
from petdenoise.measures.roi import Mask, corner_of, sphere_diameter_mm
from petdenoise.scans.geometry.orientation import Position, axial_affine
from petdenoise.scans.scan import Spacing, Volume

Certainty = Literal["definite", "suspicious"]

SMOOTHING_MM = 6.0
SHELL_RADII_MM = (12.0, 18.0, 26.0, 36.0)
LARGEST_ML = 40.0
HEIGHT_PER_VALLEY = 1.25
# The least contrast and signal-to-noise ratio of each grade.
GRADES: dict[Certainty, tuple[float, float]] = {"definite": (0.6, 12.0), "suspicious": (0.3, 7.0)}
# The least contrast and signal-to-noise ratio of a focal change between two images.
CHANGE = (0.5, 4.0)
_FAINTEST_SCORE = 0.02
_LEAST_NOISE = 1e-3
DIMMEST = 0.2
"""In tissue levels. Anything dimmer is air."""
LEAST_BACKGROUND = 0.4
"""In tissue levels. Colder tissue counts as this, so that a few counts in a lung are no high contrast."""


@dataclass(frozen=True, kw_only=True)
class Focus:
    """A peak in an image. No attribute depends on the image's units.

    Attributes:
        position: The centre, as a fractional (slice, row, column).
        height: The rise above the background, in tissue levels.
        score: Height / sqrt(background × tissue level), which ranks foci as counting noise would.
        contrast: Height / background.
        snr: Height / the noise nearby, in the reference if one was given.
        volume_ml: The volume above half the height.
    """

    position: Position
    height: float
    score: float
    contrast: float
    snr: float
    volume_ml: float

    @property
    def certainty(self) -> Certainty | None:
        """The grade; None for a peak that the observer would not report."""
        reached = (name for name, (contrast, snr) in GRADES.items() if self.contrast >= contrast and self.snr >= snr)
        return next(reached, None)

    @property
    def voxel(self) -> tuple[int, ...]:
        return tuple(round(at) for at in self.position)

    @property
    def diameter_mm(self) -> float:
        return sphere_diameter_mm(self.volume_ml)

    @property
    def shell_mm(self) -> float:
        """The radius of the shell that its rise is measured over."""
        return max(SHELL_RADII_MM[0], self.diameter_mm)


def find_foci(voxels: Volume, spacing: Spacing, reference: Volume | None = None, strongest: int = 100) -> list[Focus]:
    """Every graded focus and the strongest peaks, graded or not, by falling score.

    Args:
        voxels: A volume in axial order.
        reference: Grade against this image's noise, so that one threshold holds for every method.
    """
    yardstick = None if reference is None else Observation(reference, spacing)
    return Observation(voxels, spacing, yardstick).foci(strongest)


class Observation:
    """One image as the observer sees it.

    Args:
        reference: The observation whose noise sets the thresholds; by default this one.
        smoothing_mm: The width of the eye's filter. The grades are calibrated for the default.
        noise_map: That of `voxels`, if it is at hand.
        sample_mm: How far apart the samples may be. Up to a third of the filter's width, nothing is lost.

    Attributes:
        image: Smoothed, in tissue levels, at the centres of blocks of `stride` voxels. They are `spacing` apart.
        tissue: The tissue level, in the image's units.
        noise: At each voxel of `image`, the reference's standard deviation over the square root of its level.
    """

    def __init__(
        self,
        voxels: Volume,
        spacing: Spacing,
        reference: "Observation | None" = None,
        smoothing_mm: float = SMOOTHING_MM,
        noise_map: NoiseMap | None = None,
        sample_mm: float = SMOOTHING_MM / 2.9,
    ) -> None:
        self.stride = np.maximum(1, sample_mm // np.asarray(spacing)).astype(int)
        self.spacing, self._shape = np.asarray(spacing) * self.stride, voxels.shape
        self._padded = np.full(-(-np.array(voxels.shape) // self.stride) + 2, -np.inf, np.float32)
        image = smoothed(voxels, spacing, smoothing_mm, self.stride.tolist(), self._padded[1:-1, 1:-1, 1:-1])
        self.tissue: float = (reference and _level_like(reference, image)) or tissue_level(image[::2, ::2, ::2]) or 1.0
        self.image = np.divide(image, np.float32(self.tissue), out=image)
        self._measured: dict[int, Focus] = {}
        self.noise: Volume = (
            reference.noise
            if reference
            else self._own_noise(noise_map or map_noise(voxels, axial_affine(spacing)), smoothing_mm)
        )

    @cached_property
    def sd(self) -> Volume:
        """The standard deviation that the reference's noise has at this image's levels."""
        sd = np.maximum(self.image, LEAST_BACKGROUND)
        return np.multiply(np.sqrt(sd, out=sd), self.noise, out=sd)

    def noise_in(self, image: Volume) -> Volume:
        """For each slice, the noise of an image on the same grid, such as a difference, as a multiple of `sd`."""
        return noise_by_slice(image, self.sd, self.image > DIMMEST, tuple(self.spacing))

    def mapped(self, noise_map: NoiseMap | None, band: Band | float, least: float = 0.0) -> Volume:
        """The map's standard deviation at each voxel of `image`, in the scan's units. No uptake is under `least`."""
        sd = np.zeros(self.image.shape, np.float32)
        if noise_map is None:
            return sd
        for start in range(0, len(sd), SLAB):
            level = np.maximum(self.image[start : start + SLAB], least) * np.float32(self.tissue)
            sd[start : start + SLAB] = noise_map.sd(band, level, (start * self.stride[0], 0, 0), self.stride.tolist())
        return sd

    def _own_noise(self, noise_map: NoiseMap | None, width_mm: float) -> Volume:
        """The map's, but for what it cannot know. It sets `over_map`: for each slice, the noise over the map's."""
        sd = self.mapped(noise_map, width_mm, LEAST_BACKGROUND)
        np.maximum(sd, _LEAST_NOISE * self.tissue, out=sd)
        # Where a crop cuts through tissue, the filter has fewer voxels to average.
        rows, columns = (
            np.linalg.norm(gaussian_weights(length, width_mm * step / size, step), axis=1)
            for length, step, size in zip(self._shape[1:], self.stride[1:], self.spacing[1:], strict=True)
        )
        sd *= np.outer(rows / rows.min(), columns / columns.min()) / np.float32(self.tissue)
        # The map reads too low in a scan's last slices, and in a denoised scan. There the slice itself shows more.
        self.over_map = np.maximum(noise_by_slice(self.image, sd, self.image > DIMMEST, tuple(self.spacing)), 1)
        for plane, level, share in zip(sd, self.image, self.over_map, strict=True):
            plane *= share / np.sqrt(np.maximum(level, LEAST_BACKGROUND))
        return sd

    def position(self, index: ArrayLike) -> Position:
        """Where an index of `image` lies among the scan's voxels."""
        z, y, x = np.minimum(np.add(index, 0.5) * self.stride - 0.5, np.subtract(self._shape, 1)).tolist()
        return z, y, x

    def foci(
        self, strongest: int = 100, by: Literal["score", "snr"] = "score", within: Mask | None = None
    ) -> list[Focus]:
        """Every graded focus and the `strongest` peaks, by falling score or signal-to-noise ratio.

        Args:
            within: Search only these of the image's voxels.
        """
        scores, contrasts, ratios = self._ceilings
        searched = True if within is None else within[*(self._candidates[0] * self.stride).T]
        ceilings, rank = np.where(searched, scores if by == "score" else ratios, 0), attrgetter(by)
        least_contrast, least_snr = GRADES["suspicious"]
        chosen = set(np.flatnonzero(searched & (contrasts >= least_contrast) & (ratios >= least_snr)).tolist())
        best = [_FAINTEST_SCORE] * strongest
        for index in np.argsort(-ceilings, kind="stable").tolist() if strongest else ():
            if ceilings[index] <= best[0]:
                break
            chosen.add(index)
            heapq.heappushpop(best, rank(self._focus(index)))
        found = map(self._focus, sorted(chosen))
        return [
            focus
            for place, focus in enumerate(sorted(found, key=rank, reverse=True))
            if focus.certainty or (place < strongest and focus.score > _FAINTEST_SCORE)
        ]

    def standing_out(self, contrast: float, snr: ArrayLike, among: Mask | None = None) -> list[Focus]:
        """The peaks that reach these limits, `among` some voxels of `image`. `snr` may have one for each slice."""
        _, contrasts, ratios = self._ceilings
        least = np.broadcast_to(snr, len(self.image))[self._candidates[0][:, 0]]
        searched = True if among is None else among[*self._candidates[0].T]
        likely = np.flatnonzero(searched & (contrasts >= contrast) & (ratios >= least)).tolist()
        found = zip(map(self._focus, likely), least[likely], strict=True)
        return [focus for focus, limit in found if focus.contrast >= contrast and focus.snr >= limit]

    def bulges(self, other: "Observation", snr: float) -> list[Focus]:
        """The peaks of what this image has over another, if they reach so many of the other's standard deviations."""
        gains = self.image * np.float32(self.tissue / other.tissue) - other.image
        if not (is_high := (gains >= snr * other.sd) & (self.image > DIMMEST)).any():
            return []
        parts, _ = ndimage.label(is_high)
        found = []
        for label, box in enumerate(ndimage.find_objects(parts), start=1):
            inside = parts[box] == label
            peak = np.add(ndimage.maximum_position(gains[box], inside), corner_of(box))
            height, level = float(gains[*peak]), other.image[*peak]
            sizes = {"score": float(_score(height, level)), "contrast": float(_contrast(height, level))}
            volume_ml, position = float(inside.sum() * self.spacing.prod()) / 1000, self.position(peak)
            found.append(
                Focus(
                    position=position, height=height, snr=height / float(other.sd[*peak]), volume_ml=volume_ml, **sizes
                )
            )
        return found

    def changes(self, other: "Observation") -> list[Focus]:
        """The peaks, graded or not, that this image has over another: largest change first.

        Anatomy can keep a lesion from being graded, as beside the cortex or a kidney. It cancels in the
        difference, so a change counts if it is graded against the noise of that difference.
        """
        peaks, tops, surrounds = self._candidates
        levels = other.image[tuple(peaks.T)]
        gains = np.minimum(tops - levels, tops - surrounds)
        if not (distinct := np.flatnonzero(_contrast(gains, levels) >= CHANGE[0]).tolist()):
            return []
        shares, found = self.noise_in(self.image - other.image).ravel(), []
        for index in sorted(distinct, key=lambda index: -gains[index]):
            snr = float(_score(gains[index], levels[index]) / self.noise[*peaks[index]])
            if snr >= max(CHANGE[1], GRADES["suspicious"][1] * shares[peaks[index, 0]]):
                found.append(self._focus(index))
        return found

    def rise(self, focus: Focus) -> float:
        """How far this image rises at the place of any image's focus, over a shell around it, in tissue levels."""
        centre, *shell = self._about(focus)
        return float(centre - np.median(shell))

    def spread(self, focus: Focus) -> float:
        """The standard deviation on that shell. Among uneven anatomy, a focus does not catch the eye."""
        return float(self._about(focus)[1:].std())

    def index(self, focus: Focus) -> tuple[int, ...]:
        """The voxel of `image` at a focus."""
        return tuple((np.add(focus.position, 0.5) // self.stride).astype(int))

    def _about(self, focus: Focus) -> Volume:
        centre = np.add(focus.position, 0.5) / self.stride - 0.5
        points = centre + np.vstack([(0, 0, 0), _DIRECTIONS]) * focus.shell_mm / self.spacing
        return np.asarray(ndimage.map_coordinates(self.image, points.T, order=1, mode="nearest"))

    @cached_property
    def local_maxima(self) -> NDArray[np.int_]:
        """The indices of those in the body."""
        return local_maxima(self._padded, DIMMEST)

    @cached_property
    def _candidates(self) -> tuple[NDArray[np.int_], Volume, Volume]:
        """The index, value and surround of each local maximum that rises above its surround."""
        image, peaks = self.image, self.local_maxima
        tops, surrounds = image[tuple(peaks.T)], np.full(len(peaks), np.inf, np.float32)
        for radius in SHELL_RADII_MM:
            offsets = np.rint(_DIRECTIONS * radius / self.spacing).astype(int)
            axes = zip(peaks.T, offsets.T, image.shape, strict=True)
            shell = image[*(np.add.outer(at, steps).clip(0, size - 1) for at, steps, size in axes)]
            surrounds = np.minimum(surrounds, np.sort(shell)[:, len(offsets) * 3 // 4])
        rises = _score(tops - surrounds, surrounds) > _FAINTEST_SCORE
        return peaks[rises], tops[rises], surrounds[rises]

    @cached_property
    def _ceilings(self) -> tuple[NDArray[np.floating], ...]:
        """Each candidate's score, contrast and ratio to noise if no valley limits it. Most need no closer look."""
        peaks, tops, surrounds = self._candidates
        scores, contrasts = _score(tops - surrounds, surrounds), _contrast(tops - surrounds, surrounds)
        return scores, contrasts, scores / self.noise[*peaks.T]

    def _focus(self, candidate: int) -> Focus:
        if candidate not in self._measured:
            peaks, _, surrounds = self._candidates
            self._measured[candidate] = self._measure(peaks[candidate], surrounds[candidate])
        return self._measured[candidate]

    def _measure(self, peak: NDArray[np.int_], surround: float) -> Focus:
        """A peak's height is its rise above the surround, limited by the valley that parts it from anything greater."""
        top = float(self.image[tuple(peak)])
        voxel_ml = float(np.prod(self.spacing)) / 1000
        region, valley = _flood(
            self._padded,
            int(np.ravel_multi_index(tuple(peak + 1), self._padded.shape)),
            floor=top - (top - float(surround)) / HEIGHT_PER_VALLEY,
            most=int(LARGEST_ML / voxel_ml),
        )
        height = HEIGHT_PER_VALLEY * (top - valley)
        excess = self._padded.ravel()[region] - np.float32(top - height / 2)
        # What the flood took after it first fell below half height belongs to a neighbour.
        core = np.minimum.accumulate(excess) >= 0
        centre = np.average(np.unravel_index(region[core], self._padded.shape), axis=1, weights=excess[core] + 1e-9)
        score = float(_score(height, top - height))
        return Focus(
            position=self.position(centre - 1),
            height=height,
            score=score,
            contrast=float(_contrast(height, top - height)),
            snr=score / float(self.noise[*peak]),
            volume_ml=int(core.sum()) * voxel_ml,
        )


def local_maxima(padded: Volume, least: float) -> NDArray[np.int_]:
    """The index of each voxel over `least` that no neighbour exceeds. Of equal ones the first counts.

    Args:
        padded: The image, with one more voxel of minus infinity on each side.
    """
    values, strides = padded.ravel(), np.floor_divide(padded.strides, padded.itemsize)
    is_top, steps = values > least, (np.argwhere(np.ones((3, 3, 3))) - 1) @ strides
    # Whole rows are quicker to compare than scattered voxels, until few of those are left.
    for step in strides[1:].tolist():
        is_top[step:] &= values[step:] > values[:-step]
        is_top[:-step] &= values[:-step] >= values[step:]
    places = np.flatnonzero(is_top)
    for step in steps[steps > 0].tolist():
        tops = values[places]
        places = places[(tops > values[places - step]) & (tops >= values[places + step])]
    return np.column_stack(np.unravel_index(places, padded.shape)) - 1


def _level_like(reference: Observation, image: Volume) -> float:
    """An image's value where the reference holds one tissue level. Losing or gaining a mass does not move it."""
    expected, found = reference.image[::2, ::2, ::2], image[::2, ::2, ::2]
    body = expected > DIMMEST
    ratios = found[body] / expected[body]
    return max(float(np.median(ratios)), 0.0) if ratios.size else 0.0


def _score(height: ArrayLike, background: ArrayLike) -> NDArray[np.floating]:
    return np.divide(height, np.sqrt(np.maximum(background, LEAST_BACKGROUND)))


def _contrast(height: ArrayLike, background: ArrayLike) -> NDArray[np.floating]:
    return np.divide(height, np.maximum(background, LEAST_BACKGROUND))


def _flood(padded: Volume, peak: int, floor: float, most: int) -> tuple[NDArray[np.int_], float]:
    """Grow a region from a peak, highest neighbour first; return its flat indices and the level reached.

    Growth ends at the floor, at a higher peak, or at `most` voxels.
    """
    values: Any = padded.ravel().data
    steps = [sign * stride // padded.itemsize for stride in padded.strides for sign in (1, -1)]
    summit = (-values[peak], peak)
    frontier, seen, level = [summit], {peak}, values[peak]
    region: list[int] = []
    # Most of the observer's time is spent in this loop, so its calls are looked up once.
    pop, push, see, take = heapq.heappop, heapq.heappush, seen.add, region.append
    for _ in range(most + 1):
        if not frontier:
            level = floor
            break
        depth, index = entry = pop(frontier)
        if entry < summit:
            break
        if -depth < level:
            level = -depth
        take(index)
        for step in steps:
            if (neighbour := index + step) not in seen:
                see(neighbour)
                if (value := values[neighbour]) >= floor:
                    push(frontier, (-value, neighbour))
    return np.array(region), level


def _even_directions(count: int) -> NDArray[np.float64]:
    """Unit vectors along a Fibonacci spiral."""
    height = 1 - (2 * np.arange(count) + 1) / count
    angle, radius = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - height**2)
    return np.column_stack([height, radius * np.cos(angle), radius * np.sin(angle)])


_DIRECTIONS = _even_directions(48)
