"""A phantom for each frame or gate, and its scan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from petdenoise.scans.scan import Volume
from petdenoise.scans.suv.radionuclides import F18_HALF_LIFE_S
from petdenoise.simulation.dynamic.kinetics import TISSUES, TRAPPING, WASHING_OUT, Curve, Kinetics
from petdenoise.simulation.dynamic.motion import moved, single_move
from petdenoise.simulation.fields import coordinates, random_field
from petdenoise.simulation.lesions import LesionKind, interior, with_lesions
from petdenoise.simulation.phantom import Phantom
from petdenoise.simulation.scanner import Acquisition, Scanner

STATIC_S = 180.0
"""The duration for which a `Scanner` states its counts."""
ARTERY_MM, BRIEF_FRAMES = 10.0, 3
# How much rate constants differ between patients, within one tissue, and between lesions: each a log-normal's spread.
_PATIENTS, _WITHIN_TISSUE, _LESIONS = 0.15, 0.15, 0.25


@dataclass(frozen=True, eq=False)
class Subject:
    """What a dynamic or gated scan looks at.

    Attributes:
        frames: The phantom in each frame or gate.
        durations: In seconds.
        counts: Each frame's share of a static scan's events, for the same uptake.
        brief: The frames that show the last lesion, if that is one which comes and goes.
    """

    frames: list[Phantom]
    durations: Curve
    counts: Curve
    brief: range = range(0)

    def acquire(self, scanner: Scanner, rng: np.random.Generator) -> Iterator[Acquisition]:
        """Each frame's events. Its reconstruction is in SUV, corrected for decay."""
        for phantom, share in zip(self.frames, self.counts.tolist(), strict=True):
            yield replace(scanner, counts=scanner.counts * share).acquire(phantom, rng)


def gated_subject(phantom: Phantom, motion: list[Volume]) -> Subject:
    """A static scan's events, shared evenly among the gates."""
    shares = np.full(len(motion), 1 / len(motion))
    return Subject([moved(phantom, offsets) for offsets in motion], STATIC_S * shares, shares)


def dynamic_subject(
    healthy: Phantom, rng: np.random.Generator, durations: Curve, lesions: int, kind: LesionKind, moves: bool = False
) -> Subject:
    """FDG from the injection on, in the tissues of a body or a brain.

    Lesions with odd labels trap the tracer, and those with even ones follow the blood. Of three or more, the last
    shows in only `BRIEF_FRAMES` frames. Each has the contrast of `kind` over its host, on average while it shows.

    Args:
        moves: The patient moves once, in the second half of the frames.
    """
    kinetics, (resting, artery) = Kinetics(rng, durations), _with_artery(healthy, rng)
    activity = _tissues(healthy, kinetics, rng)
    activity += artery * (np.reshape(kinetics.curve(TISSUES["artery"]), (-1, 1, 1, 1)).astype(np.float32) - activity)
    hosts = ("liver", "soft tissue", "white matter")
    marked = with_lesions(replace(resting, activity=np.ones_like(artery)), rng, lesions, kind, hosts)
    first = int(rng.integers(len(durations) // 2, max(len(durations) - BRIEF_FRAMES, len(durations) // 2 + 1)))
    brief = range(first, min(first + BRIEF_FRAMES, len(durations)) if marked.lesions.max() >= 3 else first)
    _add_lesions(activity, marked, kinetics, durations, brief, rng)

    frames = [replace(marked, activity=frame) for frame in activity]
    if moves:
        offsets, when = single_move(marked, rng), int(rng.integers(len(frames) // 2, len(frames)))
        frames[when:] = [moved(frame, offsets) for frame in frames[when:]]
    decay = 2 ** (-(np.cumsum(durations) - durations / 2) / F18_HALF_LIFE_S)
    return Subject(frames, durations, durations * decay / STATIC_S, brief)


def _tissues(phantom: Phantom, kinetics: Kinetics, rng: np.random.Generator) -> Volume:
    """Within a tissue, the kinetics drift from place to place between two sets of rate constants."""
    curves = np.zeros((2, len(kinetics.curve(TISSUES["blood"])), max(phantom.region_names) + 1), np.float32)
    for label, name in phantom.region_names.items():
        rates = TISSUES.get(name, TISSUES["soft tissue"]).varied(rng, _PATIENTS)
        curves[..., label] = [kinetics.curve(rates.varied(rng, _WITHIN_TISSUE)) for _ in curves]
    drift, texture = (random_field(rng, phantom.regions.shape, phantom.spacing, mm) for mm in (60.0, 25.0))
    share, texture = 0.5 + 0.5 * np.tanh(drift), np.exp(0.04 * texture * ~phantom.mask("blood"))
    one, other = curves[..., phantom.regions]
    return np.ascontiguousarray((one + share * (other - one)) * texture, np.float32)


def _with_artery(phantom: Phantom, rng: np.random.Generator) -> tuple[Phantom, Volume]:
    """A straight artery along the axis, if soft tissue has room for one; and the share of each voxel that it fills."""
    room = interior(phantom.mask("soft tissue"), (np.inf, *phantom.spacing[1:]), ARTERY_MM).sum(axis=0)
    if not room.any():
        return phantom, np.zeros_like(phantom.activity)
    _, y, x = coordinates(phantom.regions.shape, phantom.spacing)
    row, column = rng.choice(np.argwhere(room == room.max()))
    off_y, off_x = rng.uniform(-0.5, 0.5, 2) * phantom.spacing[1:]
    distance = np.hypot(y - y.flat[row] - off_y, x - x.flat[column] - off_x)
    filled = np.clip(0.5 + (ARTERY_MM / 2 - distance) / phantom.spacing[1], 0, 1) * phantom.mask("soft tissue")
    label = max(phantom.region_names) + 1
    regions = np.where(filled >= 0.5, label, phantom.regions).astype(np.uint16)
    names = phantom.region_names | {label: "artery"}
    return replace(phantom, regions=regions, region_names=names), filled.astype(np.float32)


def _add_lesions(
    activity: Volume, marked: Phantom, kinetics: Kinetics, durations: Curve, brief: range, rng: np.random.Generator
) -> None:
    """`marked` has an activity of 1, and more where a lesion adds to its host."""
    if not (count := int(marked.lesions.max())):
        return
    nearest = marked.lesions[
        tuple(distance_transform_edt(marked.lesions == 0, return_distances=False, return_indices=True))
    ]
    for label in range(1, count + 1):
        there = (nearest == label) & (marked.activity > 1)
        host = activity[:, marked.lesions == label].mean(axis=1)
        if brief and label == count:
            curve = host * np.isin(np.arange(len(host)), brief)
        else:
            curve = kinetics.curve((TRAPPING if label % 2 else WASHING_OUT).varied(rng, _LESIONS))
            curve *= (host @ durations) / (curve @ durations or 1.0)
        activity[:, there] += np.outer(curve, marked.activity[there] - 1)
