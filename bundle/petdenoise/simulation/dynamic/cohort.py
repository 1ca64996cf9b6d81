"""Cohorts of dynamic or gated scans, in memory and on disk."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

from petdenoise.errors import InputError
from petdenoise.scans import SUV_UNITS, Scan, new_dicom_source, suv_factor, write_labels, write_scan
from petdenoise.scans.formats.sidecar import Sidecar, sidecar_path
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import Volume
from petdenoise.simulation.brain import brain_phantom
from petdenoise.simulation.cohort import SCANNERS, Phantoms
from petdenoise.simulation.dynamic.kinetics import parse_schedule
from petdenoise.simulation.dynamic.motion import breathing, heartbeat
from petdenoise.simulation.dynamic.subjects import Subject, dynamic_subject, gated_subject
from petdenoise.simulation.heads import read_head
from petdenoise.simulation.torso import body_phantom
from petdenoise.staging import staged
from petdenoise.tables import write_table

SCHEDULE, GATES = "6x10,4x30,4x60,4x120,9x300", 8
_MOTIONS = {"respiratory": breathing, "cardiac": heartbeat}
_FIELDS_MM = {"body": (160, 288, 384), "brain": (150, 216, 186)}
# One bed position, with the heart and the top of the liver.
_LEVEL_MM = 70.0
_MOST_GATES = 32


@dataclass(frozen=True)
class Series:
    """A cohort with several frames in each scan.

    Attributes:
        phantoms: The anatomy, grid, dose and lesions, as for a static cohort.
        kind: `dynamic`, `respiratory` or `cardiac`.
        schedule: A dynamic scan's frames, as `parse_schedule` takes them.
        moves: Each patient of a dynamic scan moves once.
    """

    phantoms: Phantoms
    kind: str = "dynamic"
    schedule: str = SCHEDULE
    gates: int = GATES
    moves: bool = False

    def __post_init__(self) -> None:
        if self.kind not in ("dynamic", *_MOTIONS):
            raise InputError("series", f"is '{self.kind}'", f"Choose from dynamic, {', '.join(_MOTIONS)}")
        anatomies = list(_FIELDS_MM) if self.kind == "dynamic" else ["body"]
        if self.phantoms.anatomy not in anatomies:
            cause = f"is '{self.phantoms.anatomy}', which has no {self.kind} series"
            raise InputError("anatomy", cause, f"Choose {' or '.join(anatomies)}")
        if not 2 <= self.gates <= _MOST_GATES:
            raise InputError("gates", f"is {self.gates}", f"Give 2 to {_MOST_GATES}")
        if self.phantoms.varied:
            raise InputError("varied", "is for static scans", "Leave it out")
        parse_schedule(self.schedule)

    def draw(self, number: int) -> tuple[Subject, np.random.Generator]:
        """One subject, and the generator for its events."""
        base, rng = self.phantoms, np.random.default_rng([self.phantoms.seed, number])
        shape = tuple(round(mm / size) for mm, size in zip(_FIELDS_MM[base.anatomy], base.spacing, strict=True))
        grid: dict[str, Any] = {"shape": shape, "spacing": tuple(base.spacing)}
        if self.kind in _MOTIONS:
            phantom = body_phantom(rng, lesions=base.lesions, kind=base.kind, level_mm=_LEVEL_MM, **grid)
            return gated_subject(phantom, _MOTIONS[self.kind](phantom, rng, self.gates)), rng
        if base.anatomy == "body":
            healthy = body_phantom(rng, lesions=0, level_mm=_LEVEL_MM, **grid)
        else:
            head = read_head(Path(base.heads[number % len(base.heads)])) if base.heads else None
            healthy = brain_phantom(rng, "fdg", None, head, **grid)
        return dynamic_subject(healthy, rng, parse_schedule(self.schedule), base.lesions, base.kind, self.moves), rng

    def write(self, folder: Path, *, dicom: bool = False) -> None:
        """Write what `Phantoms.write` does. The label maps are those of the first frame."""
        with staged(folder) as draft:
            rows = []
            for number in trange(self.phantoms.count, desc="Simulating", leave=False, disable=None):
                (subject, rng), name = self.draw(number), f"subject{number + 1:03d}"
                row, first = {"patient": name}, subject.frames[0]
                images = [
                    (each.reconstruct(self.phantoms.dose), each.reconstruct(), each.noise_free())
                    for each in subject.acquire(SCANNERS[self.phantoms.anatomy], rng)
                ]
                for kind, frames in zip(("low", "full", "truth"), zip(*images, strict=True), strict=True):
                    row[kind] = f"{kind}/{name}" + ("" if dicom else ".nii.gz")
                    (self._write_dicom if dicom else self._write_nifti)(np.stack(frames), subject, draft / row[kind])
                for kind, labels in {"regions": first.regions, "lesions": first.lesions}.items():
                    row[kind] = f"{kind}/{name}.nii.gz"
                    write_labels(labels, axial_affine(first.spacing), draft / row[kind])
                rows.append(row)
            write_table(draft / "cohort.csv", rows, ("patient", "low", "full", "regions", "lesions"))
            (draft / "regions.json").write_text(json.dumps(first.region_names, indent=2) + "\n", encoding="utf-8")

    def _write_nifti(self, suv: Volume, subject: Subject, path: Path) -> None:
        write_scan(Scan(suv, axial_affine(subject.frames[0].spacing), SUV_UNITS), path)
        if self.kind == "dynamic":
            starts = np.cumsum(subject.durations) - subject.durations
            times = {"FrameTimesStart": starts.tolist(), "FrameDuration": subject.durations.tolist()}
            sidecar = Sidecar.of({"InjectionStart": 0, "ImageDecayCorrected": True, **times}).in_units(SUV_UNITS)
            sidecar_path(path).write_bytes(sidecar.content)

    def _write_dicom(self, suv: Volume, subject: Subject, path: Path) -> None:
        affine, kind = axial_affine(subject.frames[0].spacing), path.parent.name
        source = new_dicom_source(
            suv.shape,
            affine,
            patient=path.name,
            description=f"Simulated, {self.kind}, {kind}",
            series_number={"full": 1, "low": 2, "truth": 99}[kind],
            uptake_s=0.0 if self.kind == "dynamic" else 3600.0,
            duration_s=subject.durations.tolist(),
            gated=self.kind != "dynamic",
        )
        scan = Scan(suv, affine, "BQML", source)
        write_scan(replace(scan, voxels=suv / np.float32(suv_factor(scan).values.flat[0])), path)
