"""Training pairs from randomised simulation. Each is made anew from its index, so none needs storing."""

# ruff: noqa: RUF009 (ranges are never changed in place)
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from petdenoise.denoising.preprocess import pedestal_of
from petdenoise.measures.body import body_box, positive_mean, tissue_level
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation import Acquisition, LesionKind
from petdenoise.simulation.fields import Triple, log_uniform
from petdenoise.simulation.lesions import draw_lesions
from petdenoise.simulation.objects import SHAPE, BrainParts, RandomObjects, Sources, read_volume
from petdenoise.simulation.phantom import WATER_PER_MM
from petdenoise.simulation.ranges import Chance, Count, LogUniform, Settable, Uniform
from petdenoise.simulation.varied import (
    RandomScanner,
    SharpScanner,
    poisson_noise,
    post_filter,
    scanner_noise,
    with_noise_level,
)
from petdenoise.simulation.version import simulation_version
from petdenoise.training.data.datasets import CachedScans

Pair = dict[str, Tensor]

_IRREGULARITY = 0.7
_REAL_RESOLUTION_MM = 7.0
_FINEST_MM = 0.8


@dataclass(eq=False)
class Pairs(Settable):
    """A sequence of `count` random pairs."""

    count: int
    seed: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Pair:
        return self._draw(np.random.default_rng([self.seed, range(self.count)[index]]))

    def _draw(self, rng: np.random.Generator) -> Pair:
        raise NotImplementedError


@dataclass(eq=False)
class SimulatedScans(Pairs):
    """Random objects in random scanners. `label` is the noise-free reconstruction of `image`.

    Args:
        heads: FreeSurfer label maps, for brains.
        organs: Other label maps, whose labels get random uptake.
        images: PET images with little noise, which are scanned as they are.
        twice: Add `repeat`, a second scan with noise of its own.

    The other arguments are ranges: see `Settable`, and docs/ranges.md.
    """

    heads: Sequence[str] = ()
    organs: Sequence[str] = ()
    images: Sequence[str] = ()
    _: KW_ONLY
    twice: bool = False
    objects: BrainParts = RandomObjects()
    scanner: RandomScanner = RandomScanner()
    lesions: Count = Count(1, 11)
    lesion_mm: LogUniform = LogUniform(5, 30, (2, 100))
    lesion_contrast: LogUniform = LogUniform(1.5, 12, (1, 100))
    usual: Chance = Chance(0.55)  # The rest have other_noise.
    usual_noise: LogUniform = LogUniform(0.12, 0.6)  # As a share of the uptake: full to quarter dose.
    other_noise: LogUniform = LogUniform(0.04, 2.5)  # From nearly clean to 1% dose.
    voxel_counts: Chance = Chance(0.15)  # Poisson noise in each voxel, with no reconstruction.
    resampled: Chance = Chance(0.08)  # Interpolated after the reconstruction,
    resampled_zoom: Uniform = Uniform(1.0, 2.2, (1, 10))  # to a grid that is this many times as fine.
    depth_mm: Uniform = Uniform(100, 380, (0, 1000))  # The grid is small, so it attenuates as this much water does.

    def _draw(self, rng: np.random.Generator) -> Pair:
        activity, density, spacing = self.objects(rng, Sources(self.heads, self.organs, self.images))
        size, contrast = ((each.low, each.high) for each in (self.lesion_mm, self.lesion_contrast))
        kind = LesionKind(diameter_mm=size, contrast=contrast, irregularity=_IRREGULARITY)
        excess, lesions = draw_lesions(rng, density > 0.2, spacing, self.lesions(rng), kind)
        activity = activity * (1 + excess)
        scanner = self.scanner(rng, spacing)
        noise = (self.usual_noise if self.usual(rng) else self.other_noise)(rng)
        if self.voxel_counts(rng):
            label = blur(activity, spacing, scanner.resolution_mm)
            scans = [label + each for each in poisson_noise(rng, label, spacing, scanner, noise, 1 + self.twice)]
            volumes = [post_filter(volume, spacing, scanner) for volume in (label, *scans)]
        else:
            across = math.sqrt(density.mean(axis=0).sum()) * spacing[1]
            depth = WATER_PER_MM * self.depth_mm(rng)
            scanner = with_noise_level(scanner, activity, math.exp(-0.8 * depth), spacing, noise)
            scan = Acquisition(scanner, activity, density * np.float32(depth / across), spacing, rng)
            volumes = [scan.noise_free(), *(scan.rescan(rng) for _ in range(1 + self.twice))]
        sharp = scanner.resolution_mm**2 - 0.4 * scanner.modelled_mm**2
        resolution = np.sqrt(sharp + np.square([scanner.axial_filter_mm, scanner.filter_mm, scanner.filter_mm]))
        if self.resampled(rng):
            steps = np.clip(np.divide(spacing, self.resampled_zoom(rng)) * rng.uniform(0.9, 1.1), _FINEST_MM, None)
            steps[0] = spacing[0] if rng.random() < 0.4 else steps[0]
            volumes, lesions = (
                [_zoomed(each, steps / spacing, 1) for each in volumes],
                _zoomed(lesions, steps / spacing, 0),
            )
            resolution, spacing = np.hypot(resolution, spacing), tuple(steps.tolist())
        return _pair(volumes[1], volumes[0], lesions, spacing, resolution, *volumes[2:], noise_free=True)


@dataclass(eq=False, kw_only=True)
class SharpBrains(SimulatedScans):
    """Parts of brains on fine grids, from nearly clean to 1% dose. Without these, gyri are taken for coarse noise."""

    objects: BrainParts = BrainParts()
    scanner: RandomScanner = SharpScanner()
    usual: Chance = Chance(0.75)
    usual_noise: LogUniform = LogUniform(0.005, 0.7)
    other_noise: LogUniform = LogUniform(0.7, 5)


@dataclass(eq=False)
class NoisierScans(Pairs):
    """Real scans with the noise of a random scanner added. `label` is the scan as it was, with its own noise.

    Args:
        scans: Files or series; one may be listed several times to be drawn more often.
        noise: The range of the added noise, as a share of the uptake.
        quieten: Take most of its own noise out of `label`. Where little noise is added, the network would
            otherwise learn to know that scanner's noise, and to keep it.
    """

    scans: Sequence[str]
    noise: Sequence[float] = (0.12, 0.9)
    quieten: bool = False

    def _draw(self, rng: np.random.Generator) -> Pair:
        label, spacing = read_volume(rng.choice(self.scans))
        start = rng.integers(max(len(label) - 2 * SHAPE[0], 0) + 1)
        label = label[start : start + 2 * SHAPE[0]]
        label = label[body_box(label)]
        if rng.random() < 0.3:
            zoom = np.array([rng.uniform(1.0, 1.6), *[rng.uniform(1.2, 2.2)] * 2])
            label = ndimage.zoom(label[: SHAPE[0], :64, :64], zoom, order=1)
            spacing = tuple(np.divide(spacing, zoom))
        # Small crops are mirrored out to the size of a patch.
        label = np.divide(label, tissue_level(label), dtype=np.float32)
        label = np.pad(label, [(0, max(48 - size, 0)) for size in label.shape], mode="reflect")
        scanner, noise = RandomScanner()(rng, spacing), log_uniform(rng, *self.noise)
        if rng.random() < 0.3:
            added = post_filter(poisson_noise(rng, label, spacing, scanner, noise)[0], spacing, scanner)
        else:
            added = scanner_noise(label, spacing, with_noise_level(scanner, label, 0.2, spacing, noise), rng)
        resolution = np.full(3, _REAL_RESOLUTION_MM)
        image, label = np.maximum(label + added, 0), _wiener(label, spacing) if self.quieten else label
        return _pair(image, label, np.zeros(label.shape), spacing, resolution, noise_free=False)


def cached(sources: Sequence[Pairs], cache_dir: Path | str, workers: int = 0) -> CachedScans:
    """All pairs of all sources, simulated once and kept on disk."""
    makers = {
        f"{version} {pairs.describe()}[{index}]": partial(pairs.__getitem__, index)
        for pairs in sources
        for version in [simulation_version(cached, pairs)]
        for index in range(len(pairs))
    }
    return CachedScans(makers, Path(cache_dir), workers)


def _wiener(scan: Volume, spacing: Triple) -> Volume:
    """Shrink fine detail where it is no stronger than counting noise. Edges and hot spots keep theirs."""
    smooth = blur(scan, spacing, 11.0)
    power = blur(np.square(scan - smooth), spacing, 16.0) / np.maximum(smooth, 0.05) + 1e-9
    share = np.clip(1 - 2.2 * np.median(power[smooth > 0.5]) / power, 0.25, 1)
    hot = np.clip((smooth / np.maximum(blur(scan, spacing, 45.0), 0.05) - 1.15) / 0.2, 0, 1)
    share = np.maximum(share, blur(ndimage.maximum_filter(hot, 3), spacing, 6.0))
    return np.asarray(smooth + share * (scan - smooth), np.float32)


def _zoomed(volume: np.ndarray, steps: np.ndarray, order: int) -> np.ndarray:
    """The middle of a volume, in as many voxels of another size."""
    corner = (1 - steps) * (np.array(volume.shape) - 1) / 2
    return np.asarray(ndimage.affine_transform(volume, steps, corner, order=order, mode="mirror"))


def _pair(
    image: Volume,
    label: Volume,
    lesions: np.ndarray,
    spacing: Triple,
    resolution: np.ndarray,
    repeat: Volume | None = None,
    *,
    noise_free: bool,
) -> Pair:
    # At very low counts OSEM gains a little activity. A denoiser must keep the total that it is given.
    label = label * (image.sum() / label.sum())
    pedestal = np.float32(pedestal_of(image))
    scale, label = positive_mean(image) + pedestal, label + pedestal
    scans = {"image": image} | ({} if repeat is None else {"repeat": repeat})
    return {key: torch.from_numpy((scan + pedestal) / scale).half()[None] for key, scan in scans.items()} | {
        "label": torch.from_numpy(label / scale).half()[None],
        "lesions": torch.from_numpy(lesions.astype(np.uint8))[None],
        "spacing": torch.tensor(spacing, dtype=torch.float32),
        "resolution": torch.tensor(resolution, dtype=torch.float32),
        "noise_free": torch.tensor(noise_free),
    }
