"""Random augmentations of a training pair. They follow `RandomPatch`. Their arguments are `Settable` ranges."""

# ruff: noqa: RUF009 (ranges are never changed in place)
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from petdenoise.denoising.runtime import MEASURED_ZERO
from petdenoise.measures.tissue import tissue_level
from petdenoise.scans.geometry.boxes import grow_box
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import Triple, random_field
from petdenoise.simulation.lesions import lesion_shape, overlap
from petdenoise.simulation.ranges import SHARE, SIGNED, Chance, LogUniform, Settable, Uniform
from petdenoise.simulation.shapes import RandomStrands

_TISSUE = 0.15
"""Values above this, in a scan divided by its mean, are taken to be inside the body."""
_FEWEST_VOXELS = 1000
_TARGETS = {"label", "estimate", "lesions", "foci", "shown", "withheld"}
_MOST_CONTRAST = 80
_COLD_SIZE = 0.6
"""The size of a lesion in air or cold tissue, relative to the others."""
_PADDED_SIDE = (0.7, 0.25, 0.25)
"""For each axis, the chance that one of its two sides is padding."""
_RESOLUTION_MM = 7.0
"""The blur of an inserted lesion, where a scan's own is not known."""


class Augmentation(Settable, Randomizable, Transform):
    """A transform with ranges that a config can set, and a seed that the trainer sets."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.R = np.random.RandomState(0)

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.R.randint(2**31))


@dataclass(eq=False, kw_only=True)
class VaryNoise(Augmentation):
    """Weaken the noise by a random factor, at times to nearly nothing, and swap rows and columns half of the time."""

    factor: LogUniform = LogUniform(0.6, 1.4)  # On the noise. Above 1 it counts as 1.
    clean: Chance = Chance(0.05)
    clean_factor: Uniform = Uniform(0, 0.3, SHARE)
    noisy_end: Chance = Chance(0.12)  # A scanner's last slices are several times as noisy as the rest.
    end_slices: Uniform = Uniform(1, 10)
    middle_factor: Uniform = Uniform(0.3, 0.7, SHARE)  # On the noise of the other slices.
    swap: Chance = Chance(0.5)

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rng, varied = self._generator(), dict(patch)
        if patch.get("noise_free"):
            share = self.clean_factor(rng) if self.clean(rng) else min(self.factor(rng), 1.0)
            shares = np.full(patch["label"].shape[1], share, np.float32)
            if self.noisy_end(rng):
                end = np.interp(np.arange(len(shares)), (0, self.end_slices(rng)), (1, self.middle_factor(rng)))
                shares *= end[:: rng.choice([1, -1])]
            varied["image"] = patch["label"].lerp(patch["image"], torch.from_numpy(shares)[:, None, None])
        if patch["image"].shape[2] == patch["image"].shape[3] and self.swap(rng):
            return {
                key: value.transpose(2, 3).contiguous() if value.ndim == 4 else value for key, value in varied.items()
            }
        return varied


@dataclass(eq=False, kw_only=True)
class InsertLesions(Augmentation):
    """Add lesions at the edge of what the patch's noise allows one to see, and label them in `lesions`.

    One more goes into air or cold tissue, if there is any, so that a lone focus is not taken for a stray count.
    Faint strands go in too, so that a noisy rib or vessel is not taken for a string of lesions.
    Further channels stay as they are, so the network learns to keep a lesion that CT or MR does not show.

    Three new keys are for a gated network. `foci` holds every lesion, old or inserted, as a share of its own peak.
    `shown` holds those that its gate is opened for. With the gate shut, it should show only what is beyond doubt,
    and `withheld` holds the rest of the other lesions.

    If `label` has noise of its own, the lesions go into `estimate`, and both sides' noise grows with them.
    """

    per_litre: float = 3.0  # How many, on average, in a litre of tissue. A patch averages from 1 to 24.
    snr: LogUniform = LogUniform(4, 14)  # Their signal-to-noise ratio for an ideal observer.
    diameter_mm: LogUniform = LogUniform(5, 21, (1, 100))
    irregularity: Uniform = Uniform(0, 0.8, SHARE)
    intense: Chance = Chance(0.05)
    intense_factor: LogUniform = LogUniform(2, 30)
    cold_height: Uniform = Uniform(0.3, 4)  # The least height in air or cold tissue, relative to the scan's mean.
    noise_exponent: Uniform = Uniform(0.45, 0.8)  # Noise grows with this power of the uptake.
    shut: Chance = Chance(0.4)  # The gate stays shut for the lesion.
    doubtful_snr: Uniform = Uniform(8, 14)  # From these it shows in part, and whole, through a shut gate.
    with_strands: Chance = Chance(0.7)
    strands: float = 4.0  # How many, on average, in a patch that is 100 mm across.
    strand: RandomStrands = RandomStrands()

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rng, spacing = self._generator(), tuple(patch["spacing"].tolist())
        pet, further = patch["image"][:1], patch["image"][1:]
        clean = _cleanest(patch)
        label, noise = clean[0].numpy().copy(), (torch.cat([pet, patch["label"]]) - clean).numpy()
        lesions = patch.get("lesions", torch.zeros_like(patch["label"]))[0].numpy().copy()
        resolution = tuple(patch["resolution"].tolist()) if "resolution" in patch else _RESOLUTION_MM
        power, foci, number = _noise_power(patch), _footprints(lesions, spacing, resolution), lesions.max()
        shown, withheld = foci.copy(), np.zeros_like(foci)
        if self.with_strands(rng):
            self._add_strands(rng, label, noise, spacing, resolution)
        for centre in self._centres(rng, label, np.prod(spacing) / 1e6):
            level = float(label[tuple(centre)])
            in_tissue = level > _TISSUE
            diameter = self.diameter_mm(rng) * (1 if in_tissue else _COLD_SIZE)
            filled = lesion_shape(rng, diameter, spacing, self.irregularity(rng))
            filled = np.pad(filled, np.ceil(np.divide(resolution, spacing) / 2).astype(int)[:, None])
            there, part = overlap(label.shape, centre, filled.shape)
            signal = blur(filled, spacing, resolution)[part]
            signal /= signal.max()
            background, snr = np.maximum(label[there], _TISSUE / 3), self.snr(rng)
            if in_tissue:
                local = power[tuple(centre * power.shape // label.shape)]
                noise_height = np.sqrt(local / np.sum(signal**2 / background)) + 1e-9
                height = max(snr * noise_height, 0.2 * level)
            else:  # With no background, a focus competes with its own counting noise alone.
                height = max(snr**2 * power.mean() / signal.sum(), self.cold_height(rng))
            if self.intense(rng):
                height *= self.intense_factor(rng)
            if height <= _MOST_CONTRAST * (level if in_tissue else 1):
                exponent = self.noise_exponent(rng) if in_tissue else 0.3
                noise[:, *there] *= (1 + height * signal / background) ** exponent
                label[there] += height * signal
                number += 1
                lesions[there][filled[part] >= filled.max() / 2] = number
                np.maximum(foci[there], signal, out=foci[there])
                if in_tissue and self.shut(rng):
                    doubt = self.doubtful_snr.low, self.doubtful_snr.high
                    withheld[there] += np.interp(height / noise_height, doubt, (height, 0)) * signal
                else:
                    np.maximum(shown[there], signal, out=shown[there])
        pet = torch.from_numpy(np.maximum(label + noise[0], min(float(pet.min()), 0.0)))[None]
        volumes = {"label": label + noise[1], "lesions": lesions, "foci": foci, "shown": shown, "withheld": withheld}
        volumes |= {"estimate": label} if "estimate" in patch else {}
        targets = {key: torch.from_numpy(volume)[None] for key, volume in volumes.items()}
        return dict(patch) | {"image": torch.cat([pet, further])} | targets

    def _add_strands(
        self, rng: np.random.Generator, label: Volume, noise: Volume, spacing: Triple, resolution: ArrayLike
    ) -> None:
        count = rng.poisson(self.strands * np.mean(np.multiply(label.shape, spacing)) / 100)
        gain = self.strand(rng, label.shape, spacing, count, resolution)
        label *= gain
        noise *= gain ** np.float32(self.noise_exponent(rng))

    def _centres(self, rng: np.random.Generator, label: np.ndarray, voxel_litres: float) -> np.ndarray:
        tissue, cold = np.flatnonzero(label > _TISSUE), np.flatnonzero(label < _TISSUE / 3)
        if tissue.size < _FEWEST_VOXELS:
            return np.empty((0, 3), int)
        count = rng.poisson(np.clip(self.per_litre * tissue.size * voxel_litres, 1, 24))
        places = np.concatenate([rng.choice(tissue, count), rng.choice(cold, int(cold.size >= _FEWEST_VOXELS))])
        return np.transpose(np.unravel_index(places, label.shape))


def _cleanest(patch: Mapping[str, Tensor]) -> Tensor:
    return patch.get("estimate", patch["label"])


def _footprints(lesions: Volume, spacing: Triple, resolution: ArrayLike) -> Volume:
    """Labelled lesions as the scanner blurs them, each with a peak of 1."""
    foci = np.zeros(lesions.shape, np.float32)
    for number, box in enumerate(ndimage.find_objects(lesions.astype(np.int32)), start=1):
        if box is not None:
            around = grow_box(box, spacing, float(np.max(resolution)))
            signal = blur((lesions[around] == number).astype(np.float32), spacing, resolution)
            np.maximum(foci[around], signal / signal.max(), out=foci[around])
    return foci


def _noise_power(patch: Mapping[str, Tensor]) -> np.ndarray:
    """Noise variance for each unit of uptake, as a lesion meets it: from sums over 12 mm cubes. One value a region."""
    sides = zip(patch["spacing"].tolist(), patch["label"].shape[1:], strict=True)
    cube = [min(max(round(12 / size), 2), length) for size, length in sides]
    volumes = (patch["image"][:1] - patch["label"]) * patch.get("steady", 1), _cleanest(patch)
    noise, label = (functional.avg_pool3d(volume, cube) for volume in volumes)
    z, y, x = (max(size // 5, 1) for size in label.shape[1:])
    variance, uptake = (functional.adaptive_avg_pool3d(volume, (z, y, x)) for volume in (noise**2, label.abs()))
    return np.asarray((variance / (uptake + 0.01))[0].numpy() * np.prod(cube) * float(patch.get("noise_share", 1)))


@dataclass(eq=False, kw_only=True)
class MaskPatch(Augmentation):
    """Set part of some patches to zero, as padding, a mask or the end of the scan does. List it last.

    Any other zero becomes a tiny value, as in the denoiser, so that zero means "not measured" and nothing else.
    """

    padded: Chance = Chance(0.3)  # The patch ends early on some sides.
    masked: Chance = Chance(0.15)  # It is cut along an outline of its uptake,
    any_surface: Chance = Chance(0.35)  # or, in this share of those, along any smooth surface.
    surface_mm: LogUniform = LogUniform(60, 300)
    surface_level: Uniform = Uniform(-1.2, -0.2, SIGNED)  # A threshold on a random field of unit variance.
    outline_blur_mm: Uniform = Uniform(0, 14)
    outline_level: Uniform = Uniform(0.02, 0.7)  # Relative to the tissue, so it cuts at the skin or the brain's edge.

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rng, image = self._generator(), patch["image"].clone()
        measured = np.ones(image.shape[1:], bool)
        if self.masked(rng):
            measured = self._mask(rng, _cleanest(patch)[0].numpy(), tuple(patch["spacing"].tolist()))
        if self.padded(rng):
            for axis, chance in enumerate(_PADDED_SIDE):
                for planes in (np.moveaxis(measured, axis, 0), np.moveaxis(measured, axis, 0)[::-1]):
                    planes[: rng.integers(len(planes) // 4 + 1) * (rng.random() < chance)] = False
        mask = torch.from_numpy(measured)
        image[0] = torch.where(image[0] == 0, MEASURED_ZERO, image[0]) * mask
        return dict(patch) | {key: patch[key] * mask for key in patch.keys() & _TARGETS} | {"image": image}

    def _mask(self, rng: np.random.Generator, label: Volume, spacing: Triple) -> np.ndarray:
        if self.any_surface(rng):
            return random_field(rng, label.shape, spacing, self.surface_mm(rng)) > self.surface_level(rng)
        smooth = blur(label, spacing, self.outline_blur_mm(rng))
        return smooth > self.outline_level(rng) * tissue_level(smooth[::2, ::2, ::2])


class KeepGrain(Transform):
    """Leave a little of the input's noise in a noise-free label, so that results look like PET and not like plastic.

    Noise far above `grain`, as a share of the uptake, is cut down to it; noise far below is kept whole. So the
    network learns to leave clean scans and intense tumours nearly alone.
    """

    def __init__(self, *, grain: float = 0.016) -> None:
        self.grain = grain

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if not patch.get("noise_free"):
            return dict(patch)
        label = patch["label"]
        noise = patch["image"] - label
        allowed = self.grain**2 * label.abs()
        found = noise.square().sum() / (label.abs().sum() + 1e-6)
        return dict(patch) | {"label": label + noise * torch.sqrt(allowed / (allowed + found + 1e-12))}
