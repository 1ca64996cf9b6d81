"""The spool's SQLite file, which threads share. A new one is made in format 1 and upgraded, as a stored one is."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

FORMAT = 4

_FORMAT_1 = (
    """CREATE TABLE series (
        name TEXT PRIMARY KEY, study TEXT NOT NULL, uid TEXT NOT NULL, declared INTEGER,
        state TEXT DEFAULT 'waiting', reason TEXT DEFAULT '', revision INTEGER DEFAULT 0, images INTEGER DEFAULT 0,
        released INTEGER DEFAULT 0, starts INTEGER DEFAULT 0, changed REAL DEFAULT 0, due REAL DEFAULT 0,
        result TEXT DEFAULT '', delivered TEXT DEFAULT '',
        UNIQUE (study, uid)
    )""",
    "CREATE INDEX series_by_state ON series (state, changed)",
    """CREATE TABLE images (
        series TEXT REFERENCES series ON DELETE CASCADE, name TEXT, digest TEXT, PRIMARY KEY (series, name)
    )""",
)
_FORMAT_2 = (
    "ALTER TABLE series ADD COLUMN transfer INTEGER DEFAULT 0",
    "ALTER TABLE series ADD COLUMN corrected_in INTEGER DEFAULT 0",
    "ALTER TABLE series ADD COLUMN accepted INTEGER DEFAULT 0",
    "ALTER TABLE images ADD COLUMN transfer INTEGER DEFAULT 0",
    "ALTER TABLE images ADD COLUMN released INTEGER DEFAULT 0",
    "CREATE INDEX images_by_transfer ON images (series, transfer, released)",
    # How many images of each result the archive may hold. This outlives the series.
    "CREATE TABLE offered (result TEXT PRIMARY KEY, images INTEGER NOT NULL)",
    "UPDATE images SET released = (SELECT released FROM series WHERE name = images.series)",
    # Format 1 acknowledged a correction and delivered nothing. If that may have happened, a repeat counts as one.
    "UPDATE images SET digest = '' WHERE series IN (SELECT name FROM series WHERE state='done' AND revision > images)",
)
_FORMAT_3 = (
    *(f"ALTER TABLE series ADD COLUMN {name} TEXT DEFAULT ''" for name in ("description", "accession", "sender")),
    "ALTER TABLE series ADD COLUMN rule INTEGER",
    *(f"ALTER TABLE series ADD COLUMN {name} TEXT DEFAULT ''" for name in ("model", "marks")),
    "ALTER TABLE series ADD COLUMN foci INTEGER",
    """CREATE TABLE readings (
        source TEXT PRIMARY KEY, time REAL, scanner TEXT, protocol TEXT, seconds REAL,
        noise REAL, tissue_suv REAL, activity_kept REAL
    )""",
)
_FORMAT_4 = (
    "ALTER TABLE series ADD COLUMN forwards INTEGER DEFAULT 0",
    "ALTER TABLE series ADD COLUMN incomplete INTEGER DEFAULT 0",
    "UPDATE series SET incomplete = state='failed' AND reason LIKE '%accept%'",
    "ALTER TABLE images ADD COLUMN sender TEXT DEFAULT ''",
    "ALTER TABLE images ADD COLUMN posted INTEGER DEFAULT 0",
    "UPDATE images SET sender = (SELECT sender FROM series WHERE name = images.series)",
    "ALTER TABLE offered RENAME TO offered_to_one",
    "CREATE TABLE offered (result TEXT, destination TEXT, images INTEGER NOT NULL, PRIMARY KEY (result, destination))",
    "INSERT INTO offered SELECT result, '', images FROM offered_to_one",
    "INSERT OR IGNORE INTO offered SELECT delivered, '', images FROM series WHERE delivered != ''",
    "DROP TABLE offered_to_one",
    "CREATE TABLE destinations (name TEXT PRIMARY KEY)",
    """CREATE TABLE parcels (
        series TEXT REFERENCES series ON DELETE CASCADE, kind TEXT, file TEXT, part TEXT, sop_class TEXT, syntax TEXT,
        instance TEXT, version TEXT, sender TEXT, PRIMARY KEY (series, file)
    )""",
    """CREATE TABLE deliveries (
        series TEXT REFERENCES series ON DELETE CASCADE, kind TEXT, destination TEXT, waiting INTEGER DEFAULT 0,
        sent INTEGER DEFAULT 0, reason TEXT DEFAULT '', since REAL DEFAULT 0, due REAL DEFAULT 0,
        PRIMARY KEY (series, kind, destination)
    )""",
    # One version for each sender: two archives that each change what they route cannot keep an image going round.
    """CREATE TABLE confirmed (
        destination TEXT, instance TEXT, sender TEXT, version TEXT, time REAL,
        PRIMARY KEY (instance, destination, sender)
    )""",
    "CREATE INDEX confirmed_by_time ON confirmed (time)",
    """CREATE TABLE editions (
        result TEXT PRIMARY KEY, source TEXT, twin TEXT, plain TEXT, number INTEGER, replaces TEXT, changed TEXT,
        facts TEXT, series_number INTEGER
    )""",
    *(f"CREATE INDEX editions_by_{name} ON editions ({name})" for name in ("source", "twin")),
    """CREATE TABLE alerts (
        result TEXT PRIMARY KEY, series TEXT, description TEXT, accession TEXT, time REAL, text TEXT
    )""",
)


class Database:
    """A statement outside a transaction is one by itself. What is committed is on disk."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One that is begun inside another is part of it."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def change(self, statement: str, *values: object) -> int:
        """Returns how many rows it changed."""
        with self._lock:
            return self._connection.execute(statement, values).rowcount

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(query, values).fetchall()

    def column(self, query: str, *values: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *values)]

    def value(self, query: str, *values: object) -> Any:
        """The first value that a query finds, or None."""
        return next(iter(self.column(query, *values)), None)


def upgrade(queue: Database, root: Path) -> int:
    """Bring a spool's tables to the present format, in the caller's transaction. Returns the format that it had."""
    found: int = queue.value("PRAGMA user_version")
    for statement in chain(*(_FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4)[found:]):
        queue.change(statement)
    if found == 1:
        for name, revision, result in queue.rows("SELECT name, revision, result FROM series WHERE state='sending'"):
            unconfirmed = [int(file.stem) for file in root.glob(f"series/{name}/result-{revision}/*.dcm")]
            queue.change("REPLACE INTO offered VALUES (?, '', ?)", result, min(unconfirmed, default=0))
    queue.change(f"PRAGMA user_version = {FORMAT}")
    return found
