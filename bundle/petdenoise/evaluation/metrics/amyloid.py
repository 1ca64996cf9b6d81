"""Amyloid status: uptake ratios, the classifier's scores, and agreement between two sets of readings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petdenoise.denoising.runtime import Predict, compiled_predictor
from petdenoise.measures.brain import SLICE_SPACING, Brain
from petdenoise.measures.roi import Mask
from petdenoise.measures.statistics import Proportion, confusion
from petdenoise.resources import CLASSIFIER
from petdenoise.scans.scan import Volume

CORTEX_NAMES = ("cortex", *(f"{lobe}_cortex" for lobe in ("cerebral", "frontal", "parietal", "temporal", "cingulate")))
CEREBELLUM_NAMES = ("cerebellum", "cerebellar_cortex", "cerebellum_cortex")


def uptake_ratio(voxels: Volume, cortex: Mask, cerebellum: Mask) -> float:
    """SUVR: the cortex's mean over the cerebellum's."""
    return float(voxels[cortex].mean(dtype=np.float64) / voxels[cerebellum].mean(dtype=np.float64))


def slice_ratios(voxels: Volume, cortex: Mask, cerebellum: Mask) -> NDArray[np.float64]:
    """The SUVR of each axial slice that holds at least a tenth as much cortex as the fullest."""
    areas = cortex.sum(axis=(1, 2))
    used = areas >= areas.max() / 10
    sums = np.where(cortex, voxels, 0).sum(axis=(1, 2), dtype=np.float64)
    return sums[used] / areas[used] / voxels[cerebellum].mean(dtype=np.float64)


def slice_scores(voxels: Volume, brain: Brain) -> Volume:
    """The shipped classifier's score, from 0 (negative) to 1 (positive), for each of the slices that vote."""
    return _classifier()(brain.slices(voxels)[np.newaxis], SLICE_SPACING)


@cache
def _classifier() -> Predict:
    return compiled_predictor(CLASSIFIER / "classifier.onnx")


def slice_error(scores: ArrayLike, expected: ArrayLike) -> float:
    """The mean absolute error of one value for each slice, against a status label or the reference's values."""
    return float(np.mean(np.abs(np.subtract(scores, expected))))


@dataclass(frozen=True)
class StatusAgreement:
    """Paired readings of the reference and of a test image; True is positive.

    Attributes:
        repeats: For each pair, the number of scans that its patient has. By default, one.
    """

    reference: Sequence[bool]
    test: Sequence[bool]
    repeats: Sequence[int] = ()

    @property
    def matrix(self) -> NDArray[np.int_]:
        """Rows for the reference and columns for the test, negative first."""
        return confusion(self.reference, self.test, [False, True])

    @property
    def errors(self) -> Proportion:
        return Proportion.of([(expected != found, scans) for expected, found, scans in self._pairs()])

    @property
    def sensitivity(self) -> Proportion:
        return Proportion.of([(found, scans) for expected, found, scans in self._pairs() if expected])

    @property
    def specificity(self) -> Proportion:
        return Proportion.of([(not found, scans) for expected, found, scans in self._pairs() if not expected])

    def _pairs(self) -> Iterator[tuple[bool, bool, int]]:
        repeats = self.repeats or [1] * len(self.reference)
        return zip(map(bool, self.reference), map(bool, self.test), repeats, strict=True)
