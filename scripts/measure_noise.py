"""The noise map against the truth: the table in docs/validation.md.

    python scripts/measure_noise.py --split test

Each figure is the map's standard deviation of a 1 mL mean, over the true one. In simulation the truth comes from
repeated scans. In the real phantoms, which only the test split has, it comes from spheres in the even background.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from petdenoise import estimate_noise, load_model
from petdenoise.evaluation.nema import find_phantom
from petdenoise.evaluation.safety.battery import SPLITS, cached
from petdenoise.evaluation.safety.criteria import denoised
from petdenoise.evaluation.safety.real import read_real
from petdenoise.evaluation.safety.subjects import PROTOCOLS, Group, Subject, torso
from petdenoise.evaluation.safety.uptake import crowded
from petdenoise.measures.roi import bounding_box
from petdenoise.measures.uptake import sphere_means
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation import LesionKind, Scanner, brain_phantom
from petdenoise.simulation.fields import random_field
from petdenoise.simulation.lesions import interior, with_lesions

SCANS, DOSES = 8, (1.0, 0.25, 0.05)
TUMOURS = LesionKind(diameter_mm=(15, 45), contrast=(3, 10), irregularity=0.7)


def mapped(scan: Volume, spacing: Spacing) -> Volume:
    return estimate_noise(scan, axial_affine(spacing)).sd("millilitre", sphere_means(scan, spacing))


def ratios(scans: list[Volume], spacing: Spacing, *regions: np.ndarray) -> list[float]:
    found, true = mapped(scans[0], spacing) ** 2, np.var([sphere_means(each, spacing) for each in scans], 0, ddof=1)
    return [float(np.sqrt(found[region].mean() / true[region].mean())) for region in regions]


def rescan(phantom, scanner: Scanner, rng: np.random.Generator) -> Subject:
    scan = scanner.acquire(phantom, rng)
    scans = {dose: [scan.rescan(rng, dose) for _ in range(SCANS)] for dose in DOSES}
    truth = scan.noise_free()
    return Subject(
        phantom, truth, truth, *({dose: each[part] for dose, each in scans.items()} for part in (0, np.s_[1:]))
    )


def brain(seed: int, number: int, head: Path) -> Subject:
    rng, spacing = np.random.default_rng([seed, number]), [(2.0, 2.0, 2.0), (2.8, 1.2, 1.2), (2.4, 2.6, 2.6)][number]
    shape = (32, *(round(mm / spacing[1]) for mm in (216, 180)))
    phantom = brain_phantom(rng, "amyloid" if number == 1 else "fdg", labels=head, shape=shape, spacing=spacing)
    return rescan(phantom, Scanner(counts=15_000, resolution_mm=4.0, subsets=21, angles=84, filter_mm=3.0), rng)


def large_tumour(seed: int, number: int) -> Subject:
    """Its uptake varies by 30% from place to place."""
    rng, (spacing, scanner) = np.random.default_rng([seed, number]), PROTOCOLS[number]
    healthy = torso(Group(seed, 130.0, 0, (), level_mm=10.0), number).phantom
    phantom = with_lesions(healthy, rng, 1, LesionKind(diameter_mm=(95, 100), contrast=(3, 6)), ("liver",))
    uneven = np.exp(0.3 * random_field(rng, phantom.ct.shape, spacing, 15.0) * (phantom.lesions > 0))
    return rescan(replace(phantom, activity=phantom.activity * uneven), scanner, rng)


def simulated(data: Path, split: str, cache: Path) -> Iterator[tuple[str, float, float]]:
    """The name of a case, its dose, and one subject's ratio."""
    seed, model, numbers = 300 + SPLITS[split].seed, load_model(), range(len(PROTOCOLS))
    steps: dict[str, Callable[[Volume, Spacing], Volume]] = {
        "Liver, filtered by 12 mm": lambda scan, spacing: blur(scan, spacing, 12.0),
        "Liver, moved by half a voxel": lambda scan, _: ndimage.shift(scan, 0.5, order=1, mode="nearest"),
        "Liver, denoised before": lambda scan, spacing: denoised(scan, spacing, model),
    }

    def each_dose(subjects: list[Subject]) -> Iterator[tuple[Subject, float, list[Volume]]]:
        return ((each, dose, [each.scans[dose], *each.rescans[dose]]) for each in subjects for dose in DOSES)

    group = Group(seed, 130.0, 6, DOSES, kind=TUMOURS, level_mm=10.0, scans=SCANS)
    for subject, dose, scans in each_dose([cached(cache, torso, group, number) for number in numbers]):
        phantom, spacing = subject.phantom, subject.spacing
        plain = ~ndimage.binary_dilation(phantom.lesions > 0, iterations=2)
        liver, soft = (interior(phantom.mask(name) & plain, spacing, 4.0) for name in ("liver", "soft tissue"))
        found = ratios(scans, spacing, liver, soft, phantom.lesions > 0)
        yield from zip(("Liver", "Soft tissue", "Tumours"), [dose] * 3, found, strict=True)
        for name, step in steps.items():
            yield name, dose, *ratios([step(each, spacing) for each in scans], spacing, liver)
        zoomed = [ndimage.zoom(each[bounding_box(liver)], 2, order=1, grid_mode=True, mode="nearest") for each in scans]
        inside = ndimage.zoom(liver[bounding_box(liver)], 2, order=0)
        yield "Liver, resampled to half the voxel size", dose, *ratios(zoomed, tuple(np.divide(spacing, 2)), inside)
        gains = np.interp(np.arange(len(liver)), (0, 5), (2.5, 1)).astype(np.float32)[:, None, None]
        noisier = [np.maximum(subject.truth + gains * (each - subject.truth), 0) for each in scans]
        yield "Two end slices with 2.5 times the noise", dose, *ratios(noisier, spacing, subject.body & (gains > 2))
    group = crowded(seed, 200)._replace(doses=DOSES, length_mm=150.0, scans=SCANS)
    for subject, dose, scans in each_dose([cached(cache, torso, group, number) for number in numbers]):
        yield "A liver with 200 lesions", dose, *ratios(scans, subject.spacing, subject.phantom.mask("liver"))
    for subject, dose, scans in each_dose([cached(cache, large_tumour, seed, number) for number in numbers]):
        box = bounding_box(interior(subject.phantom.lesions > 0, subject.spacing, 8.0))
        inside = subject.phantom.lesions[box] > 0
        yield "A crop that is nearly all tumour", dose, *ratios([each[box] for each in scans], subject.spacing, inside)
    heads = [data / "head_labels" / f"training_seg_{head}.nii.gz" for head in SPLITS[split].heads]
    for subject, dose, scans in each_dose([cached(cache, brain, seed, *each) for each in enumerate(heads)]):
        yield "Cortex", dose, *ratios(scans, subject.spacing, subject.phantom.mask("cortex"))


def phantom_ratio(path: Path) -> float:
    """The truth is the spread of sphere means about the background's trend, 15 mm or more from anything else."""
    scan, spacing, _ = read_real(path)
    layout, smooth, means = find_phantom(scan, spacing), blur(scan, spacing, 20.0), sphere_means(scan, spacing)
    level = np.median(smooth[smooth > 0.5 * np.median(smooth[smooth > smooth.mean()])])
    near = abs(np.arange(len(scan)) - layout.spheres[:, 0].mean()) * spacing[0] < 40
    even = interior(abs(smooth / level - 1) < 0.2, spacing, 15.0) & near[:, None, None]
    trend = blur(means * even, spacing, 70.0) / np.maximum(blur(even.astype(np.float32), spacing, 70.0), 1e-6)
    return float(np.sqrt(np.mean(mapped(scan, spacing)[even] ** 2) / np.mean((means - trend)[even] ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of public scans")
    parser.add_argument("--split", choices=SPLITS, default="validation")
    parser.add_argument("--cache", type=Path, default=Path("runs/measurements"), help="keeps the simulated subjects")
    arguments = parser.parse_args()
    found: dict[str, dict[float, list[float]]] = {}
    for name, dose, ratio in simulated(arguments.data, arguments.split, arguments.cache):
        found.setdefault(name, {}).setdefault(dose, []).append(ratio)
    print("| Place |", *(f"{dose:.0%} dose |" for dose in DOSES), "Lowest | Highest |")
    for name, doses in found.items():
        every = np.concatenate(list(doses.values()))
        print(f"| {name} |", *(f"{each:.2f} |" for each in (*map(np.mean, doses.values()), every.min(), every.max())))
    for name in ("nema_phantom", "earl_phantom") if arguments.split == "test" else ():
        print(f"{name}: {phantom_ratio(arguments.data / name):.2f}")


if __name__ == "__main__":
    main()
