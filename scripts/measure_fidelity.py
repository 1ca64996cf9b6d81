"""A model on real scans, and across doses and voxel sizes: two tables of docs/validation.md.

    python scripts/measure_fidelity.py ../shared/data --split test

Choose settings with `--split validation`, which has other subjects and leaves the NEMA phantom out.
"""

import argparse
from pathlib import Path

import numpy as np
from skimage.restoration import denoise_nl_means

from petdenoise import load_model
from petdenoise.denoising.model import Model
from petdenoise.evaluation.metrics.fidelity import best_gaussian, psnr
from petdenoise.evaluation.nema import find_phantom, measure_phantom
from petdenoise.evaluation.safety.battery import SPLITS, cached
from petdenoise.evaluation.safety.criteria import denoised
from petdenoise.evaluation.safety.real import as_smooth, read_real
from petdenoise.evidence.rules import weigh_foci
from petdenoise.measures.noise import relative_noise
from petdenoise.measures.uptake import measure_uptake
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import Volume
from petdenoise.simulation import Scanner, body_phantom, brain_phantom, insert_noise
from petdenoise.simulation.fields import Triple

DOSES = (1.0, 0.25, 0.05, 0.01)
# Anatomy, voxel size and the test's head.
GRIDS = [
    ("brain", 1.0, 15),
    ("brain", 2.0, 16),
    ("brain", 3.0, 17),
    ("body", 2.5, 0),
    ("body", 4.0, 0),
    ("body", 5.5, 0),
]


def noisier(voxels: Volume, spacing: Triple, dose: float, seed: int) -> tuple[Volume, float]:
    low = insert_noise(voxels, spacing, dose, np.random.default_rng(seed))
    return low, psnr(voxels, best_gaussian(low, voxels, spacing)[0])


def tumours(data: Path, split: str, model: Model) -> None:
    """Beside each change is that of the Gaussian which leaves the same noise. The test has a row for all 36 too."""
    rows, own = {}, SPLITS[split].sarcomas
    for number in range(1, 37) if split == "test" else own:
        folder = data / "sarcoma" / f"STS_{number:03d}"
        full, spacing, mask = read_real(folder / "PET_image.nii.gz", folder / "PET_mask.nii.gz")
        image = denoised(full, spacing, model)
        before, *after = (
            measure_uptake(each, mask, spacing) for each in (full, image, as_smooth(full, image, spacing))
        )
        rows[number] = {
            f"SUV{name}, {method}, %": 100 * (getattr(uptake, name) / getattr(before, name) - 1)
            for name in ("mean", "peak", "max")
            for method, uptake in zip(("model", "Gaussian"), after, strict=True)
        }
        left, raw = (relative_noise(each, axial_affine(spacing)) for each in (image, full))
        rows[number]["Noise left, %"] = 100 * left / raw
        for dose in (0.25, 0.1):
            low, gaussian = noisier(full, spacing, dose, number)
            rows[number][f"PSNR over the best Gaussian at {dose:.0%}"] = (
                psnr(full, denoised(low, spacing, model)) - gaussian
            )
    for numbers in dict.fromkeys([tuple(rows), tuple(own)]):
        print(f"Real tumours {numbers[0]} to {numbers[-1]}: median, lowest, highest")
        for name in rows[numbers[0]]:
            print(
                f"  {name}:", *(f"{each:+.1f}" for each in np.quantile([rows[n][name] for n in numbers], (0.5, 0, 1)))
            )


def phantom(data: Path, model: Model) -> None:
    raw, spacing, _ = read_real(data / "nema_phantom")
    result, layout = denoised(raw, spacing, model), find_phantom(raw, spacing)
    before, after = (measure_phantom(each, spacing, layout) for each in (raw, result))
    print(f"NEMA: noise {before.noise:.1%} to {after.noise:.1%}, mean {after.background / before.background - 1:+.2%}")
    print(f"  with grain 0: {measure_phantom(denoised(raw, spacing, model, 0), spacing, layout).noise:.1%}")
    print("  spheres keep", *(f"{b.mean / a.mean:.1%}" for a, b in zip(before.spheres, after.spheres, strict=True)))
    for each in weigh_foci(raw, result, spacing):
        nearest = np.linalg.norm((layout.spheres - each.focus.position) * spacing, axis=1).min()
        print(f"  focus {nearest:.0f} mm from a sphere's centre: support {each.support:.1f}")


def simulate_grid(data: Path, split: str, anatomy: str, voxel_mm: float, head: int) -> tuple:
    """Scans at each dose, with the PSNR of the input, the best Gaussian and the best non-local means."""
    rng, spacing = np.random.default_rng([split == "test", round(10 * voxel_mm)]), (voxel_mm,) * 3
    shape = (32, *(round(mm / voxel_mm) for mm in ((216, 180) if anatomy == "brain" else (290, 400))))
    if anatomy == "brain":
        labels = data / "head_labels" / f"training_seg_{head}.nii.gz" if split == "test" else None
        subject = brain_phantom(rng, labels=labels, shape=shape, spacing=spacing)
        scanner = Scanner(counts=15_000, resolution_mm=2 + voxel_mm, subsets=21, filter_mm=2.0, axial_filter_mm=2.0)
    else:
        subject = body_phantom(rng, shape=shape, spacing=spacing, level_mm=-30)
        scanner = Scanner(counts=50_000, resolution_mm=3 + voxel_mm / 2, iterations=2, subsets=21)
    acquisition, body = scanner.acquire(subject, rng), subject.regions > 0
    truth, scans = acquisition.noise_free(), {}
    for dose in DOSES:
        scan = acquisition.reconstruct(dose)
        spread = float((scan - truth)[body].std())
        means = (denoise_nl_means(scan, 3, 3, h=share * spread) for share in (0.5, 0.8, 1.2, 2.0))
        rivals = [scan, best_gaussian(scan, truth, spacing, body)[0], max(means, key=lambda x: psnr(truth, x, body))]
        scans[dose] = scan, [psnr(truth, rival, body) for rival in rivals]
    return spacing, truth, body, scans


def sweep(data: Path, split: str, model: Model, cache: Path) -> None:
    print("Decibels with grain 0 over the best of the input, the best Gaussian and non-local means:")
    print("| Scan |", *(f"{dose:.0%} |" for dose in DOSES), "Change in a noise-free scan |")
    for grid in GRIDS:
        spacing, truth, body, scans = cached(cache, simulate_grid, data, split, *grid)
        gains = [psnr(truth, denoised(scan, spacing, model, 0), body) - max(rivals) for scan, rivals in scans.values()]
        change = np.linalg.norm(denoised(truth, spacing, model) - truth) / np.linalg.norm(truth)
        print(f"| {grid[0].title()}, {grid[1]:g} mm |", *(f"{gain:+.1f} |" for gain in gains), f"{change:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public scans")
    parser.add_argument("--split", choices=SPLITS, default="validation")
    parser.add_argument("--model", default="default")
    parser.add_argument("--cache", type=Path, default=Path("runs/measurements"))
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    tumours(arguments.data, arguments.split, model)
    if arguments.split == "test":
        phantom(arguments.data, model)
    sweep(arguments.data, arguments.split, model, arguments.cache)


if __name__ == "__main__":
    main()
