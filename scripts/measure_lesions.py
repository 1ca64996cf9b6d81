"""Detection, uptake, PSNR, noise spectra and evidence by dose, on the safety battery's torsos: for docs/validation.md.

    python scripts/measure_lesions.py --split test

Choose settings with `--split validation`, which has other subjects.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import trange

from petdenoise import load_model
from petdenoise.evaluation.detection.froc import Marks, sensitivity_at
from petdenoise.evaluation.detection.matching import persists
from petdenoise.evaluation.safety import battery
from petdenoise.evaluation.safety.detection import LENGTH_MM, LESIONS_A_SCAN, ImageScore, Judge, lost_and_invented
from petdenoise.evaluation.safety.subjects import Group
from petdenoise.evidence.observer import Observation
from petdenoise.evidence.rules import weigh_foci
from petdenoise.measures.statistics import Proportion, bootstrap
from petdenoise.reporting.page import interval
from petdenoise.scans.scan import Volume


def count_supported(judge: Judge, dose: float, image: Volume) -> tuple[int, int]:
    """The well-supported foci, and those of them that have under half their rise in the noise-free image."""
    scan, spacing = judge.subject.scans[dose], judge.subject.spacing
    foci = [each.focus for each in weigh_foci(scan, image, spacing) if each.well_supported]
    raw = Observation(scan, spacing)
    truth = Observation(judge.subject.truth, spacing, raw)
    return len(foci), sum(not persists(focus, raw, truth) for focus in foci)


def percent(patients: list, statistic: Callable[[list], float], digits: int = 0) -> str:
    return interval(bootstrap(patients, statistic, 500), digits, unit="%")


def sensitivity(marks: list[Marks]) -> str:
    return percent(marks, lambda scans: 100 * sensitivity_at(scans))


def print_row(dose: float, name: str, results: list[ImageScore], judges: list[Judge]) -> None:
    gains = [result.psnr - judge.gaussians[dose].psnr for result, judge in zip(results, judges, strict=True)]
    cells = (
        f"{dose:.0%}",
        name,
        sensitivity([result.marks for result in results]),
        *lost_and_invented(results, [judge.inputs[1.0] for judge in judges]),
        percent(results, lambda scans: np.concatenate([scan.bias for scan in scans]).mean(), 1),
        interval(bootstrap(gains, np.mean, 500), 1, signed=True, unit=" dB"),
        " ".join(f"{band:.1f}%" for band in np.mean([result.spectrum for result in results], axis=0)),
    )
    print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=battery.SPLITS, default="validation")
    parser.add_argument("--models", nargs="*", default=["default"])
    parser.add_argument("--doses", nargs="+", type=float, default=[0.5, 0.25, 0.1])
    parser.add_argument("--cache", type=Path, default=Path("runs/measurements"))
    arguments = parser.parse_args()
    split, doses = battery.SPLITS[arguments.split], sorted({1.0, *arguments.doses}, reverse=True)
    group = Group(split.seed, LENGTH_MM, LESIONS_A_SCAN, tuple(doses))
    numbers = trange(split.with_lesions, leave=False, disable=None)
    judges = [battery.cached(arguments.cache, battery.judge, group, number) for number in numbers]

    print("| Dose | Image | Sensitivity | Lost | Invented | Uptake | PSNR | Noise by band |")
    remarks = []
    for dose in doses:
        print_row(dose, "Input", [judge.inputs[dose] for judge in judges], judges)
        print_row(dose, "Best Gaussian", [judge.gaussians[dose] for judge in judges], judges)
        informed = sensitivity([judge.informed(dose) for judge in judges])
        remarks.append(f"{dose:.0%} dose: a matched filter that knows the background finds {informed}.")
        for name in arguments.models:
            model = load_model(name)
            pairs = [(judge, judge.denoised(dose, model)[0]) for judge in judges]
            print_row(dose, name, [judge(image) for judge, image in pairs], judges)
            total, false = np.sum([count_supported(judge, dose, image) for judge, image in pairs], axis=0)
            counts = f"{total} well supported, {false} of these false"
            remarks.append(f"{dose:.0%} dose, {name}: {counts}, {Proportion(int(false), int(total))}")
    print(*remarks, sep="\n")


if __name__ == "__main__":
    main()
