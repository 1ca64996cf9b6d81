"""Simulated cohorts on disk: a folder for each kind of image, and a table that pairs them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

from petdenoise.errors import InputError
from petdenoise.scans import SUV_UNITS, Scan, new_dicom_source, suv_factor, write_labels, write_scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import Affine, Volume
from petdenoise.simulation.brain import brain_phantom
from petdenoise.simulation.fields import log_uniform
from petdenoise.simulation.heads import read_head
from petdenoise.simulation.lesions import LesionKind
from petdenoise.simulation.lower_dose import require_dose
from petdenoise.simulation.nema import nema_phantom
from petdenoise.simulation.phantom import Phantom
from petdenoise.simulation.scanner import Scanner
from petdenoise.simulation.torso import body_phantom
from petdenoise.simulation.varied import RandomScanner, random_spacing
from petdenoise.staging import staged
from petdenoise.tables import write_table

# The body's reconstruction is Loft's. Its counts are rough, and stand in for time of flight too.
# The amyloid scanner is Ouyang's, with the counts at which 1% dose is as noisy as the paper's: see docs/ouyang.md.
SCANNERS = {
    "body": Scanner(counts=30_000, modelled_mm=4.5, iterations=2, subsets=21, filter_mm=2.0, axial_filter_mm=2.0),
    "brain": Scanner(counts=20_000, resolution_mm=4.5, filter_mm=3.0, axial_filter_mm=3.0),
    "amyloid": Scanner(counts=1_500_000, resolution_mm=4.3, tof_mm=58.0, iterations=2, subsets=28),
    "nema": Scanner(),
}
_FIELDS_MM = {"body": (192, 300, 400), "brain": (165, 224, 192), "amyloid": (165, 224, 192), "nema": (200, 260, 330)}
_VOXELS_MM = (0.8, 8.0)
_STATUSES = (0.0, 1.0, 0.0, 1.0, 0.5)
_COLUMNS = ("patient", "low", "full", "regions", "lesions", "ct", "t1", "t2", "flair", "label")


@dataclass(frozen=True, kw_only=True)
class Phantoms:
    """A cohort to simulate.

    Attributes:
        anatomy: `body`, `brain` (FDG), `nema`, or `amyloid`, where two in five are positive and one borderline.
        spacing: Voxel size in millimetres: slices, rows, columns.
        lesions: In each body or FDG brain.
        heads: FreeSurfer label maps to take the brains' anatomy from, in turn. One head is one patient.
        varied: Draw the voxel size, scanner and counts anew for each subject.
        realisations: Low-dose scans of each subject. The first is thinned from the full-dose scan's events.
    """

    anatomy: str
    count: int
    dose: float
    spacing: Sequence[float] = (2.78, 2.0, 2.0)
    lesions: int = 6
    kind: LesionKind = LesionKind()  # noqa: RUF009 (it is frozen)
    heads: Sequence[str] = ()
    varied: bool = False
    realisations: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        require_dose(self.dose)
        if self.anatomy not in SCANNERS:
            raise InputError("anatomy", f"is '{self.anatomy}'", f"Choose from {', '.join(SCANNERS)}")
        if self.count < 1:
            raise InputError("count", f"is {self.count}", "Ask for one subject or more")
        if not all(_VOXELS_MM[0] <= size <= _VOXELS_MM[1] for size in self.spacing):
            raise InputError("spacing", f"is {list(self.spacing)}", "Give sizes from {} to {} mm".format(*_VOXELS_MM))

    def write(self, folder: Path, suffix: str = ".nii.gz", *, dicom: bool = False) -> None:
        """Write the images, `cohort.csv` and `regions.json`. With `dicom`, the PET images are series in Bq/mL."""
        with staged(folder) as draft:
            rows = []
            for number in trange(self.count, desc="Simulating", leave=False, disable=None):
                rng = np.random.default_rng([self.seed, number])
                phantom, scanner = self._draw(number, rng)
                subject = _Subject(draft, f"subject{number + 1:03d}", axial_affine(phantom.spacing), suffix, dicom)
                patient = f"head{number % len(self.heads) + 1}" if self.heads else subject.name
                rows += [row | {"patient": patient} for row in self._scan(phantom, scanner, rng, subject)]
            write_table(draft / "cohort.csv", rows, [name for name in _COLUMNS if rows[0].get(name) is not None])
            (draft / "regions.json").write_text(json.dumps(phantom.region_names, indent=2) + "\n", encoding="utf-8")

    def _draw(self, number: int, rng: np.random.Generator) -> tuple[Phantom, Scanner]:
        scanner, (z, y, x) = SCANNERS[self.anatomy], self.spacing
        if self.varied:
            z, y, x = random_spacing(rng, 0.55 * x, 1.7 * x)
            scanner = replace(RandomScanner()(rng, (z, y, x)), counts=scanner.counts * log_uniform(rng, 0.2, 4))
        shape = tuple(round(mm / size) for mm, size in zip(_FIELDS_MM[self.anatomy], (z, y, x), strict=True))
        grid: dict[str, Any] = {"shape": shape, "spacing": (z, y, x)}
        if self.anatomy == "nema":
            return nema_phantom(**grid), scanner
        if self.anatomy == "body":
            return body_phantom(rng, lesions=self.lesions, kind=self.kind, **grid), scanner
        head = read_head(Path(self.heads[number % len(self.heads)])) if self.heads else None
        if self.anatomy == "brain":
            return brain_phantom(rng, "fdg", None, head, lesions=self.lesions, kind=self.kind, **grid), scanner
        return brain_phantom(rng, "amyloid", _STATUSES[number % len(_STATUSES)], head, **grid), scanner

    def _scan(
        self, phantom: Phantom, scanner: Scanner, rng: np.random.Generator, subject: "_Subject"
    ) -> Iterator[dict[str, object]]:
        """Write one subject's images, and yield a row of the table for each low-dose scan."""
        acquisition = scanner.acquire(phantom, rng)
        subject.write_pet("truth", acquisition.noise_free(), "Noise-free", 99)
        row: dict[str, object] = {"label": phantom.amyloid}
        row["full"] = subject.write_pet("full", acquisition.reconstruct(), "Full dose", 1)
        for kind, voxels in {"ct": phantom.ct, **phantom.mr}.items():
            row[kind] = subject.path(kind)
            write_scan(Scan(voxels, subject.affine), subject.folder / subject.path(kind))
        for kind, labels in {"regions": phantom.regions, "lesions": phantom.lesions}.items():
            row[kind] = subject.path(kind)
            write_labels(labels, subject.affine, subject.folder / subject.path(kind))
        for draw in range(self.realisations):
            low = (scanner.acquire(phantom, rng) if draw else acquisition).reconstruct(self.dose)
            tag = f"_{draw + 1}" if draw else ""
            yield row | {"low": subject.write_pet("low", low, f"{100 * self.dose:g}% dose", draw + 2, tag)}


@dataclass(frozen=True)
class _Subject:
    """Where and how one subject's files are written."""

    folder: Path
    name: str
    affine: Affine
    suffix: str
    dicom: bool

    def path(self, kind: str, tag: str = "") -> str:
        return f"{kind}/{self.name}{tag}{self.suffix}"

    def write_pet(self, kind: str, suv: Volume, description: str, series_number: int, tag: str = "") -> str:
        if self.dicom:
            path, scan = f"{kind}/{self.name}{tag}", as_series(suv, self.affine, self.name, description, series_number)
        else:
            path, scan = self.path(kind, tag), Scan(suv, self.affine, SUV_UNITS)
        write_scan(scan, self.folder / path)
        return path


def as_series(suv: Volume, affine: Affine, patient: str, description: str, series_number: int) -> Scan:
    """A simulated image in Bq/mL, with DICOM headers from which its SUV follows."""
    source = new_dicom_source(
        suv.shape, affine, patient=patient, description=f"Simulated, {description}", series_number=series_number
    )
    scan = Scan(suv, affine, "BQML", source)
    return scan.with_voxels(suv / np.float32(suv_factor(scan).values.flat[0]))
