"""What all formats but DICOM have in common."""

import hashlib
import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from petdenoise.errors import InputError
from petdenoise.scans.derivation import Derivation
from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.limits import require_geometry, require_size
from petdenoise.scans.scan import SUV_UNITS, Affine, Scan, Volume

_REMARK = re.compile(r"petdenoise(?: units=(?P<units>\S+))?(?: (?P<label>.*))?")
_MILLIMETRES = {
    "mm|millimet(er|re)s?": 1.0,
    "cm|centimet(er|re)s?": 10.0,
    "m|met(er|re)s?": 1000.0,
    "[uµμ]m|microns?|micromet(er|re)s?": 0.001,
    "in|inch(es)?": 25.4,
}


@dataclass(frozen=True, eq=False)
class ImageFile(ABC):
    """The source of a scan that is one file.

    Attributes:
        paths: The file, then the one with its voxels if the header is detached.
        shape: `([frames,] slices, rows, columns)`.
        remark: The header's free text, where petdenoise keeps the units and what it did.
        older_format: Its name, if the format is read and not written. The result is then NIfTI.
        sides_known: False if the header does not tell the patient's left from the right.
    """

    paths: tuple[Path, ...]
    shape: tuple[int, ...]
    affine: Affine
    remark: str
    sidecar: Sidecar | None
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    older_format: str = field(default="", kw_only=True)
    sides_known: bool = field(default=True, kw_only=True)

    @abstractmethod
    def read_voxels(self) -> Volume: ...

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the file with the voxels."""
        with self.paths[-1].open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    @property
    def location(self) -> Path:
        return self.paths[0]

    @property
    def tracer(self) -> str:
        return self.sidecar.text("TracerName") if self.sidecar else ""

    def dicom_text(self, keyword: str) -> str:
        return ""

    def describes(self, scan: Scan) -> bool:
        """Whether a scan has exactly this file's grid and frames, so that the header fits it."""
        same_size = scan.voxels.size == math.prod(self.shape) and scan.voxels.shape[-3:] == self.shape[-3:]
        return same_size and np.array_equal(scan.affine, self.affine)

    def scan_files(self) -> ScanFiles:
        path = self.paths[0]
        require_size(path, self.shape)
        require_geometry(path, self.affine)
        ours = _REMARK.fullmatch(self.remark)
        units, label = (ours["units"], ours["label"]) if ours else (None, None)
        derivation = Derivation.from_label(label) if label else None
        shape = self.shape[1:] if len(self.shape) == 4 and self.shape[0] == 1 else self.shape
        # A file that was converted to SUV may lie beside its source's sidecar.
        if self.sidecar and self.sidecar.units and units != SUV_UNITS:
            units = self.sidecar.units
        return ScanFiles(path, self.paths, shape, self.affine, units, self, derivation)


def remark_for(scan: Scan) -> str:
    """For example `petdenoise units=BQML Denoised`. Empty if there is nothing to say."""
    words = [f"units={scan.units}"] if scan.units and scan.units.isalnum() else []
    if scan.derivation:
        words.append(scan.derivation.label)
    return " ".join(["petdenoise", *words]) if words else ""


def known_millimetres_in(unit: str) -> float | None:
    word = unit.strip(" .").lower()
    return next((size for names, size in _MILLIMETRES.items() if re.fullmatch(names, word)), None)


def millimetres_in(unit: str, subject: object) -> float:
    """A header that states no unit means millimetres. One that states an unknown unit is refused."""
    size = known_millimetres_in(unit.strip("? ") or "mm")
    if size is None:
        raise InputError(subject, f"gives its voxel size in the unknown unit {unit[:16]!r}", "Export it in mm")
    return size
