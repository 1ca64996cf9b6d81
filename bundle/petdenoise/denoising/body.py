"""Where in the field of view the patient is, so that empty space costs no time."""

import numpy as np

from petdenoise.denoising.tiling import Box
from petdenoise.scans.scan import Volume

BLOCK = 8
"""Edge of the cubes, in voxels, that are judged to be body or air. One more cube around the body is kept."""


def block_means(voxels: Volume) -> Volume:
    """The mean of each cube. Those at the far faces may be thinner."""
    means = np.stack([voxels[start : start + BLOCK].mean(axis=0) for start in range(0, len(voxels), BLOCK)])
    for axis in (1, 2):
        starts = np.arange(0, means.shape[axis], BLOCK)
        sizes = np.diff(starts, append=means.shape[axis]).reshape((-1, 1) if axis == 1 else -1)
        means = np.add.reduceat(means, starts, axis=axis) / sizes
    return means.astype(np.float32)


def tissue_level(values: Volume) -> float:
    """The typical value inside the patient, whatever the share of air and however hot the hottest organ."""
    positive = values[values > 0]
    if not positive.size:
        return 0.0
    capped = np.minimum(positive, np.quantile(positive, 0.97))
    return float(np.median(capped[capped >= min(capped.mean(), capped.max())]))


def body_box(voxels: Volume) -> Box:
    """The box around everything brighter than air, with a margin. All of the volume if nothing stands out."""
    means = block_means(voxels)
    tissue, air = tissue_level(means), float(np.quantile(means, 0.35))
    body = means > np.clip(2 * air, 0.04 * tissue, 0.12 * tissue)
    if not body.any():
        return tuple(slice(0, length) for length in voxels.shape)
    return tuple(
        slice(max(int(indices.min()) - 1, 0) * BLOCK, min((int(indices.max()) + 2) * BLOCK, length))
        for indices, length in zip(np.nonzero(body), voxels.shape, strict=True)
    )


def fade_at_margin(change: Volume, place: Box, body: Box, shape: tuple[int, ...]) -> None:
    """Taper `change`, which lies at `place`, to nothing across the body's margin, so that no edge shows."""
    for axis, (here, box, length) in enumerate(zip(place, body, shape, strict=True)):
        centres = np.arange(here.start, here.stop) + 0.5
        before = centres - box.start if box.start > 0 else np.inf
        after = box.stop - centres if box.stop < length else np.inf
        weights = np.broadcast_to(np.minimum(before, after) / BLOCK, centres.shape)
        planes = np.moveaxis(change, axis, 0)
        for index in np.flatnonzero(weights < 1):
            planes[index] *= np.float32(weights[index])
