"""The node's memory: images in files, and each series' state in SQLite.

    queue.sqlite  audit.jsonl  series/FOLDER/received/HASH.dcm  series/FOLDER/result-REVISION/[KIND/]

A file is on disk before the queue mentions it, so the node can be killed at any point. FOLDER is random and
HASH is a digest: no header text reaches a path.
"""

import fcntl
import os
import shutil
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

from petdenoise.errors import InputError, require_known_format
from petdenoise.node.audit import AuditLog, private_opener
from petdenoise.node.corrections import Corrections, Edition, source_key
from petdenoise.node.database import FORMAT, Database, upgrade
from petdenoise.node.entries import TEST_MODEL, Change, Image, ScannerReading, Series, State
from petdenoise.node.outbox import RESULT, Outbox
from petdenoise.node.parcels import ORIGINAL, Parcel, original, results_in
from petdenoise.scans.dicom.file import DicomFile, FileReader

# An image that comes after this much silence begins another transfer of its series.
_NEW_TRANSFER_S = 60.0
_READINGS_KEPT_S = 180 * 86400
_FIRST_WITH_OUTBOX = 4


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
        try:
            self._queue = Database(queue)
            self.outbox, self.corrections = Outbox(self._queue), Corrections(self._queue)
            self.transaction = self._queue.transaction
            found = self._queue.value("PRAGMA user_version")
            require_known_format(root, found, FORMAT)
            for setting in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
                self._queue.rows(f"PRAGMA {setting}")
            if found < FORMAT:
                with self._alone("is in use by an older node", "Restart it"), self.transaction():
                    if upgrade(self._queue, root) < _FIRST_WITH_OUTBOX:
                        self._fill_outbox()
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

    def _fill_outbox(self) -> None:
        """Older nodes removed a result's file once it was confirmed, and forwarded no original."""
        for series in self.series():
            for result in filter(None, dict.fromkeys((series.delivered, series.result))):
                self.corrections.add(
                    series, Edition(result, source_key(series, series.model == TEST_MODEL), plain=result)
                )
            if series.state == "sending":
                left = results_in(self.outgoing(series)) if self.outgoing(series).is_dir() else []
                self.outbox.post(series, RESULT, left)
                self.update(series, **{"due": 0} if left else {"state": "done", "delivered": series.result})
            elif series.state in ("skipped", "failed"):
                self.update(series, forwards=True)
                self.outbox.post(series, ORIGINAL, self.unposted(series))

    def close(self) -> None:
        self._queue.close()

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def try_writing(self) -> None:
        """Write where an image is written, and leave no trace. Raises what a sender's image would."""
        for folder in ("incoming", "series"):
            with tempfile.TemporaryFile(dir=self.root / folder, buffering=0) as file:
                file.write(b"\0")
        self._queue.change(f"PRAGMA user_version = {FORMAT}")
        os.close(private_opener(str(self.audit.path), os.O_WRONLY | os.O_APPEND | os.O_CREAT))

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

    def folder(self, series: Series) -> Path:
        return self.root / "series" / series.name

    def received(self, series: Series) -> Path:
        """The folder of the images that were sent."""
        return self.folder(series) / "received"

    def outgoing(self, series: Series) -> Path:
        """The folder of the denoised images until every destination has them. Further series are in subfolders."""
        return self.folder(series) / f"result-{series.revision}"

    def drop_delivered_result(self, series: Series) -> None:
        if self._select("name=? AND revision=? AND state='done'", series.name, series.revision):
            shutil.rmtree(self.outgoing(series), ignore_errors=True)

    def _select(self, condition: str, *values: object) -> list[Series]:
        is_owed = "EXISTS (SELECT 1 FROM deliveries WHERE deliveries.series = name AND waiting) AS is_owed"
        query = f"SELECT *, {is_owed} FROM series WHERE {condition} ORDER BY changed"
        return [Series(*row) for row in self._queue.rows(query, *values)]

    def named(self, name: str) -> Series | None:
        return next(iter(self._select("name=?", name)), None)

    def is_current(self, series: Series) -> bool:
        """Whether the series has been neither reopened nor deleted since it was read."""
        return bool(self._select("name=? AND revision=?", series.name, series.revision))

    def series(self, *states: State) -> list[Series]:
        """The series in any of these states, or all, oldest first."""
        return self._select(f"state IN ({','.join('?' * len(states))})" if states else "true", *states)

    def expired(self, before: float) -> list[Series]:
        return self._select("state IN ('done', 'skipped') AND changed <= ? AND NOT is_owed", before)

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
            digest = self._queue.value("SELECT digest FROM images WHERE series=? AND name=?", series.name, image.name)
            if digest is not None and (path := self.received(series) / image.name).exists():
                return path, digest
        return None

    def store(
        self, image: Image, path: Path, change: Change, brought: Collection[str], parcel: Parcel | None
    ) -> Series:
        """Take an incoming file into its series, and queue that unless it has been through with the same image.

        A correction outdates the images of earlier transfers, so that no result mixes old and new ones.

        Args:
            brought: The names of the images of this series that the same association has brought so far.
            parcel: For an image that is to be forwarded whatever becomes of its series.
        """
        with self.transaction():
            (series,) = self.series_of(image) or self._begin_series(image)
            key = (series.name, image.name)
            held_in = self._queue.value("SELECT transfer FROM images WHERE series=? AND name=?", *key)
            is_current = held_in is not None and held_in >= series.corrected_in
            corrects = is_current and change in ("headers", "pixels")
            repeats = held_in == series.transfer and (corrects or image.name not in brought)
            transfer = series.transfer
            if repeats or time.time() - series.changed > _NEW_TRANSFER_S:
                transfer += 1
                for name in () if image.name in brought else brought:
                    self._queue.change(
                        "UPDATE images SET transfer=? WHERE series=? AND name=?", transfer, series.name, name
                    )
            if change != "none" or held_in is None:
                path.replace(self.received(series) / image.name)
                sync(self.received(series))
                row = (*key, image.digest, image.sender)
                self._queue.change("REPLACE INTO images (series, name, digest, sender) VALUES (?, ?, ?, ?)", *row)
                if parcel:
                    self.outbox.post(series, ORIGINAL, [parcel])
            self._queue.change("UPDATE images SET transfer=? WHERE series=? AND name=?", transfer, *key)
            if change == "none" and is_current and series.state not in ("waiting", "failed"):
                self.update(series, changed=time.time(), transfer=transfer)
                return series

            self._queue.change("UPDATE images SET released=0 WHERE series=? AND name=?", *key)
            since = transfer if corrects else series.corrected_in
            self.reopen(
                series,
                images=self._queue.value(
                    "SELECT count(*) FROM images WHERE series=? AND transfer>=?", series.name, since
                ),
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
        query = "SELECT name FROM images WHERE series=? AND transfer<?"
        return [self.received(series) / name for name in self._queue.column(query, series.name, series.corrected_in)]

    def drop_outdated(self, series: Series) -> None:
        with self.transaction():
            for path in self.outdated(series) if self.is_current(series) else ():
                path.unlink(missing_ok=True)
                self._queue.change("DELETE FROM images WHERE series=? AND name=?", series.name, path.name)
                self._queue.change("DELETE FROM parcels WHERE series=? AND instance=?", series.name, path.name)

    def unposted(self, series: Series, but: Collection[str] = ()) -> list[Parcel]:
        """The images that have not been put in the outbox as they now are, but for those of some names."""
        rows = self._queue.rows("SELECT name, sender FROM images WHERE series=? AND NOT posted", series.name)
        reader = FileReader()
        return [
            original(reader.read(path) or DicomFile(path), name, sender)
            for name, sender in rows
            if name not in but and (path := self.received(series) / name).exists()
        ]

    def unpost(self, series: Series) -> None:
        """Forget that any of a series' originals were forwarded."""
        with self.transaction():
            self.outbox.forget(self._queue.column("SELECT name FROM images WHERE series=?", series.name))
            self._queue.change("UPDATE images SET posted=0 WHERE series=?", series.name)

    def series_of(self, image: Image) -> list[Series]:
        return self._select("study=? AND uid=?", image.study, image.series)

    def _begin_series(self, image: Image) -> list[Series]:
        folder = self.root / "series" / uuid.uuid4().hex
        for new in (folder, folder / "received"):
            new.mkdir(mode=0o700)
            sync(new.parent)
        row = (folder.name, image.study, image.series)
        self._queue.change("INSERT INTO series (name, study, uid) VALUES (?, ?, ?)", *row)
        return self.series_of(image)

    def update(self, series: Series, **values: object) -> bool:
        """Change a series, unless its revision has moved on since it was read."""
        statement = f"UPDATE series SET {', '.join(f'{name}=?' for name in values)} WHERE name=? AND revision=?"
        return self._queue.change(statement, *values.values(), series.name, series.revision) == 1

    def add_mark(self, series: Series, mark: str) -> None:
        with self.transaction():
            marks = self._queue.value("SELECT marks FROM series WHERE name=?", series.name) or ""
            self.update(series, marks="\n".join(dict.fromkeys((*marks.splitlines(), mark))))

    def move(self, series: Series, state: State, reason: str = "", **values: object) -> bool:
        """Record a step. False means that newer images have made it void."""
        return self.update(series, **{"state": state, "reason": reason, "changed": time.time(), "due": 0} | values)

    def reopen(self, series: Series, **values: Any) -> bool:
        """Send a series back to the start, which ends the delivery of its result."""
        with self.transaction():
            if moved := self.move(series, "waiting", revision=series.revision + 1, starts=0, **values):
                self.outbox.withdraw(series)
        return moved

    def mark_released(self, name: str, images: Collection[str]) -> None:
        """Note that the sender of these images ended in good order, which a series with no count depends on."""
        with self.transaction():
            for image in images:
                self._queue.change("UPDATE images SET released=1 WHERE series=? AND name=?", name, image)
            for series in self._select("name=? AND NOT released", name):
                cut_off = "SELECT 1 FROM images WHERE series=? AND transfer>=? AND NOT released"
                if series.counted:
                    self.update(series, released=True)
                elif not self._queue.value(cut_off, name, series.corrected_in):
                    self.reopen(series, released=True)

    def add_reading(self, reading: ScannerReading) -> None:
        with self.transaction():
            self._queue.change("REPLACE INTO readings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *astuple(reading))
            self._queue.change("DELETE FROM readings WHERE time < ?", reading.time - _READINGS_KEPT_S)

    def readings(self) -> list[ScannerReading]:
        """Oldest first."""
        return [ScannerReading(*row) for row in self._queue.rows("SELECT * FROM readings ORDER BY time")]

    def delete(self, series: Series) -> bool:
        """Forget a series and remove its files, unless it has changed since it was read."""
        if deleted := self._queue.change("DELETE FROM series WHERE name=? AND changed=?", series.name, series.changed):
            # Delivery may be removing a file too. Whatever stays is cleared at the next start.
            shutil.rmtree(self.folder(series), ignore_errors=True)
        return bool(deleted)
