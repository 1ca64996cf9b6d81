"""The short list: the places where the denoised image could change a reading. docs/evidence.md gives the rule.

It needs the two images and nothing of the model. Fine grids are binned first, and only peaks are looked at closely.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from petdenoise.evidence.support import LEAST_LEVEL, SHELL_MM, WELL_SUPPORTED, Rise, Scale, scales_of
from petdenoise.measures.blocks import binned, neighbours
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.threads import in_threads

Verdict = Literal["weak support", "weakened"]

# Voxels are binned up to this size, which the finer filter hardly notices.
_BIN_MM = 4.2
# Binned slices that are made together, so that they stay in the processor's cache.
_SLAB = 2
# The second shell is for foci of more than about 20 mm.
_SHELLS_MM = (SHELL_MM, 2 * SHELL_MM)
# At this distance a small focus has ended, and an oblique vessel still meets one of the shell's directions.
_RIDGE_MM = 10.0
# A peak with less than this share of its height over the second shell is the top of an organ or a large tumour.
_OWN_HEIGHT = 0.65
# In tissue levels: the dimmest peak that is looked at, and the level around a stray count outside the body.
_DIMMEST, _AIR = 0.3, 0.1


class _Visible(NamedTuple):
    """What a faint focus needs to catch the eye in the denoised image.

    Attributes:
        contrast: Its height over the upper quartile of its shell, as a share of that level.
        over_noise: That height in standard deviations of the noise that is left.
        unevenness: The most that the shell's quartiles differ, as a share of the height. Busy anatomy hides a focus.
        over_ridge: The share of the height that is left over two opposite sides. On a vessel or a rib, little is.
        quieter: How many times denoising has lowered the noise around it.
        gain: How many times as high it stands over the noise as in the raw image.
    """

    contrast: float
    over_noise: float
    unevenness: float
    over_ridge: float
    quieter: float
    gain: float


# Set on simulated abdomens and on real full-dose scans, whose fine structure passes any lower limits.
_CLEARLY = _Visible(contrast=0.2, over_noise=5.0, unevenness=0.5, over_ridge=0.65, quieter=2.2, gain=1.2)
# Where foci of that kind crowd, the model is drawing from noise, and fainter ones are suspect too.
_FAINTLY = _Visible(contrast=0.12, over_noise=1.9, unevenness=1.0, over_ridge=0.2, quieter=1.8, gain=1.0)
_CROWD, _CROWD_PER_LITRE = 6, 0.8
# A focus was added, whatever the noise did, if the raw image holds less than this share of its rise.
_HELD, _ADDED_CONTRAST, _BULGE_SD = 0.55, 0.3, 4.5
# A focus was weakened if it keeps less than this share of its rise, and the loss is this many standard deviations.
_KEPT, _LOSS_SD = 0.7, 4.0
# Noise on a rib or a vessel just reaches both limits now and then, so support and loss must also add up to this.
_TOGETHER_SD = 12.5
# From this support up, noise cannot explain a lower maximum, so the hottest voxel must keep its value too.
_INTENSE, _KEPT_MAXIMUM = 25.0, 0.8


@dataclass(frozen=True)
class Listed:
    """One place on the list.

    Attributes:
        voxel: Its (slice, row, column).
        radius_mm: That of the shell which it was measured against.
        support: Its rise in the raw image, in standard deviations of the noise.
        kept: Its rise after denoising, as a share of that in the raw image. Infinite if the raw image has none.
        change: How far denoising made it stand out or fade, in standard deviations. It orders the list.
    """

    verdict: Verdict
    voxel: tuple[int, ...]
    radius_mm: float
    support: float
    kept: float
    change: float


def list_foci(raw: Volume, denoised: Volume, spacing: Spacing) -> list[Listed]:
    """The weakened foci, then those with weak support, each by falling change. The volumes are in axial order."""
    search = _Search(raw, denoised, spacing)
    found = [*search.weakened(), *search.added()]
    clear = _apart(list(search.made_conspicuous(_CLEARLY)), spacing)
    is_crowded = len(clear) >= max(_CROWD, _CROWD_PER_LITRE * search.litres)
    found += search.made_conspicuous(_FAINTLY) if is_crowded else clear
    return _apart(sorted(found, key=lambda each: (each.verdict != "weakened", -each.change)), spacing)


def _apart(foci: list[Listed], spacing: Spacing) -> list[Listed]:
    """Without any focus that lies well inside the shell of an earlier one."""
    places = np.reshape([each.voxel for each in foci], (-1, 3)) * spacing
    reaches, is_kept = 0.7 * np.array([each.radius_mm for each in foci]), np.zeros(len(foci), bool)
    for index, place in enumerate(places):
        is_kept[index] = (np.linalg.norm(places[is_kept] - place, axis=1) > reaches[is_kept]).all()
    return [each for each, kept in zip(foci, is_kept, strict=True) if kept]


def _summits(image: Volume, allowed: NDArray[np.bool_]) -> NDArray[np.intp]:
    return np.argwhere(allowed & (image == neighbours(np.maximum, image)))


def _kept(rise: Rise) -> float:
    return rise.kept if rise.raw > 0 else np.inf


class _Search:
    def __init__(self, raw: Volume, denoised: Volume, spacing: Spacing) -> None:
        self._images, self._factors = (raw, denoised), [max(int(_BIN_MM / size), 1) for size in spacing]
        z, y, x = np.multiply(spacing, self._factors).tolist()
        small_raw, small_denoised = in_threads(self._binned, self._images)
        self._scales = scales_of(small_raw, small_denoised, (z, y, x))
        self._fine: Scale = self._scales[0]
        body = self._fine.denoised > _DIMMEST
        self.litres = np.count_nonzero(body) * z * y * x / 1e6
        self._peaks = _summits(self._fine.denoised, body)

    def made_conspicuous(self, least: _Visible) -> Iterator[Listed]:
        """Small foci with weak support that catch the eye only because the noise around them is gone."""
        fine, (before, after) = self._fine, self._fine.textures
        shells = fine.shells(fine.denoised, self._peaks, SHELL_MM)
        low, high = np.quantile(shells[:, 1:], (0.25, 0.75), axis=1, method="nearest")
        heights, levels = shells[:, 0] - high, np.maximum(high, LEAST_LEVEL)
        sides = fine.shells(fine.denoised, self._peaks, _RIDGE_MM)[:, 1:]
        # The shell's directions, taken backwards, are the opposite ones.
        ridges = np.minimum(sides, sides[:, ::-1]).max(axis=1)
        is_round = (high - low <= least.unevenness * heights) & (shells[:, 0] - ridges >= least.over_ridge * heights)
        for index in np.flatnonzero(is_round & (high > _AIR) & (heights >= least.contrast * levels)):
            peak = self._peaks[index]
            top, *wide = fine.shells(fine.denoised, peak, _SHELLS_MM[1])
            if heights[index] < _OWN_HEIGHT * (top - np.sort(wide)[len(wide) * 3 // 4]):
                continue
            left = after.near(peak)
            # The ratio nearby is itself noisy, and the whole scan's misses the ends of the field. So both count.
            quieter = (before.near(peak) / left * before.overall / after.overall) ** 0.5
            over_noise = float(heights[index] / levels[index] ** 0.5 / left)
            if over_noise >= least.over_noise and quieter >= least.quieter:
                rise, support = self._weigh(peak, SHELL_MM)
                if support < WELL_SUPPORTED and quieter * _kept(rise) >= least.gain:
                    voxel = self._voxel(peak)
                    yield Listed("weak support", voxel, SHELL_MM, support, _kept(rise), over_noise - support)

    def added(self) -> Iterator[Listed]:
        """Foci of any size, and in any surroundings, that are much higher than in the raw image."""
        fine = self._fine
        gains = fine.denoised - fine.raw
        # A focus that has merged with a hot organ is no peak of the image, but it is one of the difference.
        bulges = _summits(gains, gains > _BULGE_SD / 2 * fine.typical_noise)
        peaks = np.vstack([self._peaks, bulges[[self._loss(each) <= -_BULGE_SD for each in bulges]]])
        peaks = peaks[gains[*peaks.T] >= (1 - _HELD) * _ADDED_CONTRAST * LEAST_LEVEL]
        for radius in _SHELLS_MM:
            shells = fine.shells(fine.denoised, peaks, radius)
            around = np.median(shells[:, 1:], axis=1)
            heights, levels = shells[:, 0] - around, np.maximum(around, LEAST_LEVEL)
            is_gained = gains[*peaks.T] >= (1 - _HELD) * heights
            for index in np.flatnonzero(is_gained & (heights >= _ADDED_CONTRAST * levels)):
                peak = peaks[index]
                over_noise = float(heights[index] / levels[index] ** 0.5 / fine.textures[1].near(peak))
                # Under the wider filter, a chance dip of the raw image cannot hide a real organ.
                rise, wide = (scale.rise(peak, radius) for scale in self._scales)
                if over_noise >= _CLEARLY.over_noise and min(_kept(rise), _kept(wide)) >= 1 / _HELD:
                    support = max(rise.support, wide.support)
                    yield Listed("weak support", self._voxel(peak), radius, support, _kept(rise), over_noise - support)

    def weakened(self) -> Iterator[Listed]:
        """Well-supported foci of the raw image that lost much of their rise, or of an intense maximum."""
        fine = self._fine
        peaks = _summits(fine.raw, fine.raw > _DIMMEST)
        tops = fine.raw[*peaks.T]
        losses = (tops - fine.denoised[*peaks.T]) / np.sqrt(np.maximum(tops, LEAST_LEVEL))
        # Half the limit, as the noise nearby may be less than the scan's.
        for peak in peaks[losses >= _LOSS_SD / 2 * fine.typical_noise]:
            if (loss := self._loss(peak)) < _LOSS_SD:
                continue
            for radius in _SHELLS_MM:
                rise, support = self._weigh(peak, radius)
                # Anatomy cancels in the loss. Beside a hot organ, it shows more of the focus than the shell does.
                support = max(support, loss)
                if support >= max(WELL_SUPPORTED, _TOGETHER_SD - loss) and rise.raw > 0:
                    kept, is_intense = rise.kept, rise.support >= _INTENSE
                    maximum = self._kept_maximum(peak) if is_intense else 1.0
                    if kept < _KEPT or maximum < _KEPT_MAXIMUM:
                        yield Listed("weakened", self._voxel(peak), radius, support, max(min(kept, maximum), 0), loss)
                        break

    def _binned(self, image: Volume) -> Volume:
        step = _SLAB * self._factors[0]
        return np.concatenate([binned(image[at : at + step], self._factors) for at in range(0, len(image), step)])

    def _loss(self, peak: NDArray[np.intp]) -> float:
        """In standard deviations of the raw image."""
        raw, denoised = float(self._fine.raw[*peak]), float(self._fine.denoised[*peak])
        return (raw - denoised) / self._fine.noise(peak, max(raw, denoised))

    def _kept_maximum(self, peak: NDArray[np.intp]) -> float:
        box = tuple(slice(max(at - 1, 0) * size, (at + 2) * size) for at, size in zip(peak, self._factors, strict=True))
        before, after = (float(image[box].max()) for image in self._images)
        return after / before

    def _weigh(self, peak: NDArray[np.intp], radius_mm: float) -> tuple[Rise, float]:
        """The rise under the finer filter, and the support under the better one."""
        rises = [scale.rise(peak, radius_mm) for scale in self._scales]
        return rises[0], max(rise.support for rise in rises)

    def _voxel(self, peak: NDArray[np.intp]) -> tuple[int, ...]:
        middle = peak * self._factors + np.subtract(self._factors, 1) // 2
        return tuple(np.minimum(middle, np.subtract(self._images[0].shape, 1)).tolist())
