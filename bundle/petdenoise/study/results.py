"""The unblinded readings, and the tables made from them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np

from petdenoise.evaluation.detection.matching import Outcome, match_points
from petdenoise.evaluation.detection.tallies import Counts, Finding
from petdenoise.evaluation.metrics.amyloid import StatusAgreement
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
from petdenoise.scans.geometry.orientation import Position
from petdenoise.study.key import Entry
from petdenoise.study.sheets import QUALITY_WORDS, MarkedFocus, Reading

Pair = tuple[Reading, Reading]
Task = Literal["quality", "amyloid"]

DIAGNOSTIC = 4
MATCH_MM = 15.0
_TASKS: dict[Task, tuple[str, dict[Any, str]]] = {
    "quality": ("image quality", {score: str(score) for score in QUALITY_WORDS}),
    "amyloid": ("amyloid status", {False: "Negative", True: "Positive"}),
}


@dataclass(frozen=True)
class Study:
    """Repeated series count only towards agreement within a reader. A task that is blank was not read."""

    key: Sequence[Entry]
    readings: Sequence[Reading]
    match_mm: float = MATCH_MM

    @property
    def arms(self) -> list[str]:
        """All but the reference."""
        return sorted({entry.arm for entry in self.key} - {REFERENCE})

    @property
    def readers(self) -> list[str]:
        return sorted({reading.reader for reading in self.readings})

    @property
    def has_foci(self) -> bool:
        return any(reading.foci for reading in self.readings)

    def unread(self, reader: str) -> dict[tuple[str, ...], list[str]]:
        """The codes of the series, by the tasks that are blank in them; no task stands for all.

        A task counts if anyone did it anywhere.
        """
        asked = {task for reading in self.readings for task in reading.tasks}
        done = {reading.entry: reading.tasks for reading in self.readings if reading.reader == reader}
        codes = defaultdict(list)
        for entry in self.key:
            if blank := asked - done.get(entry, set()):
                codes[() if blank == asked else tuple(sorted(blank))].append(entry.series)
        return codes

    def firsts(self) -> dict[tuple[str, int, str], Reading]:
        """First readings, by reader, case and arm."""
        firsts = (each for each in self.readings if each.tasks and not each.entry.repeat)
        return {(each.reader, each.entry.case, each.entry.arm): each for each in firsts}

    def pairs(self, arm: str) -> list[Pair]:
        """Each reading of an arm, after the same reader's of the reference."""
        firsts = self.firsts()
        return [
            (firsts[reader, case, REFERENCE], reading)
            for (reader, case, shown), reading in firsts.items()
            if shown == arm and (reader, case, REFERENCE) in firsts
        ]

    def searched_cases(self, arm: str) -> list[int]:
        """Those that any reader searched for foci in both this arm and the reference."""
        return sorted({reading.entry.case for reading, _ in searched(self.pairs(arm))})

    def comparisons(self) -> dict[str, list[Pair]]:
        """Two readings of the same image: by each pair of readers, and by each reader twice."""
        firsts, groups = self.firsts(), {}
        for one, other in combinations(self.readers, 2):
            images = [key[1:] for key in firsts if key[0] == one and (other, *key[1:]) in firsts]
            groups[f"Between {one} and {other}"] = [(firsts[one, *image], firsts[other, *image]) for image in images]
        for reader in self.readers:
            groups[f"Within {reader}"] = [
                (firsts[key], each)
                for each in self.readings
                if each.entry.repeat
                and each.reader == reader
                and (key := (reader, each.entry.case, each.entry.arm)) in firsts
            ]
        return groups

    def amyloid(self, arm: str) -> StatusAgreement:
        return StatusAgreement(*scores(self.pairs(arm), "amyloid"))

    def findings(self, arm: str, reader: str | None = None) -> list[Finding]:
        pairs = [pair for pair in self.pairs(arm) if reader in (None, pair[0].reader)]
        return [finding for pair in pairs for finding, _ in self.compare(*pair)]

    def compare(self, reference: Reading, test: Reading) -> list[tuple[Finding, Position]]:
        """The foci of two readings, matched one to one. None is lost or invented against a blank."""
        if not (reference.searched and test.searched):
            return []
        places = ([focus.position_mm for focus in reading.foci] for reading in (reference, test))
        partners = dict(match_points(next(places), next(places), self.match_mm))

        def found(outcome: Outcome, focus: MarkedFocus, partner: MarkedFocus | None = None) -> tuple[Finding, Position]:
            before, after = (None, focus) if outcome == "FP" else (focus, partner)
            return Finding(
                case=reference.entry.case,
                reader=reference.reader,
                outcome=outcome,
                organ=focus.organ or (partner.organ if partner else ""),
                certainty_reference=before.certainty if before else None,
                certainty_test=after.certainty if after else None,
            ), focus.position_mm

        return [
            found("TP", focus, test.foci[partners[index]]) if index in partners else found("FN", focus)
            for index, focus in enumerate(reference.foci)
        ] + [found("FP", focus) for index, focus in enumerate(test.foci) if index not in partners.values()]


def searched(pairs: Sequence[Pair]) -> list[Pair]:
    """Those in which both readings give their foci, or say that there are none."""
    return [pair for pair in pairs if all(reading.searched for reading in pair)]


def scores(pairs: Sequence[Pair], task: Task) -> tuple[list[Any], list[Any]]:
    """The first and second scores of the pairs that have both."""
    both = [values for pair in pairs if None not in (values := [getattr(reading, task) for reading in pair])]
    return [first for first, _ in both], [second for _, second in both]


def quality(study: Study) -> Iterator[Table]:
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


def amyloid(study: Study) -> Iterator[Table]:
    yield from (status_table(status, arm) for arm in study.arms if (status := study.amyloid(arm)).reference)


def lesions(study: Study) -> Iterator[Table]:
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


def reading_time(study: Study) -> Iterator[Table]:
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


def agreement(study: Study) -> Iterator[Table]:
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
