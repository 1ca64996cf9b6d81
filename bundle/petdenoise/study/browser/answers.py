"""One reader's way through a study: which series is next, what they have answered, and the sheet that says so."""

import threading
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from petdenoise.evidence.observer import Certainty
from petdenoise.scans.geometry.orientation import Position, position_cells
from petdenoise.staging import replacing
from petdenoise.study.browser.protocol import FORMAT, LONGEST_ORGAN, StudyProtocol, load_stored, store
from petdenoise.study.layout import ANSWERS_FOLDER
from petdenoise.study.marks import body_in, is_near
from petdenoise.study.readings import MATCH_MM
from petdenoise.study.sheets import COLUMNS, SECONDS
from petdenoise.tables import write_table

MOST_FOCI, LONGEST_NOTE = 1000, 2000

cached_body = lru_cache(maxsize=8)(body_in)


class FocusAnswer(Struct):
    position: Position
    organ: Annotated[str, Meta(max_length=LONGEST_ORGAN)] = ""
    certainty: Certainty | None = None


class SeriesAnswer(Struct):
    """
    Attributes:
        no_focus: The reader said that there is none. An empty `foci` does not say so.
        seconds: For how long the images were on the screen, and the reader was active.
    """

    quality: Annotated[int, Meta(ge=1, le=5)] | None = None
    amyloid: Literal["positive", "negative"] | None = None
    confidence: Annotated[float, Meta(ge=0, le=100)] | None = None
    foci: Annotated[list[FocusAnswer], Meta(max_length=MOST_FOCI)] = []
    no_focus: bool = False
    notes: Annotated[str, Meta(max_length=LONGEST_NOTE)] = ""
    seconds: Annotated[float, Meta(ge=0)] = 0.0

    def is_given(self, task: str) -> bool:
        if task == "foci":
            return self.no_focus != bool(self.foci) and all(focus.organ and focus.certainty for focus in self.foci)
        return getattr(self, task) is not None


class AnswerUpdate(Struct):
    """What the page sends: the whole answer, so that sending it twice does no harm."""

    visit: int
    series: str
    answer: SeriesAnswer
    finish: bool = False


class ReaderProgress(Struct):
    """What the page is told.

    Attributes:
        series: The code of the one to read. None between the rounds, and at the end.
        finished: How many of the round's `count` series.
        opens: The day of the next round, if that is still to come.
        refused: The marks that were not kept, as they lie outside the patient.
    """

    visit: int
    round: int
    finished: int
    count: int
    series: str | None = None
    answer: SeriesAnswer | None = None
    opens: date | None = None
    refused: list[Position] = []


class _Record(Struct):
    """
    Attributes:
        visit: How often the page was opened. Only the latest page may save, so an old one cannot undo its answers.
        finished: By code, the day.
    """

    visit: int = 0
    answers: dict[str, SeriesAnswer] = {}
    finished: dict[str, date] = {}
    format: int = FORMAT


class OutOfTurnError(Exception):
    """The page is not the latest, or its series is not the one to read."""


class Reader:
    def __init__(self, name: str, study: Path, rounds: Sequence[Sequence[Path]], protocol: StudyProtocol) -> None:
        self.name, self._rounds, self._protocol = name, rounds, protocol
        self._path, self._lock = study / ANSWERS_FOLDER / f"{name}.json", threading.Lock()

    def resume(self) -> str:
        """Bring the sheet up to the answers, as a server may stop between the two. Returns the progress in words."""
        record = self._load()
        self._write_sheet(record)
        progress = self._progress(record)
        if progress.opens:
            return f"round {progress.round} opens on {progress.opens}"
        return f"{progress.finished} of {progress.count} read in round {progress.round}" if progress.series else "done"

    def open(self) -> ReaderProgress:
        with self._lock:
            record = self._load()
            record.visit += 1
            store(self._path, record)
            return self._progress(record)

    def from_series(self, code: str) -> list[Path]:
        """The folders of this series and of those after it in its round, if it is the one to read."""
        with self._lock:
            progress = self._progress(record := self._load())
        if code != progress.series:
            raise OutOfTurnError
        return [folder for folder in self._rounds[progress.round - 1] if folder.name not in record.finished]

    def change(self, change: AnswerUpdate) -> ReaderProgress:
        """Keep an answer. It is finished only if that is asked for and nothing is missing."""
        with self._lock:
            record, answer, refused = self._load(), change.answer, []
            progress = self._progress(record)
            is_repeat = change.finish and change.series in record.finished
            if change.visit != record.visit or not (is_repeat or change.series == progress.series):
                raise OutOfTurnError
            if not is_repeat:
                folder = next(each for each in self._rounds[progress.round - 1] if each.name == change.series)
                refused = [
                    each.position for each in answer.foci if not is_near(cached_body(folder), each.position, MATCH_MM)
                ]
                answer.foci = [focus for focus in answer.foci if focus.position not in refused]
                record.answers[change.series] = answer
                if change.finish and not refused and all(map(answer.is_given, self._protocol.tasks)):
                    record.finished[change.series] = date.today()
                store(self._path, record)
            if change.finish:
                self._write_sheet(record)
            return msgspec.structs.replace(self._progress(record), refused=refused)

    def _load(self) -> _Record:
        return load_stored(self._path, _Record())

    def _progress(self, record: _Record) -> ReaderProgress:
        for number, folders in enumerate(self._rounds, start=1):
            unread = [folder.name for folder in folders if folder.name not in record.finished]
            progress = ReaderProgress(record.visit, number, len(folders) - len(unread), len(folders))
            if not unread:
                continue
            if number > 1 and not any(folder.name in record.answers for folder in folders):
                opens = max(record.finished.values()) + timedelta(self._protocol.pause_days)
                if opens > date.today():
                    return msgspec.structs.replace(progress, opens=opens)
            return msgspec.structs.replace(
                progress, series=unread[0], answer=record.answers.get(unread[0], SeriesAnswer())
            )
        return progress

    def _write_sheet(self, record: _Record) -> None:
        """A series that is not finished is left out, and so counts as unread."""
        rows = [
            {"reader": self.name, "series": code} | row
            for code, day in record.finished.items()
            for row in _rows(record.answers[code], day)
        ]
        if rows:
            with replacing(self._path.with_suffix(".csv")) as draft:
                write_table(draft, rows, (*COLUMNS, SECONDS, "date"))


def _rows(answer: SeriesAnswer, day: date) -> Iterator[dict[str, object]]:
    foci = [position_cells(each.position) | {"organ": each.organ, "certainty": each.certainty} for each in answer.foci]
    scores = {name: getattr(answer, name) for name in ("quality", "amyloid", "confidence", "notes")}
    first, *others = foci or [{"certainty": "none" if answer.no_focus else None}]
    yield first | scores | {SECONDS: round(answer.seconds, 1), "date": day.isoformat()}
    yield from others
