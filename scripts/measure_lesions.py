"""Lesion detection, uptake, PSNR, noise spectra and evidence on simulated torsos: the first tables of docs/model.md.

    python scripts/measure_lesions.py --split test --models default runs/pt_wgan

Torsos, these reconstructions and lesions this irregular are all absent from the default model's training data.
Choose settings with `--split validation`, which has other subjects.
"""

import argparse
import pickle
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import fft, ndimage
from skimage.feature import peak_local_max
from tqdm import trange

from petdenoise import denoise_volume, load_model
from petdenoise.evaluation.body import bounding_box
from petdenoise.evaluation.evidence import weigh_foci
from petdenoise.evaluation.fidelity import best_gaussian, psnr
from petdenoise.evaluation.froc import Marks, mark, sensitivity_at, threshold_at
from petdenoise.evaluation.matching import persists
from petdenoise.evaluation.observer import Focus, Observation, find_foci
from petdenoise.evaluation.page import interval
from petdenoise.evaluation.statistics import Proportion, bootstrap
from petdenoise.scans.orientation import axial_affine
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.scans.smoothing import blur
from petdenoise.simulation import LesionKind, Phantom, Scanner, body_phantom
from petdenoise.simulation.lesions import interior

# Voxel size and scanner, taken in turn. Training has at most 16 subsets, and models no blur wider than the real one.
PROTOCOLS = [
    ((3.0, 3.2, 3.2), Scanner(counts=45_000, iterations=2, subsets=21)),
    ((3.27, 4.1, 4.1), Scanner(counts=75_000, resolution_mm=6.0, iterations=2, subsets=28, filter_mm=6.0, bed_mm=110)),
    ((2.8, 3.6, 3.6), Scanner(counts=22_000, tof_mm=75.0, iterations=2, subsets=17, modelled_mm=5.5, filter_mm=3.0)),
]
FIELD_MM = (190, 290, 400)
LESIONS = LesionKind(diameter_mm=(7.0, 16.0), contrast=(4.8, 8.5), irregularity=1.0)
SPLITS = {"validation": (1, 15), "test": (2, 36)}
LESIONS_A_SCAN = 15
# Where the bands of the noise spectrum meet, as periods.
BANDS_MM = (40.0, 20.0, 10.0)
MATCHED_FILTER_MM = 8.0


@dataclass(frozen=True)
class Result:
    """One image of one subject.

    Attributes:
        marks: Those of the model observer, which smooths by 6 mm.
        sharp_marks: Those that it gives without smoothing.
        spectrum: The liver's noise in each band, in percent of its uptake.
    """

    marks: Marks
    sharp_marks: Marks
    spectrum: np.ndarray
    bias: list[float]
    psnr: float


@dataclass(frozen=True)
class Subject:
    phantom: Phantom
    truth: Volume
    healthy: Volume
    normal: list[Focus]
    sharp_normal: list[Focus]
    scans: dict[float, Volume]

    def judge(self, image: Volume) -> Result:
        lesions, inside = self.phantom.lesions, self.phantom.lesions > 0
        sums = [ndimage.sum(each[inside], lesions[inside], np.unique(lesions[inside])) for each in (image, self.truth)]
        return Result(
            self.mark(find_foci(image, self.phantom.spacing)),
            mark(sharp_foci(image, self.phantom.spacing), lesions, self.phantom.spacing, self.sharp_normal),
            self.spectrum(image),
            list(100 * (sums[0] / sums[1] - 1)),
            psnr(self.truth, image, self.phantom.regions > 0),
        )

    def mark(self, foci: list[Focus]) -> Marks:
        return mark(foci, self.phantom.lesions, self.phantom.spacing, self.normal)

    def spectrum(self, image: Volume) -> np.ndarray:
        spacing = self.phantom.spacing
        liver = interior(self.phantom.mask("liver") & (self.phantom.lesions == 0), spacing, 9.0)
        box = bounding_box(liver)
        noise = np.where(liver, 100 * (image - self.truth) / self.truth[liver].mean(), 0)[box]
        axes = np.ix_(*map(fft.fftfreq, noise.shape, spacing))
        bands = np.digitize(np.sqrt(sum(axis**2 for axis in axes)), np.reciprocal(BANDS_MM))
        return np.sqrt(np.bincount(bands.ravel(), abs(fft.fftn(noise, norm="ortho")).ravel() ** 2) / liver.sum())

    def informed_marks(self, scan: Volume) -> Marks:
        """Those of a matched filter that is given the noise-free image without lesions, as no denoiser is."""
        spacing, body = self.phantom.spacing, self.phantom.regions > 0
        excess, level = (blur(each, spacing, MATCHED_FILTER_MM) for each in (scan - self.healthy, self.healthy))
        scores = excess / np.sqrt(np.maximum(level, 0.5 * np.median(level[body])))
        peaks = peak_local_max(scores, exclude_border=False, num_peaks=100)
        rest = {"height": 0.0, "contrast": 0.0, "snr": 0.0, "volume_ml": 0.0}
        return mark(
            [Focus(position=tuple(at), score=scores[*at], **rest) for at in peaks], self.phantom.lesions, spacing
        )

    def count_supported(self, scan: Volume, denoised: Volume) -> tuple[int, int, int]:
        """The well-supported foci; those on no lesion or true peak; and of these, those with under half their rise."""
        foci = [each.focus for each in weigh_foci(scan, denoised, self.phantom.spacing) if each.well_supported]
        others = [focus for focus in foci if len(self.mark([focus]).false)]
        raw = Observation(scan, self.phantom.spacing)
        truth = Observation(self.truth, self.phantom.spacing, raw)
        return len(foci), len(others), sum(not persists(focus, raw, truth) for focus in others)


def sharp_foci(image: Volume, spacing: Spacing) -> list[Focus]:
    return Observation(image, spacing, smoothing_mm=0.0).foci()


def simulate(seed: int, number: int, doses: list[float]) -> tuple[Subject, dict[tuple[float, str], Result]]:
    """A subject, and the results that do not depend on a model."""
    rng, (spacing, scanner) = np.random.default_rng([seed, number]), PROTOCOLS[number % len(PROTOCOLS)]
    shape = tuple(np.rint(np.divide(FIELD_MM, spacing)).astype(int))
    grid = {"shape": shape, "spacing": spacing, "level_mm": -15}
    healthy = scanner.acquire(body_phantom(deepcopy(rng), lesions=0, **grid), deepcopy(rng)).noise_free()
    phantom = body_phantom(rng, lesions=LESIONS_A_SCAN, kind=LESIONS, **grid)
    acquisition = scanner.acquire(phantom, rng)
    truth = acquisition.noise_free()
    scans = {dose: acquisition.reconstruct(dose) for dose in doses}
    subject = Subject(phantom, truth, healthy, find_foci(truth, spacing), sharp_foci(truth, spacing), scans)
    results = {}
    for dose, scan in subject.scans.items():
        results[dose, "Input"] = subject.judge(scan)
        results[dose, "Best Gaussian"] = subject.judge(best_gaussian(scan, truth, spacing, phantom.regions > 0)[0])
    return subject, results


def cached(path: Path, make: Callable[..., object], *arguments: object):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make(*arguments)))
    return pickle.loads(path.read_bytes())


def percent(patients: list, statistic: Callable[[list], float], digits: int = 0) -> str:
    return interval(bootstrap(patients, statistic, 500), digits, unit="%")


def sensitivity(marks: list[Marks]) -> str:
    return percent(marks, lambda scans: 100 * sensitivity_at(scans))


def print_table(results: dict[tuple[float, str], list[Result]]) -> None:
    threshold = threshold_at([result.marks for result in results[1.0, "Input"]])
    print("| Dose | Image | Sensitivity | Without smoothing | Lost | Invented | Uptake | PSNR | Noise by band |")
    for (dose, name), group in sorted(results.items(), key=lambda item: -item[0][0]):
        marks = [result.marks for result in group]
        seen = [full.marks.lesions > threshold for full in results[1.0, "Input"]]
        gains = [a.psnr - b.psnr for a, b in zip(group, results[dose, "Best Gaussian"], strict=True)]
        cells = (
            f"{dose:.0%}",
            name,
            sensitivity(marks),
            sensitivity([result.sharp_marks for result in group]),
            sum(int((each.lesions[found] <= threshold).sum()) for each, found in zip(marks, seen, strict=True)),
            sum(int((each.false > threshold).sum()) for each in marks),
            percent(group, lambda scans: np.mean([bias for scan in scans for bias in scan.bias]), 1),
            interval(bootstrap(gains, np.mean, 500), 1, signed=True, unit=" dB"),
            " ".join(f"{band:.1f}%" for band in np.mean([result.spectrum for result in group], axis=0)),
        )
        print("|", " | ".join(map(str, cells)), "|")
    print(f"Full dose shows {sum(map(np.sum, seen))} of {sum(map(len, seen))} lesions in {len(seen)} scans.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=SPLITS, default="validation")
    parser.add_argument("--models", nargs="*", default=["default"])
    parser.add_argument("--doses", nargs="+", type=float, default=[0.5, 0.25, 0.1])
    parser.add_argument("--cache", type=Path, default=Path("runs/measurements"))
    arguments = parser.parse_args()
    (seed, count), doses = SPLITS[arguments.split], sorted({1.0, *arguments.doses}, reverse=True)
    models = {name: load_model(name) for name in arguments.models}

    results, informed, evidence = defaultdict(list), defaultdict(list), defaultdict(lambda: np.zeros(3, int))
    for number in trange(count, leave=False, disable=None):
        subject, plain = cached(arguments.cache / f"torso-{seed}-{number}-{doses}", simulate, seed, number, doses)
        for key, result in plain.items():
            results[key].append(result)
        for dose, scan in subject.scans.items():
            informed[dose].append(subject.informed_marks(scan))
        for name, model in models.items():
            first = name == arguments.models[0]
            for dose in doses if first else [0.25]:
                spacing = subject.phantom.spacing
                image = denoise_volume(subject.scans[dose], axial_affine(spacing), model)
                results[dose, name].append(subject.judge(image))
                if first:
                    evidence[dose] += subject.count_supported(subject.scans[dose], image)
    print_table(results)
    for dose, marks in informed.items():
        print(f"{dose:.0%} dose: a matched filter that knows the background finds {sensitivity(marks)}.")
    for dose, (total, other, false) in evidence.items():
        print(f"{dose:.0%} dose: {total} well supported, {other} on no true focus, {false} of these false,", end=" ")
        print(Proportion(int(false), int(total)))


if __name__ == "__main__":
    main()
