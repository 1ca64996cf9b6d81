"""A denoiser's figures on the battery: as a file, as a report, and beside those of others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from petdenoise.errors import InputError, plural
from petdenoise.evaluation.safety.criteria import Row, table

Stored = TypeVar("Stored")


@dataclass
class Figures:
    """`denoiser` is its record. `tests` has every test of the split, and no rows for one that was not run."""

    denoiser: dict[str, Any]
    split: str
    tests: dict[str, list[Row]]

    @classmethod
    def begun(cls, denoiser: dict[str, Any], split: str, tests: Iterable[str]) -> "Figures":
        return cls(denoiser, split, {test: [] for test in tests})

    @classmethod
    def load(cls, path: Path, split: str = "") -> "Figures":
        """With `split`, figures of another are refused."""
        figures = read_json(path, cls, "Give a file that `petdenoise battery` wrote with --save")
        if split and figures.split != split:
            raise InputError(path, f"is for the {figures.split} split", f"Give figures of the {split} split")
        return figures

    def save(self, path: Path) -> None:
        draft = path.with_name(f".{path.name}.partial")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")
        draft.replace(path)

    @property
    def name(self) -> str:
        return str(self.denoiser.get("model", ""))

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.tests.values() for row in rows]

    @property
    def not_run(self) -> list[str]:
        return [test for test, rows in self.tests.items() if not rows]

    def report(self) -> str:
        """In Markdown."""
        scope = f" These tests were not run: {', '.join(self.not_run)}." if self.not_run else ""
        return f"{table(self.rows)}\n\n{self.name}, on the {self.split} split: {verdict(self.rows)}.{scope}"

    def like(self, test: str, row: Row) -> Row | None:
        """Its own figure for a row of another's."""
        return next((each for each in self.tests.get(test, []) if each.name == row.name), None)

    def worse_than(self, before: "Figures") -> list[Row]:
        """The rows that miss their target by more than before."""
        pairs = ((row, before.like(test, row)) for test, rows in self.tests.items() for row in rows)
        return [row for row, old in pairs if (row.is_worse_than(old) if old else not row.met)]


def verdict(rows: Sequence[Row]) -> str:
    targets = [row for row in rows if row.target]
    missed, count = sum(not row.met for row in targets), plural(len(targets), "target")
    return f"failed, with {missed} of {count} missed" if missed else f"passed, with all {count} met"


def side_by_side(first: Figures, others: Sequence[Figures]) -> str:
    """A Markdown table of the rows that the first has. Another's figure is bold where it is better."""
    names = [each.name.replace("|", r"\|") for each in (first, *others)]
    lines = [["Measure", "Target", *names], ["---"] * (len(names) + 2)]
    better, compared = [0] * len(others), [0] * len(others)
    for test, rows in first.tests.items():
        for row in rows:
            lines.append([row.name, row.target, _cell(row)])
            for index, other in enumerate(others):
                rival = other.like(test, row)
                wins = bool(rival and rival.is_better_than(row))
                lines[-1].append("–" if rival is None else _cell(rival, bold=wins))
                compared[index] += bool(rival and row.target)
                better[index] += bool(wins and row.target)
    counts = [
        f"- **{name}** is better in {wins} of the {plural(total, 'row')} with a target that both have. "
        f"It {verdict(other.rows)}." + (f" It was run only on: {', '.join(_run(other))}." if other.not_run else "")
        for name, other, wins, total in zip(names[1:], others, better, compared, strict=True)
    ]
    return "\n".join(
        [*(f"| {' | '.join(line)} |" for line in lines), "", f"- **{names[0]}** {verdict(first.rows)}.", *counts]
    )


def _run(figures: Figures) -> list[str]:
    return [f"`{test}`" for test, rows in figures.tests.items() if rows]


def _cell(row: Row, bold: bool = False) -> str:
    return (f"**{row.figure}**" if bold else row.figure) + (f" ({row.status})" if row.status else "")


def read_json(path: Path, kind: type[Stored], remedy: str) -> Stored:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, msgspec.DecodeError) as error:
        cause = f"cannot be read ({error.strerror if isinstance(error, OSError) else error})"
        raise InputError(path, cause, remedy) from None
