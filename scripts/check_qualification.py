"""Whether `qualify patients` gives a safe dose from inserted noise, and from two halves.

Simulated patients are scanned on scanners that neither the model nor the noise insertion was made for. The command's
answer from their thinned events is the truth. An estimate fails if it lies more than one step below that.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from petdenoise.denoising.model import load_model
from petdenoise.denoising.runner import Runner
from petdenoise.evaluation.safety.subjects import PROTOCOLS
from petdenoise.qualification.patients.answer import Sweep
from petdenoise.qualification.patients.limits import Limits
from petdenoise.qualification.patients.run import DOSES, SweepPlan, qualify_patients
from petdenoise.qualification.patients.scoring import DENOISED, RAW
from petdenoise.scans import SUV_UNITS, Scan, write_scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.simulation import Scanner, body_phantom
from petdenoise.staging import staged

SCANNERS = {
    "OSEM": PROTOCOLS[0][1],
    "Blurred, with beds": PROTOCOLS[1][1],
    "Time of flight": PROTOCOLS[2][1],
    "Sensitive": Scanner(counts=200_000, resolution_mm=4.0, iterations=3, subsets=20, filter_mm=3.0, axial_filter_mm=0),
}
SPACING, SHAPE = (4.0, 4.0, 4.0), (44, 72, 100)
SEEDS = {"validation": 2001, "test": 2002}
_LOOSE = Limits(
    detection_loss_percent=20,
    false_foci_per_scan=3,
    suv_peak_bias_percent=15,
    suv_mean_bias_percent=15,
    suv_max_bias_percent=25,
    liver_noise_increase_percent=60,
)
LIMITS = {"default": Limits(), "loose": _LOOSE}
# Each source of lower doses, and the folder that holds its scans.
SOURCES = {"thinned": "thinned", "inserted": "thinned/full", "halves": "halves"}


def simulate(folder: Path, scanner: Scanner, patients: int, seed: list[int]) -> None:
    for number in range(patients):
        rng = np.random.default_rng([*seed, number])
        body = body_phantom(rng, shape=SHAPE, spacing=SPACING, lesions=0, level_mm=-15)
        scan, half = scanner.acquire(body, rng), replace(scanner, counts=scanner.counts / 2)
        images = {f"thinned/full/p{number}": scan.reconstruct()}
        images |= {f"thinned/low/p{number}_{100 * dose:g}pct": scan.reconstruct(dose) for dose in DOSES}
        images |= {f"halves/p{number}_half{side}": half.acquire(body, rng).reconstruct() for side in (1, 2)}
        for name, voxels in images.items():
            write_scan(Scan(voxels, axial_affine(SPACING), SUV_UNITS), folder / f"{name}.nii")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the scans and reports; a run in it is taken up again")
    parser.add_argument("--split", choices=SEEDS, default="validation")
    parser.add_argument("--patients", type=int, default=10, help="for each scanner")
    parser.add_argument("--scanners", nargs="+", choices=SCANNERS, default=list(SCANNERS))
    parser.add_argument("--sources", nargs="+", choices=list(SOURCES)[1:], default=list(SOURCES)[1:])
    parser.add_argument("--model", default="default")
    arguments = parser.parse_args()
    plan, steps, worst = SweepPlan(Runner(load_model(arguments.model))), [None, *DOSES], 0
    sources = ["thinned", *arguments.sources]
    print("Scanner", "Limits", "Image", *sources, sep=" | ")
    for name in arguments.scanners:
        number = list(SCANNERS).index(name)
        folder = arguments.out / f"{arguments.split}-{arguments.patients}-scanner{number + 1}"
        if not (folder / "scans").exists():
            with staged(folder / "scans") as draft:
                simulate(draft, SCANNERS[name], arguments.patients, [SEEDS[arguments.split], number])
        runs = [qualify_patients(folder / "scans" / SOURCES[each], folder / each, plan)[0] for each in sources]
        for title, limits in LIMITS.items():
            sweeps = [Sweep(run.results, limits) for run in runs]
            for image in (DENOISED, RAW):
                true, *estimates = answers = [sweep.answer(image) for sweep in sweeps]
                worst = max(worst, *(steps.index(each.dose) - steps.index(true.dose) for each in estimates))
                cells = (f"{each.dose:.0%}" if each.dose else each.outcome for each in answers)
                print(name, title, image, *cells, sep=" | ", flush=True)
    print(f"Most steps by which an estimate lies below the answer from thinned events: {worst}")
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
