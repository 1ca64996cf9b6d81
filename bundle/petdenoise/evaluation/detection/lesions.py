"""What became of each lesion of one case under each method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from petdenoise.evaluation.detection.froc import Marks, mark
from petdenoise.evaluation.detection.masses import with_masses
from petdenoise.evaluation.detection.matching import KEPT_SHARE, Match, Outcome, compare_foci, lesions_hit
from petdenoise.evaluation.detection.outlines import grade_outlines
from petdenoise.evaluation.detection.tallies import Finding
from petdenoise.evaluation.inputs.case import Case
from petdenoise.evaluation.request import REFERENCE
from petdenoise.measures.foci import Certainty, Focus, Observation
from petdenoise.measures.roi import Labels, Mask, ball, sphere_diameter_mm
from petdenoise.measures.uptake import SURROUND_MM, Uptake, measure_uptake
from petdenoise.scans.geometry.boxes import Box, grow_box, relative_to
from petdenoise.scans.geometry.coordinates import Position, patient_position

SMALLEST_OUTLINE_MM = 8.0
# The least contrast at which an image can be said to show an outlined lesion.
VISIBLE_CONTRAST = 0.2


@dataclass(frozen=True, kw_only=True)
class Lesion(Finding):
    """A finding with its place, size and uptake.

    Attributes:
        position: In the case's voxels.
        position_mm: In DICOM's patient coordinates.
        volume_ml: Of the outline in which both images were measured.
    """

    position: Position
    position_mm: Position
    volume_ml: float
    reference: Uptake
    test: Uptake

    @property
    def diameter_mm(self) -> float:
        return sphere_diameter_mm(self.volume_ml)

    def bias_percent(self, measure: str) -> float:
        """The change in an attribute of `Uptake`."""
        expected = getattr(self.reference, measure)
        return float(100 * (getattr(self.test, measure) / expected - 1)) if expected > 0 else float("nan")


class Comparison(NamedTuple):
    """One image against the reference.

    Attributes:
        unseen: The masks' lesions that the reference does not show, which no method can be said to lose.
            The outcome is TP if this image shows one, and otherwise FN.
    """

    lesions: list[Lesion]
    unseen: list[Lesion]
    marks: Marks


class LesionReview:
    """Holds the observer's view of a case's reference, to compare each other image with.

    Attributes:
        foci: The reference's graded foci.
        truth: The lesion masks, or else a sphere for each of those foci.
    """

    def __init__(self, case: Case) -> None:
        self._case = case
        self._reference = Observation(case.images[REFERENCE], case.spacing)
        self.tissue = self._reference.tissue
        self.foci = self._reference.foci(strongest=0)
        self.truth = self._spheres(self.foci) if case.lesions is None else case.lesions
        self._shown = {} if case.lesions is None else self._grade_masks()
        # With masks, the reference's faint peaks are false as any image's are; without, they are all that is known.
        self._normal = _by_clarity(self._reference) if case.lesions is None else _by_clarity(self._reference, 0)

    def reference_marks(self) -> Marks:
        return mark(_by_clarity(self._reference), self.truth, self._case.spacing, self._normal)

    def compare(self, name: str) -> Comparison:
        case = self._case
        test = Observation(case.images[name], case.spacing, self._reference)
        matches = with_masses(compare_foci(self._reference, test, case.spacing), self._reference, test)
        outlined: list[Lesion] = []
        if case.lesions is not None:
            hits = lesions_hit([match.focus for match in matches], case.lesions, case.spacing)
            matches = [match for match, hit in zip(matches, hits, strict=True) if match.outcome == "FP" and not hit]
            outlined = list(self._outlined(name, test))
        lesions = [each for each in outlined if each.certainty_reference] + [self._found(name, m) for m in matches]
        unseen = [each for each in outlined if not each.certainty_reference]
        return Comparison(lesions, unseen, mark(_by_clarity(test), self.truth, case.spacing, self._normal))

    def _found(self, name: str, match: Match) -> Lesion:
        box, outline = self._sphere(match.focus)
        own: Certainty = match.focus.certainty or "suspicious"
        grades = (None, own) if match.outcome == "FP" else (own, match.partner.certainty if match.partner else None)
        return self._lesion(match.outcome, box, outline, self._uptakes(name, box, outline), grades)

    def _grade_masks(self) -> dict[int, Certainty | None]:
        """The grade of each lesion that the reference shows: that of a focus on it, or else of its outline."""
        outlines = grade_outlines(self._reference, self.truth, self._case.spacing)
        return outlines | self._grades(self.foci)

    def _outlined(self, name: str, test: Observation) -> Iterator[Lesion]:
        """The masks' lesions. Those that the reference does not show have no certainty there."""
        grades = self._grades(test.foci(strongest=0))
        for label, tight in enumerate(ndimage.find_objects(self.truth), start=1):
            box = grow_box(tight, self._case.spacing, SURROUND_MM[1])
            outline = self.truth[box] == label
            uptakes = self._uptakes(name, box, outline)
            before, after = (
                (uptake.mean - uptake.background) / max(uptake.background, tissue / 2)
                for uptake, tissue in zip(uptakes, (self.tissue, test.tissue), strict=True)
            )
            shown, graded = self._shown.get(label) if before > 0 else None, grades.get(label)
            if (graded and after >= VISIBLE_CONTRAST) or (shown and after >= KEPT_SHARE * before):
                yield self._lesion("TP", box, outline, uptakes, (shown, graded))
            else:
                yield self._lesion("FN", box, outline, uptakes, (shown, None))

    def _grades(self, foci: Sequence[Focus]) -> dict[int, Certainty | None]:
        """The highest grade of the foci on each lesion."""
        rising = sorted(foci, key=lambda focus: focus.certainty == "definite")
        hits = lesions_hit(rising, self.truth, self._case.spacing)
        return {hit: focus.certainty for hit, focus in zip(hits, rising, strict=True)}

    def _uptakes(self, name: str, box: Box, outline: Mask) -> list[Uptake]:
        return [measure_uptake(self._case.images[each][box], outline, self._case.spacing) for each in (REFERENCE, name)]

    def _lesion(
        self, outcome: Outcome, box: Box, outline: Mask, uptakes: Sequence[Uptake], grades: Sequence[Certainty | None]
    ) -> Lesion:
        case = self._case
        centre = np.argwhere(outline).mean(axis=0) + [side.start for side in box]
        return Lesion(
            case=case.files.number,
            outcome=outcome,
            organ=case.regions.under(box, outline) if case.regions else "",
            certainty_reference=grades[0],
            certainty_test=grades[1],
            position=tuple(centre.tolist()),
            position_mm=patient_position(case.affine, centre),
            volume_ml=float(outline.sum() * np.prod(case.spacing)) / 1000,
            reference=uptakes[0],
            test=uptakes[1],
        )

    def _sphere(self, focus: Focus) -> tuple[Box, Mask]:
        """A focus's outline, in a box with room for its background."""
        spacing, body = self._case.spacing, self._case.body
        tight, shares = ball(focus.position, max(focus.diameter_mm, SMALLEST_OUTLINE_MM), spacing, body.shape)
        box = grow_box(tight, spacing, SURROUND_MM[1])
        outline = np.zeros_like(body[box])
        outline[relative_to(tight, box)] = shares >= shares.max() / 2
        return box, outline

    def _spheres(self, foci: Sequence[Focus]) -> Labels:
        labels = np.zeros(self._case.body.shape, np.int32)
        for label, focus in enumerate(sorted(foci, key=lambda focus: -focus.volume_ml), start=1):
            box, outline = self._sphere(focus)
            labels[box][outline] = label
        return labels


def _by_clarity(image: Observation, faint: int = 50) -> list[Focus]:
    """The graded foci and the clearest of the rest, scored by their ratio to the reference's noise.

    In real anatomy the plain score would put every ripple of the heart and kidneys above the lesions.
    """
    count = len(image.foci(strongest=0)) + faint if faint else 0
    return [replace(focus, score=focus.snr) for focus in image.foci(count, by="snr")]
