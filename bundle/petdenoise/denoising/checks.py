"""Whether a denoised scan may be written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from petdenoise.denoising.hot_spots import IntenseFocus, intense_foci
from petdenoise.measures.blocks import binned, by_block
from petdenoise.measures.noise import relative_noise
from petdenoise.scans.scan import LPS_TO_RAS, Affine, Volume, only_finite, spacing_of

MAX_TOTAL_CHANGE = 0.05
MAX_REGIONAL_CHANGE = 0.20
MAX_FOCUS_LOSS = 0.30
REGION_MM = 40.0
# A frame from before the tracer arrives is judged as if it held this share of the fullest frame's activity.
_EMPTIEST_FRAME = 0.1
# With less than this share of that, it has no foci to lose.
_NEGLIGIBLE = 1e-3
# Other frames help to remove a frame's noise even at a region's size. So it may change by this many times its scatter.
_WITHIN_SCATTER = 6.0
# In a frame whose regions scatter by more than this share, a single count looks like an intense focus.
_SINGLE_COUNTS = 0.1
RETRY = "Try a lower strength, or a model that was trained on such scans"


@dataclass(frozen=True, eq=False)
class Measures:
    """What the checks need to know of one frame, so that the frame itself need not be kept.

    Attributes:
        regions: The sum of the finite values in each cube of about `REGION_MM`.
        affine: Maps the cubes' indices to their centres in RAS+ millimetres.
        peaks: The highest value in each cube.
        foci: The small, intense foci.
        scatter: The standard deviation that noise gives each cube's sum, if the frame is one of a series.
    """

    regions: NDArray[np.float64]
    affine: Affine
    peaks: NDArray[np.float64]
    foci: list[IntenseFocus]
    noise: float
    not_finite: int
    negative: int
    scatter: NDArray[np.float64]


class Checks(NamedTuple):
    """How a scan changed. All are fractions, and changes are those of the worst frame.

    Attributes:
        noise_before: A voxel's typical standard deviation in the body, as a share of the local mean.
        noise_after: The same after denoising.
        total_change: The change of the total activity.
        regional_change: The largest change in a cube of 40 mm.
        finite: Whether all values that were finite still are.
        focus_loss: The most that a small, intense focus lost of its peak.
        failure: The first limit that is passed, with its place and frame, in words.
    """

    noise_before: float
    noise_after: float
    total_change: float
    regional_change: float
    finite: bool
    focus_loss: float = 0.0
    failure: str | None = None

    @property
    def summary(self) -> tuple[str, str]:
        """The noise and the total, in words."""
        noise = f"noise: {self.noise_before:.1%} before, {self.noise_after:.1%} after"
        return noise, f"total activity: {self.total_change:+.2%}"


def measure(frame: Volume, affine: Affine, *, foci: bool = True, in_series: bool = False) -> Measures:
    """A result needs no search for `foci`, as it is judged at those of its source."""
    edges = np.maximum(np.rint(REGION_MM / spacing_of(affine)), 1).astype(int).tolist()
    regions, not_finite = by_block(np.add, frame, edges), 0
    if not np.isfinite(regions).all():
        not_finite = frame.size - int(np.count_nonzero(np.isfinite(frame)))
        frame = only_finite(frame)
        regions = by_block(np.add, frame, edges)
    negative = np.count_nonzero(frame < 0) if frame.min() < 0 else 0
    noise, peaks = relative_noise(frame, affine), by_block(np.maximum, frame, edges)
    cubes = affine @ np.vstack([np.column_stack([np.diag(edges), np.subtract(edges, 1) / 2]), (0, 0, 0, 1)])
    scatter = _scatter(frame, edges, regions.shape) if in_series else np.zeros_like(regions)
    foci = foci and scatter.sum() <= _SINGLE_COUNTS * np.abs(regions).sum()
    found = intense_foci(frame, affine, peaks, edges, regions >= _typical(regions) / 2, noise) if foci else []
    return Measures(regions, cubes, peaks, found, noise, not_finite, int(negative), scatter)


def _scatter(frame: Volume, edges: Sequence[int], shape: tuple[int, ...]) -> NDArray[np.float64]:
    """From blocks a quarter as wide as the cubes. Their differences along all three axes hold hardly any anatomy."""
    steps = [max(edge // 4, 1) for edge in edges]
    blocks = binned(frame, steps) * np.float64(math.prod(steps))
    for axis in np.flatnonzero(np.array(blocks.shape) > 1).tolist():
        blocks = np.diff(blocks, axis=axis, append=blocks.take([-2], axis)) / math.sqrt(2)
    variances = np.square(blocks)
    for axis, (step, edge, count) in enumerate(zip(steps, edges, shape, strict=True)):
        variances = np.add.reduceat(variances, np.arange(count) * edge // step, axis)
    return np.asarray(np.sqrt(variances))


def compare(before: Sequence[Measures], after: Sequence[Measures]) -> Checks:
    """Compare a scan's frames with the denoised ones."""
    activities = [float(np.abs(frame.regions).sum()) for frame in before]
    frames = [
        _compare_frame(old, new, activity, max(activity, _EMPTIEST_FRAME * max(activities)))
        for old, new, activity in zip(before, after, activities, strict=True)
    ]
    failures = (
        f"in frame {number} of {len(frames)}, {frame.failure}" if len(frames) > 1 else frame.failure
        for number, frame in enumerate(frames, start=1)
        if frame.failure
    )
    return Checks(
        noise_before=float(np.median([frame.noise_before for frame in frames])),
        noise_after=float(np.median([frame.noise_after for frame in frames])),
        total_change=max((frame.total_change for frame in frames), key=abs),
        regional_change=max(frame.regional_change for frame in frames),
        finite=all(frame.finite for frame in frames),
        focus_loss=max(frame.focus_loss for frame in frames),
        failure=next(failures, None),
    )


def _compare_frame(old: Measures, new: Measures, activity: float, judged_as: float) -> Checks:
    change = new.regions - old.regions
    total = float(change.sum()) / judged_as if judged_as else float(change.any())
    beyond_noise = np.maximum(np.abs(change) - _WITHIN_SCATTER * old.scatter, 0)
    is_noise = abs(change.sum()) < _WITHIN_SCATTER * np.linalg.norm(old.scatter)
    regions = beyond_noise / _regional_scale(old.regions) * activity / judged_as if activity else 0 * change
    foci = old.foci if activity > _NEGLIGIBLE * judged_as else []
    losses = [(1 - float(new.peaks[focus.cube] / old.peaks[focus.cube]), focus.position_mm) for focus in foci]
    loss, where = max([(0.0, (0.0, 0.0, 0.0)), *losses])
    finite, failure = new.not_finite <= old.not_finite, None
    if not finite:
        failure = "the model gave values that are not finite"
    elif loss > MAX_FOCUS_LOSS:
        failure = f"the focus at {_in_words(where)} lost {loss:.0%} of its peak, past the limit of {MAX_FOCUS_LOSS:.0%}"
    elif abs(total) > MAX_TOTAL_CHANGE and not is_noise:
        failure = f"total activity changed by {total:+.1%}, past the limit of {MAX_TOTAL_CHANGE:.0%}"
    elif regions.max() > MAX_REGIONAL_CHANGE:
        centre = _in_words(old.affine[:3] @ np.append(np.unravel_index(regions.argmax(), regions.shape), 1))
        amount = f"{regions.max():.0%}, past the limit of {MAX_REGIONAL_CHANGE:.0%}"
        failure = f"the activity in a region of {REGION_MM:.0f} mm about {centre} changed by {amount}"
    return Checks(old.noise, new.noise, total, float(regions.max()), finite, loss, failure)


def _in_words(ras_mm: ArrayLike) -> str:
    """A place in DICOM's patient coordinates."""
    return "({}, {}, {}) mm LPS".format(*np.rint(LPS_TO_RAS[:3, :3] @ ras_mm).astype(int))


def is_mostly_negative(frames: Sequence[Measures]) -> bool:
    """True of CT, and never of activity."""
    regions = np.array([frame.regions for frame in frames])
    return bool(regions.sum() < -0.5 * np.abs(regions).sum())


def _typical(regions: NDArray[np.float64]) -> float:
    """The activity of a region inside the body."""
    sizes = np.abs(regions)
    return float(np.median(sizes[sizes >= min(sizes.mean(), sizes.max())]))


def _regional_scale(regions: NDArray[np.float64]) -> NDArray[np.float64]:
    """What a region's change is a share of: its own activity, unless it is air or lies beside a much hotter one."""
    sizes = np.abs(regions)
    hottest_neighbour = sliding_window_view(np.pad(sizes, 1), (3, 3, 3)).max(axis=(3, 4, 5))
    return np.asarray(np.maximum(np.maximum(sizes, hottest_neighbour / 4), _typical(regions)))
