"""What the training pairs show: random shapes, brains, organ maps and smoothed scans."""

# ruff: noqa: RUF009 (ranges are never changed in place)
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petdenoise.errors import InputError
from petdenoise.measures.body import tissue_level
from petdenoise.scans import read_scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.amyloid import AmyloidPattern
from petdenoise.simulation.brain import brain_phantom
from petdenoise.simulation.fields import Shape, Triple, random_field
from petdenoise.simulation.heads import Head, read_head
from petdenoise.simulation.phantom import WATER_PER_MM
from petdenoise.simulation.ranges import SHARE, Chance, LogUniform, Settable, Uniform
from petdenoise.simulation.shapes import RandomBody, RandomShapes
from petdenoise.simulation.varied import random_spacing

SHAPE = (48, 88, 104)
_PIXEL_MM = (0.5, 8.0)
_BRAIN_PIXEL_MM, _LARGEST_BRAIN_PIXELS_MM = 0.95, (2.2, 3.0, 4.2)
_BRAIN_FIELD_MM = (230, 190)
_PART_SHAPE, _PART_REACH_MM = (48, 72, 72), (40, 45, 35)
_TILT_DEGREES = (25, 7, 7)


class Sources(NamedTuple):
    """Files to take anatomy from. `SimulatedScans` describes them."""

    heads: Sequence[str]
    organs: Sequence[str]
    images: Sequence[str]


class Anatomy(NamedTuple):
    """`density` is relative to water."""

    activity: Volume
    density: Volume
    spacing: Triple


@dataclass(eq=False, kw_only=True)
class BrainParts(Settable):
    """Parts of brains on fine grids. Most get mottled, since a real cortex is not as even as a label map."""

    pixel_mm: Uniform = Uniform(0.8, 1.7, _PIXEL_MM)
    fdg: Chance = Chance(0.65)  # The rest are amyloid brains.
    pattern: AmyloidPattern = AmyloidPattern()
    mottled: Chance = Chance(0.7)
    mottle_strength: Uniform = Uniform(0.03, 0.2, SHARE)
    mottle_mm: LogUniform = LogUniform(5, 16)

    def __call__(self, rng: np.random.Generator, sources: Sources) -> Anatomy:
        head = cached_head(rng.choice(sources.heads)) if sources.heads else None
        spacing = random_spacing(rng, self.pixel_mm.low, self.pixel_mm.high)
        centre = tuple(rng.uniform(-1, 1, 3) * _PART_REACH_MM)
        return self._brain(rng, spacing, labels=head, shape=_PART_SHAPE, centre_mm=centre)

    def _brain(self, rng: np.random.Generator, spacing: Triple, **phantom: Any) -> Anatomy:
        brain = brain_phantom(
            rng, "fdg" if self.fdg(rng) else "amyloid", spacing=spacing, pattern=self.pattern, **phantom
        )
        strength = np.float32(self.mottle_strength(rng) * self.mottled(rng))
        mottle = np.exp(strength * random_field(rng, brain.activity.shape, spacing, self.mottle_mm(rng)))
        return Anatomy(brain.activity * mottle, brain.attenuation / WATER_PER_MM, spacing)


@dataclass(eq=False, kw_only=True)
class RandomObjects(BrainParts):
    """One of four kinds, drawn in proportion to their weights. The last two need their files."""

    shape_weight: float = 6.0
    brain_weight: float = 1.4
    organ_weight: float = 1.6
    image_weight: float = 1.0
    pixel_mm: Uniform = Uniform(0.95, 5.7, _PIXEL_MM)  # Of shapes. Whole brains have 0.95 to 4.2 mm.
    source_pixel_mm: Uniform = Uniform(1.6, 5.7, _PIXEL_MM)  # Of organ maps and images.
    given_head: Chance = Chance(0.9)  # The rest are random heads.
    organ_spread: float = 0.7  # Of the logarithm of an organ map's uptakes,
    organ_background: Uniform = Uniform(0.3, 1.0, (0.01, 100))  # and the uptake where it has no label.
    image_gamma: Uniform = Uniform(0.9, 1.4, (0.2, 3))
    image_scale: Uniform = Uniform(0.6, 1.0, (0.1, 3))  # Shrunk, the image's own blur is less than the scanner's.
    shapes: RandomShapes = RandomShapes()
    body: RandomBody = RandomBody()

    def __call__(self, rng: np.random.Generator, sources: Sources) -> Anatomy:
        kind = self._kind(rng, sources)
        if kind == "brain":
            spacing = random_spacing(rng, _BRAIN_PIXEL_MM, float(rng.choice(_LARGEST_BRAIN_PIXELS_MM)))
            head = cached_head(rng.choice(sources.heads)) if sources.heads and self.given_head(rng) else None
            shape = (SHAPE[0], *(min(round(size / spacing[1]), 128) for size in _BRAIN_FIELD_MM))
            return self._brain(rng, spacing, labels=head, shape=shape)
        pixel_mm = self.pixel_mm if kind == "shapes" else self.source_pixel_mm
        spacing = random_spacing(rng, pixel_mm.low, pixel_mm.high)
        if kind == "shapes":
            activity = self.shapes(rng, SHAPE, spacing)
        elif kind == "organs":
            labels, size = read_volume(rng.choice(sources.organs))
            uptakes = np.exp(rng.normal(0.4, self.organ_spread, int(labels.max()) + 1))
            uptakes[0] = self.organ_background(rng)
            activity = _random_view(rng, uptakes.astype(np.float32)[labels.astype(int)], size, SHAPE, spacing)
        else:
            source, size = read_volume(rng.choice(sources.images))
            smooth = np.power(np.maximum(blur(source, size, 1.6 * size[1]), 0), np.float32(self.image_gamma(rng)))
            activity = _random_view(rng, smooth, tuple(self.image_scale(rng) * np.array(size)), SHAPE, spacing)
        outline = self.body.outline(rng, SHAPE, spacing)
        if kind == "images":
            return Anatomy(activity * outline, outline * (activity > 0.15 * tissue_level(activity)), spacing)
        return Anatomy(self.body.fill(rng, outline, activity, spacing), outline, spacing)

    def _kind(self, rng: np.random.Generator, sources: Sources) -> str:
        from_files = self.organ_weight * bool(sources.organs), self.image_weight * bool(sources.images)
        weights = [self.shape_weight, self.brain_weight, *from_files]
        if not any(weights):
            raise InputError("objects", "has no kind to draw", "Give shape_weight or brain_weight a value above 0")
        return str(rng.choice(["shapes", "brain", "organs", "images"], p=np.array(weights) / sum(weights)))


def _random_view(
    rng: np.random.Generator, source: Volume, source_spacing: Triple, shape: Shape, spacing: Triple
) -> Volume:
    """A volume seen on another grid, tilted, scaled a little, and centred near a random point inside it."""
    tilt = Rotation.from_rotvec(rng.normal(0, _TILT_DEGREES), degrees=True).as_matrix()
    matrix = tilt * spacing * np.exp(rng.normal(0.05, 0.1, 3)) / np.reshape(source_spacing, (3, 1))
    inside = np.argwhere(source[::4, ::4, ::4] > 0.5 * source.mean()) * 4
    centre = inside[rng.integers(len(inside))] * (1, 0.35, 0.35) + inside.mean(axis=0) * (0, 0.65, 0.65)
    offset = centre - matrix @ (np.array(shape) - 1) / 2
    return np.asarray(ndimage.affine_transform(source, matrix, offset, shape, np.float32, order=1, mode="mirror"))


@cache
def read_volume(path: str) -> tuple[Volume, Triple]:
    """A file's voxels in axial order, and their size. It is read once."""
    scan = read_scan(path, pet_only=False)
    return as_axial(scan.voxels, scan.affine)


@cache
def cached_head(path: str) -> Head:
    return read_head(Path(path))
