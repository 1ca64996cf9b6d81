"""`qualify patients`: from a folder of scans to the lowest dose and its report."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from petdenoise import __version__
from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.seen import SeenPatients
from petdenoise.denoising.record import Record
from petdenoise.denoising.runner import Runner
from petdenoise.errors import InputError
from petdenoise.qualification.examinations import Extras, extras_of, find_examinations, full_dose_protocol
from petdenoise.qualification.images import DoseImages, NoiseInsertionError, source_of
from petdenoise.qualification.pages import percent
from petdenoise.qualification.patients import store
from petdenoise.qualification.patients.answer import LeftOut, Sweep
from petdenoise.qualification.patients.approving import approval_of, statements_on
from petdenoise.qualification.patients.landmarks import Landmarks
from petdenoise.qualification.patients.limits import Limits
from petdenoise.qualification.patients.measures import MeasuredScan
from petdenoise.qualification.patients.report import write_results
from petdenoise.qualification.patients.scoring import LesionTrial
from petdenoise.qualification.patients.statements import statements
from petdenoise.reporting.page import Statement
from petdenoise.scans.protocol import Protocol, traits_of
from petdenoise.simulation.lesions import LesionKind
from petdenoise.staging import reserved

DOSES = (0.75, 0.5, 0.35, 0.25)
MOST_LESIONS = 500


@dataclass(frozen=True)
class SweepPlan:
    """All that is fixed before the first scan is measured.

    Attributes:
        lesions: The most that go into one scan.
    """

    runner: Runner
    limits: Limits = field(default_factory=Limits)
    lesions: int = 80
    kind: LesionKind = field(default_factory=LesionKind)

    def __post_init__(self) -> None:
        if not 1 <= self.lesions <= MOST_LESIONS:
            raise InputError("--lesions", f"cannot be {self.lesions}", f"Give a number from 1 to {MOST_LESIONS}")

    @property
    def record(self) -> Record:
        lesions = "up to {} a scan, of {:g} to {:g} mm and contrast {:g} to {:g}".format(
            self.lesions, *self.kind.diameter_mm, *self.kind.contrast
        )
        return {**self.runner.record, "set of lesions": lesions, "version of petdenoise": __version__}


def qualify_patients(
    scans: Path,
    out: Path,
    plan: SweepPlan,
    doses: Sequence[float] = (),
    routine: Protocol | None = None,
    progress: Callable[[str], None] = lambda _: None,
    extras: Extras | None = None,
) -> tuple[Sweep, list[Statement]]:
    """Measure what `out` does not hold yet, and write the report and the tables there.

    Args:
        doses: Shares of the full dose, up to 1; by default those of the shorter reconstructions, or else `DOSES`.
        routine: The site's time and activity at full dose, in place of what the headers say.
        extras: Where the further images are that the model takes, if not among the scans.
    """
    examinations = find_examinations(scans, [dose for dose in doses if dose < 1], extras=extras_of(plan.runner, extras))
    remedy = "Qualify the model on other patients"
    SeenPatients.by_model(plan.runner.model.folder).require_none(examinations, examinations, remedy)
    wanted = _doses_of(examinations, doses)
    given = {name: value for name, value in (routine or Protocol())._asdict().items() if value}
    with reserved(out):
        folder, results, errors = store.Store(out, plan.record | asdict(plan.limits)), [], {}
        for examination, its_doses in zip(examinations, wanted, strict=True):
            number, name = examination.number, examination.name
            places = {dose: folder.place(examination, dose) for dose in its_doses}
            missing = {dose: place for dose, place in places.items() if not place.exists()}
            progress(f"[{number}/{len(examinations)}] {name}{'' if missing else ': already measured'}")
            try:
                if missing:
                    _measure(examination, missing, plan, folder, progress)
            except NoiseInsertionError as error:
                progress(f"  left out, as it {error.cause}")
                errors[number] = error
                continue
            measured = {dose: store.load(place) for dose, place in places.items()}
            protocol = full_dose_protocol(examination)._replace(**given)
            results.append(MeasuredScan(number, name, examination.patient, protocol, measured))
        if not results:
            raise errors[examinations[0].number]
        left_out = [
            LeftOut(each.number, each.name, errors[each.number].cause) for each in examinations if each.number in errors
        ]
        examinations = [each for each in examinations if each.number not in errors]
        sweep = Sweep(results, plan.limits, left_out)
        approval = approval_of(sweep, examinations, plan.runner)
        found = [*statements(sweep, examinations), *statements_on(approval, plan.runner)]
        write_results(out, sweep, found, plan.record, examinations, approval)
    return sweep, found


def _doses_of(examinations: Sequence[CaseFiles], asked: Sequence[float]) -> list[list[float]]:
    """For each examination, from the highest down."""
    first, wanted = examinations[0], []
    for each in examinations:
        is_alike = source_of(each) == source_of(first) and bool(each.shorter) == bool(first.shorter)
        if not is_alike and min(asked, default=0) < 1:
            cause = f"would be tested with {source_of(each)}, and {first.full.path} with {source_of(first)}"
            raise InputError(each.full.path, cause, "Give every patient the same kind of scans, or run them apart")
        wanted.append(sorted(set(asked or each.shorter or DOSES), reverse=True))
    return wanted


def _measure(
    examination: CaseFiles,
    places: dict[float, Path],
    plan: SweepPlan,
    folder: store.Store,
    progress: Callable[[str], None],
) -> None:
    images = DoseImages(examination, plan.runner.model)
    landmarks = Landmarks(images.full, images.spacing)
    if not landmarks.sphere.any():
        raise InputError(examination.full.path, "has no even tissue to measure noise in", "Give a scan of the body")
    # The seed comes from the scan, so that it gets the same lesions and noise in any folder and under any name.
    seed = int(store.fingerprint(examination.full), 16)
    trial = LesionTrial(images.full, images.spacing, landmarks, plan.lesions, plan.kind, seed)
    for (dose, place), low in zip(places.items(), images.at(list(places), seed), strict=True):
        folder.save(place, trial.measure(low, plan.runner, traits_of(examination.full.source), images.extras))
        progress(f"  {percent(dose)} measured")
