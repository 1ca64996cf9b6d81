"""The model observer: a fixed rule that finds hot foci and grades them.

It has no trained part and knows nothing of how an image was made. It smooths the image as the eye
does, and measures how far each peak rises above what surrounds it. docs/evaluation.md gives the rule.
"""

import heapq
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from petdenoise.denoising.noise_map import NoiseMap
from petdenoise.denoising.preprocess import Source
from petdenoise.measures.blocks import neighbours
from petdenoise.measures.body import tissue_level
from petdenoise.measures.noise import noise_by_slice
from petdenoise.measures.roi import Mask, sphere_diameter_mm
from petdenoise.scans.geometry.orientation import Position, axial_affine
from petdenoise.scans.geometry.smoothing import blur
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

    Attributes:
        image: Smoothed, in tissue levels, at every `stride`-th voxel; its voxels are `spacing` apart.
        tissue: The tissue level, in the image's units.
        noise: At each voxel of `image`, the reference's standard deviation over the square root of its level.
        over_map: Without a reference, that over the noise map's in each slice.
    """

    def __init__(
        self,
        voxels: Volume,
        spacing: Spacing,
        reference: "Observation | None" = None,
        smoothing_mm: float = SMOOTHING_MM,
        noise_map: NoiseMap | None = None,
    ) -> None:
        # After smoothing, samples a third of the filter's width apart lose nothing.
        self.stride = np.maximum(1, smoothing_mm / 2.9 // np.asarray(spacing)).astype(int)
        self.spacing = np.asarray(spacing) * self.stride
        image = blur(voxels, spacing, smoothing_mm)[tuple(slice(None, None, step) for step in self.stride)]
        self.tissue: float = (reference and _level_like(reference, image)) or tissue_level(image[::2, ::2, ::2]) or 1.0
        self._padded = np.pad(np.ascontiguousarray(image / np.float32(self.tissue)), 1, constant_values=-np.inf)
        self.image = self._padded[1:-1, 1:-1, 1:-1]
        self._measured: dict[int, Focus] = {}
        self.noise: Volume = (
            reference.noise if reference else self._mapped(noise_map or map_noise(voxels, spacing), smoothing_mm)
        )

    @cached_property
    def sd(self) -> Volume:
        """The standard deviation that the reference's noise has at this image's levels."""
        return np.asarray(self.noise * np.sqrt(np.maximum(self.image, LEAST_BACKGROUND)))

    def noise_in(self, image: Volume) -> Volume:
        """For each slice, the noise of an image on the same grid, such as a difference, as a multiple of `sd`."""
        return noise_by_slice(image, self.sd, self.image > DIMMEST, tuple(self.spacing))

    def _mapped(self, noise_map: NoiseMap | None, width_mm: float) -> Volume:
        level = np.maximum(self.image, LEAST_BACKGROUND)
        sd = noise_map.sd(width_mm, level * self.tissue, factors=self.stride) / self.tissue if noise_map else 0 * level
        np.maximum(sd, _LEAST_NOISE, out=sd)
        # Where a crop cuts through tissue, the filter has fewer voxels to average.
        for axis in (1, 2):
            weights = blur(np.eye(sd.shape[axis], dtype=np.float32), self.spacing[axis], (width_mm, 0))
            gains = np.linalg.norm(weights, axis=1)
            sd *= (gains / gains.min()).reshape(-1, *[1] * (2 - axis))
        # The map reads too low in a scan's last slices, and in a denoised scan. There the slice itself shows more.
        self.over_map = np.maximum(noise_by_slice(self.image, sd, self.image > DIMMEST, tuple(self.spacing)), 1)
        return np.asarray(sd * self.over_map / np.sqrt(level))

    def foci(
        self, strongest: int = 100, by: Literal["score", "snr"] = "score", within: Mask | None = None
    ) -> list[Focus]:
        """Every graded focus and the `strongest` peaks, by falling score or signal-to-noise ratio.

        Args:
            within: Search only these of the image's voxels.
        """
        scores, contrasts, ratios = self._ceilings
        searched = True if within is None else within[tuple((self._candidates[0] * self.stride).T)]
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
        ratios = gains / other.sd
        parts, _ = ndimage.label((ratios >= snr) & (self.image > DIMMEST))
        found = []
        for label, box in enumerate(ndimage.find_objects(parts), start=1):
            inside = parts[box] == label
            peak = np.add(ndimage.maximum_position(gains[box], inside), [side.start for side in box])
            height, level = float(gains[*peak]), other.image[*peak]
            sizes = {"score": float(_score(height, level)), "contrast": float(_contrast(height, level))}
            volume_ml, position = float(inside.sum() * self.spacing.prod()) / 1000, tuple((peak * self.stride).tolist())
            found.append(
                Focus(position=position, height=height, snr=float(ratios[*peak]), volume_ml=volume_ml, **sizes)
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
        return tuple(np.minimum(np.rint(focus.position / self.stride), np.subtract(self.image.shape, 1)).astype(int))

    def _about(self, focus: Focus) -> Volume:
        points = focus.position / self.stride + np.vstack([(0, 0, 0), _DIRECTIONS]) * focus.shell_mm / self.spacing
        return np.asarray(ndimage.map_coordinates(self.image, points.T, order=1, mode="nearest"))

    @cached_property
    def _candidates(self) -> tuple[NDArray[np.int_], Volume, Volume]:
        """The index, value and surround of each local maximum that rises above its surround."""
        image = self.image
        summits, _ = ndimage.label((image == neighbours(np.maximum, image)) & (image > DIMMEST))
        places = np.flatnonzero(summits)
        _, first = np.unique(summits.ravel()[places], return_index=True)
        peaks = np.column_stack(np.unravel_index(places[first], image.shape))
        tops, surrounds = image[tuple(peaks.T)], np.full(len(peaks), np.inf, np.float32)
        values = image.ravel()
        for radius in SHELL_RADII_MM:
            offsets = np.rint(_DIRECTIONS * radius / self.spacing).astype(int)
            shell = np.stack(
                [values[np.ravel_multi_index(tuple(peaks.T + step[:, None]), image.shape, "clip")] for step in offsets],
                axis=1,
            )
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
        z, y, x = map(float, (centre - 1) * self.stride)
        score = float(_score(height, top - height))
        return Focus(
            position=(z, y, x),
            height=height,
            score=score,
            contrast=float(_contrast(height, top - height)),
            snr=score / float(self.noise[*peak]),
            volume_ml=int(core.sum()) * voxel_ml,
        )


def _level_like(reference: Observation, image: Volume) -> float:
    """An image's value where the reference holds one tissue level. Losing or gaining a mass does not move it."""
    expected, found = reference.image[::2, ::2, ::2], image[::2, ::2, ::2]
    body = expected > DIMMEST
    ratios = found[body] / expected[body]
    return max(float(np.median(ratios)), 0.0) if ratios.size else 0.0


def map_noise(voxels: Volume, spacing: Spacing) -> NoiseMap | None:
    """The noise map of a volume in axial order; None if it is empty."""
    source = Source.of(np.asarray(voxels, np.float32), axial_affine(spacing))
    return source.noise if source else None


def _score(height: ArrayLike, background: ArrayLike) -> NDArray[np.floating]:
    return np.divide(height, np.sqrt(np.maximum(background, LEAST_BACKGROUND)))


def _contrast(height: ArrayLike, background: ArrayLike) -> NDArray[np.floating]:
    return np.divide(height, np.maximum(background, LEAST_BACKGROUND))


def _flood(padded: Volume, peak: int, floor: float, most: int) -> tuple[NDArray[np.int_], float]:
    """Grow a region from a peak, highest neighbour first; return its flat indices and the level reached.

    Growth ends at the floor, at a higher peak, or at `most` voxels.
    """
    values = padded.ravel().data
    steps = [sign * stride // padded.itemsize for stride in padded.strides for sign in (1, -1)]
    summit = (-values[peak], peak)
    frontier, seen, level = [summit], {peak}, values[peak]
    region: list[int] = []
    # Most of the observer's time is spent in this loop, so its calls are looked up once.
    pop, push, see, take = heapq.heappop, heapq.heappush, seen.add, region.append
    for _ in range(most + 1):
        depth, index = entry = pop(frontier)
        if entry < summit:
            break
        if -depth < level and (level := -depth) < floor:
            break
        take(index)
        for step in steps:
            if (neighbour := index + step) not in seen:
                see(neighbour)
                push(frontier, (-values[neighbour], neighbour))
    return np.array(region), max(level, floor)


def _even_directions(count: int) -> NDArray[np.float64]:
    """Unit vectors along a Fibonacci spiral."""
    height = 1 - (2 * np.arange(count) + 1) / count
    angle, radius = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - height**2)
    return np.column_stack([height, radius * np.cos(angle), radius * np.sin(angle)])


_DIRECTIONS = _even_directions(48)
