"""The node's memory: images in files, and each series' state in SQLite.

    queue.sqlite  audit.jsonl  series/FOLDER/received/HASH.dcm  series/FOLDER/result-REVISION/

A file is on disk before the queue mentions it, so the node can be killed at any point. FOLDER is random and
HASH is a digest: no header text reaches a path.
"""

import fcntl
import os
import shutil
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from petdenoise.errors import InputError, require_known_format
from petdenoise.node.audit import AuditLog, private_opener
from petdenoise.node.entries import Image, Series, State

FORMAT = 1

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS series (
    name TEXT PRIMARY KEY, study TEXT NOT NULL, uid TEXT NOT NULL, declared INTEGER,
    state TEXT DEFAULT 'waiting', reason TEXT DEFAULT '', revision INTEGER DEFAULT 0, images INTEGER DEFAULT 0,
    released INTEGER DEFAULT 0, starts INTEGER DEFAULT 0, changed REAL DEFAULT 0, due REAL DEFAULT 0,
    result TEXT DEFAULT '', delivered TEXT DEFAULT '',
    UNIQUE (study, uid)
);
CREATE INDEX IF NOT EXISTS series_by_state ON series (state, changed);
CREATE TABLE IF NOT EXISTS images (
    series TEXT REFERENCES series ON DELETE CASCADE, name TEXT, digest TEXT, PRIMARY KEY (series, name)
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Spool:
    """A spool folder. Threads may share one object, and processes one folder."""

    def __init__(self, root: Path, *, create: bool = False) -> None:
        self.root, self.audit = root, AuditLog(root / "audit.jsonl")
        queue = root / "queue.sqlite"
        if create:
            self._prepare(queue)
        elif not queue.is_file():
            raise InputError(root, "is not a spool", "Give the folder that the node runs with")
        self._lock = threading.RLock()
        try:
            self._queue = sqlite3.connect(queue, timeout=60, isolation_level=None, check_same_thread=False)
            (found,) = self._queue.execute("PRAGMA user_version").fetchone()
            require_known_format(root, found, FORMAT)
            self._queue.executescript(("" if found else _SCHEMA) + "PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")
        except sqlite3.Error as error:
            remedy = "Run as the node's user. If it is damaged, send the files under series/ to a new spool"
            raise InputError(queue, f"cannot be opened ({error})", remedy) from error

    def _prepare(self, queue: Path) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not queue.exists() and any(entry.name != "lost+found" for entry in self.root.iterdir()):
            raise InputError(self.root, "holds other files", "Give the node a new or empty folder")
        self.root.chmod(0o700)
        queue.touch(mode=0o600)
        for name in ("series", "incoming"):
            (self.root / name).mkdir(mode=0o700, exist_ok=True)
        sync(self.root)

    def close(self) -> None:
        with self._lock:
            self._queue.close()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other nodes out, and clear what a killed one left half written."""
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(self.root, "is in use by another node", "Stop it, or use another spool") from None
            for partial in (self.root / "incoming").iterdir():
                partial.unlink()
            known = {series.name for series in self.series()}
            for folder in (self.root / "series").iterdir():
                if folder.name not in known:
                    shutil.rmtree(folder, ignore_errors=True)
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._queue:
            self._queue.execute("BEGIN IMMEDIATE")
            yield self._queue

    def folder(self, series: Series) -> Path:
        return self.root / "series" / series.name

    def received(self, series: Series) -> Path:
        """The folder of the images that were sent."""
        return self.folder(series) / "received"

    def outgoing(self, series: Series) -> Path:
        """The folder of the denoised images that the archive has yet to confirm."""
        return self.folder(series) / f"result-{series.revision}"

    def _select(self, condition: str, *values: object) -> list[Series]:
        with self._lock:
            rows = self._queue.execute(f"SELECT * FROM series WHERE {condition} ORDER BY changed", values)
            return [Series(*row) for row in rows]

    def series(self, *states: State) -> list[Series]:
        """The series in any of these states, or all, oldest first."""
        return self._select(f"state IN ({','.join('?' * len(states))})" if states else "true", *states)

    def expired(self, before: float) -> list[Series]:
        return self._select("state IN ('done', 'skipped') AND changed <= ?", before)

    @contextmanager
    def incoming(self, content: bytes) -> Iterator[Path]:
        """A file that is safely on disk, and is removed afterwards unless it was stored."""
        path = self.root / "incoming" / uuid.uuid4().hex
        try:
            with open(path, "xb", opener=private_opener) as file:
                file.write(content)
            sync(path)
            yield path
        finally:
            path.unlink(missing_ok=True)

    def held_copy(self, image: Image) -> Path | None:
        """The file of the same instance, if that has come before."""
        files = [self.received(series) / image.name for series in self.series_of(image)]
        return files[0] if files and files[0].exists() else None

    def store(self, image: Image, path: Path) -> Series:
        """Move an incoming file into its series, and queue that unless it has been through with this very file."""
        with self._transaction() as queue:
            (series,) = self.series_of(image) or self._begin_series(image)
            path.replace(self.received(series) / image.name)
            sync(self.received(series))
            held = queue.execute("SELECT digest FROM images WHERE series=? AND name=?", (series.name, image.name))
            (previous,) = held.fetchone() or (None,)
            if previous == image.digest and series.state not in ("waiting", "failed"):
                self.update(series, changed=time.time())
            else:
                queue.execute("REPLACE INTO images VALUES (?, ?, ?)", (series.name, image.name, image.digest))
                declared = max(image.declared or 0, series.declared or 0) or None
                self.reopen(series, images=series.images + (previous is None), declared=declared, released=False)
        return series

    def series_of(self, image: Image) -> list[Series]:
        return self._select("study=? AND uid=?", image.study, image.series)

    def _begin_series(self, image: Image) -> list[Series]:
        folder = self.root / "series" / uuid.uuid4().hex
        for new in (folder, folder / "received"):
            new.mkdir(mode=0o700)
            sync(new.parent)
        row = (folder.name, image.study, image.series)
        self._queue.execute("INSERT INTO series (name, study, uid) VALUES (?, ?, ?)", row)
        return self.series_of(image)

    def update(self, series: Series, **values: object) -> bool:
        """Change a series, unless its revision has moved on since it was read."""
        with self._lock:
            statement = f"UPDATE series SET {', '.join(f'{name}=?' for name in values)} WHERE name=? AND revision=?"
            return self._queue.execute(statement, (*values.values(), series.name, series.revision)).rowcount == 1

    def move(self, series: Series, state: State, reason: str = "", **values: object) -> bool:
        """Record a step. False means that newer images have made it void."""
        return self.update(series, **{"state": state, "reason": reason, "changed": time.time(), "due": 0} | values)

    def reopen(self, series: Series, **values: Any) -> bool:
        """Send a series back to the start."""
        return self.move(series, "waiting", revision=series.revision + 1, starts=0, **values)

    def mark_released(self, name: str) -> None:
        """Note that a sender ended in good order, which a series with no count depends on."""
        with self._transaction():
            for series in self._select("name=? AND NOT released", name):
                (self.update if series.counted else self.reopen)(series, released=True)

    def delete(self, series: Series) -> bool:
        """Forget a series and remove its files, unless it has changed since it was read."""
        with self._lock:
            deleted = self._queue.execute(
                "DELETE FROM series WHERE name=? AND changed=?", (series.name, series.changed)
            ).rowcount
        if deleted:
            shutil.rmtree(self.folder(series))
        return bool(deleted)
