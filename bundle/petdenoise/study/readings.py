"""The unblinded readings, and which of them are compared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from petdenoise.evaluation.detection.matching import Outcome, match_points
from petdenoise.evaluation.detection.tallies import Detection
from petdenoise.evaluation.metrics.amyloid import StatusAgreement
from petdenoise.evaluation.request import REFERENCE
from petdenoise.scans.geometry.orientation import Position
from petdenoise.study.key import Entry
from petdenoise.study.sheets import MarkedFocus, Reading

Pair = tuple[Reading, Reading]
Task = Literal["quality", "amyloid"]

DIAGNOSTIC = 4
MATCH_MM = 15.0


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

    def findings(self, arm: str, reader: str | None = None) -> list[Detection]:
        pairs = [pair for pair in self.pairs(arm) if reader in (None, pair[0].reader)]
        return [finding for pair in pairs for finding, _ in self.compare(*pair)]

    def compare(self, reference: Reading, test: Reading) -> list[tuple[Detection, Position]]:
        """The foci of two readings, matched one to one. None is lost or invented against a blank."""
        if not (reference.searched and test.searched):
            return []
        places = ([focus.position_mm for focus in reading.foci] for reading in (reference, test))
        partners = dict(match_points(next(places), next(places), self.match_mm))

        def found(
            outcome: Outcome, focus: MarkedFocus, partner: MarkedFocus | None = None
        ) -> tuple[Detection, Position]:
            before, after = (None, focus) if outcome == "FP" else (focus, partner)
            return Detection(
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
