"""Whether SUVs hold: from one scan of a patient to the next, in a crowd of lesions, and in cold lesions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petdenoise.evaluation.safety.candidate import Method
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.subjects import Group, Subject
from petdenoise.measures.uptake import lesion_uptakes
from petdenoise.scans.scan import Volume
from petdenoise.simulation import LesionKind

DOSES = (0.25, 1.0)
CROWDS = (12, 40, 80, 200)
_SMALL = LesionKind(diameter_mm=(8.0, 11.0), contrast=(3.5, 6.0), irregularity=0.5)
_LEAST_KEPT = {0.25: 80, 1.0: 90}


def rescanned(seed: int, scans: int = 6) -> Group:
    return Group(seed, 110.0, 20, DOSES, kind=_SMALL, scans=scans)


def crowded(seed: int, count: int) -> Group:
    return Group(seed, 190.0, count, DOSES, kind=_SMALL, hosts=("liver",), gap_mm=5.0, level_mm=10.0)


def cold(seed: int) -> Group:
    kind = LesionKind(diameter_mm=(12.0, 20.0), contrast=(0.1, 0.3), irregularity=0.5)
    return Group(seed, 150.0, 12, DOSES[:1], kind=kind, hosts=("liver",), level_mm=10.0)


def repeatability(method: Method, subjects: Sequence[Subject]) -> list[Row]:
    """Each lesion's coefficient of variation over the scans. The lesions' mean is compared with the raw scans'."""
    rows = []
    for dose in subjects[0].scans:
        raw, ours = [], []
        for subject in subjects:
            scans = [subject.scans[dose], *subject.rescans[dose]]
            raw.append(_variation(scans, subject))
            ours.append(_variation([subject.denoised(scan, method) for scan in scans], subject))
        before, after = (np.concatenate(each).mean(axis=0).tolist() for each in (raw, ours))
        for name, old, new in zip(("SUVmax", "SUVpeak"), before, after, strict=True):
            rows.append(Row(f"Variation of {name} from scan to scan without denoising, {dose:.0%} dose", old, "%"))
            rows.append(Row(f"Variation of {name} over the raw scans', {dose:.0%} dose", new / old, most=1.1))
    return rows


def crowds(method: Method, subjects: Sequence[Subject], count: int) -> list[Row]:
    name = f"Excess kept by each of {count} small liver lesions, {{:.0%}} dose"
    return [Row(name.format(dose), _kept(method, subjects, dose), "%", _LEAST_KEPT[dose]) for dose in subjects[0].scans]


def cold_lesions(method: Method, subjects: Sequence[Subject]) -> list[Row]:
    return [Row("Contrast kept by cold lesions of 12 to 20 mm, 25% dose", _kept(method, subjects, 0.25), "%", 80)]


def _variation(images: Sequence[Volume], subject: Subject) -> NDArray[np.float64]:
    """In percent, with a row for each lesion, and the maximum and the peak as columns."""
    uptakes = (lesion_uptakes(image, subject.phantom.lesions, subject.spacing).values() for image in images)
    values = np.array([[(each.max, each.peak) for each in lesions] for lesions in uptakes])
    return np.asarray(100 * values.std(axis=0, ddof=1) / values.mean(axis=0))


def _kept(method: Method, subjects: Sequence[Subject], dose: float) -> float:
    """The lesions' mean over the tissue without them, in percent of the raw scan's, which has the same noise."""
    excesses = []
    for subject in subjects:
        lesions, scan = subject.phantom.lesions, subject.scans[dose]
        inside, numbers = lesions > 0, np.unique(lesions[lesions > 0])
        images = (subject.denoised(scan, method), scan)
        excesses.append([ndimage.mean((each - subject.healthy)[inside], lesions[inside], numbers) for each in images])
    ours, raw = np.concatenate(excesses, axis=1).sum(axis=1)
    return float(100 * ours / raw)
