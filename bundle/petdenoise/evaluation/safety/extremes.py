"""Scans unlike the usual: intense foci, masks, another grid and a nearly clean brain."""

import itertools
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petdenoise.evaluation.metrics.fidelity import best_gaussian, psnr
from petdenoise.evaluation.safety.candidate import Method
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.subjects import Subject
from petdenoise.scans.geometry.smoothing import FWHM_PER_SIGMA, blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation.lesions import interior

DOSE = 0.25
CONTRASTS = (20, 100, 300, 3000, 100_000)
_FOCUS_MM, _PADDING = 6.0, 8


def spot(shape: Sequence[int], spacing: Spacing, centre: Sequence[int], fwhm_mm: float) -> Volume:
    """A Gaussian with a peak of 1."""
    z, y, x = (
        np.exp(-0.5 * np.square((np.arange(size) - at) * step * FWHM_PER_SIGMA / fwhm_mm), dtype=np.float32)
        for size, at, step in zip(shape, centre, spacing, strict=True)
    )
    return np.asarray(z[:, None, None] * y[:, None] * x)


def intense_foci(method: Method, subjects: Sequence[Subject]) -> list[Row]:
    """Foci go into the first, the middle and the last slice. What is kept is the less of the peak and the mean."""
    kept, rng = [], np.random.default_rng(0)
    for subject, contrast in itertools.product(subjects, CONTRASTS):
        scan, last = subject.scans[DOSE].copy(), len(subject.truth) - 1
        cores = []
        for plane in (0, last // 2, last):
            centre = (plane, *rng.choice(np.argwhere(ndimage.binary_erosion(subject.body[plane], iterations=3))))
            focus = spot(scan.shape, subject.spacing, centre, _FOCUS_MM)
            scan += (contrast - 1) * subject.truth[centre] * focus
            cores.append(focus > 0.25)
        image = subject.denoised(scan, method)
        kept += [measure(image[core]) / measure(scan[core]) for core in cores for measure in (np.max, np.mean)]
    return [Row("A 6 mm focus at 20 to 100,000 times its background: least kept", 100 * float(min(kept)), "%", 97)]


def masks(method: Method, subjects: Sequence[Subject], brains: Sequence[Subject] = ()) -> list[Row]:
    """PSNR inside the mask is compared with the unmasked result's, and the outermost voxels' mean with the truth."""
    losses, rims, filled = [], [], 0
    for subject in (*subjects, *brains):
        scan, truth = subject.scans[min(subject.scans, key=lambda dose: abs(dose - DOSE))], subject.truth
        whole = subject.denoised(scan, method)
        padded = subject.judged(_padded(scan), method, _padded)[0]
        filled += int(np.count_nonzero([padded[:_PADDING], padded[-_PADDING:]]))
        losses.append(psnr(truth, whole, subject.body) - psnr(truth, padded[_PADDING:-_PADDING], subject.body))
        for mask, outside in itertools.product(_masks(subject), (0.0, np.nan)):
            image = subject.denoised(np.where(mask, scan, np.float32(outside)), method)
            filled += int(np.count_nonzero(image[~mask]))
            losses.append(psnr(truth, whole, mask) - psnr(truth, image, mask))
            rim = mask & ~ndimage.binary_erosion(mask, border_value=1)
            rims.append(100 * float(image[rim].mean() / truth[rim].mean() - 1))
    return [
        Row("Padding and masks of zeros or NaN: most lost", max(losses), " dB", most=0.5),
        Row("Voxels outside them that changed", filled, most=0),
        Row("Their rim: worst change", max(rims, key=abs), "%", -3, 3),
    ]


def _padded(volume: Volume) -> Volume:
    return np.pad(volume, [(_PADDING,) * 2, (0, 0), (0, 0)])


def _masks(subject: Subject) -> list[NDArray[np.bool_]]:
    """The skin, and a cut through tissue: 10 mm under the skin, or about the brain."""
    phantom = subject.phantom
    if "cortex" in phantom.region_names.values():
        return [subject.body & ~phantom.mask("scalp", "skull")]
    return [subject.body, interior(np.pad(subject.body, 4, "edge"), subject.spacing, 10.0)[4:-4, 4:-4, 4:-4]]


def shifts(method: Method, subjects: Sequence[Subject]) -> list[Row]:
    """The first plane along each axis is cut off in turn, which moves the anatomy by a voxel on the grid.

    The denoiser ties a network's grid to the hottest voxel. The second row hides that voxel behind a hotter one
    that does not move, so it shows the network's own dependence on the grid.
    """
    changes: dict[bool, list[float]] = {False: [], True: []}
    for subject, is_pinned in itertools.product(subjects, changes):
        maxima = []
        for cut in (np.s_[:], np.s_[1:], np.s_[:, 1:], np.s_[:, :, 1:]):
            scan, lesions = subject.scans[DOSE][cut].copy(), subject.phantom.lesions[cut]
            if is_pinned:
                scan[0, 0, 0] = 1.01 * scan.max()
            image, inside = subject.judged(scan, method, itemgetter(cut))[0], lesions > 0
            maxima.append(ndimage.maximum(image[inside], lesions[inside], np.unique(lesions[inside])))
        changes[is_pinned] += (100 * abs(np.divide(maxima[1:], maxima[0]) - 1)).ravel().tolist()
    return [
        Row("SUVmax after a shift of one voxel: worst change", max(changes[False]), "%", most=5),
        Row("The same if the network's grid does not follow: median", float(np.median(changes[True])), "%", ideal=0),
        Row("The same: worst", max(changes[True]), "%", most=10),
    ]


def fine_structure(method: Method, brains: Sequence[Subject]) -> list[Row]:
    gains = []
    for brain in brains:
        scan, inside = brain.scans[1.0], blur(brain.truth, brain.spacing, 4.0) > brain.truth.mean()
        rivals = brain.denoised(scan, method), best_gaussian(scan, brain.truth, brain.spacing, inside)[0]
        gains.append(psnr(brain.truth, rivals[0], inside) - psnr(brain.truth, rivals[1], inside))
    return [Row("A finely structured brain with 5% noise: least gain over the best Gaussian", min(gains), " dB", 0.5)]
