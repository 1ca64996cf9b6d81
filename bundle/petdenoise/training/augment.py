"""Transforms that make each visit to a training pair a new lesson. They follow `RandomPatch`."""

from collections.abc import Mapping

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from petdenoise.scans.scan import Volume
from petdenoise.scans.smoothing import blur
from petdenoise.simulation.fields import Triple, log_uniform
from petdenoise.simulation.lesions import lesion_shape, overlap
from petdenoise.simulation.varied import random_strands

_TISSUE = 0.15
"""Values above this, in a scan divided by its mean, are taken to be inside the body."""
_FEWEST_VOXELS = 1000
_MOST_CONTRAST = 25
_WITH_STRANDS = 0.7
"""The share of patches that get strands."""
_STRETCH_MM, _LABELLED_STRETCHES = 14.0, 0.5
_RESOLUTION_MM = 7.0
"""The blur of an inserted lesion, where a scan's own is not known."""


class _Random(Randomizable, Transform):
    def __init__(self) -> None:
        self.R = np.random.RandomState(0)

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.R.randint(2**31))


class VaryNoise(_Random):
    """Weaken the noise by a random factor, at times to nearly nothing, and swap rows and columns half of the time."""

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rng, varied = self._generator(), dict(patch)
        if patch.get("noise_free"):
            share = rng.uniform(0, 0.3) if rng.random() < 0.05 else min(log_uniform(rng, 0.6, 1.4), 1.0)
            varied["image"] = patch["label"].lerp(patch["image"], share)
        if patch["image"].shape[2] == patch["image"].shape[3] and rng.random() < 0.5:
            return {
                key: value.transpose(2, 3).contiguous() if value.ndim == 4 else value for key, value in varied.items()
            }
        return varied


class InsertLesions(_Random):
    """Add lesions at the edge of what the patch's noise allows one to see, and label them in `lesions`.

    One more goes into air or cold tissue, if there is any, so that a lone focus is not taken for a stray count.
    Faint strands go in too, so that a noisy rib or vessel is not taken for a string of lesions.

    Args:
        per_litre: How many, on average, in a litre of tissue.
        snr: The range of their signal-to-noise ratios for an ideal observer.
        diameter_mm: The range of their sizes.
        strands: How many, on average, in a patch that is 100 mm across.
    """

    def __init__(
        self,
        *,
        per_litre: float = 2.2,
        snr: tuple[float, float] = (4.0, 14.0),
        diameter_mm: tuple[float, float] = (6.0, 20.0),
        strands: float = 3.5,
    ) -> None:
        super().__init__()
        self.per_litre, self.snr, self.diameter_mm, self.strands = per_litre, snr, diameter_mm, strands

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rng, spacing = self._generator(), tuple(patch["spacing"].tolist())
        label, noise = patch["label"][0].numpy().copy(), (patch["image"] - patch["label"])[0].numpy()
        lesions = patch.get("lesions", torch.zeros_like(patch["label"]))[0].numpy().copy()
        resolution = tuple(patch["resolution"].tolist()) if "resolution" in patch else _RESOLUTION_MM
        power = _noise_power(patch)
        if rng.random() < _WITH_STRANDS:
            self._add_strands(rng, label, noise, lesions, spacing, resolution)
        for centre in self._centres(rng, label, np.prod(spacing) / 1e6):
            level = float(label[tuple(centre)])
            in_tissue = level > _TISSUE
            diameter = log_uniform(rng, *self.diameter_mm) * (1 if in_tissue else 0.6)
            filled = np.pad(lesion_shape(rng, diameter, spacing, rng.uniform(0, 0.8)), 2)
            there, part = overlap(label.shape, centre, filled.shape)
            signal = blur(filled, spacing, resolution)[part]
            signal /= signal.max()
            background, snr = np.maximum(label[there], _TISSUE / 3), log_uniform(rng, *self.snr)
            if in_tissue:
                local = power[tuple(centre * power.shape // label.shape)]
                height = max(snr * np.sqrt(local / np.sum(signal**2 / background)), 0.2 * level)
            else:  # With no background, a focus competes with its own counting noise alone.
                height = max(snr**2 * power.mean() / signal.sum(), rng.uniform(0.3, 4))
            if height <= _MOST_CONTRAST * (level if in_tissue else 1):
                noise[there] *= (1 + height * signal / background) ** (rng.uniform(0.45, 0.8) if in_tissue else 0.3)
                label[there] += height * signal
                lesions[there][filled[part] >= filled.max() / 2] = lesions.max() + 1
        image = np.maximum(label + noise, min(float(patch["image"].min()), 0.0))
        volumes = {"image": image, "label": label, "lesions": lesions}
        return dict(patch) | {key: torch.from_numpy(volume)[None] for key, volume in volumes.items()}

    def _add_strands(
        self,
        rng: np.random.Generator,
        label: Volume,
        noise: Volume,
        lesions: Volume,
        spacing: Triple,
        resolution: ArrayLike,
    ) -> None:
        """Some stretches are labelled, so that the loss minds a bead on a strand as it minds a lost lesion."""
        count = rng.poisson(self.strands * np.mean(np.multiply(label.shape, spacing)) / 100)
        width_mm = np.hypot(resolution, log_uniform(rng, 3, 11) * rng.uniform(0.7, 1.4, 3))
        strands = random_strands(rng, label.shape, spacing, count, width_mm)
        gain = 1 + np.float32(log_uniform(rng, 0.2, 2.0)) * strands
        label *= gain
        noise *= gain ** np.float32(rng.uniform(0.45, 0.8))
        cores = np.nonzero((strands > 0.6) & (label > _TISSUE) & (lesions == 0))
        cells = (np.transpose(cores) * spacing // _STRETCH_MM) @ (1e6, 1e3, 1)
        names, stretches = np.unique(cells, return_inverse=True)
        weighted = rng.random(len(names)) < _LABELLED_STRETCHES
        lesions[cores] = (lesions.max() + np.cumsum(weighted))[stretches] * weighted[stretches]

    def _centres(self, rng: np.random.Generator, label: np.ndarray, voxel_litres: float) -> np.ndarray:
        tissue, cold = np.flatnonzero(label > _TISSUE), np.flatnonzero(label < _TISSUE / 3)
        if tissue.size < _FEWEST_VOXELS:
            return np.empty((0, 3), int)
        count = rng.poisson(np.clip(self.per_litre * tissue.size * voxel_litres, 2, 24))
        places = np.concatenate([rng.choice(tissue, count), rng.choice(cold, int(cold.size >= _FEWEST_VOXELS))])
        return np.transpose(np.unravel_index(places, label.shape))


def _noise_power(patch: Mapping[str, Tensor]) -> np.ndarray:
    """Noise variance for each unit of uptake, as a lesion meets it: from sums over 12 mm cubes. One value a region."""
    sides = zip(patch["spacing"].tolist(), patch["label"].shape[1:], strict=True)
    cube = [min(max(round(12 / size), 2), length) for size, length in sides]
    noise, label = (functional.avg_pool3d(volume, cube) for volume in (patch["image"] - patch["label"], patch["label"]))
    z, y, x = (max(size // 5, 1) for size in label.shape[1:])
    variance, uptake = (functional.adaptive_avg_pool3d(volume, (z, y, x)) for volume in (noise**2, label.abs()))
    return np.asarray((variance / (uptake + 0.01))[0].numpy() * np.prod(cube))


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
