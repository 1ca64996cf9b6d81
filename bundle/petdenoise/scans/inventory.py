"""What a folder holds, as far as headers tell."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petdenoise.errors import InputError, plural
from petdenoise.scans.derivation import Derivation
from petdenoise.scans.formats.names import image_suffix
from petdenoise.scans.scan import Affine, ScanSource, spacing_of


@dataclass(frozen=True, eq=False)
class ScanFiles:
    """A scan that has been found but not read. Its other attributes are those of the `Scan` in it.

    Attributes:
        path: The file, or the folder of a series. Several series may share a folder.
        paths: All its files. Those of an archive are temporary copies.
        stands_for: Its `place`, if it is in an archive or in a format that is only read.
    """

    path: Path
    paths: tuple[Path, ...]
    shape: tuple[int, ...]
    affine: Affine
    units: str | None
    source: ScanSource
    derivation: Derivation | None
    stands_for: Path | None = None

    @property
    def place(self) -> Path:
        """The image file or the series' folder that its result takes the place of, in a mirror of the input."""
        return self.stands_for or (self.path if image_suffix(self.path) or self.path.is_dir() else self.path.parent)

    @property
    def spacing(self) -> NDArray[np.float64]:
        return spacing_of(self.affine)

    def is_copy_of(self, other: "ScanFiles") -> bool:
        """Whether the files of both hold the same bytes."""
        return self._sizes == other._sizes and self._digests == other._digests

    @cached_property
    def _sizes(self) -> list[int]:
        return sorted(path.stat().st_size for path in self.paths)

    @cached_property
    def _digests(self) -> set[bytes]:
        return set(map(_digest, self.paths))


class Skipped(NamedTuple):
    """A file that is not a scan to work on, and what it is instead: `CT`, `screenshot`, `other`."""

    path: Path
    kind: str


@dataclass
class Inventory:
    """What `find_scans` returns.

    Attributes:
        scans: The scans that can be read. Give one to `read_scan`.
        skipped: The other files, each with its `path` and `kind`.
        refused: Why each broken scan cannot be read.
    """

    scans: list[ScanFiles] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    refused: list[InputError] = field(default_factory=list)

    def add(self, other: "Inventory") -> None:
        self.scans += other.scans
        self.skipped += other.skipped
        self.refused += other.refused

    def moved(self, folder: Path, archive: Path, stands_for: Path) -> "Inventory":
        """The inventory of an unpacked archive, under the archive's own path."""
        return Inventory(
            [
                replace(
                    scan,
                    path=archive / scan.path.relative_to(folder),
                    stands_for=stands_for / scan.place.relative_to(folder),
                )
                for scan in self.scans
            ],
            [Skipped(archive / path.relative_to(folder), kind) for path, kind in self.skipped],
            [moved_error(error, folder, archive) for error in self.refused],
        )

    @property
    def skipped_kinds(self) -> dict[str, int]:
        return dict(Counter(file.kind for file in self.skipped).most_common())

    @property
    def skipped_summary(self) -> str:
        """For example `267 CT files, 1 DICOMDIR file`."""
        return ", ".join(plural(count, f"{kind} file") for kind, count in self.skipped_kinds.items())

    def require_any(self, path: Path) -> None:
        """Refuse an inventory in which no scan was found, good or bad."""
        if not self.scans and not self.refused:
            cause = f"holds no PET scan, only {self.skipped_summary}" if self.skipped else "is empty"
            remedy = "Give a PET DICOM series, or a NIfTI, NRRD, MetaImage, ECAT 7 or Analyze file"
            if path.is_file() and "DICOMDIR" in self.skipped_kinds:
                remedy = "Give the folder that it is in"
            raise InputError(path, cause, remedy)

    def only_scan(self, path: Path) -> ScanFiles:
        """The one scan that was found at `path`."""
        self.require_any(path)
        if self.refused:
            raise self.refused[0]
        if len(self.scans) > 1:
            remedy = "Give the folder or file of one; `petdenoise inspect` lists them"
            raise InputError(path, f"holds {len(self.scans)} scans", remedy)
        return self.scans[0]


def moved_error(error: InputError, folder: Path, archive: Path) -> InputError:
    """An error about an unpacked archive, under the archive's own path."""
    subject, cause = (text.replace(str(folder), str(archive)) for text in (error.subject, error.cause))
    return InputError(subject, cause, error.remedy)


def _digest(path: Path) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
