"""`petdenoise battery run`, which also keeps the tables of docs/validation.md true to the figures beside it.

    python scripts/safety_battery.py --split test --save docs/battery.json
    python scripts/safety_battery.py --split test --baseline tv --save docs/battery-tv.json
    python scripts/safety_battery.py --split test --against docs/battery.json
    python scripts/safety_battery.py --tables-only

Choose settings on the validation split, and run `--split test` once. docs/battery.md has the options.
"""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from petdenoise import cli
from petdenoise.evaluation.baselines import BASELINES
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.figures import Figures

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE = "validation.md"
PLACE = re.compile(r"(<!-- Battery: ([\w-]+) -->\n).*?(<!-- End -->)", re.S)
UNMEASURED = "–"


class Line(NamedTuple):
    """A line of a table. Rows of a test are named by a part of their name.

    Attributes:
        row: It has the denoiser's figure.
        raw: The raw scan's figure, where that holds by definition. Otherwise it is read from battery-raw.json.
        raw_row: In place of that, the row of the same test that has it.
        combine: Makes the figure from those of `raw_row` and `row`, if `row` is relative to the raw scan.
    """

    label: str
    test: str
    row: str
    raw: str = ""
    raw_row: str = ""
    combine: Callable[[float, float], float] | None = None


def _detection(test: str) -> list[Line]:
    return [
        Line("Lesions found", test, "sensitivity", raw_row="without denoising"),
        Line("Lesions lost", test, "lost"),
        Line("Foci invented", test, "invented"),
        Line("Error of the lesions' uptake", test, "uptake"),
        Line("The same, if well supported", test, "well-supported"),
        Line("Fine noise in the liver, against full dose's", test, "fine grain"),
        Line("PSNR over the best Gaussian", test, "PSNR"),
        Line("The same with `--grain 0`", test, "grain 0", UNMEASURED),
        Line("Scans that `denoise` refuses", test, "refuses", UNMEASURED),
        Line("Scans that it marks as out of range", test, "marks", UNMEASURED),
    ]


TABLES = {
    "real": [
        Line("Noise left in ten sarcoma scans, median", "sarcomas", "Noise left", "100%"),
        Line("Noise left in a whole-body scan", "whole-body", "Noise left", "100%"),
        Line("The tumours' SUVmean, worst change", "sarcomas", "SUVmean", "0%"),
        Line("The tumours' SUVpeak, median change", "sarcomas", "SUVpeak", "0%"),
        Line("Inserted lesions' SUVmean, change", "inserted", "SUVmean", "0%"),
        Line("The same under a Gaussian that leaves as much noise", "inserted", "Gaussian", UNMEASURED),
        Line("ROC area for faint planted foci", "planted", "lowers", "", "ROC area", lambda raw, loss: raw - loss),
        Line("Uptake kept by clear planted foci", "planted", "uptake", "100%"),
    ],
    "lesions": _detection("lesions"),
    "lesions-real": _detection("lesions-real"),
    "false-foci": [
        Line(f"{anatomy} abdomen, {dose}% dose", test, f", {dose}% dose")
        for anatomy, test in (("Drawn", "false-foci"), ("Labelled", "false-foci-real"))
        for dose in (100, 25, 8, 2)
    ],
    "crowds": [
        *(
            Line(f"{count} hot lesions, {dose}% dose", "crowds", f" {count} small liver lesions, {dose}% dose", "100%")
            for dose in (100, 25)
            for count in (12, 40, 80, 200)
        ),
        Line("Cold lesions of 12 to 20 mm, 25% dose", "cold", "Contrast", "100%"),
    ],
    "repeatability": [
        Line(
            f"{suv}, {dose}% dose",
            "repeatability",
            f"{suv} over the raw scans', {dose}%",
            raw_row=f"{suv} from scan to scan without denoising, {dose}%",
            combine=lambda raw, ratio: raw * ratio,
        )
        for dose in (100, 25)
        for suv in ("SUVmax", "SUVpeak")
    ],
    "extremes": [
        Line("An intense focus: least uptake kept", "intense", "least kept", "100%"),
        Line("Padding and masks: most PSNR lost", "masks", "most lost", "0 dB"),
        Line("Padding and masks: voxels outside that changed", "masks", "outside", "0"),
        Line("Padding and masks: worst error at the rim", "masks", "rim"),
        Line("A shift: worst change of SUVmax", "shifts", "after a shift", "0%"),
        Line("A shift against the grid: median change", "shifts", "median", "0%"),
        Line("A shift against the grid: worst change", "shifts", "The same: worst", "0%"),
        Line("A fine brain: least PSNR over the best Gaussian", "brain", "least gain"),
    ],
}


def _row(figures: Figures | None, test: str, part: str) -> Row | None:
    return next((row for row in figures.tests.get(test, []) if part in row.name), None) if figures else None


def _cell(line: Line, figures: Figures | None, rival: Row | None = None) -> str:
    """Bold if it is better than the rival's."""
    row = _row(figures, line.test, line.row)
    if row is None:
        return UNMEASURED
    text, raw = row.figure, _row(figures, line.test, line.raw_row)
    if line.combine and raw and raw.value is not None and row.value is not None:
        text = Row("", line.combine(raw.value, row.value), raw.unit).figure
    return f"**{text}**" if rival and row.is_better_than(rival) else text


def _table(lines: Sequence[Line], ours: Figures, raw: Figures | None, baselines: Sequence[Figures]) -> str:
    baselines = [each for each in baselines if any(each.tests.get(line.test) for line in lines)]
    cells = [["", "Raw scan", "petdenoise", *(each.name for each in baselines)], ["---"] * (3 + len(baselines))]
    for line in lines:
        own = _row(ours, line.test, line.row)
        if own is None:
            raise SystemExit(f"battery.json has no row like {line.row!r} in the test {line.test}")
        before = _cell(Line("", line.test, line.raw_row), ours) if line.raw_row else line.raw or _cell(line, raw)
        mine = _cell(line, ours) + (f" ({own.faults})" if own.faults else "")
        cells.append([line.label, before, mine, *(_cell(line, each, own) for each in baselines)])
    return "\n".join(f"| {' | '.join(each)} |" for each in cells)


def _ceilings(ours: Figures) -> str:
    rows = {"At full dose": "at full dose", "At quarter dose, knowing the background": "knowing"}
    lines = ["| Lesions found in the raw scan | Drawn torsos | Labelled torsos |", "| --- | --- | --- |"]
    for label, part in rows.items():
        found = (_cell(Line(label, test, part), ours) for test in ("lesions", "lesions-real"))
        lines.append(f"| {label} | {' | '.join(found)} |")
    return "\n".join(lines)


def page(docs: Path) -> str:
    """The page's text, with the tables of battery.json and the files beside it."""

    def saved(key: str) -> Figures | None:
        return Figures.load(path, "test") if (path := docs / f"battery-{key}.json").exists() else None

    ours, raw = Figures.load(docs / "battery.json", "test"), saved("raw")
    baselines = [figures for key in BASELINES if (figures := saved(key))]
    tables = {name: _table(lines, ours, raw, baselines) for name, lines in TABLES.items()}
    tables["ceilings"] = _ceilings(ours)
    with_minus = {name: re.sub(r"(?<=[ *])-(?=\d)", "−", table) for name, table in tables.items()}
    return PLACE.sub(lambda at: f"{at[1]}\n{with_minus[at[2]]}\n\n{at[3]}", (docs / PAGE).read_text(encoding="utf-8"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--save", type=Path, metavar="FILE", help="if it is in docs, the tables are written again")
    parser.add_argument("--tables-only", action="store_true", help="write the tables from the saved figures")
    own = parser.parse_known_args()[0]
    status = 0 if own.tables_only else cli.main(["battery", "run", *sys.argv[1:]])
    if own.tables_only or (own.save and own.save.resolve().parent == DOCS):
        (DOCS / PAGE).write_text(page(DOCS), encoding="utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main())
