"""A participant's weight, which PET-BIDS keeps in the data set's sessions and participants tables."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.scans.suv.factor import NoSuvError
from petdenoise.scans.suv.plausibility import in_kilograms
from petdenoise.tables import TableRow, normalise, read_table

_WEIGHT = re.compile(r"(?:(?:(?:body|patient|participant|subject)_?)?weight|body_?mass)(?:_in)?(?:_([a-z]+))?")


def weight_in_tables(image: Path, entities: dict[str, str]) -> float | None:
    """Kilograms, from the session's row, or else the participant's. `entities` are those of the image's name."""
    for table, descriptions, labels in _tables(image, entities):
        if table.is_file():
            try:
                if weight := _weight(table, descriptions, labels):
                    return weight
            except InputError as error:
                raise NoSuvError(f"the weight cannot be read ({str(error).removesuffix('.')})") from None
            except OSError as error:
                raise NoSuvError(f"{table} cannot be opened ({error.strerror})") from None
    return None


def _dataset_roots(image: Path, subject: str) -> list[Path]:
    """The folder that holds the participant's; for a derivative, also the data set that it belongs to."""
    folders = image.absolute().parents
    root = next((each.parent for each in folders if each.name.casefold() == f"sub-{subject}".casefold()), folders[0])
    return [root, *(each.parent for each in (root, root.parent) if each.name == "derivatives")]


def _tables(image: Path, entities: dict[str, str]) -> Iterator[tuple[Path, list[Path], dict[str, str]]]:
    """Each table that may hold the weight, the files that may describe its columns, and the labels of the row."""
    subject = f"sub-{entities['sub']}"
    participant, roots = {"participant_id": entities["sub"]}, _dataset_roots(image, entities["sub"])
    for root in roots if "ses" in entities else ():
        session, own = {"session_id": entities["ses"]}, root / subject / f"{subject}_sessions.tsv"
        yield own, [own.with_suffix(".json"), root / "sessions.json"], session
        yield root / "sessions.tsv", [root / "sessions.json"], participant | session
    for root in roots:
        yield root / "participants.tsv", [root / "participants.json"], participant


def _weight(table: Path, descriptions: list[Path], labels: dict[str, str]) -> float | None:
    weights = set()
    for row in _rows(table, tuple(labels), table.stat().st_mtime_ns, table.stat().st_size):
        if any(_label(row.text(column)) != label.casefold() for column, label in labels.items()):
            continue
        for column in row.cells:
            named = _WEIGHT.fullmatch(column)
            # A last word that is no unit makes it another column, such as `weight_change`.
            if named and in_kilograms(1, named[1] or "") and (number := row.number(column)):
                units = {unit for unit in (named[1], described_unit(descriptions, column)) if unit} or {""}
                found = {in_kilograms(number, unit) for unit in units}
                if None in found or len(found) > 1:
                    raise row.error(f"the unit of '{column}' is unclear", f"Give kg, g or lb in {descriptions[0].name}")
                weights |= set(filter(None, found))
    if weights and max(weights) > min(weights) + 0.01 * abs(min(weights)):
        raise InputError(table, "gives this participant different weights", "Keep one")
    return max(weights, default=None)


@lru_cache(maxsize=16)
def _rows(table: Path, required: tuple[str, ...], *version: int) -> list[TableRow]:
    """A batch reads one table for each of its scans. `version` tells the cache that the file has changed."""
    return read_table(table, required)


def _label(cell: str) -> str:
    return re.sub(r"^(sub|ses)-", "", cell.casefold())


def described_unit(descriptions: list[Path], column: str) -> str:
    """A column's `Units` in the first of these JSON files that states them."""
    for path in filter(Path.is_file, descriptions):
        try:
            columns = {normalise(name): value for name, value in json.loads(path.read_bytes()).items()}
            described = {normalise(name): value for name, value in columns.get(column, {}).items()}
        except (ValueError, AttributeError):
            raise InputError(path, "is not a JSON description of columns", "Correct it") from None
        if unit := described.get("units") or described.get("unit"):
            return str(unit)
    return ""
