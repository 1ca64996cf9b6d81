"""The short list: the places where the denoised image could change a reading.

A focus is listed if one image shows it beyond doubt and the other does not bear it out. A region is listed if the
result holds less of its texture than noise explains. Both need the two images and nothing of the model.
docs/evidence.md gives the rule, and docs/validation.md its rate of false listings.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from petdenoise.denoising.noise_map import Band, NoiseMap
from petdenoise.denoising.preprocess import map_noise
from petdenoise.evidence.observer import DIMMEST, SMOOTHING_MM, Focus, Observation
from petdenoise.measures.blocks import block_sum, smoothed, voxels_across
from petdenoise.measures.noise import BEYOND_DOUBT
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.threads import in_threads

Verdict = Literal["weakened", "texture lost", "weak support"]

BORNE_OUT = 0.7
"""One image bears out what the other shows if it has this share of it."""

# The matched filters for small and for larger foci. The first hardly notices if samples are this far apart.
_FILTERS_MM, _SAMPLE_MM = (SMOOTHING_MM, 11.0), 4.2
# What catches the eye: a rise of this share, which is this many times the spread on the shell around it.
_VISIBLE, _OVER_SHELL = 0.2, 3.5
# Texture is what a filter of the first width removes. It is pooled over 3 × 3 × 3 blocks of the second.
_TEXTURE_MM, _BLOCK_MM = 20.0, 15.0
# Noise explains a loss of one variance. The map's error and chance can double that, but seldom in so many blocks.
_TEXTURE_LOSS, _FEWEST_BLOCKS = 2.0, 4
# Within this distance of a scan's ends, the noise rises more steeply than the map can follow.
_END_MM = 10.0


@dataclass(frozen=True)
class Listed:
    """One place on the list.

    Attributes:
        voxel: Its (slice, row, column).
        radius_mm: That of the shell which it was measured against.
        support: Its rise in the raw image, or a region's texture there, in standard deviations of the noise.
        kept: The same after denoising, as a share of that in the raw image. Infinite if the raw image has none.
        change: How far denoising made it stand out or fade, in standard deviations. It orders the list.
        blocks: The parts of a region.
    """

    verdict: Verdict
    voxel: tuple[int, ...]
    radius_mm: float
    support: float
    kept: float
    change: float
    blocks: tuple[Box, ...] = ()


class Weighed(NamedTuple):
    """A focus of either image, with `support` and `kept` as in `Listed`."""

    focus: Focus
    support: float
    kept: float

    @property
    def well_supported(self) -> bool:
        return self.support >= BEYOND_DOUBT


class Comparison:
    """A raw volume and its result, in axial order, as the model observer sees them.

    Args:
        noise_map: That of `raw`, if it is at hand.

    Attributes:
        views: For each filter, the raw image and the result.
    """

    def __init__(self, raw: Volume, denoised: Volume, spacing: Spacing, noise_map: NoiseMap | None = None) -> None:
        self.raw, self.denoised, self.spacing = raw, denoised, spacing
        self.noise_map = noise_map or map_noise(raw, axial_affine(spacing))

        def views(width_mm: float) -> tuple[Observation, Observation]:
            seen = Observation(raw, spacing, None, width_mm, self.noise_map, _SAMPLE_MM)
            return seen, Observation(denoised, spacing, seen, width_mm, sample_mm=_SAMPLE_MM)

        self.views = in_threads(views, _FILTERS_MM)

    def noise_at(self, band: Band | float, level: float, voxel: tuple[int, ...]) -> float:
        """The raw image's standard deviation for an uptake at one of its voxels."""
        return self.noise_map.sd_at(band, level, voxel).item() * self.at_ends[voxel[0]] if self.noise_map else 0.0

    @cached_property
    def at_ends(self) -> Volume:
        """For each slice, the noise over the map's. Away from the ends, what exceeds the map is anatomy."""
        raw = self.views[0][0]
        ratios, count = raw.over_map.ravel(), math.ceil(_END_MM / raw.spacing[0])
        ratios = np.maximum(ratios / np.median(ratios), 1)
        ratios[count:-count] = 1
        return ratios.repeat(raw.stride[0])

    def listed(self) -> list[Listed]:
        """The weakened foci, the regions, and the foci with weak support. Each kind is by falling change."""
        faded, added = (sorted(each, key=lambda one: -one.change) for each in (self._weakened(), self._unsupported()))
        foci = _apart([*faded, *added], self.spacing)
        lost = [each for each in foci if each.verdict == "weakened"]
        # Where a single focus is the lost texture, it says more than its region does.
        regions = [region for region in self._regions() if sum(_holds(region, each.voxel) for each in lost) != 1]
        return [*lost, *sorted(regions, key=lambda region: -region.change), *foci[len(lost) :]]

    def weigh(self, focus: Focus) -> Weighed:
        """A focus of one of the `views`, under the filter that gives it the most support."""
        return max((_weigh(focus, *pair) for pair in self.views), key=lambda each: each.support)

    def _weakened(self) -> Iterator[Listed]:
        """The raw image shows it beyond doubt, and the result has lost much of it."""
        for raw, result in self.views:
            # Only for speed: such a focus has lost 1.8 standard deviations of its rise.
            lost = raw.image - result.image * np.float32(result.tissue / raw.tissue) > raw.sd
            for each in (_weigh(focus, raw, result) for focus in raw.standing_out(_VISIBLE, BEYOND_DOUBT, lost)):
                if each.well_supported and each.kept < BORNE_OUT:
                    yield self._listed("weakened", each, each.support * (1 - each.kept))

    def _unsupported(self) -> Iterator[Listed]:
        """The result shows it clearly over the noise that is left, and the raw image has less height or proof."""
        raw, result = self.views[0]
        left = result.noise_in(result.image).ravel()
        quieter = result.noise_in(raw.image).ravel() / left
        for each in map(self.weigh, result.standing_out(_VISIBLE, BEYOND_DOUBT * left)):
            focus, plane = each.focus, result.index(each.focus)[0]
            is_plain = focus.height > _OVER_SHELL * result.spread(focus)
            is_clearer = is_plain and BORNE_OUT * each.kept * quieter[plane] > 1
            if BORNE_OUT * each.kept > 1 or (is_clearer and not each.well_supported):
                yield self._listed("weak support", each, focus.snr / left[plane] - each.support)
        # On the flank of a hot organ an added focus is no peak of the result, but it is one of the difference.
        for raw, result in self.views:
            for focus in result.bulges(raw, BEYOND_DOUBT):
                each = _weigh(focus, raw, result)
                yield self._listed("weak support", each, focus.snr)

    def _listed(self, verdict: Verdict, weighed: Weighed, change: float) -> Listed:
        focus, support, kept = weighed
        return Listed(verdict, focus.voxel, focus.shell_mm, support, kept, float(change))

    def _regions(self) -> Iterator[Listed]:
        """In each block, the raw image's texture less its noise is what the result should hold."""
        edges, before, after, is_body = self._textures()
        is_lost = is_body & (before - after > _TEXTURE_LOSS) & (after < BORNE_OUT**2 * (before - 1))
        regions, count = ndimage.label(is_lost, np.ones((3, 3, 3)))
        for region in (regions == label for label in range(1, count + 1)):
            if len(blocks := np.argwhere(region)) >= _FEWEST_BLOCKS:
                worst = blocks[(before - after)[region].argmax()]
                voxel = tuple(np.minimum(worst * edges + edges // 2, np.subtract(self.raw.shape, 1)).tolist())
                support, left = float((before[region] - 1).mean()) ** 0.5, float(after[region].mean()) ** 0.5
                boxes = tuple(tuple(map(slice, (at * edges).tolist(), ((at + 1) * edges).tolist())) for at in blocks)
                yield Listed("texture lost", voxel, 1.5 * _BLOCK_MM, support, left / support, support - left, boxes)

    def _textures(self) -> tuple[np.ndarray, Volume, Volume, np.ndarray]:
        """The blocks' edges in the scan's voxels; each image's variance over the noise's; and the body's blocks."""
        raw, result = self.views[0]
        edges, inside = voxels_across(_BLOCK_MM, tuple(raw.spacing)), (result.image > DIMMEST).astype(np.float32)
        noise = block_sum(np.square(result.sd) * inside, edges) + np.float32(1e-12)

        def variance(view: Observation) -> Volume:
            texture = view.image - smoothed(view.image, tuple(view.spacing), _TEXTURE_MM)
            return block_sum(np.square(texture * np.float32(view.tissue / raw.tissue)) * inside, edges) / noise

        before, after = in_threads(variance, (raw, result))
        return edges * raw.stride, before, after, block_sum(inside, edges) > 2 / 3 * 27


def list_foci(raw: Volume, denoised: Volume, spacing: Spacing) -> list[Listed]:
    return Comparison(raw, denoised, spacing).listed()


def weigh_foci(raw: Volume, denoised: Volume, spacing: Spacing) -> list[Weighed]:
    """Every focus that the observer grades in the result or the raw image, by falling support. Models are judged so."""
    comparison = Comparison(raw, denoised, spacing)
    foci = [focus for view in comparison.views[0] for focus in view.foci(strongest=0)]
    weighed = sorted(map(comparison.weigh, foci), key=lambda each: -each.support)
    are_kept = _are_apart([each.focus.position for each in weighed], (each.focus.shell_mm for each in weighed), spacing)
    return list(compress(weighed, are_kept))


def _weigh(focus: Focus, raw: Observation, result: Observation) -> Weighed:
    before, after = max(raw.rise(focus), 0), max(result.rise(focus), 0) * result.tissue / raw.tissue
    # Counting noise grows with the level. Taking it at the top of the focus allows for noise's long tail.
    return Weighed(focus, before / float(raw.sd[raw.index(focus)]), after / before if before else np.inf)


def _apart(foci: list[Listed], spacing: Spacing) -> list[Listed]:
    return list(compress(foci, _are_apart([each.voxel for each in foci], (each.radius_mm for each in foci), spacing)))


def _are_apart(voxels: ArrayLike, radii_mm: Iterable[float], spacing: Spacing) -> np.ndarray:
    """False for any focus that lies well inside the shell of an earlier one."""
    places, reaches = np.reshape(voxels, (-1, 3)) * spacing, 0.7 * np.fromiter(radii_mm, float)
    is_kept = np.zeros(len(places), bool)
    for index, place in enumerate(places):
        is_kept[index] = (np.linalg.norm(places[is_kept] - place, axis=1) > reaches[is_kept]).all()
    return is_kept


def _holds(region: Listed, voxel: tuple[int, ...]) -> bool:
    return any(all(side.start <= at < side.stop for side, at in zip(box, voxel, strict=True)) for box in region.blocks)
