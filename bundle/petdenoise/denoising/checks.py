"""Whether a denoised scan may be written, and whether its source is one that the model was trained for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from petdenoise.denoising.body import block_sums
from petdenoise.denoising.description import Domain
from petdenoise.denoising.noise import relative_noise
from petdenoise.scans.orientation import as_axial
from petdenoise.scans.scan import Affine, Spacing, Volume

MAX_TOTAL_CHANGE = 0.05
MAX_REGIONAL_CHANGE = 0.20
REGION_MM = 40.0
# A frame from before the tracer arrives is judged as if it held this share of the fullest frame's activity.
_EMPTIEST_FRAME = 0.1
# Length, depth and width in millimetres that hold 90% of the activity in a head and neck.
_HEAD_MM = (300.0, 240.0, 210.0)


@dataclass(frozen=True, eq=False)
class Measures:
    """What the checks need to know of one frame, so that the frame itself need not be kept.

    Attributes:
        regions: The sum of the finite values in each cube of about `REGION_MM`, in axial order.
        region_mm: The edges of those cubes.
    """

    regions: NDArray[np.float64]
    region_mm: Spacing
    noise: float
    not_finite: int
    negative: int


class Checks(NamedTuple):
    """How a scan changed. All are fractions, and changes are those of the worst frame."""

    noise_before: float
    noise_after: float
    total_change: float
    regional_change: float
    finite: bool

    @property
    def summary(self) -> tuple[str, str]:
        """The noise and the total, in words."""
        noise = f"noise: {self.noise_before:.1%} before, {self.noise_after:.1%} after"
        return noise, f"total activity: {self.total_change:+.2%}"

    @property
    def failure(self) -> str | None:
        if not self.finite:
            return "the model gave values that are not finite"
        if abs(self.total_change) > MAX_TOTAL_CHANGE:
            return f"total activity changed by {self.total_change:+.1%}, past the limit of {MAX_TOTAL_CHANGE:.0%}"
        if self.regional_change > MAX_REGIONAL_CHANGE:
            change = f"{self.regional_change:.0%}, past the limit of {MAX_REGIONAL_CHANGE:.0%}"
            return f"the activity in a region of {REGION_MM:.0f} mm changed by {change}"
        return None


def measure(frame: Volume, affine: Affine) -> Measures:
    edges = np.maximum(np.rint(REGION_MM / np.linalg.norm(affine[:3, :3], axis=0)), 1).astype(int).tolist()
    regions, not_finite = block_sums(frame, edges), 0
    if not np.isfinite(regions).all():
        not_finite = frame.size - int(np.count_nonzero(np.isfinite(frame)))
        frame = np.nan_to_num(frame, nan=0.0, posinf=0.0, neginf=0.0)
        regions = block_sums(frame, edges)
    negative = np.count_nonzero(frame < 0) if frame.min() < 0 else 0
    return Measures(*as_axial(regions, affine * (*edges, 1)), relative_noise(frame, affine), not_finite, int(negative))


def compare(before: Sequence[Measures], after: Sequence[Measures]) -> Checks:
    """Compare a scan's frames with the denoised ones."""
    activities = [float(np.abs(frame.regions).sum()) for frame in before]
    totals, regionals = [], []
    for old, new, activity in zip(before, after, activities, strict=True):
        judged_as = max(activity, _EMPTIEST_FRAME * max(activities))
        change = new.regions - old.regions
        if activity:
            totals.append(float(change.sum()) / judged_as)
            regionals.append(float((np.abs(change) / _regional_scale(old.regions)).max()) * activity / judged_as)
        else:
            totals.append(float(change.sum()) / judged_as if judged_as else float(change.any()))
    return Checks(
        noise_before=float(np.median([frame.noise for frame in before])),
        noise_after=float(np.median([frame.noise for frame in after])),
        total_change=max(totals, key=abs),
        regional_change=max(regionals, default=0.0),
        finite=all(new.not_finite <= old.not_finite for old, new in zip(before, after, strict=True)),
    )


def is_mostly_negative(frames: Sequence[Measures]) -> bool:
    """True of CT, and never of activity."""
    regions = np.array([frame.regions for frame in frames])
    return bool(regions.sum() < -0.5 * np.abs(regions).sum())


def outside_domain(frames: Sequence[Measures], spacing: NDArray[np.float64], domain: Domain) -> list[str]:
    """Each way in which a scan differs from those that the model was trained for."""
    reasons = []
    smallest, largest = domain.voxel_mm
    if spacing.min() < 0.99 * smallest or spacing.max() > 1.01 * largest:
        size = " x ".join(f"{edge:.3g}" for edge in spacing[::-1])
        reasons.append(f"voxels of {size} mm, where it knows {smallest:g} to {largest:g} mm")
    if noisy := [frame.noise for frame in frames if frame.noise > domain.noise]:
        where = f" in {len(noisy)} of {len(frames)} frames" if len(frames) > 1 else ""
        reasons.append(f"noise of {max(noisy):.0%}{where}, where it knows up to {domain.noise:.0%}")
    if domain.anatomy == "brain" and not _fits_a_head(max(frames, key=lambda frame: frame.regions.sum())):
        reasons.append("more than a head, where it knows only brains")
    return reasons


def _typical(regions: NDArray[np.float64]) -> float:
    """The activity of a region inside the body."""
    sizes = np.abs(regions)
    return float(np.median(sizes[sizes >= min(sizes.mean(), sizes.max())]))


def _regional_scale(regions: NDArray[np.float64]) -> NDArray[np.float64]:
    """What a region's change is a share of: its own activity, unless it is air or lies beside a much hotter one."""
    sizes = np.abs(regions)
    hottest_neighbour = sliding_window_view(np.pad(sizes, 1), (3, 3, 3)).max(axis=(3, 4, 5))
    return np.asarray(np.maximum(np.maximum(sizes, hottest_neighbour / 4), _typical(regions)))


def _fits_a_head(frame: Measures) -> bool:
    """Whether the middle 90% of the activity along each axis spans no more than a head does."""
    activity = np.maximum(frame.regions, 0)
    for axis, (edge, limit) in enumerate(zip(frame.region_mm, _HEAD_MM, strict=True)):
        running = np.cumsum([0.0, *np.moveaxis(activity, axis, 0).sum(axis=(1, 2))])
        first, last = np.interp(np.multiply((0.05, 0.95), running[-1]), running, np.arange(len(running)))
        if (last - first) * edge > limit:
            return False
    return True
