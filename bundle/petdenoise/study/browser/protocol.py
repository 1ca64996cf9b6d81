"""What the readers are asked, and their secrets. It is kept with the answers, so that it holds on every later day."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import msgspec

from petdenoise.errors import InputError
from petdenoise.staging import replacing
from petdenoise.study.layout import ANSWERS_FOLDER, READERS_FOLDER, sheets_issued
from petdenoise.validation import Stored, read_stored

FORMAT = 1
"""Of the protocol, and of each reader's answers."""

Task = Literal["quality", "foci", "amyloid", "confidence"]

ORGANS = (
    *("brain", "head and neck", "lung", "pleura", "breast", "liver", "spleen", "pancreas", "adrenal", "kidney"),
    *("bowel", "peritoneum", "prostate", "uterus or ovary", "lymph node", "bone", "soft tissue", "skin", "other"),
)
LONGEST_PAUSE_DAYS = 3650
LONGEST_ORGAN = 100
_NAME = "protocol.json"


class StudyProtocol(msgspec.Struct, frozen=True):
    """
    Attributes:
        secrets: By reader, the part of their link that nobody else knows.
        pause_days: Between a reader's two rounds, for them to forget the patients.
    """

    secrets: dict[str, str]
    tasks: tuple[Task, ...] = ("foci", "quality")
    organs: tuple[str, ...] = ORGANS
    pause_days: int = 28
    format: int = FORMAT

    @classmethod
    def of(cls, study: Path) -> Self:
        return load_stored(study / ANSWERS_FOLDER / _NAME, cls({}))

    def keep(self, study: Path) -> None:
        store(study / ANSWERS_FOLDER / _NAME, self)


def load_stored(path: Path, empty: Stored) -> Stored:
    """A file of `answers`, or `empty` until there is one."""
    return read_stored(path, type(empty), FORMAT, "Put back a copy of it") if path.exists() else empty


def store(path: Path, value: msgspec.Struct) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)))


def settle_protocol(
    study: Path,
    tasks: Sequence[Task] = (),
    organs: Sequence[str] = (),
    pause_days: int | None = None,
    new_links: Sequence[int] = (),
) -> StudyProtocol:
    """The study's protocol with whatever is given. Nothing is written.

    Args:
        new_links: The numbers of the readers whose links must stop working.
    """
    kept = StudyProtocol.of(study)
    # A reader keeps their link if the typed sheets have been taken away.
    readers = [f"reader_{number + 1}" for number in range(max(sheets_issued(study), len(kept.secrets)))]
    if not readers:
        raise InputError(study / READERS_FOLDER, "holds no reader's sheet", "Put back those that `study create` wrote")
    if not all(1 <= number <= len(readers) for number in new_links):
        raise InputError("--new-link", "names no reader of this study", f"Give a number from 1 to {len(readers)}")
    if not 0 <= (pause_days or 0) <= LONGEST_PAUSE_DAYS:
        raise InputError("--pause-days", f"cannot be {pause_days}", f"Give a number from 0 to {LONGEST_PAUSE_DAYS}")
    names = tuple(dict.fromkeys(filter(None, (name.strip() for typed in organs for name in typed.split(",")))))
    if any(len(name) > LONGEST_ORGAN for name in names):
        raise InputError("--organs", f"has a name of over {LONGEST_ORGAN} characters", "Shorten it")
    valid = {reader: secret for reader, secret in kept.secrets.items() if readers.index(reader) + 1 not in new_links}
    protocol = StudyProtocol(
        {reader: valid.get(reader) or secrets.token_hex(16) for reader in readers},
        tuple(sorted(set(tasks))) or kept.tasks,
        names or kept.organs,
        kept.pause_days if pause_days is None else pause_days,
    )
    if protocol.tasks != kept.tasks and any((study / ANSWERS_FOLDER).glob("*.csv")):
        remedy = f"Leave out --tasks to go on with: {' '.join(kept.tasks)}"
        raise InputError("--tasks", "cannot change, as a reader has finished a series", remedy)
    return protocol
