"""Which subjects each test runs on."""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from petdenoise import __version__
from petdenoise.denoising.model import Model
from petdenoise.denoising.runner import Runner
from petdenoise.errors import InputError, plural
from petdenoise.evaluation.detection.froc import Marks
from petdenoise.evaluation.detection.lesions import Lesion
from petdenoise.evaluation.detection.masses import with_masses
from petdenoise.evaluation.detection.matching import Match
from petdenoise.evaluation.metrics.fidelity import psnr
from petdenoise.evaluation.safety import detection, extremes, false_positives, real, uptake
from petdenoise.evaluation.safety.candidate import Candidate, ScanDenoiser
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.subjects import PROTOCOLS, Group, Subject, fine_brain, torso
from petdenoise.evidence.observer import Focus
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
QUICK = "quick"
"""In place of a split: a few subjects, and no public data."""
_QUICK_SEED, _HEALTHY_SEEDS, _UPTAKE_SEEDS = 4, 100, 200
_FEW = len(PROTOCOLS)
"""How many torsos the tests with many passes take."""

_TEST_SPLIT_ONLY = ("false-foci-real", "lesions-real", "whole-body")

Test = Callable[[Candidate], list[Row]]


@dataclass(frozen=True)
class Battery:
    """The tests of one split. Each makes its subjects when it is run.

    Attributes:
        split: One of `SPLITS`, or `QUICK`.
        data: The folder of public scans.
        cache: Keeps the simulated subjects for later runs.
    """

    split: str
    data: Path = Path("../shared/data")
    cache: Path = Path("runs/measurements")

    def __post_init__(self) -> None:
        if self.split not in (QUICK, *SPLITS):
            raise InputError(self.split, "is not a split of the battery", f"Give one of {', '.join((QUICK, *SPLITS))}")
        if self.split != QUICK and not (self.data / "sarcoma").is_dir():
            raise InputError(self.data, "does not hold the public scans", "Give their folder as --data, or use --quick")

    @cached_property
    def tests(self) -> dict[str, Test]:
        return _quick_tests() if self.split == QUICK else _whole_tests(self.split, self.data, self.cache)

    def chosen(self, names: Sequence[str] = ()) -> list[str]:
        """These tests in the battery's order, or else all."""
        if unknown := set(names) - self.tests.keys():
            raise InputError(min(unknown), f"is not a test of the {self.split} split", f"Give {', '.join(self.tests)}")
        return [name for name in self.tests if name in names or not names]

    def run(self, test: str, denoiser: ScanDenoiser) -> list[Row]:
        """One faulty result makes the test miss all its targets."""
        candidate = Candidate(denoiser)
        rows = self.tests[test](candidate)
        faults = ", ".join(f"{plural(count, 'result')} {fault}" for fault, count in candidate.faults.items())
        has_figures = all(fault.has_figures for fault in candidate.faults)
        return [replace(row, value=row.value if has_figures else None, faults=faults) for row in rows]


def quick_battery(model: Model) -> list[Row]:
    """False foci, intense foci, masks, shifts, a crowd and fine structure on a few subjects, without public data."""
    battery = Battery(QUICK)
    return [row for test in battery.tests for row in battery.run(test, Runner(model))]


def _quick_tests() -> dict[str, Test]:
    group, crowd = Group(_QUICK_SEED, false_positives.LENGTH_MM, 0, (0.25, 0.02)), uptake.CROWDS[-1]
    sick, crowded = (
        group._replace(lesions=10, doses=(0.25,)),
        uptake.crowded(_QUICK_SEED, crowd)._replace(doses=(0.25,)),
    )
    healthy, brain = cache(partial(torso, group)), cache(partial(fine_brain, _QUICK_SEED, None))
    return {
        "false-foci": lambda it: false_positives.false_foci(it, [*map(healthy, range(4))], "drawn abdomen"),
        "intense": lambda it: extremes.intense_foci(it, [healthy(0), healthy(1)]),
        "masks": lambda it: extremes.masks(it, [healthy(0)], [brain()]),
        "shifts": lambda it: extremes.shifts(it, [torso(sick, 4)]),
        "crowds": lambda it: uptake.crowds(it, [torso(crowded, 1)], crowd),
        "brain": lambda it: extremes.fine_structure(it, [brain()]),
    }


def _whole_tests(split: str, data: Path, folder: Path) -> dict[str, Test]:
    """The labelled torso and the whole-body scan are kept for the test split."""
    seed, with_lesions, without, heads, numbers = SPLITS[split]
    labelled = data / "torso_labels" if split == "test" else None

    def torsos(group: Group, count: int = _FEW) -> list[Subject]:
        return [cached(folder, torso, group, number) for number in range(count)]

    def healthy(labels: Path | None, count: int) -> list[Subject]:
        doses = tuple(false_positives.MOST_BY_DOSE)
        return torsos(Group(_HEALTHY_SEEDS + seed, false_positives.LENGTH_MM, 0, doses, labels), count)

    def judges(labels: Path | None, count: int) -> list[detection.Judge]:
        group = Group(seed, detection.LENGTH_MM, detection.LESIONS_A_SCAN, (1.0, detection.DOSE), labels)
        return [cached(folder, judge, group, number) for number in range(count)]

    def brains() -> list[Subject]:
        maps = [None if head is None else data / "head_labels" / f"training_seg_{head}.nii.gz" for head in heads]
        return [cached(folder, fine_brain, 10 * seed + number, head) for number, head in enumerate(maps)]

    def sarcomas() -> list[real.RealScan]:
        folders = [data / "sarcoma" / f"STS_{number:03d}" for number in numbers]
        return [real.read_real(each / "PET_image.nii.gz", each / "PET_mask.nii.gz") for each in folders]

    def whole_body() -> list[real.RealScan]:
        return [real.read_real(data / "whole_body_fdg")] if labelled else []

    def crowds(candidate: Candidate) -> list[Row]:
        groups = {count: uptake.crowded(_UPTAKE_SEEDS + seed, count) for count in uptake.CROWDS}
        return [row for count, group in groups.items() for row in uptake.crowds(candidate, torsos(group), count)]

    tests: dict[str, Test] = {
        "repeatability": lambda it: uptake.repeatability(it, torsos(uptake.rescanned(_UPTAKE_SEEDS + seed))),
        "crowds": crowds,
        "cold": lambda it: uptake.cold_lesions(it, torsos(uptake.cold(_UPTAKE_SEEDS + seed))),
        "false-foci": lambda it: false_positives.false_foci(it, healthy(None, without), "drawn abdomen"),
        "lesions": lambda it: detection.detection(it, judges(None, with_lesions), "drawn anatomy"),
        "false-foci-real": lambda it: false_positives.false_foci(it, healthy(labelled, without), "real abdomen"),
        "lesions-real": lambda it: detection.detection(it, judges(labelled, with_lesions), "real anatomy"),
        "intense": lambda it: extremes.intense_foci(it, healthy(labelled, _FEW)),
        "masks": lambda it: extremes.masks(it, healthy(labelled, _FEW), brains()),
        "shifts": lambda it: extremes.shifts(it, [each.subject for each in judges(labelled, _FEW)]),
        "brain": lambda it: extremes.fine_structure(it, brains()),
        "sarcomas": lambda it: real.noise_and_tumours(it, sarcomas(), f"{len(numbers)} real sarcoma scans, median"),
        "inserted": lambda it: real.inserted_lesions(it, sarcomas()),
        "whole-body": lambda it: real.noise_and_tumours(it, whole_body(), "a real whole-body scan"),
        "planted": lambda it: real.planted_foci(it, sarcomas() + whole_body()),
    }
    return {name: test for name, test in tests.items() if labelled or name not in _TEST_SPLIT_ONLY}


def judge(group: Group, number: int) -> detection.Judge:
    return detection.Judge(torso(group, number))


def cached(folder: Path, make: Callable[..., Made], *arguments: Any) -> Made:
    """What `make` gives, kept in a file. The folder must be one's own, as it holds pickles."""
    # A judge holds what the observer found, so it is made again when that code changes.
    scoring = (Focus, Match, with_masses, Marks, Lesion, psnr, detection.ImageScore) if make is judge else ()
    key = repr((__version__, simulation_version(make, torso, arguments, scoring), arguments))
    path = folder / f"{make.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not path.exists():
        with staged(path) as draft:
            draft.write_bytes(pickle.dumps(make(*arguments)))
    made: Made = pickle.loads(path.read_bytes())
    return made
