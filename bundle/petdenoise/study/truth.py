"""Which patients of a study truly have the disease, from the user's table."""

from collections.abc import Sequence
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.study.key import Entry
from petdenoise.study.sheets import POSITIVE_OR_NEGATIVE
from petdenoise.tables import normalise, read_table

_ALIASES = {"truth": "disease", "status": "disease", "diseased": "disease"}
_ANSWERS = POSITIVE_OR_NEGATIVE | {"true": True, "y": True, "false": False}


def read_truth(path: Path, key: Sequence[Entry]) -> dict[int, bool]:
    """By case number. A row names its patient as the key's `scan` or `case` does; one with no answer is left out."""
    by_scan = {normalise(entry.scan): entry.case for entry in key}
    truth: dict[int, bool] = {}
    for row in read_table(path, ["disease"], _ALIASES):
        case = by_scan.get(normalise(row.text("scan"))) if row.given("scan") else row.number("case")
        if case is None or case not in by_scan.values():
            raise row.error("names no scan or case of the key", "Copy the column scan or case from key.csv")
        disease = row.choice("disease", _ANSWERS)
        if disease is not None and truth.setdefault(int(case), disease) != disease:
            raise row.error("gives a patient a second, different answer", "Keep one")
    if not truth:
        raise InputError(path, "gives no patient's disease", "Write yes or no in the column disease")
    return truth
