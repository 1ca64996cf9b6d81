"""Random augmentations of a training pair. They follow `RandomPatch`. Their arguments are `Settable` ranges."""

# ruff: noqa: RUF009 (ranges are never changed in place)
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from torch import Tensor
from torch.nn import functional

from petdenoise.denoising.runtime import MEASURED_ZERO
from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import Triple, random_field
from petdenoise.simulation.ranges import SHARE, SIGNED, Chance, LogUniform, Settable, Uniform

_TARGETS = {"label", "estimate", "lesions"}
_FINEST_MM = 0.8
_PADDED_SIDE = (0.7, 0.25, 0.25)
"""For each axis, the chance that one of its two sides is padding."""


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
            for key in patch.keys() & {"image", "repeat"}:
                varied[key] = patch["label"].lerp(patch[key], torch.from_numpy(shares)[:, None, None])
        if patch["image"].shape[2] == patch["image"].shape[3] and self.swap(rng):
            return {
                key: value.transpose(2, 3).contiguous() if value.ndim == 4 else value for key, value in varied.items()
            }
        return varied


@dataclass(eq=False, kw_only=True)
class Reprocess(Augmentation):
    """Filter some patches heavily, or double their grid, as other programs do to a scan. List it before `MaskPatch`.

    Doubling leaves regular patterns that no scanner makes, so the noise estimator has to have seen them.
    """

    filtered: Chance = Chance(0.1)
    filter_mm: Uniform = Uniform(5, 14)
    doubled: Chance = Chance(0.14)  # In the slice, and half of the time along the axis too.
    repeated: Chance = Chance(0.2)  # The voxels are repeated, and not interpolated.

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rng, changed, spacing = self._generator(), dict(patch), patch["spacing"]
        images = sorted(patch.keys() & {"image", "repeat", "label", "estimate"})
        if self.filtered(rng):
            width = self.filter_mm(rng)
            for key in images:
                changed[key] = torch.stack(
                    [torch.from_numpy(blur(each.numpy(), spacing.numpy(), width)) for each in patch[key]]
                )
        if self.doubled(rng) and spacing.min() > 2 * _FINEST_MM:
            factors, shifts = [float(rng.choice([1, 2])), 2.0, 2.0], rng.integers(2, size=3).tolist()
            mode, shape = "nearest" if self.repeated(rng) else "trilinear", patch["label"].shape[1:]
            z, y, x = (
                slice(shift, shift + size) if factor > 1 else slice(size)
                for shift, factor, size in zip(shifts, factors, shape, strict=True)
            )
            for key in (key for key, value in patch.items() if value.ndim == 4):
                finer = functional.interpolate(
                    changed[key][None], scale_factor=factors, mode=mode if key in images else "nearest"
                )
                changed[key] = finer[0, :, z, y, x].contiguous()
            changed["spacing"] = spacing / torch.tensor(factors)
        return changed


def cleanest(patch: Mapping[str, Tensor]) -> Tensor:
    return patch.get("estimate", patch["label"])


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
        rng, scans = self._generator(), {key: patch[key].clone() for key in patch.keys() & {"image", "repeat"}}
        measured = np.ones(patch["image"].shape[1:], bool)
        if self.masked(rng):
            measured = self._mask(rng, cleanest(patch)[0].numpy(), tuple(patch["spacing"].tolist()))
        if self.padded(rng):
            for axis, chance in enumerate(_PADDED_SIDE):
                for planes in (np.moveaxis(measured, axis, 0), np.moveaxis(measured, axis, 0)[::-1]):
                    planes[: rng.integers(len(planes) // 4 + 1) * (rng.random() < chance)] = False
        mask = torch.from_numpy(measured)
        for scan in scans.values():
            scan[0] = torch.where(scan[0] == 0, MEASURED_ZERO, scan[0]) * mask
        cut = dict(patch) | {key: patch[key] * mask for key in patch.keys() & _TARGETS} | scans
        # Some empty slices move to the other end, so that padding also follows the noisy last slices of a scan.
        empty = int(measured.any(axis=(1, 2)).argmax())
        shift = -int(rng.integers(empty + 1))
        return {key: value.roll(shift, 1) if value.ndim == 4 else value for key, value in cut.items()}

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
