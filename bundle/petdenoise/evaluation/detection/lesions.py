"""What became of each lesion of a reference in another image. Every tool scores by this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from petdenoise.evaluation.detection.froc import Marks, mark
from petdenoise.evaluation.detection.masses import with_masses
from petdenoise.evaluation.detection.matching import (
    KEPT_SHARE,
    Match,
    Outcome,
    compare_foci,
    lesions_hit,
    with_same_lesions,
)
from petdenoise.evaluation.detection.tallies import Detection
from petdenoise.evidence.observer import CHANGE, GRADES, LEAST_BACKGROUND, Certainty, Focus, Observation
from petdenoise.measures.regions import Regions
from petdenoise.measures.roi import Labels, Mask, ball_outline, indices_of, sphere_diameter_mm
from petdenoise.measures.uptake import Uptake, UptakeMeter, lesion_meters
from petdenoise.scans.geometry.orientation import Position, as_axial, patient_position
from petdenoise.scans.scan import Scan, Volume
from petdenoise.threads import in_threads

SMALLEST_OUTLINE_MM = 8.0
# The least contrast at which an image can be said to show an outlined lesion.
VISIBLE_CONTRAST = 0.2
_FAINT_PEAKS, _SPARE_PEAKS = 50, 10


@dataclass(frozen=True, kw_only=True)
class Lesion(Detection):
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


class ScoredImage(NamedTuple):
    """One image against the reference.

    Attributes:
        masked: One for each mask, by rising label. One that the reference does not show has no certainty there. Its
            outcome is TP if this image shows it, and otherwise FN.
        others: The foci of either image that lie on no mask.
        marks: For the masks, or without those for the reference's graded foci.
    """

    masked: list[Lesion]
    others: list[Lesion]
    marks: Marks


class LesionScorer:
    """Holds the observer's view of a reference, to compare each other image with. Volumes are in axial order.

    Args:
        masks: A label for each known lesion.
        searched: Where peaks are ranked for the `marks`; by default everywhere.
        noisy: For a reference without noise, a scan whose noise sets the thresholds.
        case, regions: Give each lesion its case's number and its organ.

    Attributes:
        foci: The reference's graded foci.
        truth: The masks, or else a sphere for each of those foci.
    """

    def __init__(
        self,
        reference: Scan,
        masks: Labels | None = None,
        searched: Mask | None = None,
        case: int = 0,
        regions: Regions | None = None,
        noisy: Volume | None = None,
    ) -> None:
        self._scan, self._masks, self._searched, self._case, self._regions = reference, masks, searched, case, regions
        self._spacing = as_axial(reference.voxels, reference.affine)[1]
        yardstick = None if noisy is None else Observation(noisy, self._spacing)
        self._reference = Observation(reference.voxels, self._spacing, yardstick)
        self.tissue = self._reference.tissue
        self.foci = self._reference.foci(strongest=0)
        self._spheres = {focus: self._sphere(focus) for focus in self.foci}
        self._outlines = {} if masks is None else lesion_meters(masks, self._spacing)
        meters = *self._spheres.values(), *self._outlines.values()
        self._uptakes = {meter: meter(reference.voxels) for meter in meters}
        self.truth = self._painted() if masks is None else masks
        self._shown = self._grade_outlines() | self._grades(self.foci) if self._outlines else {}
        # With masks, a noisy reference's faint peaks are false as any image's are. Otherwise they are real uptake.
        self._normal = self._ranked(self._reference) if masks is None or yardstick else _by_clarity(self.foci)

    def score(self, images: Sequence[Volume], at_once: bool = False) -> list[ScoredImage]:
        """Images that are scored together have the same lesions to lose. `at_once` trades memory for time."""
        observed = in_threads(self._observe, images) if at_once else list(map(self._observe, images))
        shared = with_same_lesions([matches for _, matches, _ in observed], self.foci, self._spacing)
        return [
            ScoredImage(masked, [self._found(voxels, each) for each in self._off_masks(matches)], marks)
            for voxels, (masked, _, marks), matches in zip(images, observed, shared, strict=True)
        ]

    def _off_masks(self, matches: Sequence[Match]) -> Sequence[Match]:
        if self._masks is None:
            return matches
        hits = lesions_hit([match.focus for match in matches], self._masks, self._spacing)
        return [match for match, hit in zip(matches, hits, strict=True) if not hit]

    def _observe(self, voxels: Volume) -> tuple[list[Lesion], list[Match], Marks]:
        reference, spacing = self._reference, self._spacing
        test = reference if voxels is self._scan.voxels else Observation(voxels, spacing, reference)
        matches = with_masses(compare_foci(reference, test, spacing), reference, test)
        marks = mark(self._ranked(test), self.truth, spacing, self._normal)
        return list(self._masked(voxels, test)), matches, marks

    def _ranked(self, image: Observation) -> list[Focus]:
        """The graded foci, and enough of the clearest other peaks to hold every mask and some false ones."""
        count = len(image.foci(strongest=0)) + max(_FAINT_PEAKS, len(self._outlines) + _SPARE_PEAKS)
        return _by_clarity(image.foci(count, "snr", self._searched))

    def _found(self, voxels: Volume, match: Match) -> Lesion:
        meter = self._spheres.get(match.focus) or self._sphere(match.focus)
        own: Certainty = match.focus.certainty or "suspicious"
        grades = (None, own) if match.outcome == "FP" else (own, match.partner.certainty if match.partner else None)
        return self._lesion(match.outcome, meter, meter(voxels), grades)

    def _masked(self, voxels: Volume, test: Observation) -> Iterator[Lesion]:
        grades = self._grades(test.foci(strongest=0)) if self._outlines else {}
        for label, meter in self._outlines.items():
            uptakes = self._uptakes[meter], meter(voxels)
            before, after = (
                (uptake.mean - uptake.background) / max(uptake.background, tissue * LEAST_BACKGROUND)
                for uptake, tissue in zip(uptakes, (self.tissue, test.tissue), strict=True)
            )
            shown, graded = self._shown.get(label) if before > 0 else None, grades.get(label)
            if (graded and after >= VISIBLE_CONTRAST) or (shown and after >= KEPT_SHARE * before):
                yield self._lesion("TP", meter, uptakes[1], (shown, graded))
            else:
                yield self._lesion("FN", meter, uptakes[1], (shown, None))

    def _grades(self, foci: Sequence[Focus]) -> dict[int, Certainty | None]:
        """The highest grade of the foci on each lesion."""
        rising = sorted(foci, key=lambda focus: focus.certainty == "definite")
        hits = lesions_hit(rising, self.truth, self._spacing)
        return {hit: focus.certainty for hit, focus in zip(hits, rising, strict=True)}

    def _grade_outlines(self) -> dict[int, Certainty | None]:
        """A lesion on the flank of a hot organ has no peak of its own, but the reference may show it all the same.

        It is suspicious if its mean rises over its surround as a suspicious focus or a focal change must.
        """
        seen, limits = self._reference, (GRADES["suspicious"], CHANGE)
        grades: dict[int, Certainty | None] = {}
        for label, meter in self._outlines.items():
            inside, around = (indices_of(part, meter.box) // seen.stride for part in (meter.outline, meter.surround))
            surround = float(np.median(seen.image[tuple(around.T)])) if len(around) else 0.0
            height, background = float(seen.image[tuple(inside.T)].mean()) - surround, max(surround, LEAST_BACKGROUND)
            snr = height / background**0.5 / seen.noise[*inside[len(inside) // 2]]
            if any(height / background >= contrast and snr >= least for contrast, least in limits):
                grades[label] = "suspicious"
        return grades

    def _lesion(self, outcome: Outcome, meter: UptakeMeter, test: Uptake, grades: Sequence[Certainty | None]) -> Lesion:
        centre = indices_of(meter.outline, meter.box).mean(axis=0)
        return Lesion(
            case=self._case,
            outcome=outcome,
            organ=self._regions.under(meter.box, meter.outline) if self._regions else "",
            certainty_reference=grades[0],
            certainty_test=grades[1],
            position=tuple(centre.tolist()),
            position_mm=patient_position(self._scan.affine, centre),
            volume_ml=float(meter.outline.sum() * np.prod(self._spacing)) / 1000,
            reference=self._uptakes.get(meter) or meter(self._scan.voxels),
            test=test,
        )

    def _sphere(self, focus: Focus) -> UptakeMeter:
        grid = self._spacing, self._scan.voxels.shape
        return UptakeMeter(*ball_outline(focus.position, max(focus.diameter_mm, SMALLEST_OUTLINE_MM), *grid), *grid)

    def _painted(self) -> Labels:
        labels = np.zeros(self._scan.voxels.shape, np.int32)
        for label, focus in enumerate(sorted(self.foci, key=lambda focus: -focus.volume_ml), start=1):
            labels[self._spheres[focus].box][self._spheres[focus].outline] = label
        return labels


def _by_clarity(foci: Sequence[Focus]) -> list[Focus]:
    """Scored by their ratio to the reference's noise.

    In real anatomy the plain score would put every ripple of the heart and kidneys above the lesions.
    """
    return [replace(focus, score=focus.snr) for focus in foci]
