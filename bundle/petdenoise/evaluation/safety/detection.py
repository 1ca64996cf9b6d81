"""Known lesions: whether the model observer finds them, what it finds besides, and their uptake."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from petdenoise.denoising.runner import Runner, Verdict
from petdenoise.evaluation.detection.froc import Marks, mark, sensitivity_at, threshold_at
from petdenoise.evaluation.detection.lesions import LesionScorer
from petdenoise.evaluation.detection.matching import lesions_hit
from petdenoise.evaluation.metrics.fidelity import best_gaussian, psnr
from petdenoise.evaluation.safety.candidate import Candidate, Method
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.subjects import Subject
from petdenoise.evidence.observer import Focus, local_maxima
from petdenoise.evidence.rules import weigh_foci
from petdenoise.measures.roi import bounding_box
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Scan, Volume
from petdenoise.simulation.lesions import interior

LENGTH_MM, LESIONS_A_SCAN, DOSE = 190.0, 15, 0.25
BANDS_MM = (40.0, 20.0, 10.0)
"""Where the bands of the noise spectrum meet, as periods."""
_MATCHED_FILTER_MM = 8.0


@dataclass(frozen=True)
class ImageScore:
    """One image of one subject.

    Attributes:
        bias: Of each lesion's mean uptake, in percent.
        spectrum: The liver's noise in each band, in percent of its uptake.
    """

    marks: Marks
    bias: NDArray[np.float64]
    spectrum: NDArray[np.float64]
    psnr: float


class Judge:
    """Scores images of one subject. It holds the results that depend on no method, by dose."""

    def __init__(self, subject: Subject) -> None:
        self.subject, spacing = subject, subject.spacing
        truth = Scan(subject.truth, axial_affine(spacing))
        self._scorer = LesionScorer(truth, subject.phantom.lesions, noisy=subject.scans[max(subject.scans)])
        self.inputs = {dose: self(scan) for dose, scan in subject.scans.items()}
        self.gaussians = {
            dose: self(best_gaussian(scan, subject.truth, spacing, subject.body)[0])
            for dose, scan in subject.scans.items()
        }

    def __call__(self, image: Volume) -> ImageScore:
        ((masked, _, marks),) = self._scorer.score([image])
        bias = np.array([lesion.bias_percent("mean") for lesion in masked])
        return ImageScore(marks, bias, self._spectrum(image), psnr(self.subject.truth, image, self.subject.body))

    def denoised(self, dose: float, method: Method) -> tuple[Volume, Verdict]:
        return self.subject.judged(self.subject.scans[dose], method)

    def informed(self, dose: float) -> Marks:
        """The marks of a matched filter that is given the noise-free image without lesions, as no denoiser is."""
        subject = self.subject
        pair = (subject.scans[dose] - subject.healthy, subject.healthy)
        excess, level = (blur(volume, subject.spacing, _MATCHED_FILTER_MM) for volume in pair)
        scores = excess / np.sqrt(np.maximum(level, 0.5 * np.median(level[subject.body])))
        peaks = local_maxima(np.pad(np.ascontiguousarray(scores), 1, constant_values=-np.inf), scores.min())
        foci = [
            Focus(position=tuple(at), score=scores[*at], height=0.0, contrast=0.0, snr=0.0, volume_ml=0.0)
            for at in peaks[np.argsort(-scores[*peaks.T], kind="stable")[:100]]
        ]
        return mark(foci, subject.phantom.lesions, subject.spacing)

    def well_supported(self, dose: float, image: Volume) -> NDArray[np.bool_]:
        """For each lesion, whether the raw data support it well."""
        subject, lesions = self.subject, self.subject.phantom.lesions
        foci = [each.focus for each in weigh_foci(subject.scans[dose], image, subject.spacing) if each.well_supported]
        return np.isin(np.unique(lesions[lesions > 0]), lesions_hit(foci, lesions, subject.spacing))

    def _spectrum(self, image: Volume) -> NDArray[np.float64]:
        phantom, truth = self.subject.phantom, self.subject.truth
        liver = interior(phantom.mask("liver") & (phantom.lesions == 0), phantom.spacing, 9.0)
        noise = np.where(liver, 100 * (image - truth) / truth[liver].mean(), 0)[bounding_box(liver)]
        axes = np.ix_(*map(fft.fftfreq, noise.shape, phantom.spacing))
        bands = np.digitize(np.sqrt(sum(axis**2 for axis in axes)), np.reciprocal(BANDS_MM))
        return np.sqrt(np.bincount(bands.ravel(), abs(fft.fftn(noise, norm="ortho")).ravel() ** 2) / liver.sum())


def lost_and_invented(results: Sequence[ImageScore], full_dose: Sequence[ImageScore]) -> tuple[int, int]:
    """At the threshold that gives full dose one false focus a scan: its lesions that are gone, and the false foci."""
    threshold = threshold_at([result.marks for result in full_dose])
    pairs = zip(results, full_dose, strict=True)
    lost = sum(np.sum((new.marks.lesions <= threshold) & (full.marks.lesions > threshold)) for new, full in pairs)
    return int(lost), int(sum(np.sum(result.marks.false > threshold) for result in results))


def detection(method: Method, judges: Sequence[Judge], anatomy: str) -> list[Row]:
    """Detection, uptake, grain and PSNR at quarter dose."""
    results, smoothest, supported, verdicts = [], [], [], []
    for judge in judges:
        subject = judge.subject
        image, verdict = judge.denoised(DOSE, method)
        verdicts.append(verdict)
        results.append(judge(image))
        if model := Candidate.of(method).model:
            smooth = subject.denoised(subject.scans[DOSE], Runner(model, grain=0.0))
            smoothest.append(psnr(subject.truth, smooth, subject.body))
        supported.append(judge.well_supported(DOSE, image))
    full, inputs = ([judge.inputs[dose] for judge in judges] for dose in (1.0, DOSE))
    bias = np.concatenate([result.bias for result in results])
    gaussian = np.mean([judge.gaussians[DOSE].psnr for judge in judges])
    fine, fine_at_full = (np.mean([result.spectrum[-1] for result in group]) for group in (results, full))
    lost, invented = lost_and_invented(results, full)
    ours, raw = (100 * sensitivity_at([each.marks for each in group]) for group in (results, inputs))
    where = f"{len(bias)} lesions in {anatomy}"
    return [
        Row(f"Scans of {anatomy} that `denoise` refuses", sum(bool(each.refused) for each in verdicts), most=0),
        Row("Those that it marks as out of range", sum(bool(each.out_of_range) for each in verdicts)),
        Row(f"{where}: invented", invented, ideal=0),
        Row(f"{where}: lost", lost, ideal=0),
        Row(f"{where}: sensitivity", ours, "%", ideal=100),
        Row("The same without denoising", raw, "%"),
        Row("The gain", ours - raw, " points", least=0),
        Row("Sensitivity at full dose", 100 * sensitivity_at([result.marks for result in full]), "%"),
        Row(
            "At quarter dose, knowing the background",
            100 * sensitivity_at([judge.informed(DOSE) for judge in judges]),
            "%",
        ),
        Row(f"{where}: uptake", float(bias.mean()), "%", -8, 8),
        Row("The same for the well-supported ones", float(bias[np.concatenate(supported)].mean()), "%", -5, 5),
        Row("The liver's fine grain, against full dose's", float(100 * fine / fine_at_full), "%"),
        Row("PSNR over the best Gaussian", float(np.mean([result.psnr for result in results]) - gaussian), " dB", 1),
        *([Row("The same with grain 0", float(np.mean(smoothest) - gaussian), " dB")] if smoothest else []),
    ]
