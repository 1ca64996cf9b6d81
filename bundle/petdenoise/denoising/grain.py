"""Grain: part of the removed noise is put back.

A faint focus then stays doubtful, beside noise to judge it by, and the image looks like PET.
"""

from collections.abc import Callable, Sequence

import numpy as np

from petdenoise.scans.scan import Spacing, Volume

_LIMIT = 0.8
"""No voxel's grain comes from more than this share of its value, so the long tail of sparse counts makes no foci."""
_AIR = 0.1
"""In tissue levels: the least value."""
_PERIOD_MM = 13.5
_MOST_NOISE = 0.07
"""In the noise map's wide band, as in muscle at quarter dose."""


def grain_of(
    removed: Volume, result: Volume, spacing: Spacing, tissue: float, grain: float, noise: Volume | float = 0.0
) -> Volume:
    """What to add to `result` of the noise that was `removed` from it.

    The coarse part comes back whole, as it may be faint lesions. That part's share of the spectrum grows in step
    with `grain`. Where the noise is so high that no faint lesion could show, it fades, as in a Wiener filter.
    The fine part says nothing of lesions, and comes back by the share grain^1.5.

    Args:
        noise: `NoiseMap.relative` in the wide band.
    """
    level = np.maximum(result, np.float32(_AIR * tissue))
    fine = np.float32(grain**1.5) * removed / np.sqrt(1 + np.square(removed / (_LIMIT * level)))
    # Over the root of the uptake noise is nearly even, so a hot organ's does not spill onto its neighbours.
    root, low_pass = np.sqrt(level), _low_pass(level.shape, spacing, _PERIOD_MM / grain ** (1 / 3))
    faded = removed / np.square(np.maximum(noise / _MOST_NOISE, np.float32(1)))
    # Dividing by the filtered root, and not the root itself, keeps the total.
    return np.asarray(fine + root * low_pass((faded - fine) / np.maximum(low_pass(root), root / 2)))


def _low_pass(shape: Sequence[int], spacing: Spacing, period_mm: float) -> Callable[[Volume], Volume]:
    """A filter that halves waves of this period. So few cosines pass it that plain matrices are quickest."""
    bases, frequencies = [], []
    for length, size in zip(shape, spacing, strict=True):
        orders = np.arange(min(int(3.3 * length * size / period_mm) + 1, length))
        basis = np.cos(np.outer(orders, np.arange(length) + 0.5) * np.pi / length)
        bases.append((basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32))
        frequencies.append((orders * period_mm / (2 * length * size)).astype(np.float32))
    (z, y, x), gains = bases, np.exp2(-np.square(sum(np.square(each) for each in np.ix_(*frequencies))))
    return lambda volume: np.tensordot(z.T, y.T @ (gains * (y @ np.tensordot(z, volume, 1) @ x.T) @ x), 1)
