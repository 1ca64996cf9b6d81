"""Each frame's rigid motion.

Frames are registered one by one, from the one with most signal outwards in time, each to the running mean of those
before it. So what is compared has nearly the same contrast, and a local gain and offset take up the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petdenoise.denoising.joint.flow import Flow
from petdenoise.denoising.joint.grids import CELL, slabs, smoothed
from petdenoise.denoising.masks import Mask
from petdenoise.measures.blocks import binned, neighbours
from petdenoise.measures.body import tissue_level
from petdenoise.scans.scan import Affine, Spacing, Volume, only_finite
from petdenoise.threads import in_threads

Array = NDArray[np.float64]

# In bins, from coarse to fine. The first reaches about 30 mm.
_STEPS, _ROUNDS = (4, 2, 1), 10
_MOST_POINTS, _WINDOW = 20_000, 8
# In tissue levels: what is added under the root that evens out the noise, and where the patient begins.
_AIR, _INSIDE = 0.1, 0.2
# A move counts from this size and this many standard errors. A pose is unknown if its error is over the last size.
_LEAST_MM, _LEAST_ERRORS, _UNKNOWN_MM = 0.5, 4.0, 2.0
# It is also unknown if the frames share less than this of their contrast, as while the tracer first spreads.
_ALIKE = 0.6
_REACH_MM, _TINY = 30.0, 1e-9
# The running mean keeps this share with each new frame of the same noise.
_MEMORY = 0.6
# On finer grids, linear interpolation loses nothing that a scanner resolves.
_SPLINE_FROM_MM = 1.8


@dataclass(frozen=True, eq=False)
class Motion:
    """Where the patient lies in each frame. Places are in millimetres from the first voxel, in axial order.

    Attributes:
        poses: For each frame, the matrix that takes a place in the resting patient to its place in that frame.
        known: Whether a frame shows enough to tell. One that does not has its neighbour's pose.
        centre: The middle of the patient.
        flow: How the organs move besides, if they do.
    """

    poses: Array
    known: Mask
    centre: Array
    spacing: Spacing
    flow: Flow | None = None

    @classmethod
    def at_rest(cls, count: int, spacing: Spacing) -> Self:
        """Of frames that are taken not to move, though none is known not to."""
        return cls(np.tile(np.eye(4), (count, 1, 1)), np.zeros(count, bool), np.zeros(3), spacing)

    @classmethod
    def of(cls, frames: Volume, bin_: Sequence[int], spacing: Spacing) -> Self:
        """From frames that are binned by `bin_`. They may hold NaN."""
        signals = np.array([_signal(frame) for frame in frames])
        rest = int(signals.argmax())
        start = _root(frames[rest])
        inside = np.argwhere(start > np.sqrt(_AIR + _INSIDE))
        grid = _grid(bin_, spacing)
        centre = grid[:3] @ (*inside.sum(axis=0) / max(len(inside), 1), 1)
        motion = replace(cls.at_rest(len(frames), spacing), centre=centre)
        poses, known = motion.poses, motion.known
        known[rest] = True
        for order in (range(rest + 1, len(frames)), range(rest - 1, -1, -1)):
            sums, weights, last = only_finite(start) * signals[rest], np.isfinite(start) * signals[rest], rest
            for number in order:
                root, poses[number] = _root(frames[number]), poses[last]
                template = np.where(weights > 0, sums, np.nan) / (weights + np.float32(1e-20))
                if found := _register(template, root, grid, poses[last], centre):
                    same = (pose for pose in (np.eye(4), poses[last]) if found.is_like(pose))
                    poses[number], known[number], last = next(same, found.pose), True, number
                    root = _moved(root, poses[number], grid, order=1)
                    kept = np.where(np.isfinite(root), np.float32(_MEMORY), np.float32(1))
                    sums = kept * sums + signals[number] * only_finite(root)
                    weights = kept * weights + signals[number] * np.isfinite(root)
        # The pose that holds most of the signal becomes the resting one, so that few frames need to be moved.
        usual = max(poses, key=lambda pose: signals[(poses == pose).all(axis=(1, 2))].sum())
        return replace(motion, poses=poses @ np.linalg.inv(usual))

    def aligned(self, number: int, volume: Volume, bin_: Sequence[int] = (1, 1, 1)) -> Volume:
        """A frame's volume as it would be had the patient not moved. What lay outside it is NaN."""
        offsets = self.flow.offsets(number, bin_, volume.shape) if self.flow else None
        return _moved(volume, self.poses[number], _grid(bin_, self.spacing), offsets)

    def placed(self, number: int, volume: Volume, bin_: Sequence[int] = (1, 1, 1)) -> Volume:
        """The reverse."""
        offsets = -self.flow.offsets(number, bin_, volume.shape) if self.flow else None
        return _moved(volume, np.linalg.inv(self.poses[number]), _grid(bin_, self.spacing), offsets)


class _Registration(NamedTuple):
    """A pose, the places that it was found with, its standard error there, and how alike the two frames are."""

    pose: Affine
    places: Array
    error_mm: float
    explained: float

    def is_like(self, pose: Affine) -> bool:
        """A change of contrast can pass for a small move, so frames that are less alike must show a larger one."""
        distance = np.sqrt(np.square((self.pose - pose) @ self.places).sum(axis=0).mean())
        return bool(distance < max(_LEAST_MM, _LEAST_ERRORS * self.error_mm / self.explained**2))


def _register(template: Volume, root: Volume, grid: Affine, pose: Affine, centre: Array) -> _Registration | None:
    """Gauss and Newton's steps from `pose`, on ever finer grids. None if the two volumes do not tell the pose."""
    found = None
    for step in _STEPS:
        fixed, moving = (binned(each, (step,) * 3) for each in (template, root))
        if min(fixed.shape) < 4:
            continue
        own = grid @ _grid((step,) * 3, (1, 1, 1))
        slopes = np.array(np.gradient(fixed, *np.diag(own)[:3]))
        body = neighbours(np.logical_or, fixed > np.sqrt(_AIR + _INSIDE))
        if len(at := np.argwhere(body & np.isfinite(slopes.sum(axis=0) + fixed))) < _WINDOW**2:
            continue
        at = at[np.random.default_rng(0).permutation(len(at))[:_MOST_POINTS]].T
        places = own @ np.vstack([at, np.ones(at.shape[1])])
        windows = np.asarray(np.ravel_multi_index(tuple(at // _WINDOW), np.array(fixed.shape) // _WINDOW + 1))
        # How each place moves with three shifts and three turns about the centre.
        arms = places[:3].T - centre
        moves = np.concatenate([np.broadcast_to(np.eye(3), (len(arms), 3, 3)), np.cross(np.eye(3), arms[:, None])], 1)
        changes, values = np.vstack([slopes[:, *at], np.cross(arms, slopes[:, *at].T).T]), fixed[*at]
        sizes = np.tensordot(moves, moves, ((0, 2), (0, 2))) / len(arms)
        for _ in range(_ROUNDS):
            seen = ndimage.map_coordinates(moving, np.linalg.solve(own, pose)[:3] @ places, order=1, cval=np.nan)
            if (both := np.isfinite(seen)).sum() < _WINDOW**2:
                return None
            change, spread, explained = _step(
                values[both], seen[both], changes[:, both], windows[both], sizes / _REACH_MM**2
            )
            update = np.eye(4)
            update[:3, :3] = Rotation.from_rotvec(change[3:]).as_matrix()
            update[:3, 3] = change[:3] + centre - update[:3, :3] @ centre
            pose = pose @ np.linalg.inv(update)
            if change @ sizes @ change < (0.02 * step) ** 2:
                break
        found = _Registration(pose, places, float(np.sqrt(np.trace(sizes @ spread))), explained)
    return found if found and found.error_mm < _UNKNOWN_MM and found.explained > _ALIKE else None


def _step(
    fixed: Array, seen: Array, changes: Array, windows: NDArray[np.intp], prior: Array
) -> tuple[Array, Array, float]:
    """The change of the six parameters, its covariance, and the share of the frame's contrast that is explained.

    Each window has its own gain and offset, and counts less the worse it fits. Its errors are not independent,
    so the covariance comes from how the windows differ in what they ask for.
    """
    counts = np.maximum(np.bincount(windows), 1)

    def mean(values: Array) -> Array:
        return (np.bincount(windows, values) / counts)[windows]

    fixed, seen, *centred = (each - mean(each) for each in (fixed, seen, *changes))
    unit = fixed / (mean(fixed**2) + _TINY)
    gain = np.maximum(mean(seen * unit), 0)
    errors, slopes = seen - gain * fixed, gain * np.array([each - mean(each * unit) * fixed for each in centred])
    variances = mean(errors**2)
    weighted = slopes / (variances + np.median(variances) + _TINY)
    inverse = np.linalg.inv(weighted @ slopes.T + prior)
    pulls = np.array([np.bincount(windows, each * errors) for each in weighted])
    explained = 1 - float(errors @ errors + _TINY) / float(seen @ seen + _TINY)
    return inverse @ pulls.sum(axis=1), inverse @ (pulls @ pulls.T + prior) @ inverse, explained


def _root(frame: Volume) -> Volume:
    """Smoothed and in tissue levels, under a root that evens out the noise."""
    smooth = smoothed(frame)
    return np.sqrt(np.maximum(smooth / np.float32(tissue_level(binned(smooth, CELL)) or 1) + np.float32(_AIR), 0))


def _signal(frame: Volume) -> np.float32:
    """Grows as a frame's counts do: its contrast over its finest detail, as variances."""
    smooth = smoothed(frame)
    coarse, fine = (np.square(only_finite(each)).sum() for each in (smooth, frame - smooth))
    return np.float32(coarse / (fine + 1e-20) * np.isfinite(frame).mean())


def _grid(bin_: Sequence[int], spacing: Spacing) -> Affine:
    """From a bin's index to its place."""
    grid = np.diag([*np.multiply(bin_, spacing), 1.0])
    grid[:3, 3] = np.subtract(bin_, 1) / 2 * spacing
    return grid


def _moved(volume: Volume, pose: Affine, grid: Affine, offsets: Volume | None = None, order: int = 3) -> Volume:
    """For each voxel, the value at the place that `pose` and `offsets` give it; NaN if that is outside, or near NaN."""
    if offsets is None and np.allclose(pose, np.eye(4)):
        return volume
    matrix, lacking, result = np.linalg.solve(grid, pose @ grid), np.isnan(volume), np.empty_like(volume)
    order = order if grid.diagonal().max() > _SPLINE_FROM_MM else 1
    values = only_finite(volume)
    if order > 1:
        values = ndimage.spline_filter(values, order, np.float32, "nearest")
    lacking = neighbours(np.logical_or, lacking)

    def move(slab: slice) -> None:
        target = result[slab]
        places = np.tensordot(matrix[:3, :3], np.indices(target.shape), 1)
        places += (matrix[:3] @ (slab.start, 0, 0, 1)).reshape(3, 1, 1, 1)
        if offsets is not None:
            places += offsets[:, slab]
        ndimage.map_coordinates(values, places, target, order, "nearest", prefilter=False)
        target[ndimage.map_coordinates(lacking, places, order=0, mode="grid-constant", cval=1)] = np.nan

    in_threads(move, slabs(volume.shape))
    return result
