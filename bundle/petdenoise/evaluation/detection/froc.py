"""Free-response analysis: the share of known lesions found, against false foci a scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petdenoise.evaluation.detection.matching import KEPT_SHARE, lesions_hit, match_foci
from petdenoise.evidence.observer import Focus
from petdenoise.measures.roi import Labels
from petdenoise.scans.scan import Spacing

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Marks:
    """The observer's scores in one scan.

    Attributes:
        lesions: One for each known lesion, by rising label; 0 if no peak lay on it.
        false: One for each peak elsewhere.
    """

    lesions: Scores
    false: Scores


def mark(foci: Sequence[Focus], lesions: Labels, spacing: Spacing, normal: Sequence[Focus] = ()) -> Marks:
    """Score foci against a map with one label for each lesion.

    Args:
        normal: Real uptake that is no lesion, such as the foci of a noise-free image. A focus there is
            not false, unless it scores over twice as high.
    """
    hits = np.array(lesions_hit(foci, lesions, spacing), int)
    scores = np.array([focus.score for focus in foci], float)
    false = hits == 0
    for found, known in match_foci(foci, normal, spacing):
        false[found] &= normal[known].score < KEPT_SHARE * scores[found]
    best = [scores[hits == label].max(initial=0.0) for label in np.unique(lesions[lesions > 0])]
    return Marks(np.array(best, float), scores[false])


def threshold_at(scans: Sequence[Marks], false_per_scan: float = 1.0) -> float:
    """The lowest threshold that no more than this many false foci a scan exceed."""
    false = np.sort(np.concatenate([scan.false for scan in scans]))[::-1]
    allowed = int(false_per_scan * len(scans) + 1e-9)
    return float(false[allowed]) if allowed < len(false) else 0.0


def sensitivity_at(scans: Sequence[Marks], false_per_scan: float = 1.0) -> float:
    """The share of all lesions that score above `threshold_at`; NaN if there are none."""
    lesions = np.concatenate([scan.lesions for scan in scans])
    return float(np.mean(lesions > threshold_at(scans, false_per_scan))) if lesions.size else float("nan")


def froc_curve(scans: Sequence[Marks], most_false: float = 8.0) -> tuple[Scores, Scores]:
    """False foci a scan, from 0 to `most_false`, and the sensitivity at each."""
    rates = np.linspace(0, most_false, min(int(most_false * len(scans)), 256) + 1)
    return rates, np.array([sensitivity_at(scans, rate) for rate in rates])
