"""Where things lie in a study's folder."""

import re
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.study.key import Entry

KEY_NAME, READERS_FOLDER, ANSWERS_FOLDER = "key.csv", "readers", "answers"
ROUNDS = (1, 2)
SIDES_IN_DOUBT = "left-and-right-are-in-doubt.txt"
_CODE = re.compile(r"[A-Z]+\d-(\d+)")


def round_folder(study: Path, number: int) -> Path:
    return study / READERS_FOLDER / f"round-{number}"


def series_folder(study: Path, entry: Entry) -> Path:
    return round_folder(study, entry.round) / entry.series


def sheets_issued(study: Path) -> int:
    """For how many readers the study's folder holds sheets."""
    return len(list(round_folder(study, 1).glob("reader-*-round-1.csv")))


def series_by_round(study: Path) -> list[list[Path]]:
    """Each round's folders, in reading order. A folder's name is its series' code."""
    rounds = []
    for number in ROUNDS:
        folders = filter(Path.is_dir, round_folder(study, number).glob("*"))
        places = {folder: int(code[1]) for folder in folders if (code := _CODE.fullmatch(folder.name))}
        rounds.append(sorted(places, key=places.__getitem__))
    if not all(rounds):
        cause = f"has no folder {READERS_FOLDER} with the series of both rounds"
        raise InputError(study, cause, "Give the folder that `study create` wrote")
    return rounds
