"""Test cohorts from a site's own scans: a lower dose, and lesions whose truth is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from petdenoise.errors import InputError
from petdenoise.jobs.plan import plan_jobs
from petdenoise.scans import Derivation, Scan, read_scan, write_labels, write_scan
from petdenoise.scans.formats.names import image_suffix
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.simulation.lesions import LesionKind, insert_lesions, plain_tissue
from petdenoise.simulation.lower_dose import require_dose, with_lower_dose
from petdenoise.simulation.phantom import Labels
from petdenoise.staging import staged
from petdenoise.tables import write_table


def write_degraded(source: Path, folder: Path, *, dose: float, lesions: int, kind: LesionKind, seed: int) -> int:
    """Write `low`, and with lesions also `full` and `lesions`, each laid out as the source is. Returns the count."""
    require_dose(dose)
    with staged(folder) as draft:
        plan = plan_jobs(source, draft / "low")
        if plan.found.refused:
            raise plan.found.refused[0]
        rows = []
        for number, job in enumerate(tqdm(plan.jobs, "Simulating", leave=False, disable=None)):
            scan, rng = read_scan(job.files), np.random.default_rng([seed, number])
            if scan.voxels.ndim != 3 or not np.isfinite(scan.voxels).all():
                raise InputError(job.files.path, "has several frames or missing values", "Give whole static scans")
            place = job.output.relative_to(draft / "low")
            place = place if place.name else Path(job.files.path.resolve().name)
            row = {"patient": place.as_posix().removesuffix(image_suffix(place)), "low": Path("low", place)}
            row["full"] = Path("full", place) if lesions else job.files.path.resolve()
            if lesions:
                scan, labels = _with_lesions(scan, rng, lesions, kind, seed)
                row["lesions"] = Path("lesions", f"{row['patient']}.nii.gz")
                write_scan(scan, draft / row["full"])
                write_labels(labels, scan.affine, draft / row["lesions"])
            details = f"noise inserted, seed {seed}" + (f"; {scan.derivation.details}" if scan.derivation else "")
            also = " and lesions" if scan.derivation else ""
            write_scan(with_lower_dose(scan, dose, rng, details, also), draft / row["low"])
            rows.append(row)
        write_table(draft / "cohort.csv", rows, list(rows[0]))
    return len(rows)


def _with_lesions(scan: Scan, rng: np.random.Generator, count: int, kind: LesionKind, seed: int) -> tuple[Scan, Labels]:
    voxels, labels = scan.voxels.copy(), np.zeros(scan.voxels.shape, np.uint16)
    axial, spacing = as_axial(voxels, scan.affine)
    places = plain_tissue(axial, spacing)
    axial[...], as_axial(labels, scan.affine)[0][...] = insert_lesions(axial, spacing, rng, count, kind, places)
    derivation = Derivation("Simulated lesions", f"{labels.max()} lesions inserted, {kind}, seed {seed}")
    return replace(scan, voxels=voxels, derivation=derivation), labels
