"""What fine-tuning gains on a simulated scanner unlike any in the training data, with three kinds of target.

    python scripts/measure_finetuning.py runs/finetuning

Each model is tuned by `petdenoise train --finetune` on the same six subjects, and tested on eight others against the
noise-free image. The script also checks the scores of `petdenoise evaluate --independent` against that image.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from petdenoise import Scan, cli, denoise_volume, load_model, write_scan
from petdenoise.evaluation.independent.scores import PartnerScorer
from petdenoise.evaluation.metrics.fidelity import mse, psnr
from petdenoise.evaluation.safety.card import CARD, battery_section
from petdenoise.evaluation.safety.false_positives import count_false_foci
from petdenoise.evaluation.safety.subjects import Subject
from petdenoise.measures.pairs import NoisyPair
from petdenoise.measures.statistics import bootstrap
from petdenoise.reporting.page import interval
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.simulation import Acquisition, Phantom, Scanner, body_phantom

# Thick slices, and filters far wider than in training.
SHAPE, SPACING = (48, 96, 136), (6.5, 3.0, 3.0)
AFFINE = axial_affine(SPACING)
SCANNER = Scanner(counts=20_000, resolution_mm=7.0, iterations=4, subsets=21, filter_mm=10.0, axial_filter_mm=0.0)
DOSE = 0.25
"""Of each half. Two scans with these counts have the noise of the two halves of a scan with twice as many."""
TUNING, TESTING = range(6), range(6, 14)
SHIPPED, NOISE_FREE, HALVES, INSERTED = "shipped", "noise_free", "halves", "full_dose"
OPTIONS = {HALVES: [], NOISE_FREE: [], INSERTED: ["--dose", str(DOSE)]}


def subject(number: int) -> tuple[Phantom, Acquisition, list[np.ndarray]]:
    rng = np.random.default_rng([3, number])
    phantom = body_phantom(rng, shape=SHAPE, spacing=SPACING, lesions=10)
    short = replace(SCANNER, counts=DOSE * SCANNER.counts)
    return phantom, SCANNER.acquire(phantom, rng), [short.acquire(phantom, rng).reconstruct() for _ in range(2)]


def write_cohorts(folder: Path) -> None:
    for number in TUNING:
        _, scan, halves = subject(number)
        images = {f"{INSERTED}/p{number}": scan.reconstruct(), f"{NOISE_FREE}/full/p{number}": scan.noise_free()}
        for side, half in enumerate(halves, start=1):
            images |= {f"{HALVES}/p{number}_half{side}": half, f"{NOISE_FREE}/low/p{number}_{side}": half}
        for name, voxels in images.items():
            write_scan(Scan(voxels, AFFINE), folder / f"{name}.nii")


def tune(folder: Path, name: str, options: list[str]) -> None:
    start, places = time.process_time(), ["--out", str(folder / name), "--cache", str(folder / "cache")]
    if cli.main(["train", str(folder / "scans" / name), "--finetune", *places, *OPTIONS[name], *options]):
        raise SystemExit(1)
    print(f"Tuning on {name} took {(time.process_time() - start) / 60:.1f} minutes of processor time.")


def measure(number: int, models: dict) -> dict[str, dict[str, float]]:
    """For each model, the means over a subject's two halves. False foci are counted with the model's own grain."""
    phantom, scan, halves = subject(number)
    truth, lesions = scan.noise_free(), (phantom.lesions, np.unique(phantom.lesions)[1:])
    known, judges = (
        Subject(phantom, truth, truth, {}),
        [PartnerScorer.of(NoisyPair.of(*halves[::way], SPACING)) for way in (1, -1)],
    )
    results = {}
    for name, model in models.items():
        rows = []
        for half, judge in zip(halves, judges, strict=True):
            image = denoise_volume(half, AFFINE, model, grain=0)
            rows.append(
                {
                    "PSNR": psnr(truth, image, known.body),
                    "lesions' uptake, %": 100
                    * np.mean(ndimage.mean(image, *lesions) / ndimage.mean(truth, *lesions) - 1),
                    "false foci": count_false_foci(known.denoised(half, model), known),
                    "estimated less true PSNR": 10
                    * np.log10(mse(truth[judge.mask], image[judge.mask]) / judge.error(image)),
                }
            )
        results[name] = {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
    return results


def show(name: str, values: list[float]) -> None:
    print(f"  {name}: {interval(bootstrap(values, np.mean), 2, signed=True)}; largest {max(values, key=abs):+.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the scans and the runs; finished runs are kept")
    parser.add_argument("--epochs", type=int, default=3, help="of 200 steps (default: %(default)s)")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="as for petdenoise train")
    arguments = parser.parse_args()
    folder = arguments.folder
    if not (folder / "scans").exists():
        write_cohorts(folder / "scans")
    for name in OPTIONS:
        if not (folder / name / "models" / CARD).exists():
            tune(folder, name, [f"--epochs={arguments.epochs}", *(f"--set={each}" for each in arguments.set)])

    models = {SHIPPED: load_model("default")} | {name: load_model(folder / name) for name in OPTIONS}
    subjects = [measure(number, models) for number in TESTING]
    for name in models:
        print(name)
        for key in subjects[0][name]:
            show(key, [each[name][key] for each in subjects])
        for other in () if name == SHIPPED else sorted({SHIPPED, NOISE_FREE} - {name}):
            show(f"PSNR over {other}", [each[name]["PSNR"] - each[other]["PSNR"] for each in subjects])
        if name != SHIPPED:
            print(battery_section((folder / name / "models" / CARD).read_text(encoding="utf-8")))


if __name__ == "__main__":
    main()
