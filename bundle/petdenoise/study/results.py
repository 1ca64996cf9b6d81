"""The report's tables of quality, amyloid status, lesions, agreement and reading time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from petdenoise.evaluation.detection.tallies import Counts
from petdenoise.evaluation.report.tally_tables import COUNT_COLUMNS, count_cells, lesion_tables, status_table
from petdenoise.evaluation.request import REFERENCE
from petdenoise.measures.pooling import Contribution, pooled_mean
from petdenoise.measures.statistics import (
    Proportion,
    confusion,
    kendall_tau_b,
    krippendorff_alpha,
    mcnemar,
    symmetry,
)
from petdenoise.reporting.page import Table, interval, number
from petdenoise.study.readings import DIAGNOSTIC, Pair, Study, Task, scores, searched
from petdenoise.study.sheets import QUALITY_WORDS

_TASKS: dict[Task, tuple[str, dict[Any, str]]] = {
    "quality": ("image quality", {score: str(score) for score in QUALITY_WORDS}),
    "amyloid": ("amyloid status", {False: "Negative", True: "Positive"}),
}


def quality_tables(study: Study) -> Iterator[Table]:
    rows = []
    for arm in (REFERENCE, *study.arms):
        if given := [each.quality for each in study.firsts().values() if each.entry.arm == arm and each.quality]:
            spread = number(float(np.std(given, ddof=1)) if len(given) > 1 else None, 2)
            diagnostic = Proportion(sum(score >= DIAGNOSTIC for score in given), len(given))
            rows.append([arm, *map(given.count, QUALITY_WORDS), number(float(np.mean(given)), 2), spread, diagnostic])
    if rows:
        columns = ["Arm", *(f"{score}: {word}" for score, word in QUALITY_WORDS.items()), "Mean", "SD", "Diagnostic"]
        yield Table("Quality scores", columns, rows, "Readings of all readers. A score of 4 or 5 is diagnostic.")
        yield Table(
            "Quality against the reference",
            ["Arm", "Pairs", "Change in score", "McNemar's p"],
            [[arm, *_quality_change(study.pairs(arm))] for arm in study.arms],
            "The interval is a t interval over patients. McNemar's test compares the shares that are diagnostic.",
        )


def _quality_change(pairs: Sequence[Pair]) -> list[object]:
    before, after = scores(pairs, "quality")
    if not before:
        return [0, "–", "–"]
    change = pooled_mean(
        [
            Contribution(test.entry.patient, test.entry.case, test.entry.arm, test.quality - reference.quality)
            for reference, test in pairs
            if reference.quality and test.quality
        ]
    ).within(-4, 4)  # Quality is scored from 1 to 5.
    p = mcnemar(np.greater_equal(before, DIAGNOSTIC), np.greater_equal(after, DIAGNOSTIC))
    return [len(before), interval(change, 2, True), number(p, 3)]


def amyloid_tables(study: Study) -> Iterator[Table]:
    yield from (status_table(status, arm) for arm in study.arms if (status := study.amyloid(arm)).reference)


def focus_tables(study: Study) -> Iterator[Table]:
    if study.has_foci:
        rows = [
            [arm, who, *count_cells(Counts.of(study.findings(arm, who)))]
            for arm in study.arms
            for who in sorted({reading.reader for reading, _ in searched(study.pairs(arm))})
        ]
        note = (
            "Against the same reader's foci in the reference. The tables below pool all readers: a lesion counts "
            "once for each reader who marked it, and a patient once."
        )
        yield Table("Lesions by reader", ["Arm", "Reader", *COUNT_COLUMNS], rows, note)
        for arm in filter(study.searched_cases, study.arms):
            yield from lesion_tables(study.findings(arm), study.searched_cases(arm), arm)


def reading_time_tables(study: Study) -> Iterator[Table]:
    rows = []
    for arm in (REFERENCE, *study.arms):
        if times := [each.seconds for each in study.firsts().values() if each.entry.arm == arm and each.seconds]:
            changes = [
                Contribution(test.entry.patient, test.entry.case, arm, test.seconds - reference.seconds)
                for reference, test in (study.pairs(arm) if arm != REFERENCE else [])
                if reference.seconds and test.seconds
            ]
            change = interval(pooled_mean(changes), 0, True) if changes else "–"
            rows.append([arm, len(times), number(float(np.median(times)), 0), number(float(np.mean(times)), 0), change])
    if rows:
        note = "The change is against the same reader's time for the reference, with a t interval over patients."
        yield Table("Seconds for each series", ["Arm", "Readings", "Median", "Mean", "Change"], rows, note)


def agreement_tables(study: Study) -> Iterator[Table]:
    groups = study.comparisons()
    for task, (title, levels) in _TASKS.items():
        paired = {name: both for name, pairs in groups.items() if (both := scores(pairs, task))[0]}
        if paired:
            columns = ["Readings", "Pairs", "Same score", "Kendall's tau-b", "Krippendorff's alpha", "Symmetry p"]
            yield Table(f"Agreement on {title}", columns, [[name, *_agreement(*both)] for name, both in paired.items()])
        for name, both in paired.items():
            rows = zip(levels.values(), confusion(*both, list(levels)).tolist(), strict=True)
            yield Table(
                f"{name}: {title}", ["First ↓, second →", *levels.values()], [[level, *row] for level, row in rows]
            )
    counts = {
        name: Counts.of(f for pair in pairs for f, _ in study.compare(*pair))
        for name, pairs in groups.items()
        if searched(pairs)
    }
    if study.has_foci and counts:
        yield Table(
            "Agreement on foci",
            ["Readings", "In both", "Only in the first", "Only in the second", "Share in both"],
            [[name, c.tp, c.fn, c.fp, Proportion(c.tp, c.tp + c.fn + c.fp)] for name, c in counts.items()],
            "Two readings of one image differ too. Judge an arm's lost and invented lesions against this.",
        )


def _agreement(first: list[float], second: list[float]) -> list[object]:
    first, second = list(map(float, first)), list(map(float, second))
    same = Proportion(int(np.equal(first, second).sum()), len(first))
    alpha = krippendorff_alpha(zip(first, second, strict=True))
    figures = kendall_tau_b(first, second), alpha, symmetry(first, second)
    return [len(first), same, *(number(figure, 2) for figure in figures)]
