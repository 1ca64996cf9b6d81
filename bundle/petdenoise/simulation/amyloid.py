"""How amyloid scans differ between patients: where the plaques are, atrophy, and uptake that is not specific."""

# ruff: noqa: RUF009 (ranges are never changed in place)
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import Triple, coordinates, random_field
from petdenoise.simulation.heads import LABELS
from petdenoise.simulation.phantom import Labels
from petdenoise.simulation.ranges import SHARE, Chance, LogUniform, Settable, Uniform

PLAQUE_SUV = {0.0: (0.0, 0.15), 0.5: (0.3, 0.6), 1.0: (0.95, 2.0)}
"""The uptake that plaques add to the cortex, by status, before some regions are spared."""

_CORTEX = ("cortex", "temporal cortex")
_CEREBRUM = (*_CORTEX, "white matter", "deep grey matter")
# In millimetres from the middle of the brain: the occipital lobe lies behind this, and the strip of sensory and
# motor cortex lies above one height and around one depth.
_OCCIPITAL_MM, _STRIP_ABOVE_MM, _STRIP_AT_MM, _STRIP_WIDTH_MM = 55.0, 25.0, 10.0, 12.0
_EDGE_MM = 5.0
_FLUID_BLUR_MM = 8.0


@dataclass(eq=False, kw_only=True)
class AmyloidPattern(Settable):
    """Ranges from which each patient is drawn. Uptake is in SUV, where the cerebellum has about 1."""

    white_matter: Uniform = Uniform(1.7, 2.7)
    scalp: LogUniform = LogUniform(0.35, 1.4)
    skull: LogUniform = LogUniform(0.2, 1.3)
    patchy_outside: Uniform = Uniform(0.15, 0.5)  # Spread of the logarithm, for marrow, glands and mucosa.
    patchy_inside: Uniform = Uniform(0.04, 0.12)  # The same in the brain, at the size of a gyrus.
    regional: Uniform = Uniform(0.1, 0.5)  # The same for the plaques, at the size of a lobe.
    spared: Uniform = Uniform(0.3, 1.0, SHARE)  # The share of the plaques in the occipital lobe, and in the strip.
    striatum: Uniform = Uniform(0.2, 1.0)  # Their share in the front of the deep grey matter.
    one_sided: Chance = Chance(0.2)
    other_side: Uniform = Uniform(0.2, 0.7, SHARE)  # The share of the plaques on the milder side.
    atrophied: Chance = Chance(0.5)
    fluid_share: Uniform = Uniform(0.2, 0.45, SHARE)  # Tissue with this much fluid around it is lost. Less is worse.

    def with_atrophy(self, rng: np.random.Generator, samples: list[Labels], spacing: Triple) -> list[Labels]:
        """The tissues, in some patients with wider ventricles and sulci."""
        if not self.atrophied(rng):
            return samples
        fluid = blur(_share(samples, "csf"), spacing, _FLUID_BLUR_MM)
        lost = fluid * np.exp(0.2 * random_field(rng, fluid.shape, spacing, 60.0)) > self.fluid_share(rng)
        return [np.where(lost & _is(sample, *_CEREBRUM), LABELS["csf"], sample) for sample in samples]

    def levels(self, rng: np.random.Generator) -> dict[str, float]:
        """The uptake of the tissues that differ most between patients."""
        return {"white matter": self.white_matter(rng), "scalp": self.scalp(rng), "skull": self.skull(rng)}

    def plaques(
        self, rng: np.random.Generator, status: float, samples: list[Labels], spacing: Triple, centre_mm: Triple
    ) -> Volume:
        """The uptake that they add."""
        shape = samples[0].shape
        z, y, x = (axis + at for axis, at in zip(coordinates(shape, spacing), centre_mm, strict=True))
        occipital = expit((y - _OCCIPITAL_MM) / _EDGE_MM)
        strip = expit((z - _STRIP_ABOVE_MM) / _EDGE_MM) * np.exp(-0.5 * ((y - _STRIP_AT_MM) / _STRIP_WIDTH_MM) ** 2)
        shares = [(occipital, self.spared(rng)), (strip, self.spared(rng))]
        if self.one_sided(rng):
            shares.append((expit(x * rng.choice([-1, 1]) / _EDGE_MM), self.other_side(rng)))
        striatum = self.striatum(rng) * expit(-y / _EDGE_MM) * _share(samples, "deep grey matter")
        load = _share(samples, *_CORTEX) + striatum
        for region, share in shares:
            load = load * (1 - (1 - share) * region)
        load *= _log_normal(self.regional(rng), random_field(rng, shape, spacing, 55.0))
        return np.asarray(rng.uniform(*PLAQUE_SUV[status]) * load, np.float32)

    def patches(self, rng: np.random.Generator, samples: list[Labels], spacing: Triple) -> Volume:
        """A factor around 1, since no real tissue is as even as its label."""
        shape, outside = samples[0].shape, _share(samples, "scalp", "skull")
        fine, coarse = (random_field(rng, shape, spacing, scale_mm) for scale_mm in (10.0, 30.0))
        spread = outside * self.patchy_outside(rng) + (1 - outside) * self.patchy_inside(rng)
        return _log_normal(spread, (fine + coarse) * np.float32(0.5**0.5))


def _is(tissues: Labels, *names: str) -> np.ndarray:
    return np.isin(tissues, [LABELS[name] for name in names])


def _share(samples: list[Labels], *names: str) -> Volume:
    """How much of each voxel these tissues fill."""
    return np.asarray(np.mean([_is(sample, *names) for sample in samples], axis=0, dtype=np.float32))


def _log_normal(spread: float | Volume, field: Volume) -> Volume:
    """Factors with a mean of 1."""
    return np.exp(spread * field - spread**2 / 2, dtype=np.float32)
