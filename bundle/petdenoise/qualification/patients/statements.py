"""The answer and its caveats in plain words."""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Literal

from petdenoise.cohorts.case import CaseFiles
from petdenoise.errors import plural
from petdenoise.qualification.images import DoseSource, source_of
from petdenoise.qualification.pages import equipment, percent
from petdenoise.qualification.patients.answer import FEWEST_LESIONS, Answer, Check, Compliance, Conclusion, Step, Sweep
from petdenoise.qualification.patients.scoring import DENOISED, GAUSSIAN, RAW
from petdenoise.reporting.page import Statement, interval, number

WAYS = {DENOISED: "With denoising", RAW: "Without denoising", GAUSSIAN: "With the best Gaussian filter"}
# An estimate of the patients needed is not given beyond this, as it is then mostly noise.
_MOST_NEEDED = 200
_LEVELS: dict[Conclusion, Literal["good", "alarm"]] = {
    Conclusion.REDUCTION: "good",
    Conclusion.NO_REDUCTION: "alarm",
    Conclusion.HARM: "alarm",
}
_SOURCES = {
    DoseSource.INSERTED: Statement(
        "caution",
        "The lower doses were made by inserting noise, so this is only an estimate.",
        "Confirm it with your own reconstructions at shorter durations before you change the protocol.",
    ),
    DoseSource.RECONSTRUCTIONS: Statement(
        "note", "The lower doses are your own shorter reconstructions.", "The lesions were inserted."
    ),
    DoseSource.HALVES: Statement(
        "note",
        "The lower doses were made from two halves of each scan.",
        "Full dose is their mean, and 50% is the first half. Other doses scale their difference, which is an estimate. "
        "The lesions were inserted.",
    ),
}


def statements(sweep: Sweep, examinations: Sequence[CaseFiles]) -> Iterator[Statement]:
    ours, raw = sweep.answer(DENOISED), sweep.answer(RAW)
    if not sweep.is_today_only:
        claim = f"{WAYS[DENOISED]}: {in_words(sweep, ours)}."
        yield Statement(_LEVELS.get(ours.outcome, "caution"), claim, _reason(sweep, ours))
    if sweep.is_today_only or (ours.outcome == Conclusion.REDUCTION and 1 in sweep.doses):
        yield _today(sweep, ours)
    if not sweep.is_today_only:
        yield Statement("note", f"{WAYS[RAW]}: {in_words(sweep, raw)}.", "" if raw == ours else _reason(sweep, raw))
        if raw.outcome == Conclusion.REDUCTION and (ours.dose or 1) >= (raw.dose or 1):
            yield Statement("caution", "Denoising allows no lower dose than doing without it.")
        yield _SOURCES[source_of(examinations[0])]
    for scan, _, cause in sweep.left_out:
        detail = f"It {cause}. The answer may not hold for scans like it. scans.csv has its name."
        yield Statement("caution", f"Scan {scan} is left out of every figure, as noise could not be inserted.", detail)
    if failed := [step for step in sweep.steps[DENOISED] if step.failures]:
        doses = ", ".join(percent(step.dose) for step in failed)
        yield Statement("alarm", f"The model's result would be refused or marked at {doses}.", _failure(failed[0]))
    if ours.dose:
        yield from _warnings_at(sweep, ours.dose)
    yield from _caveats(sweep, examinations)


def _today(sweep: Sweep, answer: Answer) -> Statement:
    if answer.dose:
        detail = "Against the same scans without denoising, each measure's whole interval is within its limit."
        return Statement("good", "At today's dose (100%), denoising meets your limits: no harm was found.", detail)
    if answer.outcome == Conclusion.HARM:
        return Statement("alarm", "At today's dose (100%), denoising does harm by your limits.", _reason(sweep, answer))
    claim = f"At today's dose (100%), harm is not ruled out: {answer.outcome.value}."
    return Statement("caution", claim, _reason(sweep, answer))


def in_words(sweep: Sweep, answer: Answer) -> str:
    if answer.dose == 1:
        return "no reduction, though today's dose (100%) meets the limits"
    if answer.dose is None:
        return answer.outcome.value
    seconds, activity = amounts(sweep, answer.dose)
    known = [f"{number(seconds, 0)} s for each bed"] if seconds else []
    known += [f"{number(activity, 2)} MBq/kg"] if activity else []
    return f"{percent(answer.dose)} of the dose" + (f", which is {' or '.join(known)}" if known else "")


def amounts(sweep: Sweep, dose: float | None) -> list[float | None]:
    """A dose in seconds for each bed and in MBq/kg, from the medians of the scans that give them."""
    seconds, _, activities = zip(*(result.protocol for result in sweep.results), strict=True)
    return [dose * median(filter(None, each)) if dose and any(each) else None for each in (seconds, activities)]


def _reason(sweep: Sweep, answer: Answer) -> str:
    if answer.outcome == Conclusion.TOO_FEW_LESIONS:
        return (
            f"Full dose shows {sweep.found} of the {sweep.inserted} inserted lesions, and {FEWEST_LESIONS} are needed. "
            "Add scans, or insert clearer lesions with --diameter and --contrast."
        )
    if not (stop := answer.stop):
        if answer.dose:
            return "No lower dose was tested" + (" on enough patients." if answer.dose > min(sweep.doses) else ".")
        most, fewest = max(step.patients for step in sweep.steps[RAW]), sweep.limits.fewest_patients
        return f"The limits ask for {fewest} patients at a dose, and no dose has more than {most}."
    start = f"At {percent(stop.dose)}{'' if answer.dose or stop.dose == 1 else ', the highest dose tested'}"
    if stop.failures:
        return f"{start}, the model's result would be refused or marked."
    if missed := stop.having(Compliance.MISSES):
        return f"{start}, it misses the limits. {_figures(missed)}"
    undecided = stop.having(Compliance.OPEN)
    needed = stop.patients * max(check.growth for check in undecided)
    hint = f" About {math.ceil(needed)} patients may decide it." if needed <= _MOST_NEEDED else ""
    return f"{start}, the values are within the limits, but their intervals are not. {_figures(undecided)}{hint}"


def _figures(checks: Sequence[Check]) -> str:
    return " ".join(f"{check.measure.title}: {figure(check)}, with a limit of {limit(check)}." for check in checks)


def figure(check: Check) -> str:
    return interval(check.estimate, 1, check.measure.signed, check.measure.unit)


def limit(check: Check) -> str:
    measure = check.measure
    return f"{'±' if measure.either_way else ''}{check.allowed[1]:g}{measure.unit}" if check.allowed else "none"


def _failure(step: Step) -> str:
    scan, why = min(step.failures.items())
    return f"At {percent(step.dose)} that is so for {plural(len(step.failures), 'scan')}. In scan {scan}, {why}."


def _warnings_at(sweep: Sweep, dose: float) -> Iterator[Statement]:
    """What the whole cohort's figures could hide at the dose that is the answer."""
    for name, group in sweep.by_weight().items():
        if (step := group.step(DENOISED, dose)) and (missed := step.having(Compliance.MISSES)):
            claim = (
                f"At {percent(dose)}, the group {name.lower()} ({plural(step.patients, 'patient')}) misses the limits."
            )
            yield Statement("caution", claim, f"{_figures(missed)} The approval leaves it out.")
    scores = {result.number: result.doses[dose].scores[DENOISED] for result in sweep.results if dose in result.doses}
    if lost := {scan: len(score.own_lost) for scan, score in scores.items() if score.own_lost}:
        share = f"{sum(lost.values())} of the patients' own {sum(score.own_foci for score in scores.values())} foci"
        detail = f"They may be lesions, anatomy or noise. See scan {', '.join(map(str, lost))}."
        yield Statement("caution", f"At {percent(dose)}, denoising lost {share}.", detail)


def _caveats(sweep: Sweep, examinations: Sequence[CaseFiles]) -> Iterator[Statement]:
    scans = len(sweep.results)
    if sweep.patients < scans:
        detail = "A patient counts once. If their IDs were made the same, name the patients in a table."
        yield Statement("note", f"The {scans} scans are of {plural(sweep.patients, 'patient')}.", detail)
    if mixed := [name for name, kinds in equipment([each.full for each in examinations]).items() if len(kinds) > 1]:
        claim = f"The scans differ in: {', '.join(mixed).lower()}."
        yield Statement("caution", claim, "The answer is for their mixture. Qualify each protocol apart.")
    if without := sum(not result.any_dose.has_liver for result in sweep.results):
        detail = "The liver's figures are from the others."
        if sweep.measures[-1].organ != "liver":
            detail = "Bias and noise are given for 3 cm of even tissue, and are held to the limits for the liver."
        yield Statement("caution", f"No liver was found in {without} of {plural(scans, 'scan')}.", detail)
    parts = {"seconds": "duration", "mbq_per_kg": "activity by weight", "weight_kg": "weight"}
    gaps = {word: sum(not getattr(each.protocol, name) for each in sweep.results) for name, word in parts.items()}
    if any(gaps.values()):
        listed = ", ".join(f"{word} ({plural(count, 'scan')})" for word, count in gaps.items() if count)
        detail = "--seconds and --mbq-per-kg can give a duration and an activity. Groups by weight need the weight."
        yield Statement("note", f"The headers lack: {listed}.", detail)
