"""A fourth axis that is not time, as when PET is stacked with CT or MR for a segmentation network."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from petdenoise.denoising.checks import Measures, is_mostly_negative
from petdenoise.errors import InputError
from petdenoise.scans import DicomSource, Scan
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.notes import location

# A longer stack is a series, whose first pass would look like a change of modality.
_MOST_STACKED = 4
# From this relative noise up, a volume holds next to no counts, and may be a frame from before the tracer came.
_SPARSE = 0.8
# Two frames in a row differ less than this in their level, unless they look alike, and in their relative noise.
_LEVELS, _NOISES = 30.0, 15.0
# If their noise differs by this factor, the typical region's share of the activity differs by less than this one.
_OTHER_NOISE, _OTHER_PATTERN = 3.0, 1.25


def require_frames_of_one_scan(scan: Scan, frames: Sequence[Measures]) -> None:
    """Refuse volumes that cannot be frames or gates of one PET scan, unless their headers say that they are."""
    source = scan.source
    sidecar = source.sidecar if isinstance(source, ImageFile) else None
    if isinstance(source, DicomSource) or (sidecar and len(sidecar.numbers("FrameTimesStart")) == len(frames)):
        return
    if 1 < len(frames) <= _MOST_STACKED and (cause := _unlike(frames)):
        remedy = "Give the PET volume alone. If these are frames, give their times in a PET-BIDS sidecar"
        raise InputError(location(scan), f"has a fourth axis that is not time: {cause}", remedy)


def _unlike(frames: Sequence[Measures]) -> str | None:
    for number, frame in enumerate(frames, start=1):
        if is_mostly_negative([frame]) and frame.regions.sum() < -np.linalg.norm(6 * frame.scatter):
            return f"volume {number} is mostly negative, as CT is"
    for number, (one, other) in enumerate(pairwise(frames), start=1):
        if max(one.noise, other.noise) > _SPARSE or min(one.regions.sum(), other.regions.sum()) <= 0:
            continue
        body = np.logical_and(*(each.regions >= each.regions[each.regions > 0].mean() / 2 for each in (one, other)))
        if not body.any():
            continue
        logs, both = np.log(one.regions[body] / other.regions[body]), f"volumes {number} and {number + 1}"
        level, pattern = np.exp(abs(np.median(logs))), np.exp(np.median(np.abs(logs - np.median(logs))))
        quiet, noisy = sorted(max(each.noise, 0.005) for each in (one, other))
        if level > _LEVELS and (pattern > _OTHER_PATTERN or noisy > _OTHER_NOISE * quiet):
            return f"the values of {both} differ {level:.0f} times"
        if noisy > quiet * (_OTHER_NOISE if pattern > _OTHER_PATTERN else _NOISES):
            return f"{both} have noise of {one.noise:.0%} and {other.noise:.0%}, as PET beside CT or MR does"
    return None
