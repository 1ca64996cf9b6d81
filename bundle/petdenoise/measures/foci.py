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

from petdenoise.measures.blocks import neighbours
from petdenoise.measures.noise import LocalNoise
from petdenoise.measures.roi import Mask, sphere_diameter_mm
from petdenoise.measures.tissue import observer_tissue_level
from petdenoise.scans.geometry.coordinates import Position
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
# In tissue levels: the dimmest peak that is looked at, and the least background that a height is divided by.
_DIMMEST_PEAK, _LEAST_BACKGROUND = 0.3, 0.5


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

    Attributes:
        image: Smoothed, in tissue levels, at every `stride`-th voxel; its voxels are `spacing` apart.
        tissue: The tissue level, in the image's units.
    """

    def __init__(
        self,
        voxels: Volume,
        spacing: Spacing,
        reference: "Observation | None" = None,
        smoothing_mm: float = SMOOTHING_MM,
    ) -> None:
        # After smoothing, samples a third of the filter's width apart lose nothing.
        self.stride = np.maximum(1, smoothing_mm / 2.9 // np.asarray(spacing)).astype(int)
        self.spacing = np.asarray(spacing) * self.stride
        image = blur(voxels, spacing, smoothing_mm)[tuple(slice(None, None, step) for step in self.stride)]
        self.tissue: float = (_level_like(reference, image) if reference else observer_tissue_level(image)) or 1.0
        self._padded = np.pad(np.ascontiguousarray(image / np.float32(self.tissue)), 1, constant_values=-np.inf)
        self.image = self._padded[1:-1, 1:-1, 1:-1]
        self._measured: dict[int, Focus] = {}
        self._noise: LocalNoise = reference._noise if reference else LocalNoise(self.image, self.image, self.spacing)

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
        noise, found = LocalNoise(self.image - other.image, self.image, self.spacing), []
        for index in sorted(distinct, key=lambda index: -gains[index]):
            peak, score = peaks[index], float(_score(gains[index], levels[index]))
            if score >= CHANGE[1] * self._noise.near(peak) and score >= GRADES["suspicious"][1] * noise.near(peak):
                found.append(self._focus(index))
        return found

    def rise(self, focus: Focus) -> float:
        """How far this image rises at the place of any image's focus, over a shell around it, in tissue levels."""
        radius = max(SHELL_RADII_MM[0], focus.diameter_mm)
        points = focus.position / self.stride + np.vstack([(0, 0, 0), _DIRECTIONS]) * radius / self.spacing
        centre, *shell = ndimage.map_coordinates(self.image, points.T, order=1, mode="nearest")
        return float(centre - np.median(shell))

    @cached_property
    def _candidates(self) -> tuple[NDArray[np.int_], Volume, Volume]:
        """The index, value and surround of each local maximum that rises above its surround."""
        image = self.image
        summits, _ = ndimage.label((image == neighbours(np.maximum, image)) & (image > _DIMMEST_PEAK))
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
        noise, distinct = np.full(len(peaks), np.inf), contrasts >= GRADES["suspicious"][0] / 2
        noise[distinct] = [self._noise.near(peak) for peak in peaks[distinct]]
        return scores, contrasts, scores / noise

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
            snr=score / self._noise.near(peak),
            volume_ml=int(core.sum()) * voxel_ml,
        )


def _level_like(reference: Observation, image: Volume) -> float:
    """An image's value where the reference holds one tissue level. Losing or gaining a mass does not move it."""
    expected, found = reference.image[::2, ::2, ::2], image[::2, ::2, ::2]
    body = expected > 0.25
    ratios = found[body] / expected[body]
    level = float(np.median(ratios)) if ratios.size else 0.0
    return level if level > 0 else observer_tissue_level(image)


def _score(height: ArrayLike, background: ArrayLike) -> NDArray[np.floating]:
    return np.divide(height, np.sqrt(np.maximum(background, _LEAST_BACKGROUND)))


def _contrast(height: ArrayLike, background: ArrayLike) -> NDArray[np.floating]:
    return np.divide(height, np.maximum(background, _LEAST_BACKGROUND))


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
