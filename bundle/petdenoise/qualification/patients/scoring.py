"""One scan with inserted lesions, and what the model observer makes of each of its images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petdenoise.denoising.runner import Runner
from petdenoise.evaluation.detection.froc import threshold_at
from petdenoise.evaluation.detection.lesions import LesionScorer, ScoredImage
from petdenoise.evaluation.detection.matching import OUTLINE_MM
from petdenoise.evaluation.metrics.fidelity import best_gaussian
from petdenoise.qualification.patients.landmarks import Landmarks
from petdenoise.scans.geometry.boxes import grow_box
from petdenoise.scans.geometry.orientation import Position, axial_affine
from petdenoise.scans.scan import Scan, Spacing, Traits, Volume
from petdenoise.simulation.lesions import LesionKind, insert_lesions

FULL, RAW, GAUSSIAN, DENOISED = "Full dose", "Raw", "Best Gaussian", "Denoised"
IMAGES = (DENOISED, RAW, GAUSSIAN)
# How many places are tried for each lesion.
_SITES = 25
# The Gaussian filter is chosen within this distance above and below the liver.
_FILTER_SLAB_MM = 60.0


@dataclass(frozen=True, kw_only=True)
class Score:
    """One image. The lists of `found` and `uptake` have an entry for each inserted lesion.

    Attributes:
        found: Whether it outranks all but one of the image's false peaks in plain tissue.
        uptake: Under `max`, `peak` and `mean`.
        false_foci: Graded foci anywhere in the image that full dose does not show.
        own_foci: The patient's own foci at full dose; `own_lost` are those that this image lacks.
    """

    found: list[bool]
    uptake: dict[str, list[float]]
    false_foci: list[Position]
    own_foci: int
    own_lost: list[Position]
    liver_mean: float
    liver_noise: float


@dataclass(frozen=True, kw_only=True)
class MeasuredDose:
    """One scan at one dose.

    Attributes:
        lesions: Where the inserted ones are, in the cropped scan's voxels.
        failure: Why `petdenoise denoise` would refuse or mark the denoised image; empty if it would not.
        refused: Whether it would write no image at all.
        views: Each image's coronal projection and one axial slice, in tissue levels.
    """

    scores: dict[str, Score]
    lesions: list[Position]
    has_liver: bool
    gaussian_mm: float
    failure: str
    spacing: Spacing
    views: dict[str, tuple[Volume, Volume]]
    refused: bool = False

    def has(self, image: str) -> bool:
        """Whether a site would get this image. One that it would not is a failure, and has no figures."""
        return not (self.refused and image == DENOISED)


class LesionTrial:
    """Holds a full-dose scan with lesions inserted, to compare each lower dose with."""

    def __init__(
        self, full: Volume, spacing: Spacing, landmarks: Landmarks, count: int, kind: LesionKind, seed: int
    ) -> None:
        rng, self._spacing, self._landmarks = np.random.default_rng([seed, 1]), spacing, landmarks
        count = min(count, landmarks.room)
        self._healthy, sites = full, landmarks.lesion_sites(rng, _SITES * count)
        self._full, labels = insert_lesions(full, spacing, rng, count, kind, sites)
        self._changed = np.nonzero(self._full != full)
        background = np.maximum(landmarks.background(self._changed), 0.1 * landmarks.tissue)
        self._noise_gain = np.sqrt(1 + (self._full[self._changed] - full[self._changed]) / background)

        searched = landmarks.plain.copy()
        for box in filter(None, ndimage.find_objects(labels)):
            searched[grow_box(box, spacing, OUTLINE_MM)] = True
        self._scorer = LesionScorer(Scan(self._full, axial_affine(spacing)), labels, searched)
        (scored,) = self._scorer.score([self._full])
        self._lesions = [lesion.position for lesion in scored.masked]
        self._score = self._score_of(self._full, scored)

    def measure(
        self,
        healthy_low: Volume,
        runner: Runner,
        traits: Traits | None = None,
        extras: Mapping[str, Scan] | None = None,
    ) -> MeasuredDose:
        """The same lesions go into the lower dose. Its further noise grows in them, as that of counts does.

        They do not go into the `extras`, so a model has to keep lesions that CT or MR does not show.
        """
        low, at = healthy_low.copy(), self._changed
        low[at] = np.maximum(self._full[at] + self._noise_gain * (low[at] - self._healthy[at]), np.minimum(low[at], 0))
        denoised, verdict = runner(Scan(low, axial_affine(self._spacing), traits=traits), extras)
        filtered, gaussian_mm = best_gaussian(low, self._full, self._spacing, self._about_the_liver())
        images = {DENOISED: denoised, RAW: low, GAUSSIAN: filtered}
        scores = list(map(self._score_of, images.values(), self._scorer.score(list(images.values()), at_once=True)))
        level, tissue = self._example_slice(), np.float32(self._landmarks.tissue)
        images[FULL] = self._full
        return MeasuredDose(
            scores=dict(zip(images, [*scores, self._score], strict=True)),
            lesions=self._lesions,
            has_liver=self._landmarks.has_liver,
            gaussian_mm=gaussian_mm,
            failure=str(verdict),
            refused=bool(verdict.refused),
            spacing=self._spacing,
            views={name: (voxels.max(axis=1) / tissue, voxels[level] / tissue) for name, voxels in images.items()},
        )

    def _score_of(self, voxels: Volume, scored: ScoredImage) -> Score:
        (masked, others, marks), liver = scored, voxels[self._landmarks.sphere].astype(float)
        return Score(
            found=(marks.lesions > threshold_at([marks])).tolist(),
            uptake={name: [getattr(each.test, name) for each in masked] for name in ("max", "peak", "mean")},
            false_foci=[each.position for each in others if each.outcome == "FP"],
            own_foci=sum(each.outcome != "FP" for each in others),
            own_lost=[each.position for each in others if each.outcome == "FN"],
            liver_mean=float(liver.mean()),
            liver_noise=100 * float(liver.std()) / (float(liver.mean()) or math.nan),
        )

    def _about_the_liver(self) -> np.ndarray:
        body = self._landmarks.body
        near = abs(np.arange(len(body)) - self._landmarks.centre[0]) * self._spacing[0] <= _FILTER_SLAB_MM
        return np.asarray(body & near[:, None, None])

    def _example_slice(self) -> int:
        """Through the lesion nearest to the liver's sphere, among those that full dose shows."""
        levels = [at[0] for at, found in zip(self._lesions, self._score.found, strict=True) if found]
        middle = self._landmarks.centre[0]
        return round(min(levels, key=lambda level: abs(level - middle), default=middle))
