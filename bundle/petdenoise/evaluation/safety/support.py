"""The support for every focus that the model observer finds, by which models are measured."""

from dataclasses import dataclass

from petdenoise.evaluation.detection.matching import overlap
from petdenoise.evidence.support import SHELL_MM, WELL_SUPPORTED, scales_of
from petdenoise.measures.foci import Focus, find_foci
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.threads import in_threads

WEAKENED_SHARE = 0.6
"""A well-supported focus counts as weakened if it keeps less than this share of its rise."""


@dataclass(frozen=True)
class Evidence:
    """One focus of the model observer.

    Attributes:
        support: Its rise in the raw image, in standard deviations of the noise.
        kept: Its rise after denoising, as a share of that in the raw image.
    """

    focus: Focus
    support: float
    kept: float

    @property
    def well_supported(self) -> bool:
        return self.support >= WELL_SUPPORTED

    @property
    def weakened(self) -> bool:
        return self.well_supported and self.kept < WEAKENED_SHARE


def weigh_foci(raw: Volume, denoised: Volume, spacing: Spacing) -> list[Evidence]:
    """Every focus that the model observer grades after denoising, and any well-supported one that was weakened.

    For a physician, `listing.list_foci` gives only what could change the reading.
    The volumes are in axial order. The best supported comes first.
    """
    scales = scales_of(raw, denoised, spacing)

    def weigh(focus: Focus) -> Evidence:
        rises = (scale.rise(focus.position, max(SHELL_MM, focus.diameter_mm)) for scale in scales)
        best = max(rises, key=lambda rise: rise.support)
        return Evidence(focus, best.support, best.kept)

    graded, raw_foci = in_threads(lambda job: find_foci(job[0], spacing, strongest=job[1]), [(denoised, 0), (raw, 100)])
    found = [weigh(focus) for focus in graded]
    for evidence in map(weigh, raw_foci):
        if evidence.weakened and not any(overlap(evidence.focus, other.focus, spacing) for other in found):
            found.append(evidence)
    return sorted(found, key=lambda evidence: -evidence.support)
