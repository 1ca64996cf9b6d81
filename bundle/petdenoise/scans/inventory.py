"""What a folder holds, as far as headers tell."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from petdenoise.errors import InputError
from petdenoise.scans.scan import Affine, Derivation, Volume
from petdenoise.words import plural

_PACKED = (".zip", ".tar", ".tgz", ".7z")


class Source(Protocol):
    """The headers of a scan in one format."""

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the scan without naming the patient."""

    def read_voxels(self) -> Volume: ...


@dataclass(frozen=True, eq=False)
class ScanFiles:
    """A scan that has been found but not read. Its other attributes are those of the `Scan` in it.

    Attributes:
        path: The file, or the folder of a series. Several series may share a folder.
        paths: All its files.
    """

    path: Path
    paths: tuple[Path, ...]
    shape: tuple[int, ...]
    affine: Affine
    units: str | None
    source: Source
    derivation: Derivation | None

    @property
    def spacing(self) -> NDArray[np.float64]:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))


class Skipped(NamedTuple):
    """A file that is not a scan to work on, and what it is instead: `CT`, `screenshot`, `other`."""

    path: Path
    kind: str


@dataclass
class Inventory:
    scans: list[ScanFiles] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    refused: list[InputError] = field(default_factory=list)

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
            remedy = "Give a PET DICOM series, or a NIfTI, NRRD or MetaImage file"
            if any(file.path.suffix.lower() in _PACKED for file in self.skipped):
                remedy = "Unpack the archive, and give its folder"
            elif path.is_file() and "DICOMDIR" in self.skipped_kinds:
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
