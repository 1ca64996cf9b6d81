"""The tables of the spool's queue. A new queue is made in format 1 and upgraded, as a stored one is."""

import sqlite3
from itertools import chain
from pathlib import Path

FORMAT = 3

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


def upgrade(queue: sqlite3.Connection, root: Path) -> None:
    """Bring the queue of the spool at `root` to the present format, in the caller's transaction."""
    (found,) = queue.execute("PRAGMA user_version").fetchone()
    for statement in chain(*(_FORMAT_1, _FORMAT_2, _FORMAT_3)[found:]):
        queue.execute(statement)
    if found == 1:
        sending = queue.execute("SELECT name, revision, result FROM series WHERE state='sending'").fetchall()
        for name, revision, result in sending:
            unconfirmed = [int(file.stem) for file in root.glob(f"series/{name}/result-{revision}/*.dcm")]
            queue.execute("REPLACE INTO offered VALUES (?, ?)", (result, min(unconfirmed, default=0)))
    queue.execute(f"PRAGMA user_version = {FORMAT}")
