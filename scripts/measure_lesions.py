"""Lesion detection, uptake, PSNR and evidence on simulated torsos: the first tables of docs/model.md.

    python scripts/measure_lesions.py --split test --models default runs/pt_wgan

Torsos, these reconstructions and lesions this irregular are all absent from the default model's training data.
Choose settings with `--split validation`, which has other subjects.
"""

import argparse
import pickle
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage
from tqdm import trange

from petdenoise import denoise_volume, load_model
from petdenoise.evaluation.evidence import weigh_foci
from petdenoise.evaluation.fidelity import best_gaussian, psnr
from petdenoise.evaluation.froc import Marks, mark, sensitivity_at, threshold_at
from petdenoise.evaluation.matching import persists
from petdenoise.evaluation.observer import Focus, Observation, find_foci
from petdenoise.evaluation.page import interval
from petdenoise.evaluation.statistics import Proportion, bootstrap
from petdenoise.scans.orientation import axial_affine
from petdenoise.scans.scan import Volume
from petdenoise.simulation import LesionKind, Phantom, Scanner, body_phantom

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


@dataclass(frozen=True)
class Result:
    """One image of one subject."""

    marks: Marks
    bias: list[float]
    psnr: float


@dataclass(frozen=True)
class Subject:
    phantom: Phantom
    truth: Volume
    normal: list[Focus]
    scans: dict[float, Volume]

    def judge(self, image: Volume) -> Result:
        lesions, inside = self.phantom.lesions, self.phantom.lesions > 0
        sums = [ndimage.sum(each[inside], lesions[inside], np.unique(lesions[inside])) for each in (image, self.truth)]
        return Result(
            self.mark(find_foci(image, self.phantom.spacing)),
            list(100 * (sums[0] / sums[1] - 1)),
            psnr(self.truth, image, self.phantom.regions > 0),
        )

    def mark(self, foci: list[Focus]) -> Marks:
        return mark(foci, self.phantom.lesions, self.phantom.spacing, self.normal)

    def count_supported(self, scan: Volume, denoised: Volume) -> tuple[int, int, int]:
        """The well-supported foci; those on no lesion or true peak; and of these, those with under half their rise."""
        foci = [each.focus for each in weigh_foci(scan, denoised, self.phantom.spacing) if each.well_supported]
        others = [focus for focus in foci if len(self.mark([focus]).false)]
        raw = Observation(scan, self.phantom.spacing)
        truth = Observation(self.truth, self.phantom.spacing, raw)
        return len(foci), len(others), sum(not persists(focus, raw, truth) for focus in others)


def simulate(seed: int, number: int, doses: list[float]) -> tuple[Subject, dict[tuple[float, str], Result]]:
    """A subject, and the results that do not depend on a model."""
    rng, (spacing, scanner) = np.random.default_rng([seed, number]), PROTOCOLS[number % len(PROTOCOLS)]
    shape = tuple(np.rint(np.divide(FIELD_MM, spacing)).astype(int))
    phantom = body_phantom(rng, shape=shape, spacing=spacing, lesions=LESIONS_A_SCAN, kind=LESIONS, level_mm=-15)
    acquisition = scanner.acquire(phantom, rng)
    truth = acquisition.noise_free()
    subject = Subject(
        phantom, truth, find_foci(truth, spacing), {dose: acquisition.reconstruct(dose) for dose in doses}
    )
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


def print_table(results: dict[tuple[float, str], list[Result]]) -> None:
    threshold = threshold_at([result.marks for result in results[1.0, "Input"]])
    print(
        "| Dose | Image | Sensitivity | Lost | Invented | Uptake | PSNR over Gaussian |\n|---|---|---|---|---|---|---|"
    )
    for (dose, name), group in sorted(results.items(), key=lambda item: -item[0][0]):
        marks = [result.marks for result in group]
        seen = [full.marks.lesions > threshold for full in results[1.0, "Input"]]
        gains = [a.psnr - b.psnr for a, b in zip(group, results[dose, "Best Gaussian"], strict=True)]
        cells = (
            f"{dose:.0%}",
            name,
            percent(marks, lambda scans: 100 * sensitivity_at(scans)),
            sum(int((each.lesions[found] <= threshold).sum()) for each, found in zip(marks, seen, strict=True)),
            sum(int((each.false > threshold).sum()) for each in marks),
            percent(group, lambda scans: np.mean([bias for scan in scans for bias in scan.bias]), 1),
            interval(bootstrap(gains, np.mean, 500), 1, signed=True, unit=" dB"),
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

    results, evidence = defaultdict(list), defaultdict(lambda: np.zeros(3, int))
    for number in trange(count, leave=False, disable=None):
        subject, plain = cached(arguments.cache / f"torso-{seed}-{number}-{doses}", simulate, seed, number, doses)
        for key, result in plain.items():
            results[key].append(result)
        for name, model in models.items():
            first = name == arguments.models[0]
            for dose in doses if first else [0.25]:
                spacing = subject.phantom.spacing
                image = denoise_volume(subject.scans[dose], axial_affine(spacing), model)
                results[dose, name].append(subject.judge(image))
                if first:
                    evidence[dose] += subject.count_supported(subject.scans[dose], image)
    print_table(results)
    for dose, (total, other, false) in evidence.items():
        print(f"{dose:.0%} dose: {total} well supported, {other} on no true focus, {false} of these false,", end=" ")
        print(Proportion(int(false), int(total)))


if __name__ == "__main__":
    main()
