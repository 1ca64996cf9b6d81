"""The few curves that most of a series is made of. They come from the voxels alone, so no frame times are needed."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import NDArray

from petdenoise.denoising.joint.grids import CELL
from petdenoise.measures.blocks import binned
from petdenoise.measures.body import tissue_level
from petdenoise.scans.scan import Volume

Matrix = NDArray[np.float64]

# A component is kept if it has this many times the variance of noise. Small lesions that move need the first few.
_OVER_NOISE, _FEWEST, _MOST = 1.25, 4, 12
# As a share of the noise's variance. Where the data leave the choice open, it favours smooth curves.
_NEIGHBOURS_ALIKE = 0.05
# There is a group for each component with this many times the variance of noise, within these numbers.
# Faint lesions that come and go need the first few. Each group costs a pass of the network, and adds some noise.
_DISTINCT, _GROUPS = 1.5, (3, 5)
# In tissue levels. A hotter place counts as if it had this uptake, or a bladder would set all the curves.
_HOTTEST = 8.0
# No frame counts as cleaner than this share of its values, so a series without noise has weights too.
_LEAST_NOISE = 1e-3


@dataclass(frozen=True, eq=False)
class Components:
    """Principal components over time, of frames that are each divided by their noise.

    Attributes:
        noise: Each frame's typical standard deviation, up to one factor. An empty frame has 0, and no part in anything.
        curves: `(frames, components)`, orthonormal. The first is the mean curve.
        variances: Each component's, over that of noise.
    """

    noise: Matrix
    curves: Matrix
    variances: Matrix

    @classmethod
    def of(cls, frames: Volume) -> Self:
        """From binned frames, of which at least one is not empty."""
        sizes = reduce(np.add, (np.abs(binned(frame, CELL)) for frame in frames))
        weights = 1 / np.maximum(sizes / (_HOTTEST * tissue_level(sizes) or 1), 1)
        products, noise_products = np.zeros((2, len(frames), len(frames)))
        for start in range(0, frames.shape[1], 2 * CELL[0]):
            cells = binned(frames[:, start : start + 2 * CELL[0]], CELL).astype(np.float64)
            differences = cells = cells * weights[start // CELL[0] :][:2]
            for axis in np.flatnonzero(np.array(cells.shape[1:]) > 1):
                differences = np.diff(differences, axis=axis + 1)
            for sums, values in ((products, cells), (noise_products, differences)):
                sums += (rows := values.reshape(len(frames), -1)) @ rows.T
        filled = np.diag(products) > 0
        products, noise_products = (each[np.ix_(filled, filled)] for each in (products, noise_products))
        # Edges get into the differences too. They recur in other frames, so noise is what those cannot predict.
        own = np.diag(np.linalg.inv(noise_products + _LEAST_NOISE**2 * np.diag(np.diag(products)))) ** -0.5
        products /= np.outer(own, own)
        floor = max(float(np.quantile(np.linalg.eigvalsh(products), 0.25, method="lower")), _LEAST_NOISE)
        alike = _NEIGHBOURS_ALIKE * (np.eye(len(own), k=1) + np.eye(len(own), k=-1))
        variances, vectors = (each[..., ::-1] for each in np.linalg.eigh(products / floor + alike))
        count = min(int(np.clip(np.count_nonzero(variances > _OVER_NOISE), _FEWEST, _MOST)), len(own))
        noise, curves = np.zeros(len(frames)), np.zeros((len(frames), count))
        noise[filled], curves[filled] = (
            own / own.max(),
            vectors[:, :count] * np.where(vectors.sum(0) < 0, -1, 1)[:count],
        )
        return cls(noise, curves, variances[:count])

    @property
    def analysis(self) -> Volume:
        """The matrix that makes components of frames."""
        return (self.curves.T / np.where(self.noise > 0, self.noise, 1)).astype(np.float32)

    @property
    def synthesis(self) -> Volume:
        """The matrix that makes frames of components."""
        return (self.curves * self.noise[:, np.newaxis]).astype(np.float32)

    def composites(self) -> Volume:
        """Each frame's weight in the sum of all, and in the sum of each group of frames that look alike.

        All the sums have about the same noise.
        """
        weights = np.maximum(self.curves[:, 0], 0)
        groups = self._groups(weights)
        members = np.array([weights > 0, *(groups if len(groups) > 1 else ())]) * weights
        members /= np.linalg.norm(members, axis=1, keepdims=True)
        return (members / np.where(self.noise > 0, self.noise, 1)).astype(np.float32)

    def _groups(self, weights: Matrix) -> list[NDArray[np.bool_]]:
        """Ward's clustering, in which a frame counts by its signal."""
        groups = list(np.eye(len(weights), dtype=bool)[weights > 0])
        looks = self.curves[:, 1:] * np.sqrt(np.maximum(self.variances[1:] - 1, 0))
        while len(groups) > np.clip(np.count_nonzero(self.variances > _DISTINCT), *_GROUPS):
            sizes = np.array(groups) @ weights**2
            centres = (np.array(groups) * weights) @ looks / sizes[:, np.newaxis]
            costs = np.square(centres[:, np.newaxis] - centres).sum(axis=2) / np.add.outer(1 / sizes, 1 / sizes)
            costs[np.tril_indices(len(groups))] = np.inf
            first, second = np.unravel_index(costs.argmin(), costs.shape)
            groups[first] = groups[first] | groups.pop(second)
        return groups
