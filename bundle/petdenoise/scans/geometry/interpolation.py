"""A volume's values on another grid. As in ITK, it reaches half a voxel past its outer centres, and is 0 beyond."""

import numpy as np

from petdenoise.scans.scan import Volume

_PARALLEL_WITHIN_VOXELS = 1e-3
"""Headers round their directions, so grids that were meant to be parallel drift apart by a little."""


def interpolate(volume: Volume, to_source: np.ndarray, shape: tuple[int, ...], *, linear: bool) -> Volume:
    """Linear or nearest interpolation.

    Args:
        to_source: The affine that takes an index of the result to its position among the indices of `volume`.
    """
    steps, start = to_source[:3, :3], to_source[:3, 3]
    along = np.abs(steps).argmax(axis=0)
    strides = steps[along, range(3)]
    drift = (np.abs(steps).sum(axis=0) - np.abs(strides)) @ shape
    if len(set(along)) < 3 or drift > _PARALLEL_WITHIN_VOXELS:
        return _oblique(volume, to_source, shape, int(linear))
    # Parallel grids take one axis at a time, which is many times faster. What shrinks the volume goes first.
    volume = volume.transpose(along)
    for axis in np.argsort(np.divide(shape, volume.shape)):
        volume = _along_axis(volume, axis, start[along[axis]] + strides[axis] * np.arange(shape[axis]), linear)
    return volume


def _along_axis(volume: Volume, axis: int, positions: np.ndarray, linear: bool) -> Volume:
    last = volume.shape[axis] - 1
    clamped = np.clip(positions, 0, last)
    below = np.floor(clamped if linear else clamped + 0.5).astype(int)
    result = volume.take(below, axis)
    if linear and (share := (clamped - below).astype(np.float32)).any():
        # Where there is no share, a neighbour that is not a number must not spread.
        rise = volume.take(below + (share > 0), axis)
        rise -= result
        rise *= share.reshape(-1, *[1] * (2 - axis))
        result += rise
    result.swapaxes(0, axis)[(positions < -0.5) | (positions >= last + 0.5)] = 0
    return result


def _oblique(volume: Volume, to_source: np.ndarray, shape: tuple[int, ...], order: int) -> Volume:
    from scipy.ndimage import affine_transform

    result: Volume = affine_transform(volume, to_source, output_shape=shape, order=order, mode="nearest")
    inside = affine_transform(np.ones(volume.shape, bool), to_source, output_shape=shape, order=0, mode="grid-constant")
    result[~inside] = 0
    return result
