"""The report to sign, and its figures as tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from petdenoise.cohorts.case import CaseFiles
from petdenoise.denoising.record import Record
from petdenoise.qualification.approval import NAME as APPROVAL
from petdenoise.qualification.approval import Approval
from petdenoise.qualification.images import source_of
from petdenoise.qualification.pages import percent, write_signed_page
from petdenoise.qualification.patients import plots
from petdenoise.qualification.patients.answer import Compliance, Step, Sweep
from petdenoise.qualification.patients.measures import DETECTION, MeasuredScan
from petdenoise.qualification.patients.scoring import DENOISED, FULL, RAW
from petdenoise.qualification.patients.statements import WAYS, amounts, figure, limit
from petdenoise.reporting.page import Statement, Table, number
from petdenoise.reporting.pictures import data_uri
from petdenoise.staging import reserved
from petdenoise.tables import write_table

_MARKS = {Compliance.MEETS: "", Compliance.OPEN: "? ", Compliance.MISSES: "✕ "}
_RESULTS = {Compliance.MEETS: "✓ Meets", Compliance.OPEN: "? Open", Compliance.MISSES: "✕ Misses"}


def write_results(
    out: Path,
    sweep: Sweep,
    statements: Sequence[Statement],
    settings: Record,
    examinations: Sequence[CaseFiles],
    approval: Approval | None,
) -> None:
    """They take the place of those of the run so far. The report goes first and comes last, so it fits the tables."""
    with reserved(out / "report.html") as drafts, TemporaryDirectory(dir=drafts) as folder:
        draft = Path(folder)
        (draft / "limits.yaml").write_text(sweep.limits.as_text(), encoding="utf-8")
        for name, rows in {"answer": _answer_rows, "doses": _dose_rows, "scans": _scan_rows}.items():
            written = list(rows(sweep))
            write_table(draft / f"{name}.csv", written, list(written[0]))
        if approval:
            (draft / APPROVAL).write_bytes(approval.encoded())
        write_signed_page(
            "qualify_patients.html",
            draft / "report.html",
            statements,
            settings,
            [each.full for each in examinations],
            sweep=sweep,
            source=source_of(examinations[0]),
            answers=_answers(sweep),
            approved=approval and _approved(approval),
            curves=None if sweep.is_today_only else data_uri(plots.curves(sweep)),
            doses=[_steps(WAYS[image], sweep.steps[image]) for image in sweep.images],
            weights=list(_weights(sweep)),
            examples=list(_examples(sweep)),
            each_scan=_scans(sweep),
        )
        for outdated in (APPROVAL, "report.html"):
            (out / outdated).unlink(missing_ok=True)
        for file in sorted(draft.iterdir(), key=lambda file: file.name == "report.html"):
            file.replace(out / file.name)


def _answers(sweep: Sweep) -> Table:
    def row(title: str, word: str, dose: float | None) -> list[str]:
        seconds, activity = amounts(sweep, dose)
        return [title, percent(dose) if dose else word.capitalize(), number(seconds, 0), number(activity, 2)]

    rows = [row("Today", "", 1.0), *(row(title, *sweep.answer(image)[:2]) for image, title in WAYS.items())]
    note = (
        "Cut the time or the activity, not both. Times and activities are the scans' medians. "
        "The activity assumes that counts fall in proportion to it."
    )
    return Table("The lowest dose that meets the limits", ["", "Dose", "Seconds for each bed", "MBq/kg"], rows, note)


def _approved(approval: Approval) -> Table:
    facts = [each.facts | {"Patients": str(each.patients)} for each in approval.protocols]
    rows = [[name, *(each[name] for each in facts)] for name in facts[0]]
    note = (
        "Counts are the activity at the scan's start by weight, times the minutes for each bed. "
        f"The node's status page shows this approval as {approval.sha256[:16]}."
    )
    return Table(f"What {APPROVAL} holds", ["", *(f"Protocol {i + 1}" for i in range(len(facts)))], rows, note)


def _steps(title: str, steps: Sequence[Step]) -> Table:
    rows = [
        [check.measure.title, limit(check), *(_MARKS[s.checks[i].verdict] + figure(s.checks[i]) for s in steps)]
        for i, check in enumerate(steps[0].checks)
    ]
    if any(step.failures for step in steps):
        rows.append(["Results refused or marked", "0", *(f"✕ {len(s.failures)}" if s.failures else "0" for s in steps)])
    rows.append(["Patients", "", *(f"{'' if step.enough else '? '}{step.patients}" for step in steps)])
    rows.append(["Result", "", *(_RESULTS[step.verdict] for step in steps)])
    return Table(title, ["Measure", "Limit", *(percent(step.dose) for step in steps)], rows)


def _weights(sweep: Sweep) -> Iterator[Table]:
    if (groups := sweep.by_weight()) and not sweep.is_today_only:
        rows = [
            [name, group.patients]
            + [percent(a.dose) if a.dose else a.outcome.capitalize() for a in map(group.answer, (DENOISED, RAW))]
            for name, group in groups.items()
        ]
        yield Table("The lowest dose in each group", ["Weight", "Patients", WAYS[DENOISED], WAYS[RAW]], rows)
    yield from (_steps(f"{name}, with denoising", group.steps[DENOISED]) for name, group in groups.items())


def _shown_dose(sweep: Sweep) -> float:
    return sweep.answer(DENOISED).dose or sweep.doses[0]


def _examples(sweep: Sweep) -> Iterator[tuple[str, str]]:
    """The middle and the worst scan at the answer's dose, and the middle one at the lowest."""
    chosen: dict[tuple[int, float], tuple[MeasuredScan, str]] = {}
    for dose, worst in ((_shown_dose(sweep), False), (_shown_dose(sweep), True), (sweep.doses[-1], False)):
        ranked = sorted((each for each in sweep.results if dose in each.doses), key=lambda each: _errors(each, dose))
        result = ranked[-1 if worst else (len(ranked) - 1) // 2]
        chosen.setdefault((result.number, dose), (result, "the most" if worst else "a middling number of"))
    for (scan, dose), (result, errors) in chosen.items():
        caption = f"Scan {scan} at {percent(dose)}, which has {errors} errors after denoising."
        yield data_uri(plots.example(result.doses[dose], sweep.images)), caption


def _errors(result: MeasuredScan, dose: float) -> int:
    ours, full = (result.doses[dose].scores[image] for image in (DENOISED, FULL))
    lost = sum(before and not after for before, after in zip(full.found, ours.found, strict=True))
    return lost + len(ours.false_foci) + len(ours.own_lost)


def _scans(sweep: Sweep) -> Table:
    dose, noise, rows = _shown_dose(sweep), sweep.measures[-1], []
    for result in sweep.results:
        (seconds, weight, activity), full = result.protocol, result.any_dose.scores[FULL]
        cells = [result.number, number(weight, 0), number(seconds, 0), number(activity, 2)]
        cells += [
            f"{number(full.liver_noise, 1)}%" if noise.applies_to(result) else "–",
            len(full.found),
            sum(full.found),
        ]
        at_dose = result.doses.get(dose)
        ours = at_dose.scores[DENOISED] if at_dose and at_dose.has(DENOISED) else None
        own = [sum(ours.found), len(ours.false_foci), f"{len(ours.own_lost)} of {ours.own_foci}"] if ours else ["–"] * 3
        rows.append(cells + (["Refused"] * 3 if at_dose and at_dose.refused else own))
    columns = ["Scan", "kg", "Seconds", "MBq/kg", noise.title, "Lesions inserted", "Found at full dose"]
    columns += [f"Found at {percent(dose)}", "False foci", "Own foci lost"]
    return Table("Each scan", columns, rows, f"The last three columns are at {percent(dose)}, with denoising.")


def _answer_rows(sweep: Sweep) -> Iterator[Record]:
    for weight, group in ({"All": sweep} | sweep.by_weight()).items():
        for image in sweep.images:
            outcome, dose, _ = group.answer(image)
            seconds, activity = amounts(group, dose)
            row = {"weight": weight, "image": image, "patients": group.patients, "answer": outcome.value}
            yield row | {"dose": dose, "seconds_per_bed": seconds, "mbq_per_kg": activity}


def _dose_rows(sweep: Sweep) -> Iterator[Record]:
    for weight, group in ({"All": sweep} | sweep.by_weight()).items():
        for image, step in ((i, s) for i in sweep.images for s in group.steps[i]):
            row = {"weight": weight, "image": image, "dose": step.dose, "patients": step.patients}
            for check in step.checks:
                judged = {"limit": check.allowed[1], "verdict": check.verdict.value} if check.allowed else {}
                yield (
                    row
                    | {"measure": check.measure.name, **check.estimate._asdict(), "limit": None, "verdict": None}
                    | judged
                )
            if step.failures:
                row |= {"measure": "results_refused_or_marked", "value": len(step.failures)}
                yield row | {"limit": 0, "verdict": Compliance.MISSES.value}


def _scan_rows(sweep: Sweep) -> Iterator[Record]:
    for result in sweep.results:
        for dose, image, found in ((d, i, m) for d, m in result.doses.items() for i in sweep.images):
            score, full = found.scores[image], found.scores[FULL]
            row = {"scan": result.number, "name": result.name, "patient": result.patient, **result.protocol._asdict()}
            row |= {"dose": dose, "image": image, "lesions": len(full.found), "found_at_full_dose": sum(full.found)}
            own: Record = {"found": sum(score.found), "own_foci": score.own_foci, "own_foci_lost": len(score.own_lost)}
            for each in (each for each in sweep.measures if each is not DETECTION):
                amount, weight, _ = each.tally(score, full)
                own[each.name] = amount / weight if weight and each.applies_to(result) else None
            row |= own if found.has(image) else dict.fromkeys(own)
            yield row | {"gaussian_fwhm_mm": found.gaussian_mm, "failure": found.failure if image == DENOISED else ""}
    for scan, name, cause in sweep.left_out:
        yield {"scan": scan, "name": name, "failure": f"left out, as the scan {cause}"}
