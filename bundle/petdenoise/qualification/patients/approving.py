"""From a run's results to what a node may denoise unmarked."""

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby

from petdenoise import __version__
from petdenoise.cohorts.case import CaseFiles
from petdenoise.denoising.record import Record
from petdenoise.denoising.runner import Runner
from petdenoise.qualification.approval import FORMAT, NAME, RANGES, Approval, Conditions, Options, Qualified, Weights
from petdenoise.qualification.patients.answer import Compliance, Sweep
from petdenoise.qualification.patients.measures import MeasuredScan
from petdenoise.qualification.patients.scoring import DENOISED
from petdenoise.reporting.page import Statement


def approval_of(sweep: Sweep, examinations: Sequence[CaseFiles], runner: Runner) -> Approval | None:
    """Where protocols are mixed, each must pass on its own patients too. None if nothing passed."""
    if not (dose := sweep.answer(DENOISED).dose) or _is_guided(runner):
        return None
    files = {each.number: each.full for each in examinations}
    conditions = {each.number: Conditions.of(files[each.number], each.protocol) for each in sweep.results}
    groups: dict[int, list[MeasuredScan]] = {}
    for result in sweep.results:
        alike = (
            first for first in groups if not any(conditions[result.number].setup.differences(conditions[first].setup))
        )
        groups.setdefault(next(alike, result.number), []).append(result)
    protocols = []
    for results in groups.values():
        own = Sweep(results, sweep.limits)
        lowest = max(dose, its_dose := own.answer(DENOISED).dose or 0)
        if its_dose and (passed := _of_passing_weights(own, lowest)):
            patients = len({each.patient for each in passed})
            protocols.append(Qualified.of([conditions[each.number] for each in passed], lowest, patients))
    record = runner.record
    model, settings = Weights(record["model"], record["SHA-256"]), Options(record["strength"], record["grain"])
    made: Record = {"format": FORMAT, "petdenoise": __version__, "date": str(date.today())}
    return Approval(**made, model=model, settings=settings, protocols=protocols) if protocols else None


def _of_passing_weights(sweep: Sweep, dose: float) -> list[MeasuredScan]:
    """The scans measured at a dose, in the largest run of groups by weight of which none misses the limits there."""

    def misses(group: Sweep) -> bool:
        return any(step.verdict == Compliance.MISSES for step in group.steps[DENOISED] if step.dose >= dose)

    groups = sweep.by_weight().values() or [sweep]
    runs = [[each for group in run for each in group.results] for missed, run in groupby(groups, misses) if not missed]
    return [each for each in max(runs, key=len, default=[]) if min(each.doses) <= dose]


def _is_guided(runner: Runner) -> bool:
    return len(runner.model.description.channels) > 1


def statements_on(approval: Approval | None, runner: Runner) -> Iterator[Statement]:
    if approval is None:
        detail = f"{NAME} is written once a protocol meets the limits with denoising, on its own patients."
        if _is_guided(runner):
            detail = "It cannot run a model that takes CT or MR. Use this one with petdenoise denoise."
        yield Statement("note", "Nothing is approved for the node.", detail)
        return
    yield Statement("note", f"{NAME} holds what passed.", "Give it to the node with --approved.")
    names = {"scanner": "scanner", "tracer": "tracer"} | {name: words for name, (words, _) in RANGES.items()}
    if gaps := [words for name, words in names.items() if not all(getattr(each, name) for each in approval.protocols)]:
        detail = f"So a series that states them is not qualified. Give DICOM that has them, or add them to {NAME}."
        yield Statement("caution", f"The scans do not state: {', '.join(gaps)}.", detail)
