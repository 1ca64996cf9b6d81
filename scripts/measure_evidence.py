"""How often the intervals of `denoise --report` hold, and how short and complete its list is: docs/validation.md.

    python scripts/measure_evidence.py --faulty MODEL --split test

MODEL is the `models` folder of release 0.2.0, or any model that invents and weakens foci.
Choose limits on the validation split, and run `--split test` once.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from petdenoise import Scan, find_evidence, load_model
from petdenoise.denoising.model import Model
from petdenoise.evaluation.safety.battery import cached
from petdenoise.evaluation.safety.criteria import denoised
from petdenoise.evaluation.safety.extremes import spot
from petdenoise.evaluation.safety.false_positives import LENGTH_MM, false_peaks
from petdenoise.evaluation.safety.real import read_real
from petdenoise.evaluation.safety.subjects import Group, Subject, torso
from petdenoise.evaluation.safety.uptake import crowded
from petdenoise.evidence.observer import find_foci
from petdenoise.evidence.rules import Listed, Verdict, list_foci
from petdenoise.measures.uptake import sphere_means
from petdenoise.scans import write_labels
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing
from petdenoise.simulation.lesions import LesionKind, interior

DOSES = (1.0, 0.25, 0.08)
# The seed and number of the simulated abdomens, the sarcoma patients, and the other real scans.
SPLITS = {
    "validation": (192, 6, range(1, 27), ["whole_body_fdg"]),
    "test": (193, 12, range(27, 37), ["amyloid_brain", "nema_phantom", "earl_phantom"]),
}
NEAR_MM = 10.0
CROWD = 200
COVERED_DOSES, SCANS = (1.0, 0.25, 0.1), 8
LESIONS = LesionKind(diameter_mm=(8.0, 45.0), contrast=(2.5, 10.0), irregularity=0.7)


def are_near(places: Sequence, others: Sequence, spacing: Spacing) -> list[bool]:
    return [any(np.linalg.norm(np.subtract(at, other) * spacing) <= NEAR_MM for other in others) for at in places]


def voxels(foci: Sequence[Listed], verdict: Verdict) -> list[tuple[int, ...]]:
    return [each.voxel for each in foci if each.verdict == verdict]


def sites(subject: Subject, rng: np.random.Generator, count: int) -> list[np.ndarray]:
    chosen: list[np.ndarray] = []
    for place in rng.choice(np.argwhere(interior(subject.body, subject.spacing, 12.0)), 20 * count):
        if len(chosen) < count and all(np.linalg.norm((place - at) * subject.spacing) > 60 for at in chosen):
            chosen.append(place)
    return chosen


def share(name: str, hits: Sequence[bool]) -> None:
    print(f"| {name} | {sum(hits)} of {len(hits)} | {np.mean(hits) if hits else np.nan:.0%} |")


def invented(model: Model, subjects: Sequence[Subject], name: str) -> None:
    hits, are_graded, lengths = [], [], []
    for subject in subjects:
        for scan in subject.scans.values():
            image, spacing = denoised(scan, subject.spacing, model), subject.spacing
            false, foci = false_peaks(image, subject), list_foci(scan, image, spacing)
            hits += are_near(false, voxels(foci, "weak support"), spacing)
            graded = [focus.position for focus in find_foci(image, spacing, strongest=0)] if len(false) else []
            are_graded += are_near(false, graded, spacing)
            lengths.append(len(foci))
    share(f"False foci of {name} (median list: {np.median(lengths):.0f})", hits)
    share("Those that the model observer grades", [hit for hit, graded in zip(hits, are_graded, strict=True) if graded])


def crowds(model: Model, subjects: Sequence[Subject]) -> None:
    """The Gaussian filter of 12 mm stands for a model that takes a crowd of lesions for noise."""
    pairs = [(scan, each.spacing) for each in subjects for scan in each.scans.values()]
    methods = {"a Gaussian filter": partial(blur, fwhm_mm=12.0), "the default model": partial(denoised, model=model)}
    for name, method in methods.items():
        lists = (list_foci(scan, method(scan, spacing), spacing) for scan, spacing in pairs)
        hits = [bool(voxels(each, "texture lost")) for each in lists]
        share(f"Livers with {CROWD} lesions that get a region, after {name}", hits)


def planted(model: Model, subjects: Sequence[Subject]) -> None:
    """Foci of 8 to 25 mm that are in one of the two images alone."""
    added, erased, rng = [], [], np.random.default_rng(1)
    for subject in subjects:
        scan, spacing, places = subject.scans[0.25], subject.spacing, sites(subject, rng, 8)
        image = denoised(scan, spacing, model)
        foci = sum(subject.truth[*at] * spot(scan.shape, spacing, at, rng.uniform(8, 25)) for at in places)
        added += are_near(places, voxels(list_foci(scan, image + foci, spacing), "weak support"), spacing)
        erased += are_near(places, voxels(list_foci(scan + 4 * foci, image, spacing), "weakened"), spacing)
    share("Foci of twice their background, added to the result", added)
    share("Foci of five times their background, erased from it", erased)


def coverage(model: Model, subjects: Sequence[Subject], folder: Path) -> None:
    """How often a SUVpeak's interval holds that of the noise-free image in the same outline."""
    hits: dict[tuple[str, str], dict[float, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for number, subject in enumerate(subjects):
        affine, truth = axial_affine(subject.spacing), sphere_means(subject.truth, subject.spacing)
        write_labels(subject.phantom.lesions, affine, masks := folder / f"{number}.nii")
        for dose, lesions in product(subject.scans, (masks, None)):
            # Half the scans for each, as the hot spots are mostly the same lesions.
            for scan in [subject.scans[dose], *subject.rescans[dose]][lesions is None :: 2]:
                pair = (Scan(image, affine) for image in (scan, denoised(scan, subject.spacing, model)))
                findings = find_evidence(*pair, lesions=lesions)
                for each in findings.measurements:
                    true, kind = truth[findings.box][each.outline.box][each.outline.mask].max(), each.outline.kind
                    if kind == "lesion":
                        kind += (
                            " of over 4 mL" if each.outline.mask.sum() * np.prod(subject.spacing) > 4000 else " of less"
                        )
                    for image, (low, high) in ((name, values.peak_interval) for name, values in each.images.items()):
                        hits[kind, image][dose].append(low <= true <= high)
    for (kind, image), doses in sorted(hits.items()):
        cells = (f"{np.mean(own):.0%} of {len(own)} at {dose:.0%} |" for dose, own in doses.items())
        print(f"| SUVpeak covered: {kind} | {image} |", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faulty", help="the folder of a model that invents and weakens foci")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of public scans")
    parser.add_argument("--split", choices=SPLITS, default="validation")
    parser.add_argument("--cache", type=Path, default=Path("runs/measurements"), help="keeps the simulated subjects")
    parser.add_argument("--only", choices=("lists", "intervals"), help="by default both")
    arguments = parser.parse_args()
    seed, count, sarcomas, others = SPLITS[arguments.split]
    default = load_model()
    if arguments.only != "lists":
        group = Group(seed, LENGTH_MM, 10, COVERED_DOSES, kind=LESIONS, scans=SCANS)
        with TemporaryDirectory() as folder:
            coverage(
                default, [cached(arguments.cache, torso, group, each) for each in range(min(count, 5))], Path(folder)
            )
    if arguments.only == "intervals":
        return
    subjects = [cached(arguments.cache, torso, Group(seed, LENGTH_MM, 0, DOSES), number) for number in range(count)]
    if arguments.faulty:
        invented(load_model(arguments.faulty, bare=True), subjects, "the faulty model")
    planted(default, subjects)
    crowds(default, [cached(arguments.cache, torso, crowded(seed, CROWD), number) for number in range(count // 3 or 1)])
    for dose in DOSES:
        pairs = ((each.scans[dose], each.spacing) for each in subjects)
        lengths = [len(list_foci(scan, denoised(scan, spacing, default), spacing)) for scan, spacing in pairs]
        print(f"Default model, healthy abdomens at {dose:.0%} dose: {np.mean(lengths):.1f} a scan, of {lengths}")
    paths = [f"sarcoma/STS_{number:03d}/PET_image.nii.gz" for number in sarcomas] + others
    for path in paths:
        scan, spacing, _ = read_real(arguments.data / path)
        verdicts = Counter(each.verdict for each in list_foci(scan, denoised(scan, spacing, default), spacing))
        print(f"{path}: {dict(verdicts)}")


if __name__ == "__main__":
    main()
