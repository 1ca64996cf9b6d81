"""Zip archives. They are unpacked into a private temporary folder, which lasts as long as a scan in it is in use."""

import os
import shutil
import struct
import subprocess
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from stream_inflate import stream_inflate64

from petdenoise.errors import InputError
from petdenoise.scans.limits import (
    COPY_AGAIN,
    MAX_ARCHIVE_BYTES,
    MAX_ARCHIVE_FILES,
    MAX_ARCHIVE_RATIO,
    SMALL_ARCHIVE_BYTES,
)

_UNPACK = "Unpack it, and give its folder"
_ENCRYPTED, _DEFLATE64 = 1, 9
# An entry's own header, down to the lengths of the two fields that end it.
_ENTRY_HEADER = struct.Struct("<26xHH")
_CHUNK_BYTES = 2**20
# stream-inflate raises the last two for a table of codes that is damaged.
_DAMAGED = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    ValueError,
    NotImplementedError,
    IndexError,
    TypeError,
)
# Waits for its input to close, as it does however the process that started it ends.
_REMOVE_AFTERWARDS = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class _Workshop:
    """One folder for all the archives in use. A small process removes it even if this one is killed."""

    current: "weakref.ref[_Workshop] | None" = None

    def __init__(self) -> None:
        self.folder, self.owner = Path(tempfile.mkdtemp(prefix="petdenoise-")), os.getpid()
        command = [sys.executable, "-I", "-S", "-c", _REMOVE_AFTERWARDS, str(self.folder)]
        quiet = subprocess.DEVNULL
        guard = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
        weakref.finalize(self, _remove, self.folder, self.owner, guard)

    @classmethod
    def shared(cls) -> "_Workshop":
        workshop = cls.current() if cls.current else None
        if workshop is None or workshop.owner != os.getpid():
            workshop = cls()
            cls.current = weakref.ref(workshop)
        return workshop


class Unpacked:
    """An archive's content, in `folder`, which has the archive's name."""

    def __init__(self, archive: Path) -> None:
        self.archive, self._workshop = archive, _Workshop.shared()
        self.folder = Path(tempfile.mkdtemp(dir=self._workshop.folder), archive.name)
        self.folder.mkdir()
        remove = weakref.finalize(self, _remove, self.folder.parent, os.getpid())
        try:
            _extract(archive, self.folder)
        except BaseException:
            remove()
            raise

    def keep_for(self, users: Iterable[object]) -> None:
        """Keep the files until each of these objects is gone."""
        for user in users:
            weakref.finalize(user, lambda unpacked: None, self)


def _remove(folder: Path, owner: int, guard: "subprocess.Popen[bytes] | None" = None) -> None:
    # A forked worker has a copy of each object, but the files are its parent's.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
        if guard:
            guard.kill()
            guard.communicate()


def _extract(archive: Path, folder: Path) -> None:
    """`zipfile` keeps every name inside the folder, makes no links, and writes no more than an entry's stated size."""
    try:
        with zipfile.ZipFile(archive) as packed:
            members = [member for member in packed.infolist() if not member.is_dir()]
            _require_plain(archive, members)
            _require_room(archive, members, folder)
            for member in members:
                if member.compress_type == _DEFLATE64:
                    _extract_deflate64(archive, member, folder)
                else:
                    packed.extract(member, folder)
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(archive, "is cut off, damaged or not a zip archive", COPY_AGAIN) from error
    except OSError as error:
        raise InputError(archive, f"cannot be unpacked ({error.strerror})", _UNPACK) from error


def _extract_deflate64(archive: Path, member: zipfile.ZipInfo, folder: Path) -> None:
    """Windows packs large archives so, and `zipfile` lacks the method. This keeps to the same limits."""
    path = folder.joinpath(
        *(part for part in PurePosixPath(member.filename).parts if part.strip("/") not in ("", ".."))
    )
    if not path.resolve().is_relative_to(folder.resolve()):
        raise zipfile.BadZipFile
    path.parent.mkdir(parents=True, exist_ok=True)
    checksum = 0
    with archive.open("rb") as packed, path.open("wb") as file:
        packed.seek(member.header_offset)
        end = (
            packed.seek(sum(_ENTRY_HEADER.unpack(packed.read(_ENTRY_HEADER.size))), os.SEEK_CUR) + member.compress_size
        )
        chunks = iter(lambda: packed.read(min(_CHUNK_BYTES, end - packed.tell())), b"")
        for chunk in stream_inflate64()[0](chunks):
            if file.tell() + len(chunk) > member.file_size:
                raise zipfile.BadZipFile
            file.write(chunk)
            checksum = zlib.crc32(chunk, checksum)
        if (file.tell(), checksum) != (member.file_size, member.CRC):
            raise zipfile.BadZipFile


def _require_plain(archive: Path, members: list[zipfile.ZipInfo]) -> None:
    if any(member.flag_bits & _ENCRYPTED for member in members):
        raise InputError(archive, "needs a password", _UNPACK)
    # Python expands the other methods without a bound on memory.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _DEFLATE64) for member in members):
        raise InputError(archive, "is compressed by a method other than deflate", _UNPACK)
    if len({(member.filename, member.CRC) for member in members}) > len({member.filename for member in members}):
        raise InputError(archive, "holds different files of the same name", COPY_AGAIN)


def _require_room(archive: Path, members: list[zipfile.ZipInfo], folder: Path) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > MAX_ARCHIVE_FILES or size > MAX_ARCHIVE_BYTES:
        limits = f"{MAX_ARCHIVE_FILES:,} files and {MAX_ARCHIVE_BYTES / 1e9:g} GB"
        raise InputError(archive, f"holds {len(members):,} files and {size / 1e9:.1f} GB, past {limits}", _UNPACK)
    if size > max(SMALL_ARCHIVE_BYTES, MAX_ARCHIVE_RATIO * archive.stat().st_size):
        cause = f"expands to {size / 1e9:.1f} GB, over {MAX_ARCHIVE_RATIO} times its size, which scans do not"
        raise InputError(archive, cause, "If you trust it, unpack it and give its folder")
    if size > 0.9 * shutil.disk_usage(folder).free:
        cause = f"needs {size / 1e9:.1f} GB, which {tempfile.gettempdir()} does not have"
        raise InputError(archive, cause, "Set TMPDIR to a folder with more room")
