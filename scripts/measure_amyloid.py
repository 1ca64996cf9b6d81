"""Measure models on amyloid brains: simulated ones from heads that no shipped model has seen, and a real one.

    python scripts/measure_amyloid.py CACHE [MODEL ...] [--split test] [--data ../shared/data]

The brains are simulated into CACHE once. The tables are Markdown. Tune on the validation split alone.
"""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from petdenoise.denoising.model import Model, load_model
from petdenoise.evaluation.metrics.amyloid import slice_error, slice_scores, uptake_ratio
from petdenoise.evaluation.metrics.fidelity import best_gaussian, psnr, slice_metrics
from petdenoise.evaluation.safety.criteria import denoised
from petdenoise.evaluation.safety.real import RealScan, read_real
from petdenoise.measures.brain import Brain, vote
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation import Scanner, brain_phantom, insert_noise
from petdenoise.simulation.amyloid import AmyloidPattern
from petdenoise.simulation.cohort import SCANNERS
from petdenoise.simulation.heads import LABELS
from petdenoise.simulation.objects import cached_head
from petdenoise.simulation.varied import RandomScanner, random_spacing

HEADS = {"validation": (13, 14), "test": range(15, 21)}
FIELD_MM = (165, 224, 192)
LOW, GAUSSIAN = "Low dose", "Best Gaussian"
DOSES = (0.01, 0.05, 0.25)
REAL_DOSES = (0.25, 0.05)
OLD_SCANNER = Scanner(counts=40_000, resolution_mm=4.5, iterations=4, subsets=16, filter_mm=3, axial_filter_mm=3)


class Group(NamedTuple):
    """Brains for each head, their doses, and their voxel size. Without one, the voxels and the scanner are random."""

    each: int
    doses: tuple[float, ...] = DOSES[:1]
    spacing: Spacing | None = (2.78, 2.0, 2.0)
    counts: float = SCANNERS["amyloid"].counts


GROUPS = {
    "The paper's scanner": Group(10),
    "The same, by dose": Group(2, DOSES),
    "1.17 mm pixels": Group(1, spacing=(2.78, 1.17, 1.17)),
    "A sixth of the counts": Group(4, counts=SCANNERS["amyloid"].counts / 6),
    "Random scanners": Group(2, spacing=None),
}


def simulate(head: Path, group: Group, status: float, rng: np.random.Generator) -> dict[str, np.ndarray]:
    spacing = group.spacing or random_spacing(rng, 1.3, 3.2)
    scanner = replace(SCANNERS["amyloid"] if group.spacing else RandomScanner()(rng, spacing), counts=group.counts)
    shape = tuple(np.rint(np.divide(FIELD_MM, spacing)).astype(int))
    phantom = brain_phantom(rng, "amyloid", status, cached_head(str(head)), shape=shape, spacing=spacing)
    acquisition = scanner.acquire(phantom, rng)
    images = {str(dose): acquisition.reconstruct(dose) for dose in (1, *group.doses)}
    return images | {"regions": phantom.regions.astype(np.uint8), "spacing": np.array(spacing), "status": status}


def brains(cache: Path, data: Path, split: str, name: str) -> Iterator[Mapping[str, np.ndarray]]:
    """Negative and positive in turn."""
    heads, place = HEADS[split], list(GROUPS).index(name)
    for number in range(GROUPS[name].each * len(heads)):
        path, head = cache / f"{split}_{place}_{number}.npz", heads[number % len(heads)]
        if not path.exists():
            labels, status = data / f"head_labels/training_seg_{head}.nii.gz", (number + number // len(heads)) % 2
            np.savez(path, **simulate(labels, GROUPS[name], status, np.random.default_rng([head, place, number])))
        yield dict(np.load(path))


def measure(brain: Mapping[str, np.ndarray], dose: float, models: Mapping[str, Model]) -> dict[str, list[float]]:
    """For each image, the values of `print_simulated`'s columns."""
    low, full, regions, spacing = brain[str(dose)], brain["1"], brain["regions"], tuple(brain["spacing"])
    head, found = regions > 0, Brain.find(full, spacing)
    masks = np.isin(regions, [LABELS["cortex"], LABELS["temporal cortex"]]), regions == LABELS["cerebellum"]
    images = {"Full dose": full, LOW: low, GAUSSIAN: best_gaussian(low, full, spacing, head)[0]}
    images |= {name: denoised(low, spacing, model) for name, model in models.items()}
    scores = {name: slice_scores(image, found) for name, image in images.items()}
    return {
        name: [
            psnr(full, image, head) - psnr(full, images[GAUSSIAN], head),
            100 * abs(uptake_ratio(image, *masks) / uptake_ratio(full, *masks) - 1),
            vote(scores[name]) == vote(scores["Full dose"]),
            vote(scores[name]) == brain["status"],
            slice_error(scores[name], brain["status"]),
        ]
        for name, image in images.items()
    }


def print_simulated(cache: Path, data: Path, split: str, models: Mapping[str, Model]) -> None:
    print("| Brains | Dose | Image | PSNR over the best Gaussian (dB) | Ratio error: mean, worst ", end="")
    print("| Status as at full dose | Status true | Slice-wise MAE |\n" + "|---" * 8 + "|")
    for title, group in GROUPS.items():
        for dose in group.doses:
            rows = [measure(brain, dose, models) for brain in brains(cache, data, split, title)]
            for name in rows[0]:
                gains, errors, agreed, true, mae = np.transpose([row[name] for row in rows])
                cells = [f"{title} ({len(rows)})", f"{dose:.0%}", name, f"{gains.mean():+.2f}"]
                cells += [f"{errors.mean():.1f}%, {errors.max():.1f}%", f"{agreed.sum():.0f}", f"{true.sum():.0f}"]
                print(f"| {' | '.join(cells)} | {mae.mean():.3f} |", flush=True)


def print_calibration(cache: Path, data: Path, split: str, model: Model) -> None:
    """What a filter and the model gain over 1% dose by the paper's metrics."""
    print("\n| Method | PSNR (dB) | SSIM | RMSE |\n" + "|---" * 4 + "|")
    rows = []
    for brain in brains(cache, data, split, "The same, by dose"):
        low, full, spacing = brain["0.01"], brain["1"], tuple(brain["spacing"])
        images = low, best_gaussian(low, full, spacing, brain["regions"] > 0)[0], denoised(low, spacing, model)
        rows.append([list(slice_metrics(full, image).values())[:3] for image in images])
    before, *after = np.mean(rows, axis=0)
    for name, means in zip((GAUSSIAN, model.description.name), after, strict=True):
        print(f"| {name} | {means[0] - before[0]:+.1f} | {' | '.join(f'{x:+.1%}' for x in (means / before - 1)[1:])} |")


def routine_scan(data: Path, split: str) -> RealScan:
    """The real brain for the test. For validation, a simulated one with its voxels, noise and texture."""
    if split == "test":
        return read_real(data / "amyloid_brain/pet.nii.gz")
    rng, spacing = np.random.default_rng(0), (2.425, 2.574, 2.574)
    head = cached_head(str(data / f"head_labels/training_seg_{HEADS[split][0]}.nii.gz"))
    pattern = AmyloidPattern(white_matter=2.5, patchy_inside=0.18, patchy_outside=0.5)
    phantom = brain_phantom(rng, "amyloid", 0, head, shape=(63, 96, 88), spacing=spacing, pattern=pattern)
    return RealScan(OLD_SCANNER.acquire(phantom, rng).reconstruct(), spacing)


def print_routine(scan: RealScan, models: Mapping[str, Model]) -> None:
    """It has no labels. As it is negative, white matter is the top of a smoothed copy, and grey the bottom."""
    raw, spacing, _ = scan
    level, smooth = blur(raw, spacing, 20.0), blur(raw, spacing, 8.0)
    head = level > 0.2 * level.max()
    brain = ndimage.binary_fill_holes(level > 0.45 * level.max())
    low, high = np.quantile(smooth[brain], (0.35, 0.75))
    grey, white = brain & (smooth < low), brain & (smooth > high)

    def band(image: Volume, finest_mm: float = 8.0) -> Volume:
        return (blur(image, spacing, finest_mm) - blur(image, spacing, 2 * finest_mm))[brain]

    texture = (f"{band(raw, size).std() / raw[brain].mean():.1%} at {size} to {2 * size} mm" for size in (2, 4, 8, 16))
    print(f"\nThe routine scan's texture: {', '.join(texture)}")
    noisy = [insert_noise(raw, spacing, dose, np.random.default_rng(0)) for dose in REAL_DOSES]
    filtered = [psnr(raw, best_gaussian(image, raw, spacing, head)[0], head) for image in noisy]
    gains = " | ".join(f"PSNR over the best Gaussian at {dose:.0%} (dB)" for dose in REAL_DOSES)
    print(f"\n| Model | Structure kept | Grey-to-white ratio | Score | {gains} |\n" + "|---" * 6 + "|")
    for name, model in models.items():
        image = denoised(raw, spacing, model)
        cells = [
            f"{np.polyfit(band(raw), band(image), 1)[0]:.1%}",
            f"{uptake_ratio(image, grey, white) / uptake_ratio(raw, grey, white) - 1:+.1%}",
            " to ".join(f"{slice_scores(each, Brain.find(raw, spacing)).mean():.2f}" for each in (raw, image)),
            *(f"{psnr(raw, denoised(a, spacing, model), head) - b:+.2f}" for a, b in zip(noisy, filtered, strict=True)),
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("models", nargs="*", default=["amyloid", "default"])
    parser.add_argument("--split", choices=HEADS, default="validation")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    models = {name: load_model(name) for name in arguments.models}
    print_simulated(arguments.cache, arguments.data, arguments.split, models)
    print_calibration(arguments.cache, arguments.data, arguments.split, models[arguments.models[0]])
    print_routine(routine_scan(arguments.data, arguments.split), models)


if __name__ == "__main__":
    main()
