"""The node's memory: images in files, and each series' state in SQLite.

    queue.sqlite  audit.jsonl  series/FOLDER/received/HASH.dcm  series/FOLDER/result-REVISION/[KIND/]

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
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

from petdenoise.errors import InputError, require_known_format
from petdenoise.node.audit import AuditLog, private_opener
from petdenoise.node.entries import Change, Image, Reading, Series, State
from petdenoise.node.schema import FORMAT, upgrade

# An image that comes after this much silence begins another transfer of its series.
_NEW_TRANSFER_S = 60.0
_READINGS_KEPT_S = 180 * 86400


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
            self._queue.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")
            if found < FORMAT:
                with self._alone("is in use by an older node", "Restart it"), self._transaction() as transaction:
                    upgrade(transaction, root)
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
    def _alone(self, cause: str, remedy: str) -> Iterator[None]:
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(self.root, cause, remedy) from None
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other nodes out, and clear what a killed one left half written."""
        with self._alone("is in use by another node", "Stop it, or use another spool"):
            for partial in (self.root / "incoming").iterdir():
                partial.unlink()
            known = {series.name for series in self.series()}
            for folder in (self.root / "series").iterdir():
                if folder.name not in known:
                    shutil.rmtree(folder, ignore_errors=True)
            yield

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
        """The folder of the denoised images that the archive has yet to confirm. Further series are in subfolders."""
        return self.folder(series) / f"result-{series.revision}"

    def _select(self, condition: str, *values: object) -> list[Series]:
        with self._lock:
            rows = self._queue.execute(f"SELECT * FROM series WHERE {condition} ORDER BY changed", values)
            return [Series(*row) for row in rows]

    def _value(self, query: str, *values: object) -> Any:
        """The first value that a query finds, or None."""
        with self._lock:
            return (self._queue.execute(query, values).fetchone() or [None])[0]

    def is_current(self, series: Series) -> bool:
        """Whether the series has been neither reopened nor deleted since it was read."""
        return bool(self._select("name=? AND revision=?", series.name, series.revision))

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

    def held_copy(self, image: Image) -> tuple[Path, str] | None:
        """The file of the same instance and its digest, if that has come before."""
        for series in self.series_of(image):
            digest = self._value("SELECT digest FROM images WHERE series=? AND name=?", series.name, image.name)
            if digest is not None and (path := self.received(series) / image.name).exists():
                return path, digest
        return None

    def store(self, image: Image, path: Path, change: Change, brought: Collection[str]) -> Series:
        """Take an incoming file into its series, and queue that unless it has been through with the same image.

        A correction outdates the images of earlier transfers, so that no result mixes old and new ones.

        Args:
            brought: The names of the images of this series that the same association has brought so far.
        """
        with self._transaction() as queue:
            (series,) = self.series_of(image) or self._begin_series(image)
            key = (series.name, image.name)
            held_in = self._value("SELECT transfer FROM images WHERE series=? AND name=?", *key)
            is_current = held_in is not None and held_in >= series.corrected_in
            corrects = is_current and change in ("headers", "pixels")
            repeats = held_in == series.transfer and (corrects or image.name not in brought)
            transfer = series.transfer
            if repeats or time.time() - series.changed > _NEW_TRANSFER_S:
                transfer += 1
                begun_with = [(transfer, series.name, name) for name in brought if image.name not in brought]
                queue.executemany("UPDATE images SET transfer=? WHERE series=? AND name=?", begun_with)
            if change != "none" or held_in is None:
                path.replace(self.received(series) / image.name)
                sync(self.received(series))
                queue.execute("REPLACE INTO images (series, name, digest) VALUES (?, ?, ?)", (*key, image.digest))
            queue.execute("UPDATE images SET transfer=? WHERE series=? AND name=?", (transfer, *key))
            if change == "none" and is_current and series.state not in ("waiting", "failed"):
                self.update(series, changed=time.time(), transfer=transfer)
                return series

            queue.execute("UPDATE images SET released=0 WHERE series=? AND name=?", key)
            since = transfer if corrects else series.corrected_in
            self.reopen(
                series,
                images=self._value("SELECT count(*) FROM images WHERE series=? AND transfer>=?", series.name, since),
                declared=image.declared if corrects else max(image.declared or 0, series.declared or 0) or None,
                released=False,
                accepted=False,
                transfer=transfer,
                corrected_in=since,
                description=image.description,
                accession=image.accession,
                sender=image.sender,
            )
        return series

    def outdated(self, series: Series) -> list[Path]:
        """The images that have not come again since others were corrected."""
        with self._lock:
            query = "SELECT name FROM images WHERE series=? AND transfer<?"
            names = self._queue.execute(query, (series.name, series.corrected_in)).fetchall()
        return [self.received(series) / name for (name,) in names]

    def drop_outdated(self, series: Series) -> None:
        with self._transaction() as queue:
            for path in self.outdated(series) if self.is_current(series) else ():
                path.unlink(missing_ok=True)
                queue.execute("DELETE FROM images WHERE series=? AND name=?", (series.name, path.name))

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

    def mark_released(self, name: str, images: Collection[str]) -> None:
        """Note that the sender of these images ended in good order, which a series with no count depends on."""
        with self._transaction() as queue:
            queue.executemany("UPDATE images SET released=1 WHERE series=? AND name=?", [(name, one) for one in images])
            for series in self._select("name=? AND NOT released", name):
                cut_off = "SELECT 1 FROM images WHERE series=? AND transfer>=? AND NOT released"
                if series.counted:
                    self.update(series, released=True)
                elif not self._value(cut_off, name, series.corrected_in):
                    self.reopen(series, released=True)

    def offered(self, result: str) -> int:
        """How many of a result's images, from the first, have gone to the archive and not been refused."""
        return int(self._value("SELECT images FROM offered WHERE result=?", result) or 0)

    def set_offered(self, result: str, images: int) -> None:
        with self._lock:
            self._queue.execute("REPLACE INTO offered VALUES (?, ?)", (result, images))

    def add_reading(self, reading: Reading) -> None:
        with self._transaction() as queue:
            queue.execute("REPLACE INTO readings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", astuple(reading))
            queue.execute("DELETE FROM readings WHERE time < ?", (reading.time - _READINGS_KEPT_S,))

    def readings(self) -> list[Reading]:
        """Oldest first."""
        with self._lock:
            return [Reading(*row) for row in self._queue.execute("SELECT * FROM readings ORDER BY time")]

    def delete(self, series: Series) -> bool:
        """Forget a series and remove its files, unless it has changed since it was read."""
        with self._lock:
            deleted = self._queue.execute(
                "DELETE FROM series WHERE name=? AND changed=?", (series.name, series.changed)
            ).rowcount
        if deleted:
            # Delivery may be removing a file too. Whatever stays is cleared at the next start.
            shutil.rmtree(self.folder(series), ignore_errors=True)
        return bool(deleted)
