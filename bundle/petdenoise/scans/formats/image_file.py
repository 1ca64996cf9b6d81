"""What NIfTI, NRRD and MetaImage files have in common."""

import hashlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from petdenoise.scans.derivation import Derivation
from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.limits import require_geometry, require_size
from petdenoise.scans.scan import SUV_UNITS, Affine, Scan, Volume

_REMARK = re.compile(r"petdenoise(?: units=(?P<units>\S+))?(?: (?P<label>.*))?")


@dataclass(frozen=True, eq=False)
class ImageFile(ABC):
    """The source of a scan that is one file.

    Attributes:
        paths: The file, then the one with its voxels if the header is detached.
        shape: `([frames,] slices, rows, columns)`.
        remark: The header's free text, where petdenoise keeps the units and what it did.
        sides_known: False if the header does not tell the patient's left from the right.
    """

    paths: tuple[Path, ...]
    shape: tuple[int, ...]
    affine: Affine
    remark: str
    sidecar: Sidecar | None
    notes: tuple[str, ...] = field(default=(), kw_only=True)
    sides_known: bool = field(default=True, kw_only=True)

    @abstractmethod
    def read_voxels(self) -> Volume: ...

    @property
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
