"""The results that an archive may hold of each source, and the alerts about those that are outdated.

Both outlive the series, as a weight is often corrected days later. They hold hashes and UIDs.
"""

import json
import time
from dataclasses import replace
from typing import NamedTuple

from petdenoise.node.database import Database
from petdenoise.node.entries import Series, short_hash
from petdenoise.scans import DicomSource, Mark, Scan
from petdenoise.scans.dicom.derived import derived_number
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.dicom.identity import meaning
from petdenoise.scans.dicom.writer import derived_uid

_FACTS = {
    "patient": ("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    "weight": ("PatientWeight",),
    "height": ("PatientSize",),
    "injection": ("RadiopharmaceuticalInformationSequence",),
    "time": ("SeriesDate", "SeriesTime"),
}


class Edition(NamedTuple):
    """One result of a source.

    Attributes:
        result: Its UID.
        source: A hash of the source's UIDs. A test's results are kept apart from real ones.
        twin: A hash of what stays when a console corrects a series and gives it a new UID.
        plain: The UID that it would have if it replaced nothing.
        number: How many came before it.
        replaces, changed: The UID of the one before it, and what was corrected since.
        facts: As JSON, a hash of each thing that may have been corrected.
        series_number: By which a viewer lists it; None for a result of a release that did not note it.
    """

    result: str
    source: str
    twin: str = ""
    plain: str = ""
    number: int = 0
    replaces: str = ""
    changed: str = ""
    facts: str = "{}"
    series_number: int | None = None

    @property
    def name(self) -> str:
        return "an earlier result" if self.series_number is None else f"series {self.series_number}"

    def changed_in(self, facts: dict[str, str]) -> list[str]:
        return [name for name, known in json.loads(self.facts).items() if facts.get(name, known) != known]


class Alert(NamedTuple):
    """`result` is the UID of the outdated series, and `series` that of the source which says so."""

    result: str
    series: str
    description: str
    accession: str
    time: float
    text: str


def source_key(series: Series, is_test: bool) -> str:
    return short_hash(series.study, f"{series.uid} {is_test}")


class Corrections:
    def __init__(self, database: Database) -> None:
        self._database = database

    def edition_of(self, series: Series, result: Scan, values: bytes, is_test: bool) -> tuple[Edition, Edition | None]:
        """What a new result is, and the one that it outdates, if any.

        Args:
            values: The checksums of the source's voxels.
        """
        source = result.source
        assert isinstance(source, DicomSource)
        header, key, plain = source.header, source_key(series, is_test), derived_uid(result, source)
        facts = _facts(series, header) | {"images": short_hash(series.study, values)}
        twin = short_hash(
            series.study, values, header.raw("SeriesNumber"), header.raw("SeriesDescription"), bytes(is_test)
        )
        edition = Edition(plain, key, twin, plain, facts=json.dumps(facts), series_number=derived_number(header, 0))
        if (earlier := self._latest("source", key)) and earlier.plain == plain:
            return earlier, None
        if not earlier and not ((earlier := self._latest("twin", twin)) and earlier.changed_in(facts)):
            return edition, None
        changed = ", ".join(earlier.changed_in(facts)) or "another attribute, the model, a setting or a mark"
        number = earlier.number + 1
        edition = edition._replace(
            number=number, replaces=earlier.result, changed=changed, series_number=derived_number(header, number)
        )
        return edition._replace(result=derived_uid(as_edition(result, edition), source)), earlier

    def add(self, series: Series, edition: Edition) -> None:
        """It is the series' result now. If a correction was undone, it is no longer outdated."""
        self._database.change("REPLACE INTO editions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *edition)
        self._database.change("DELETE FROM alerts WHERE result=? AND series=?", edition.result, series.uid)

    def _latest(self, column: str, value: str) -> Edition | None:
        """Among those of which any image may have reached a destination."""
        offered = "SELECT 1 FROM offered WHERE offered.result = editions.result AND images > 0"
        query = f"SELECT * FROM editions WHERE {column}=? AND EXISTS ({offered}) ORDER BY rowid DESC"
        return next((Edition(*row) for row in self._database.rows(query, value)), None)

    def alert_replaced(self, series: Series, earlier: Edition, edition: Edition) -> Alert:
        text = f"The archive still holds {earlier.name}, which {edition.name} ({Mark.CORRECTED}) replaces"
        return self._alert(series, earlier, f"{text}. Changed: {edition.changed}.")

    def alert_outdated(self, series: Series, header: Header) -> list[Alert]:
        """For a series that gets no result now, though it had one, real or from a test, before it was corrected."""
        text = "The archive still holds {}. Its source was corrected, and has no new result."
        return [
            self._alert(series, earlier, text.format(earlier.name))
            for earlier in (self._latest("source", source_key(series, is_test)) for is_test in (False, True))
            if earlier and (series.corrected_in or earlier.changed_in(_facts(series, header)))
        ]

    def _alert(self, series: Series, earlier: Edition, text: str) -> Alert:
        alert = Alert(earlier.result, series.uid, series.description, series.accession, time.time(), text)
        self._database.change("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?)", *alert)
        return alert

    def alerts(self) -> list[Alert]:
        return [Alert(*row) for row in self._database.rows("SELECT * FROM alerts ORDER BY time")]

    def clear(self, uid: str) -> int:
        """Take down the alerts about a source or a result. Returns how many there were."""
        return self._database.change("DELETE FROM alerts WHERE ? IN (series, result)", uid)


def as_edition(result: Scan, edition: Edition) -> Scan:
    """A correction says so, and has a series number of its own."""
    assert result.derivation
    if not edition.number:
        return result
    # It comes first among the marks, as a description has no room for all of them with their counts.
    name, *marks = result.derivation.label.split()
    label = " ".join((name, Mark.CORRECTED, *[str(edition.number)] * (edition.number > 1), *marks))
    reason = f"a correction that replaces the series {edition.replaces}. Changed: {edition.changed}"
    marked = result.derivation.marked(Mark.CORRECTED, reason)
    return replace(result, derivation=replace(marked, label=label, edition=edition.number))


def _facts(series: Series, header: Header) -> dict[str, str]:
    return {
        name: short_hash(series.study, meaning(header.only([*map(header.tag, keys)]))) for name, keys in _FACTS.items()
    }
