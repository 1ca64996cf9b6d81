"""The results in plain words."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from petdenoise.cohorts.names import describe_doses
from petdenoise.denoising.model import Model
from petdenoise.errors import plural
from petdenoise.evaluation.detection.tallies import Counts, patient_rates
from petdenoise.evaluation.report.tally_tables import lesion_statement
from petdenoise.evaluation.request import GAUSSIAN, LOW, REFERENCE
from petdenoise.evaluation.results.per_case import PSNR
from petdenoise.evaluation.results.pooled import CohortResult
from petdenoise.reporting.page import Statement, interval, number

NOTABLE_BIAS_PERCENT = 10.0
NOTABLE_SHIFT_PERCENT = 5.0
FEW_LESIONS, FEW_PATIENTS = 30, 4


def statements(cohort: CohortResult, method: str) -> list[Statement]:
    parts = (verdicts, _amyloid, _phantoms, _lesions, _doses, _unseen, _patients, _scale, _uptake, _baselines)
    found = [statement for part in parts for statement in part(cohort, method)]
    failed = any(case.verdicts[method].refused for case in cohort.cases if method in case.verdicts)
    if copies := [case.number for case in cohort.cases if case.images[method].metrics["mse_loft"] == 0]:
        claim = f"{method} is the reference itself in {len(copies)} of {plural(len(cohort.cases), 'scan')}."
        found.insert(0, Statement("alarm", claim, f"{_cases(copies)}. Give results that were made from the low dose."))
    return list(map(Statement.without_pass, found)) if failed or copies else found


def in_words(cohort: CohortResult) -> str:
    """What was paired, and every method's claims, one to a line."""
    lines = [each.claim for method in cohort.request.methods for each in statements(cohort, method)]
    references = plural(len({case.name for case in cohort.cases}), "reference")
    cases = describe_doses([case.dose for case in cohort.cases], "case")
    return "\n".join([f"Paired {references} into {cases}.", *lines])


def caveats(cohort: CohortResult) -> list[str]:
    """What limits these findings."""
    method = next(iter(cohort.request.methods))
    kept = cohort.counts(method).sensitivity
    real = round(kept.total / kept.repeats)
    texts = ["A program found and graded the lesions, not a physician. It cannot replace a reader study."]
    if cohort.request.lesions is None:
        texts.append("No lesion masks were given, so every focus of the reference counts, normal uptake included.")
    if cohort.request.low is None:
        texts.append(
            "Without the low-dose scans (--low), fidelity cannot rank methods: it rewards the noise they keep."
        )
    for name, source in cohort.request.methods.items():
        if isinstance(source, Model) and source.bare:
            texts.append(f"{name} is the network alone, without the guard and grain that `petdenoise denoise` adds.")
    if real < FEW_LESIONS:
        texts.append(f"With only {plural(real, 'lesion')}, rare losses would go unseen.")
    if 1 < (patients := len(cohort.patients)) < FEW_PATIENTS:
        texts.append(f"With only {patients} patients, an interval over patients is very wide, or narrow by chance.")
    if patients < len(cohort.cases):
        texts.append(
            f"The {len(cohort.cases)} cases are of {plural(patients, 'patient')}, by patient ID or else "
            "by folder or file name. The counts include every case, but the intervals count a patient or a lesion once."
        )
    noted = defaultdict(list)
    for case in cohort.cases:
        for note in case.notes:
            noted[note].append(case.number)
    return texts + [f"{_cases(numbers)}: {note}" for note, numbers in noted.items()]


def _cases(numbers: Sequence[int]) -> str:
    return f"Case{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _lesions(cohort: CohortResult, method: str) -> Iterator[Statement]:
    yield lesion_statement(cohort.lesions_of_patients(method), method, plural(len(cohort.cases), "scan"))


def _doses(cohort: CohortResult, method: str) -> Iterator[Statement]:
    for dose, part in cohort.by_dose().items():
        counts, (title, (psnr,)) = part.counts(method), _psnr(part, method)
        lesions = f"lost {counts.fn} of {plural(counts.tp + counts.fn, 'lesion')} and invented {counts.fp}"
        yield Statement("note", f"Dose {dose.removeprefix('dose ')}: {lesions}; {title} is {psnr} dB.")


def _psnr(cohort: CohortResult, *names: str) -> tuple[str, list[str]]:
    """Which PSNR the cohort has, and that of each image."""
    title, metric = ("independent PSNR", PSNR) if cohort.values(names[0], PSNR) else ("Loft's PSNR", "psnr_loft")
    return title, [number(cohort.mean(name, metric).value, 1) for name in names]


def verdicts(cohort: CohortResult, method: str) -> Iterator[Statement]:
    """The scans that `petdenoise denoise` would refuse or mark."""
    given = {case.number: case.verdicts[method] for case in cohort.cases if method in case.verdicts}
    scans = plural(len(cohort.cases), "scan")
    if refused := [f"Case {number}: {verdict}." for number, verdict in given.items() if verdict.refused]:
        claim = f"{method} has no result that passes the denoiser's checks in {len(refused)} of {scans}."
        yield Statement("alarm", f"{claim} They count in every figure.", " ".join(refused))
    if marked := [f"Case {number}: {verdict}." for number, verdict in given.items() if verdict.out_of_range]:
        claim = f"{method} is marked as out of its model's range in {len(marked)} of {scans}."
        yield Statement("caution", claim, " ".join(marked))


def _unseen(cohort: CohortResult, method: str) -> Iterator[Statement]:
    if unseen := cohort.unseen(method):
        outlined = plural(len(unseen) + len(cohort.real_lesions(method)), "outlined lesion")
        yield Statement(
            "note",
            f"Counted apart: the reference itself does not show {len(unseen)} of the {outlined}.",
            f"{method} shows {Counts.of(unseen).tp or 'none'} of them. unseen.csv lists them.",
        )


def _patients(cohort: CohortResult, method: str) -> Iterator[Statement]:
    sensitivity, specificity = patient_rates(cohort.lesions_of_patients(method), cohort.patients)
    cleared, accused = sensitivity.total - sensitivity.count, specificity.total - specificity.count
    if cleared or accused:
        yield Statement(
            "alarm",
            f"The diagnosis could change for {plural(cleared + accused, 'patient')}.",
            f"{cleared} of {sensitivity.total} with lesions lost them all; "
            f"{accused} of {specificity.total} without gained one.",
        )


def _amyloid(cohort: CohortResult, method: str) -> Iterator[Statement]:
    if cohort.request.amyloid_cutoff is not None:
        agreement = cohort.amyloid(method)
        if cohort.request.regions:
            change = number(cohort.mean(method, "suvr").value - cohort.mean(REFERENCE, "suvr").value, 3, True)
            judge = f"at an uptake ratio of {cohort.request.amyloid_cutoff:g}. The ratio changed by {change} on average"
        else:
            judge = "by the classifier's vote. That is a research measure, not a diagnosis"
        yield Statement(
            "alarm" if agreement.errors.count else "good",
            f"{method} changed amyloid status in {agreement.errors.count} of {plural(agreement.errors.total, 'scan')}.",
            f"{agreement.matrix[0, 1]} turned positive and {agreement.matrix[1, 0]} negative, {judge}.",
        )


def _scale(cohort: CohortResult, method: str) -> Iterator[Statement]:
    shifts = {case.number: case.images[method].metrics["mean_bias_percent"] for case in cohort.cases}
    if shifted := [case for case, shift in shifts.items() if abs(shift) > NOTABLE_SHIFT_PERCENT]:
        yield Statement(
            "alarm",
            f"The whole image's level changed, by as much as {number(max(shifts.values(), key=abs), 0, True)}%.",
            f"{_cases(shifted)}. Every uptake value shifts with it. Check the units and the dose in the headers.",
        )


def _uptake(cohort: CohortResult, method: str) -> Iterator[Statement]:
    peak, hottest = cohort.bias(method, "peak"), cohort.bias(method, "max")
    if math.isnan(peak.value):
        return
    worst = max((lesion.bias_percent("peak") for lesion in cohort.real_lesions(method)), key=abs)
    direction = "lower" if peak.value < 0 else "higher"
    yield Statement(
        "caution" if abs(peak.value) > NOTABLE_BIAS_PERCENT or abs(worst) > 3 * NOTABLE_BIAS_PERCENT else "good",
        f"Lesions' peak uptake is {abs(peak.value):.0f}% {direction} on average."
        if abs(peak.value) >= 0.5
        else "Lesions' peak uptake is unchanged on average.",
        f"SUVpeak {interval(peak, 1, True, '%')} and SUVmax {interval(hottest, 1, True, '%')}. "
        f"The largest change in one lesion's SUVpeak is {number(worst, 0, True)}%.",
    )


def _baselines(cohort: CohortResult, method: str) -> Iterator[Statement]:
    if cohort.request.low is None:
        title, psnr = _psnr(cohort, method)
        yield Statement("note", f"{title} is {psnr[0]} dB.", "A high PSNR does not show that lesions are kept.")
        return
    ours, low = cohort.counts(method), cohort.counts(LOW)
    for name in cohort.request.filters:
        (title, psnr), filtered = _psnr(cohort, method, name, LOW), cohort.counts(name)
        lost, invented = (
            "more" if count > other else "fewer" if count < other else "as many"
            for count, other in ((ours.fn, filtered.fn), (ours.fp, filtered.fp))
        )
        rival = "the best Gaussian filter" if name == GAUSSIAN else name
        yield Statement(
            "caution" if "more" in (lost, invented) else "good" if "fewer" in (lost, invented) else "note",
            f"Against {rival}, it loses {lost} lesions and invents {invented}.",
            f"The filter loses {filtered.fn} and invents {filtered.fp}; the low-dose input loses {low.fn} and shows "
            f"{low.fp} false. In {title}, it has {psnr[0]} dB, the filter {psnr[1]} and the input {psnr[2]}.",
        )


def _phantoms(cohort: CohortResult, method: str) -> Iterator[Statement]:
    for case in cohort.cases:
        before, after = case.images[REFERENCE].phantom, case.images[method].phantom
        if before and after:
            kept = min(100 * b.share_of(a) for a, b in zip(before.spheres, after.spheres, strict=True))
            yield Statement(
                "caution" if kept < 100 - NOTABLE_BIAS_PERCENT else "good",
                f"In the NEMA phantom (case {case.number}), {method} keeps at least {kept:.0f}% of every sphere.",
                f"Background noise is {after.noise:.1%}, against {before.noise:.1%} in the reference.",
            )
