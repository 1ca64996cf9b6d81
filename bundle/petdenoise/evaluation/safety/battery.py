"""Which subjects each test runs on."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from petdenoise import __version__
from petdenoise.denoising.model import Model
from petdenoise.evaluation.safety import detection, extremes, false_positives, real, uptake
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.subjects import PROTOCOLS, Group, Subject, fine_brain, torso
from petdenoise.simulation.version import simulation_version
from petdenoise.staging import staged

Made = TypeVar("Made")


class Split(NamedTuple):
    """Subjects that no other split has. `heads` and `sarcomas` are numbers in the public data."""

    seed: int
    with_lesions: int
    healthy: int
    heads: tuple[int | None, ...]
    sarcomas: range


SPLITS = {
    "validation": Split(1, 20, 20, (18, 19), range(21, 27)),
    "test": Split(5, 35, 25, (15, 16, 17), range(27, 37)),
}
_QUICK_SEED, _HEALTHY_SEEDS, _UPTAKE_SEEDS = 4, 100, 200
_CROWD = uptake.CROWDS[-1]
_FEW = len(PROTOCOLS)
"""How many torsos the tests with many passes take."""


def quick_battery(model: Model) -> list[Row]:
    """False foci, intense foci, masks, shifts, a crowd and fine structure on a few subjects, without public data."""
    group = Group(_QUICK_SEED, false_positives.LENGTH_MM, 0, (0.25, 0.02))
    healthy = [torso(group, number) for number in range(4)]
    sick, brain = torso(group._replace(lesions=10, doses=(0.25,)), 4), fine_brain(_QUICK_SEED, None)
    return [
        *false_positives.false_foci(model, healthy, "drawn abdomen"),
        *extremes.intense_foci(model, healthy[:2]),
        *extremes.masks(model, healthy[:1], [brain]),
        *extremes.shifts(model, [sick]),
        *uptake.crowds(model, [torso(uptake.crowded(_QUICK_SEED, _CROWD)._replace(doses=(0.25,)), 1)], _CROWD),
        *extremes.fine_structure(model, [brain]),
    ]


def whole_battery(model: Model, data: Path, split: str, cache: Path) -> Iterator[Row]:
    """Every test. The labelled torso and the whole-body scan are kept for the test split.

    Args:
        data: The folder of public scans.
        cache: Keeps the simulated subjects for later runs.
    """
    seed, with_lesions, count, heads, sarcomas = SPLITS[split]

    def few(group: Group, count: int = _FEW) -> list[Subject]:
        return [cached(cache, torso, group, number) for number in range(count)]

    yield from uptake.repeatability(model, few(uptake.rescanned(_UPTAKE_SEEDS + seed)))
    for crowd in uptake.CROWDS:
        yield from uptake.crowds(model, few(uptake.crowded(_UPTAKE_SEEDS + seed, crowd)), crowd)
    yield from uptake.cold_lesions(model, few(uptake.cold(_UPTAKE_SEEDS + seed)))

    anatomies = {"drawn": None} | ({"real": data / "torso_labels"} if split == "test" else {})
    for name, labels in anatomies.items():
        group = Group(_HEALTHY_SEEDS + seed, false_positives.LENGTH_MM, 0, tuple(false_positives.MOST_BY_DOSE), labels)
        healthy = few(group, count)
        yield from false_positives.false_foci(model, healthy, f"{name} abdomen")
        group = Group(seed, detection.LENGTH_MM, detection.LESIONS_A_SCAN, (1.0, detection.DOSE), labels)
        judges = [cached(cache, judge, group, number) for number in range(with_lesions)]
        yield from detection.detection(model, judges, f"{name} anatomy")

    maps = [None if head is None else data / "head_labels" / f"training_seg_{head}.nii.gz" for head in heads]
    brains = [cached(cache, fine_brain, 10 * seed + number, head) for number, head in enumerate(maps)]
    yield from extremes.intense_foci(model, healthy[:_FEW])
    yield from extremes.masks(model, healthy[:_FEW], brains)
    yield from extremes.shifts(model, [each.subject for each in judges[:_FEW]])
    yield from extremes.fine_structure(model, brains)

    folders = [data / "sarcoma" / f"STS_{number:03d}" for number in sarcomas]
    scans = [real.read_real(folder / "PET_image.nii.gz", folder / "PET_mask.nii.gz") for folder in folders]
    yield from real.noise_and_tumours(model, scans, f"{len(scans)} real sarcoma scans, median")
    yield from real.inserted_lesions(model, scans)
    if split == "test":
        scans.append(real.read_real(data / "whole_body_fdg"))
        yield from real.noise_and_tumours(model, scans[-1:], "a real whole-body scan")
    yield from real.planted_foci(model, scans)


def judge(group: Group, number: int) -> detection.Judge:
    return detection.Judge(torso(group, number))


def cached(folder: Path, make: Callable[..., Made], *arguments: Any) -> Made:
    """What `make` gives, kept in a file. The folder must be one's own, as it holds pickles."""
    key = repr((__version__, simulation_version(make, torso, arguments), arguments))
    path = folder / f"{make.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not path.exists():
        with staged(path) as draft:
            draft.write_bytes(pickle.dumps(make(*arguments)))
    made: Made = pickle.loads(path.read_bytes())
    return made
