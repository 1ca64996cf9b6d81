"""Tables of blood samples, as PET-BIDS defines them or with a plain column `activity`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.times import Curve
from petdenoise.scans.suv.bids_tables import described_unit
from petdenoise.scans.suv.radionuclides import BECQUERELS
from petdenoise.tables import TableRow, normalise, read_table

FEWEST_SAMPLES = 3
_MINUTES = {"s": 1 / 60, "sec": 1 / 60, "second": 1 / 60, "seconds": 1 / 60, "min": 1.0, "minute": 1.0, "minutes": 1.0}
_SHARES = {"%": 0.01, "percent": 0.01}
# A column's name may end in its unit, as in `Plasma (kBq/mL)`.
_NAMES = {
    "plasma": "plasma(?:_radioactivity|_activity)?",
    "blood": "(?:whole_)?blood(?:_radioactivity|_activity)?",
    "activity": "(?:radio)?activity",
    "parent": "(?:metabolite_)?parent_fraction",
}
_RECORDING = re.compile(r"(.+)_recording-[A-Za-z0-9]+_blood\.tsv")


class Column(NamedTuple):
    """Samples in the order of their minutes. `becquerels` is their unit in Bq/mL, if the table states it."""

    minutes: Curve
    values: Curve
    becquerels: float | None = None

    def at(self, minutes: Curve) -> Curve:
        return np.asarray(np.interp(minutes, self.minutes, self.values))


@dataclass(frozen=True)
class BloodSamples:
    """A measured input function, on the table's own clock and in its own units.

    Attributes:
        activity: Of plasma, if the table tells that.
        parent: The share of it that is still the tracer, if that was measured.
        from_time_zero: It has PET-BIDS's columns, so its times count from TimeZero and not from the injection.
        origin: What was read, in words.
    """

    activity: Column
    parent: Column | None
    from_time_zero: bool
    origin: str

    @classmethod
    def read(cls, path: Path) -> Self:
        """A PET-BIDS table is read with the scan's other recordings, such as an autosampler's beside manual samples."""
        named = _RECORDING.fullmatch(path.name)
        others = (each for each in sorted(path.parent.iterdir()) if each != path) if named else ()
        paths = [
            path,
            *(each for each in others if (its := _RECORDING.fullmatch(each.name)) and named and its[1] == named[1]),
        ]
        parts = defaultdict(list)
        for table in paths:
            for kind, column in _columns(table):
                parts[kind].append(column)
        columns = {kind: _joined(each, path) for kind, each in parts.items()}
        plasma, blood, plain, parent = map(columns.get, _NAMES)
        if (activity := _plasma_of(plasma, blood, path) if plasma and blood else plasma or plain or blood) is None:
            remedy = "Name one plasma_radioactivity, whole_blood_radioactivity or activity"
            raise InputError(path, "has no column with the blood's activity", remedy)
        if len(activity.minutes) < FEWEST_SAMPLES:
            raise InputError(path, f"has samples at under {FEWEST_SAMPLES} times", "Give the whole input function")
        if parent and not 0 <= parent.values.min() <= parent.values.max() <= 1:
            raise InputError(path, "has a metabolite_parent_fraction outside 0 to 1", "Give it as a fraction")
        origin = "samples of plasma" if plasma else "the given samples" if plain else "samples of whole blood"
        origin += f" from {len(paths)} recordings" if len(paths) > 1 else ""
        return cls(
            activity, parent, activity is not plain, origin + (", times their parent fraction," if parent else "")
        )


def becquerels(unit: str) -> float | None:
    """`kBq/mL` and the like, in Bq/mL."""
    named = re.fullmatch(r"([a-z]+?)_?(?:per_)?(?:ml|cc|cm3)", normalise(unit).replace("μ", "u"))
    return BECQUERELS.get(named[1]) if named else None


def _columns(path: Path) -> Iterator[tuple[str, Column]]:
    rows = read_table(path, ["time"], {f"time_{unit}": "time" for unit in _MINUTES})
    if not rows:
        return
    in_minutes = _stated_unit(path, rows[0], "time", "time") or "s"
    if (per_minute := _MINUTES.get(normalise(in_minutes))) is None:
        raise InputError(path, "gives its times in an unknown unit", "Give seconds")
    for kind, pattern in _NAMES.items():
        for name in dict.fromkeys(name for row in rows for name in row.cells):
            if not re.fullmatch(rf"{pattern}(?:_[a-zμ]*(?:bq|ci)_?(?:per_)?(?:ml|cc|cm3))?", name):
                continue
            pairs = [(row.number("time"), row.number(name)) for row in rows if row.given("time") and row.given(name)]
            if pairs:
                (times, values), unit = np.array(pairs).T, _stated_unit(path, rows[0], name, pattern)
                scale = _SHARES.get(unit.lower(), 1.0) if kind == "parent" else 1.0
                if kind != "parent" and unit and not becquerels(unit) and normalise(unit) not in ("suv", "g_ml"):
                    raise InputError(path, f"gives '{name}' in an unknown unit", "State one such as kBq/mL")
                yield kind, Column(times * per_minute, values * scale, becquerels(unit))


def _stated_unit(path: Path, row: TableRow, column: str, pattern: str) -> str:
    """In the column's own name, or else in the table's sidecar."""
    return re.sub(f"^{pattern}_?", "", row.names[column]) or described_unit([path.with_suffix(".json")], column)


def _in_one_unit(columns: list[Column], path: Path) -> list[Column]:
    units = {each.becquerels for each in columns}
    if None in units and len(units) > 1:
        raise InputError(path, "states the unit of only some of its activities", "State it for all, or for none")
    return [Column(each.minutes, each.values * (each.becquerels or 1), each.becquerels and 1.0) for each in columns]


def _joined(columns: list[Column], path: Path) -> Column:
    """Samples that were taken at the same time count as their mean."""
    columns = _in_one_unit(columns, path)
    minutes, groups = np.unique(np.concatenate([each.minutes for each in columns]), return_inverse=True)
    sums = np.bincount(groups, np.concatenate([each.values for each in columns]))
    return Column(minutes, sums / np.bincount(groups), columns[0].becquerels)


def _plasma_of(plasma: Column, blood: Column, path: Path) -> Column:
    """Where only whole blood was counted, as by an autosampler, it is scaled by the ratio in the samples nearby."""
    plasma, blood = _in_one_unit([plasma, blood], path)
    beside = np.interp(plasma.minutes, blood.minutes, blood.values, left=0, right=0)
    if not (paired := (beside > 0) & (plasma.values > 0)).any():
        return plasma
    ratios = Column(plasma.minutes[paired], plasma.values[paired] / beside[paired])
    only = ~np.isin(blood.minutes, plasma.minutes)
    scaled = Column(blood.minutes[only], (blood.values * ratios.at(blood.minutes))[only], blood.becquerels)
    return _joined([plasma, scaled], path)
