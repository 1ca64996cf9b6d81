"""What each destination is owed, and what it has confirmed.

A confirmation outlives its series. So an image that an archive routes back to the node is not sent round again.
"""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from petdenoise.node.database import Database
from petdenoise.node.entries import Series
from petdenoise.node.parcels import ORIGINAL, Parcel

RESULT = "result"
# Originals wait this long for more of their series, so that they go in one association.
GATHER_S = 1.0

_CONFIRMED = """SELECT 1 FROM confirmed WHERE destination = ? AND confirmed.instance = parcels.instance
    AND (confirmed.version IN ('', parcels.version) OR parcels.version = '')"""
_ONE = "series=? AND kind=? AND destination=?"


class Delivery(NamedTuple):
    """The result or the originals of one series, for one destination.

    Attributes:
        series: Its name in the spool.
        kind: `result` or `original`.
        sent: How many files the destination has taken from the node.
        reason: Why the last attempt failed, if it did.
        since, due: When the wait began, and the earliest time for the next attempt.
    """

    series: str
    kind: str
    destination: str
    waiting: bool
    sent: int
    reason: str
    since: float
    due: float


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    @property
    def destinations(self) -> list[str]:
        """Those that the node last started with."""
        return self._database.column("SELECT name FROM destinations ORDER BY rowid")

    def set_destinations(self, names: Sequence[str]) -> None:
        """What is still owed is now owed to these. So a destination can move, or be given up."""
        change = self._database.change
        with self._database.transaction():
            change("DELETE FROM destinations")
            for name in names:
                change("INSERT INTO destinations VALUES (?)", name)
            change("DELETE FROM deliveries WHERE waiting AND destination NOT IN (SELECT name FROM destinations)")
            for series, kind in self._database.rows("SELECT DISTINCT series, kind FROM parcels"):
                self._queue(series, kind)

    def post(self, series: Series, kind: str, parcels: Sequence[Parcel]) -> None:
        with self._database.transaction():
            if kind == RESULT:
                self._database.change("DELETE FROM deliveries WHERE series=? AND kind=?", series.name, kind)
            last = self._database.value("SELECT max(rowid) FROM parcels") or 0
            for parcel in parcels:
                self._database.change(
                    f"REPLACE INTO parcels VALUES (?, ?{', ?' * len(parcel)})", series.name, kind, *parcel
                )
                if kind == ORIGINAL:
                    self._database.change(
                        "UPDATE images SET posted=1 WHERE series=? AND name=?", series.name, parcel.instance
                    )
            # A spool that is being upgraded has no destinations yet.
            if parcels and self.destinations:
                self._queue(series.name, kind, from_row=last)

    def _queue(self, series: str, kind: str, from_row: int = 0) -> None:
        now = time.time()
        owed = f"SELECT 1 FROM parcels WHERE rowid>=? AND +series=? AND kind=? AND NOT EXISTS ({_CONFIRMED}) LIMIT 1"
        for destination in self.destinations:
            key = series, kind, destination
            self._database.change("INSERT OR IGNORE INTO deliveries (series, kind, destination) VALUES (?, ?, ?)", *key)
            if self._database.value(owed, from_row, *key):
                self._database.change(
                    f"UPDATE deliveries SET since=iif(waiting, since, ?), due=max(due, ?), waiting=1 WHERE {_ONE}",
                    *(now, now + GATHER_S * (kind == ORIGINAL), *key),
                )
        self._settle(series, kind)

    def withdraw(self, series: Series) -> None:
        """End the delivery of a series' result."""
        self._database.change("DELETE FROM parcels WHERE series=? AND kind=?", series.name, RESULT)
        self._database.change("DELETE FROM deliveries WHERE series=? AND kind=? AND waiting", series.name, RESULT)

    def deliveries(self, condition: str = "true", *values: object) -> list[Delivery]:
        query = f"SELECT * FROM deliveries WHERE {condition} ORDER BY due, kind DESC, rowid"
        return [Delivery(*row) for row in self._database.rows(query, *values)]

    def next_for(self, destination: str) -> Delivery | None:
        return next(iter(self.deliveries("waiting AND destination=? AND due<=?", destination, time.time())), None)

    def owed(self, delivery: Delivery, file: str | None = None) -> list[Parcel]:
        """What the destination has yet to confirm, in the order of sending; or that one file, if it still is owed."""
        one = ("AND file=?", file) if file else ("",)
        query = f"SELECT * FROM parcels WHERE series=? AND kind=? AND NOT EXISTS ({_CONFIRMED}) {one[0]} ORDER BY rowid"
        return [Parcel(*row[2:]) for row in self._database.rows(query, *delivery[:3], *one[1:])]

    def confirm(self, delivery: Delivery, parcels: Sequence[Parcel], sent: bool) -> None:
        """Note that these need not go to the destination again. `sent` is whether it took them from the node."""
        with self._database.transaction():
            for parcel in parcels:
                row = delivery.destination, parcel.instance, parcel.sender, parcel.version, time.time()
                self._database.change("REPLACE INTO confirmed VALUES (?, ?, ?, ?, ?)", *row)
            self._database.change(f"UPDATE deliveries SET sent=sent+? WHERE {_ONE}", sent * len(parcels), *delivery[:3])

    def has_confirmed(self, delivery: Delivery, parcel: Parcel) -> bool:
        """In any version."""
        query = "SELECT 1 FROM confirmed WHERE destination=? AND instance=?"
        return bool(self._database.value(query, delivery.destination, parcel.instance))

    def forget(self, instances: Iterable[str]) -> None:
        """Let these be sent again."""
        with self._database.transaction():
            for instance in instances:
                self._database.change("DELETE FROM confirmed WHERE instance=?", instance)

    def forget_before(self, before: float) -> None:
        self._database.change(
            "DELETE FROM confirmed WHERE time<? AND instance NOT IN (SELECT instance FROM parcels)", before
        )

    def postpone(self, delivery: Delivery, reason: str, due: float) -> None:
        with self._database.transaction():
            self._database.change(
                f"UPDATE deliveries SET reason=?, due=? WHERE waiting AND {_ONE}", reason, due, *delivery[:3]
            )
            self._settle(delivery.series, delivery.kind)

    def hurry(self, series: Series) -> None:
        self._database.change("UPDATE deliveries SET due=0 WHERE series=?", series.name)

    def complete(self, delivery: Delivery) -> None:
        """End a delivery, unless more has been posted for it."""
        with self._database.transaction():
            if not self.owed(delivery):
                self._database.change(f"UPDATE deliveries SET waiting=0, reason='', due=0 WHERE {_ONE}", *delivery[:3])
                self._settle(delivery.series, delivery.kind)

    def _settle(self, series: str, kind: str) -> None:
        """A series is `sending` until no destination waits for its result."""
        waiting, change = self.deliveries("series=? AND kind=? AND waiting", series, kind), self._database.change
        if not waiting:
            change("DELETE FROM parcels WHERE series=? AND kind=?", series, kind)
        if kind == RESULT:
            reasons = "; ".join(f"{each.destination}: {each.reason}" for each in waiting if each.reason)
            change("UPDATE series SET reason=? WHERE name=? AND state='sending'", reasons, series)
            if not waiting:
                done = "state='done', delivered=result, changed=?, due=0"
                change(f"UPDATE series SET {done} WHERE name=? AND state='sending'", time.time(), series)

    def offered(self, result: str, destination: str) -> int:
        """How many of a result's images, from the first, have gone to a destination and not been refused.

        Up to format 3, a spool had one destination and did not name it.
        """
        query = "SELECT max(images) FROM offered WHERE result=? AND destination IN (?, '')"
        return int(self._database.value(query, result, destination) or 0)

    def set_offered(self, result: str, destination: str, images: int) -> None:
        self._database.change("REPLACE INTO offered VALUES (?, ?, ?)", result, destination, images)
