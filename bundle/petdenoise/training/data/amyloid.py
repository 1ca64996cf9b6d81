"""Data for the amyloid classifier: simulated brains of known status, and images of them in any quality."""

# ruff: noqa: RUF009 (ranges are never changed in place)
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from petdenoise.measures.brain import SLICE_SPACING, Brain
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation.amyloid import AmyloidPattern
from petdenoise.simulation.brain import brain_phantom
from petdenoise.simulation.objects import cached_head
from petdenoise.simulation.ranges import SHARE, Chance, LogUniform, Uniform
from petdenoise.training.augment import Augmentation
from petdenoise.training.data.synthetic import Pair, Pairs

_HEAD_SHAPE = (64, 104, 88)
_IN_PLANE = np.array([0, 1, 1])
_SLICES = 28
"""More than vote, since the top of a real brain is found only to about a centimetre."""


@dataclass(eq=False)
class AmyloidSlices(Pairs):
    """The slices that vote, without noise, as `image` and `label`, with their `status`.

    Args:
        heads: FreeSurfer label maps.
    """

    heads: Sequence[str] = ()
    _: KW_ONLY
    pattern: AmyloidPattern = AmyloidPattern()
    given_head: Chance = Chance(0.85)  # The rest are random heads.
    resolution_mm: Uniform = Uniform(3.0, 11.0)
    scatter: Uniform = Uniform(0.0, 0.25, SHARE)  # The share of the activity that is spread widely.
    skull_stripped: Chance = Chance(0.08)

    def _draw(self, rng: np.random.Generator) -> Pair:
        head = cached_head(rng.choice(self.heads)) if self.heads and self.given_head(rng) else None
        phantom = brain_phantom(
            rng, "amyloid", None, head, shape=_HEAD_SHAPE, spacing=SLICE_SPACING, pattern=self.pattern
        )
        image = blur(phantom.activity, SLICE_SPACING, self.resolution_mm(rng))
        image += self.scatter(rng) * (blur(image, SLICE_SPACING, 25.0) - image)
        if self.skull_stripped(rng):
            image *= (phantom.regions > 0) & ~phantom.mask("scalp", "skull")
        brain = Brain.find(image, SLICE_SPACING)
        assert brain is not None
        slices = torch.from_numpy(brain.slices(image, _SLICES)).half()[None]
        numbers = {"spacing": SLICE_SPACING, "status": phantom.amyloid}
        return {"image": slices, "label": slices} | {key: torch.tensor(value) for key, value in numbers.items()}


@dataclass(eq=False, kw_only=True)
class VaryQuality(Augmentation):
    """Change the size, noise, resolution and scale of the slices in `label`, none of which changes their status."""

    zoom: LogUniform = LogUniform(0.85, 1.15)  # Of rows and of columns.
    turn_degrees: Uniform = Uniform(0, 12)
    noisy: Chance = Chance(0.6)
    noise: LogUniform = LogUniform(0.03, 0.5)  # As a share of the brain's uptake,
    noise_mm: Uniform = Uniform(1.0, 7.0)  # in grains of this size.
    smoothed: Chance = Chance(0.5)
    filter_mm: Uniform = Uniform(2.0, 10.0)
    gain: LogUniform = LogUniform(0.6, 4.0)

    def __call__(self, patch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        rng, spacing, slices = self._generator(), patch["spacing"].numpy(), patch["label"][0].numpy()
        angle = np.radians(self.turn_degrees(rng)) * rng.choice([-1, 1])
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix, centre = matrix * [self.zoom(rng), self.zoom(rng)], np.array(slices.shape[1:]) / 2
        slices = np.stack(
            [ndimage.affine_transform(each, matrix, centre - matrix @ centre, order=1) for each in slices]
        )
        slices = np.maximum(slices, 0)
        if self.noisy(rng):
            grains = blur(rng.standard_normal(slices.shape, np.float32), spacing, self.noise_mm(rng) * _IN_PLANE)
            level = np.square(slices).sum() / (slices.sum() + 1e-9)
            slices = np.maximum(slices + self.noise(rng) * np.sqrt(level * slices) * grains / grains.std(), 0)
        if self.smoothed(rng):
            slices = blur(slices, spacing, self.filter_mm(rng) * _IN_PLANE)
        return dict(patch) | {"label": torch.from_numpy(slices * self.gain(rng)).float()[None]}
