"""Which foci are the same thing: between two images, and between an image and known lesions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from petdenoise.evidence.observer import Focus, Observation
from petdenoise.measures.roi import Labels, indices_of
from petdenoise.scans.scan import Spacing

Outcome = Literal["TP", "FP", "FN"]

MATCH_MM = 10.0
OUTLINE_MM = 5.0
# A focus just under the threshold is not gone: it is still there if it keeps this share of its height.
KEPT_SHARE = 0.5


@dataclass(frozen=True)
class Match:
    """A focus and what became of it.

    Attributes:
        focus: As the reference shows it; for an invented one, as the test image does.
        partner: The graded focus of the test image that was matched to the reference's, if any.
        parts: For a mass, the matches of the foci in it.
    """

    outcome: Outcome
    focus: Focus
    partner: Focus | None = None
    parts: tuple["Match", ...] = ()


def match_points(first_mm: ArrayLike, second_mm: ArrayLike, reach_mm: ArrayLike = MATCH_MM) -> list[tuple[int, int]]:
    """Index pairs, one to one: as many as lie within reach, and among those the closest.

    Args:
        reach_mm: One distance, or one for each (first, second) pair.
    """
    distances = cdist(np.reshape(first_mm, (-1, 3)), np.reshape(second_mm, (-1, 3)))
    allowed = distances <= np.asarray(reach_mm)
    rows, columns = linear_sum_assignment(np.where(allowed, distances, 1e9))
    return [(int(row), int(column)) for row, column in zip(rows, columns, strict=True) if allowed[row, column]]


def match_foci(first: Sequence[Focus], second: Sequence[Focus], spacing: Spacing) -> list[tuple[int, int]]:
    """Index pairs of foci whose centres are within 10 mm, or within the larger one's radius."""
    first_mm, second_mm = (np.reshape([f.position for f in foci], (-1, 3)) * spacing for foci in (first, second))
    return match_points(first_mm, second_mm, np.maximum.outer([*map(_reach, first)], [*map(_reach, second)]))


def compare_foci(reference: Observation, test: Observation, spacing: Spacing) -> list[Match]:
    """Loft's comparison: the reference's graded foci kept (TP) or lost (FN), and those invented (FP).

    A focus graded in one image only is neither lost nor invented if the other holds half its height there,
    so that wavering about the threshold does not count. Give `test` the reference's noise.
    """
    expected, found = reference.foci(strongest=0), test.foci(strongest=0)
    partners = {first: found[second] for first, second in match_foci(expected, found, spacing)}
    matches = []
    for index, focus in enumerate(expected):
        partner = partners.get(index)
        # The rim that an erased lesion leaves may be graded too, but it is hollow.
        solid = partner is not None and test.rise(focus) >= partner.height / 4
        matches.append(Match("TP", focus, partner) if solid or persists(focus, reference, test) else Match("FN", focus))
    matched = set(partners.values())
    matches += [Match("FP", focus) for focus in found if not (focus in matched or persists(focus, test, reference))]
    changes = [Match("FN", focus) for focus in reference.changes(test) if not persists(focus, reference, test)]
    changes += [Match("FP", focus) for focus in test.changes(reference) if not persists(focus, test, reference)]
    for change in changes:
        if not any(overlap(change.focus, match.focus, spacing) for match in matches):
            matches.append(change)
    return matches


def with_same_lesions(
    images: Sequence[Sequence[Match]], graded: Sequence[Focus], spacing: Spacing
) -> list[list[Match]]:
    """Several images' matches, so that all count the same lesions of the reference.

    A mass or a focal change shows only when an image loses it. It is then a lesion for the others too, which keep it
    unless they lose a focus in it.

    Args:
        graded: The reference's graded foci.
    """
    real = [[match for match in own if match.outcome != "FP"] for own in images]
    lesion_of, lost_in = {focus: focus for focus in graded}, dict[Focus, int]()
    further = [(index, match) for index, own in enumerate(real) for match in own if match.focus not in lesion_of]
    for index, match in sorted(further, key=lambda each: -each[1].focus.volume_ml):
        known = (each for each, other in lost_in.items() if other != index and overlap(match.focus, each, spacing))
        lesion = lesion_of.get(match.focus) or next(known, match.focus)
        lost_in.setdefault(lesion, index)
        lesion_of |= dict.fromkeys((match.focus, *(part.focus for part in match.parts)), lesion)
    lesions = list(dict.fromkeys(lesion_of.values()))

    def outcomes(own: Sequence[Match]) -> list[Match]:
        lost = {lesion_of[match.focus] for match in own if match.outcome == "FN"}
        partners = {lesion_of[match.focus]: match.partner for match in own if match.partner}
        return [Match("FN", each) if each in lost else Match("TP", each, partners.get(each)) for each in lesions]

    return [
        [*outcomes(own), *(match for match in every if match.outcome == "FP")]
        for own, every in zip(real, images, strict=True)
    ]


def persists(focus: Focus, home: Observation, other: Observation) -> bool:
    """Whether the other image keeps at least half the height of a focus found at home."""
    rise = home.rise(focus)
    return rise - other.rise(focus) <= (1 - KEPT_SHARE) * max(focus.height, rise)


def overlap(first: Focus, second: Focus, spacing: Spacing) -> bool:
    """Whether a focus touches a second one, allowing for that one not being round."""
    apart = math.hypot(*((a - b) * step for a, b, step in zip(first.position, second.position, spacing, strict=True)))
    return apart <= max(MATCH_MM, (first.diameter_mm + second.diameter_mm) / 2, 0.75 * second.diameter_mm)


def lesions_hit(foci: Sequence[Focus], lesions: Labels, spacing: Spacing) -> list[int]:
    """For each focus, the label of the nearest lesion within 5 mm of its centre, or 0."""
    voxels = indices_of(lesions)
    if not len(voxels) or not foci:
        return [0] * len(foci)
    distances, nearest = KDTree(voxels * spacing).query(np.multiply([focus.position for focus in foci], spacing))
    return np.where(distances <= max(OUTLINE_MM, *spacing), lesions[tuple(voxels[nearest].T)], 0).tolist()


def _reach(focus: Focus) -> float:
    return max(MATCH_MM, focus.diameter_mm / 2)
