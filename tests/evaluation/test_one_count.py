"""Without masks, every image has the same lesions to lose."""

from evaluation.scenes import AFFINE, PLACES, SPACING, sphere, torso
from petdenoise.evaluation.detection.lesions import LesionScorer
from petdenoise.evaluation.detection.matching import Match, with_same_lesions
from petdenoise.evaluation.detection.tallies import Counts
from petdenoise.evidence.observer import Focus
from petdenoise.scans import Scan
from petdenoise.scans.geometry.smoothing import blur


def focus(x, volume_ml=1.0):
    return Focus(position=(0, 0, x), height=1, score=1, contrast=1, snr=20, volume_ml=volume_ml)


def test_what_one_image_loses_is_a_lesion_for_all():
    peaks, alone, change = [focus(0), focus(4)], focus(50), focus(100)
    kept = [Match("TP", each, each) for each in (*peaks, alone)]
    images = [
        kept,
        [Match("FN", focus(2, 40), parts=tuple(Match("FN", each) for each in peaks)), kept[2], Match("FN", change)],
        [Match("FN", peaks[0]), *kept[1:], Match("FN", focus(101))],
        [Match("FP", focus(50, 40), parts=(kept[2],)), *kept[:2]],
    ]
    outcomes = [sorted(match.outcome for match in own) for own in with_same_lesions(images, [*peaks, alone], SPACING)]
    assert outcomes == [["TP"] * 3, ["FN", "FN", "TP"], ["FN", "FN", "TP"], ["FP", "TP", "TP", "TP"]]


def test_a_mass_with_two_peaks_is_one_lesion_whether_kept_or_lost():
    healthy = torso(PLACES[:1])
    mass = 3 * sphere((48, 83, 160), 50) + sum(9 * sphere((48, y, 160), 12) for y in (70, 96))
    reference = healthy + blur(mass.astype("f"), SPACING, 5)
    scored = LesionScorer(Scan(reference, AFFINE)).score([reference.copy(), healthy])
    assert [Counts.of(each.others) for each in scored] == [Counts(2, 0, 0), Counts(1, 0, 1)]
