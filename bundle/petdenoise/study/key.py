"""The plan of a study: which image hides behind each code."""

import math
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from petdenoise.errors import require_known_format
from petdenoise.tables import read_table, write_table

FORMAT = 1
_COLUMNS = ("series", "round", "case", "scan", "arm", "repeat", "format")
# Without vowels or digits, a spreadsheet cannot take a code for a date or a number.
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One series to read.

    Attributes:
        series: Its code: the study's letters, the round and its place in the reading order.
        scan: The name of the case's reference scan.
        repeat: Whether it shows an image of the first round again.
        same_patient_as: The first case of the same patient, if this is a further one.
    """

    series: str
    round: int
    case: int
    scan: str
    arm: str
    repeat: bool
    same_patient_as: int | None = None

    @property
    def patient(self) -> int:
        return self.same_patient_as or self.case


def plan(
    scans: Sequence[str], arms: Sequence[str], repeats: float, rng: random.Random, patients: Sequence[int] = ()
) -> list[Entry]:
    """A crossover in reading order: each case's arms are split over two rounds, evenly for each arm.

    Args:
        repeats: The share of the first round that is shown again. These come last, so that they cannot
            colour a first reading.
        patients: A number for each scan's patient; by default all differ.
    """
    cases, arms = rng.sample(range(len(scans)), len(scans)), rng.sample(list(arms), len(arms))
    # Each block shows every case once, which keeps the images of one case apart.
    blocks = [
        [(case, arms[(turn + block) % len(arms)]) for turn, case in enumerate(cases)] for block in range(len(arms))
    ]
    firsts = [image for block in blocks[::2] for image in block]
    again = firsts[: math.ceil(repeats * len(firsts))]
    letters = "".join(rng.choices(_LETTERS, k=4))
    earlier = {case: first + 1 for case, patient in enumerate(patients) if (first := patients.index(patient)) < case}
    entries = []
    for number, groups in ((1, blocks[::2]), (2, [*blocks[1::2], again])):
        order = [(image, group is again) for group in groups for image in rng.sample(group, len(group))]
        entries += [
            Entry(
                series=f"{letters}{number}-{place:03}",
                round=number,
                case=case + 1,
                scan=scans[case],
                arm=arm,
                repeat=repeat,
                same_patient_as=earlier.get(case),
            )
            for place, ((case, arm), repeat) in enumerate(order, start=1)
        ]
    return entries


def write_key(entries: Sequence[Entry], path: Path) -> None:
    rows = (asdict(entry) | {"repeat": "yes" if entry.repeat else "no", "format": FORMAT} for entry in entries)
    write_table(path, rows, (*_COLUMNS, "same_patient_as"))


def read_key(path: Path) -> list[Entry]:
    entries = []
    for row in read_table(path, _COLUMNS):
        require_known_format(path, row.number("format") or 0, FORMAT)
        number, case, repeat = row.number("round"), row.number("case"), row.choice("repeat", {"yes": True, "no": False})
        if not (number and case and row.text("series") and row.text("arm")) or repeat is None:
            raise row.error("has an empty cell", "Use the key as `study create` wrote it")
        entries.append(
            Entry(
                series=row.text("series"),
                round=int(number),
                case=int(case),
                scan=row.text("scan"),
                arm=row.text("arm"),
                repeat=repeat,
                same_patient_as=int(row.number("same_patient_as") or 0) or None,
            )
        )
    return entries
