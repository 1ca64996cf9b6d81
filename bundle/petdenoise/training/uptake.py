"""Augmentations that add uptake to a patch: lesions, crowds of them, and texture. They follow `VaryNoise`.

Each sets the height of what it adds by the patch's own noise, so that the hard cases come up at every dose.
Further channels stay as they are, so the network learns to keep a lesion that CT or MR does not show.
"""

# ruff: noqa: RUF009 (ranges are never changed in place)
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from petdenoise.scans.geometry.smoothing import FWHM_PER_SIGMA, blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import random_field
from petdenoise.simulation.lesions import lesion_shape, overlap
from petdenoise.simulation.ranges import SHARE, SIGNED, Chance, LogUniform, Uniform
from petdenoise.simulation.shapes import RandomStrands
from petdenoise.training.augment import Augmentation, cleanest

_TISSUE = 0.15
"""Values above this, in a scan divided by its mean, are taken to be inside the body."""
_AIR = _TISSUE / 3
_FEWEST_VOXELS = 1000
_MOST_CONTRAST = 80
_SIZE_IN_AIR = 0.6
"""The size of a lesion in air or cold tissue, relative to the others."""
_RESOLUTION_MM = 7.0
"""The blur of an inserted lesion, where a scan's own is not known."""
_CUBE_MM = 12.0
_MOST_IN_A_CROWD = 600


class Scene:
    """A patch that uptake is added to. If its `label` has noise of its own, the uptake goes into `estimate`.

    Attributes:
        level: The uptake so far, without noise.
        lesions: A number for each lesion.
    """

    def __init__(self, patch: Mapping[str, Tensor]) -> None:
        self._patch, self._before = patch, cleanest(patch)[0].numpy()
        self.level = self._before.copy()
        self.lesions = patch.get("lesions", torch.zeros_like(patch["label"]))[0].numpy().copy()
        self.spacing = tuple(patch["spacing"].tolist())
        self.resolution = patch.get("resolution", torch.full((3,), _RESOLUTION_MM)).numpy()
        self.tissue = np.flatnonzero(self.level > _TISSUE)
        self.litres = self.tissue.size * np.prod(self.spacing) / 1e6
        self._power = self._noise_power()

    def noise_power(self, centres: ArrayLike) -> NDArray[np.floating]:
        """Noise variance for each unit of uptake, as a lesion at each of these voxels meets it."""
        return np.asarray(self._power[*(np.multiply(centres, self._power.shape) // self.level.shape).T])

    def places(self, rng: np.random.Generator, voxels: NDArray[np.intp], count: int) -> NDArray[np.intp]:
        return np.transpose(np.unravel_index(rng.choice(voxels, count), self.level.shape))

    def patch(self, exponent: float) -> dict[str, Tensor]:
        """The patch with the new uptake. In every image of it, the noise grows with this power of the uptake."""
        gain = np.maximum(1 + (self.level - self._before) / np.maximum(self._before, _AIR), 1e-6) ** exponent
        changed = {"lesions": torch.from_numpy(self.lesions)[None]}
        for key in self._patch.keys() & {"image", "repeat", "label", "estimate"}:
            changed[key] = self._patch[key].clone()
            pet = changed[key][0].numpy()
            lowest = min(pet.min(), 0)
            pet -= self._before
            pet *= gain
            pet += self.level
            np.maximum(pet, lowest, out=pet)
        return dict(self._patch) | changed

    def _noise_power(self) -> NDArray[np.floating]:
        """From sums over cubes of a lesion's size, with one value for each region of about five cubes."""
        patch, sides = self._patch, zip(self.spacing, self.level.shape, strict=True)
        cube = [min(max(round(_CUBE_MM / size), 2), length) for size, length in sides]
        volumes = (patch["image"][:1] - patch["label"]) * patch.get("steady", 1), cleanest(patch)
        noise, label = (functional.avg_pool3d(volume, cube) for volume in volumes)
        z, y, x = (max(size // 5, 1) for size in label.shape[1:])
        variance, uptake = (functional.adaptive_avg_pool3d(volume, (z, y, x)) for volume in (noise**2, label.abs()))
        return np.asarray((variance / (uptake + 0.01))[0].numpy() * np.prod(cube) * float(patch.get("noise_share", 1)))


@dataclass(eq=False, kw_only=True)
class AddUptake(Augmentation):
    noise_exponent: Uniform = Uniform(0.45, 0.8)  # Noise grows with this power of the uptake.

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rng = self._generator()
        if not self._applies(rng):
            return dict(patch)
        scene = Scene(patch)
        if scene.tissue.size >= _FEWEST_VOXELS:
            self._add(rng, scene)
        return scene.patch(self.noise_exponent(rng))

    def _applies(self, rng: np.random.Generator) -> bool:
        return True

    def _add(self, rng: np.random.Generator, scene: Scene) -> None:
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class InsertLesions(AddUptake):
    """Add hot and cold lesions at the edge of what the patch's noise allows one to see, and label them in `lesions`.

    One more goes into air or cold tissue, if there is any, so that a lone focus is not taken for a stray count.
    Faint strands go in too, so that a noisy rib or vessel is not taken for a string of lesions.
    """

    per_litre: float = 3.0  # How many, on average, in a litre of tissue. A patch averages from 1 to 16.
    snr: LogUniform = LogUniform(4, 18)  # Their signal-to-noise ratio for an ideal observer.
    diameter_mm: LogUniform = LogUniform(5, 21, (1, 100))
    irregularity: Uniform = Uniform(0, 0.8, SHARE)
    blur_share: Uniform = Uniform(0.75, 1.1)  # Of the scan's, which is sharper in some places than in others.
    intense: Chance = Chance(0.05)
    intense_factor: LogUniform = LogUniform(2, 30)
    cold: Chance = Chance(0.2)  # The lesion lacks uptake,
    cold_mm: Uniform = Uniform(9, 26, (1, 100))
    cold_depth: Uniform = Uniform(0.4, 1, SHARE)  # by this share, before the scanner's blur.
    cold_height: Uniform = Uniform(0.3, 4)  # The least height in air or cold tissue, relative to the scan's mean.
    with_strands: Chance = Chance(0.5)
    strands: float = 4.0  # How many, on average, in a patch that is 100 mm across.
    strand: RandomStrands = RandomStrands()

    def _add(self, rng: np.random.Generator, scene: Scene) -> None:
        level, air = scene.level, np.flatnonzero(scene.level < _AIR)
        if self.with_strands(rng):
            count = rng.poisson(self.strands * np.mean(np.multiply(level.shape, scene.spacing)) / 100)
            level *= self.strand(rng, level.shape, scene.spacing, count, scene.resolution)
        centres = [*scene.places(rng, scene.tissue, rng.poisson(np.clip(self.per_litre * scene.litres, 1, 16)))]
        centres += [*scene.places(rng, air, int(air.size >= _FEWEST_VOXELS))]
        for number, centre in enumerate(centres, start=int(scene.lesions.max()) + 1):
            in_tissue = level[*centre] > _TISSUE
            is_cold = in_tissue and self.cold(rng)
            diameter = self.cold_mm(rng) if is_cold else self.diameter_mm(rng) * (1 if in_tissue else _SIZE_IN_AIR)
            filled = lesion_shape(rng, diameter, scene.spacing, self.irregularity(rng))
            filled = np.pad(filled, np.ceil(scene.resolution / scene.spacing / 2).astype(int)[:, None])
            there, part = overlap(level.shape, centre, filled.shape)
            signal = blur(filled, scene.spacing, self.blur_share(rng) * scene.resolution)[part]
            if is_cold:
                level[there] *= 1 - self.cold_depth(rng) * np.minimum(signal, 1)
            else:
                signal /= signal.max()
                height = self._height(rng, scene, centre, signal, level[there])
                if height > _MOST_CONTRAST * (level[*centre] if in_tissue else 1):
                    continue
                level[there] += height * signal
            scene.lesions[there][filled[part] >= filled.max() / 2] = number

    def _height(
        self, rng: np.random.Generator, scene: Scene, centre: NDArray[np.intp], signal: Volume, around: Volume
    ) -> float:
        level, power, snr = scene.level[*centre], scene.noise_power(centre), self.snr(rng)
        if level > _TISSUE:
            height = max(snr * np.sqrt(power / np.sum(signal**2 / np.maximum(around, _AIR))), 0.15 * level)
        else:  # With no background, a focus competes with its own counting noise alone.
            height = max(snr**2 * power / signal.sum(), self.cold_height(rng))
        return float(height * (self.intense_factor(rng) if self.intense(rng) else 1))


@dataclass(eq=False, kw_only=True)
class InsertCrowd(AddUptake):
    """Fill part of some patches with small lesions that are much alike, as in a liver full of metastases."""

    chance: Chance = Chance(0.35)
    per_litre: LogUniform = LogUniform(8, 220)
    reach_mm: LogUniform = LogUniform(40, 130)  # The radius of that part.
    snr: LogUniform = LogUniform(3, 25)  # Of the crowd's typical lesion, for an ideal observer.
    diameter_mm: LogUniform = LogUniform(5, 15, (1, 100))  # Likewise.
    spread: Uniform = Uniform(0.08, 0.35, SHARE)  # Of the logarithm of their heights. Sizes vary half as much.
    most_contrast: float = 10.0

    def _applies(self, rng: np.random.Generator) -> bool:
        return self.chance(rng)

    def _add(self, rng: np.random.Generator, scene: Scene) -> None:
        level, spread = scene.level, self.spread(rng)
        centres = scene.places(rng, scene.tissue, 1 + rng.poisson(self.per_litre(rng) * scene.litres))
        distances = np.linalg.norm((centres - centres[0]) * scene.spacing, axis=1)
        centres = centres[np.argsort(distances)[: min(np.sum(distances < self.reach_mm(rng)), _MOST_IN_A_CROWD)]]
        # So small a lesion is nearly a Gaussian after the scanner's blur, and all can be drawn at once.
        sizes = 0.7 * self.diameter_mm(rng) * np.exp(spread / 2 * rng.standard_normal((len(centres), 3)).clip(-2, 2))
        sigmas = np.hypot(sizes, scene.resolution) / FWHM_PER_SIGMA / scene.spacing
        steps = [np.arange(-reach, reach + 1) for reach in np.ceil(2.6 * sigmas.max(axis=0)).astype(int)]
        voxels, signals = np.zeros((len(centres), 1), int), np.ones((len(centres), 1), np.float32)
        for centre, sigma, step, length in zip(centres.T, sigmas.T, steps, level.shape, strict=True):
            along = centre[:, None] + step
            profile = np.exp(-0.5 * np.square((step - rng.uniform(-0.5, 0.5, (len(centre), 1))) / sigma[:, None]))
            profile = (profile * ((along >= 0) & (along < length))).astype(np.float32)
            voxels = (voxels[:, :, None] * length + along.clip(0, length - 1)[:, None]).reshape(len(centre), -1)
            signals = (signals[:, :, None] * profile[:, None]).reshape(len(centre), -1)
        around = level[*centres.T]
        noise = np.sqrt(scene.noise_power(centres) * around / np.square(signals).sum(axis=1))
        contrast = np.clip(self.snr(rng) * np.median(noise / around), 0.1, self.most_contrast)
        heights = contrast * around * np.exp(spread * rng.standard_normal(len(centres)))
        level += np.bincount(voxels.ravel(), (heights[:, None] * signals).ravel(), level.size).reshape(level.shape)
        owners, cores = np.nonzero(signals >= signals.max(axis=1, keepdims=True) / 2)
        scene.lesions.flat[voxels[owners, cores]] = scene.lesions.max() + 1 + owners


@dataclass(eq=False, kw_only=True)
class InsertTexture(AddUptake):
    """Make the uptake of some patches uneven, by about as much as their noise, as that of real tissue is."""

    chance: Chance = Chance(0.5)
    size_mm: LogUniform = LogUniform(3, 25)  # Before the scanner's blur.
    strength: LogUniform = LogUniform(0.25, 10)  # Relative to the noise at that size.
    most: float = 0.45  # The highest spread of the uptake's logarithm.
    region_mm: LogUniform = LogUniform(60, 300)
    region_level: Uniform = Uniform(-2, 0.7, SIGNED)  # The texture lies where a field of unit variance is above this.

    def _applies(self, rng: np.random.Generator) -> bool:
        return self.chance(rng)

    def _add(self, rng: np.random.Generator, scene: Scene) -> None:
        level, spacing, centres = scene.level, scene.spacing, scene.places(rng, scene.tissue, 30)
        z, y, x = np.hypot(self.size_mm(rng) * rng.uniform(0.75, 1.3, 3), scene.resolution).tolist()
        voxels = np.prod(np.hypot(np.divide((z, y, x), spacing) * 1.3, 1))
        noise = np.sqrt(np.median(scene.noise_power(centres) / level[*centres.T]) / voxels)
        region = random_field(rng, level.shape, spacing, self.region_mm(rng)) - self.region_level(rng)
        spread = np.float32(min(self.strength(rng) * noise, self.most)) * np.clip(2 * region, 0, 1)
        field = random_field(rng, level.shape, spacing, (1.25 * z, 1.25 * y, 1.25 * x))
        level *= np.exp(spread * field - spread**2 / 2)
