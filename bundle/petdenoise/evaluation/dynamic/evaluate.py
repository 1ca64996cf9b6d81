"""`petdenoise evaluate` for dynamic and gated scans."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from petdenoise.cohorts.case import CaseFiles
from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.curves import BODY, Areas, CaseCurves, body_area, labelled_areas, lesion_areas
from petdenoise.evaluation.dynamic.page import write_curves
from petdenoise.evaluation.dynamic.slopes import Fit
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes
from petdenoise.evaluation.metrics.fidelity import psnr
from petdenoise.evaluation.request import LOW, REFERENCE, Request, compared_files, find_cases
from petdenoise.evidence.findings import find_evidence
from petdenoise.scans import Scan, ScanFiles, read_labels, read_scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Volume, only_finite
from petdenoise.scans.suv.units import SharedUnits
from petdenoise.staging import staged
from petdenoise.tables import write_table


def evaluate_series(request: Request, out: Path | str, fit: Fit | None = None) -> list[CaseCurves]:
    """Write report.html, curves.csv, kinetics.csv and frames.csv to the new folder `out`."""
    unsuited = {"--ct": request.ct, "--amyloid": request.amyloid_cutoff, "--nema-ratio": request.nema_ratio}
    unsuited |= {name: 1 for name, method in request.methods.items() if not isinstance(method, Path)}
    if given := [name for name, value in unsuited.items() if value is not None]:
        raise InputError(given[0], "is for static scans", "Leave it out, or give the sum of the frames")
    with staged(Path(out)) as folder:
        cases = find_cases(request, _require_frames)
        results = [_measure(case, request, fit or Fit()) for case in tqdm(cases, disable=None, leave=False)]
        folder.mkdir()
        write_curves(results, folder / "report.html")
        rows = (
            {"case": each.name, "image": image, "frame": frame, "psnr": value}
            for each in results
            for image, values in each.psnr.items()
            for frame, value in enumerate(values.tolist(), start=1)
        )
        write_table(folder / "frames.csv", rows, ("case", "image", "frame", "psnr"))
    return results


def _require_frames(scan: ScanFiles) -> None:
    if len(scan.shape) < 4:
        raise InputError(scan.path, "is static, and other scans have frames", "Evaluate the two kinds apart")


def _measure(files: CaseFiles, request: Request, fit: Fit) -> CaseCurves:
    reference = read_scan(files.full)
    regions, lesions, units = files.images.get("regions"), files.images.get("lesions"), SharedUnits(reference)
    areas = body_area(reference)
    if not areas[BODY][1].any():
        raise InputError(files.full.path, "holds no activity", "Give a PET image")
    if not (regions or lesions):
        areas |= lesion_areas(find_evidence(reference, reference))
    if regions:
        areas |= labelled_areas(regions, request.label_names(), reference)
    if lesions:
        names = {label: f"lesion {label}" for label in np.unique(read_labels(lesions)).tolist() if label}
        areas |= labelled_areas(lesions, names, reference) if names else {}
    result = CaseCurves(files.name, reference.units or "", FrameTimes.of(reference), areas)
    result.add(REFERENCE, reference)
    if missing := [name for name in request.methods if name not in files.results]:
        result.notes.append(f"There is no result of {', '.join(missing)}.")
    for name, other in compared_files(files).items():
        if other.shape[0] != len(reference.frames):
            cause = f"has {other.shape[0]} frames, and {files.full.path} has {len(reference.frames)}"
            raise InputError(other.path, cause, "Give both with the same frames")
        scan = read_scan(other)
        if (excess := units.excess(scan, low_dose=name == LOW, match_scale=request.match_scale)) != 1:
            result.notes.append(f"{name} was scaled to the reference's total.")
        # The curves are in the units that the reference is stored in.
        own, wanted = (_by_frame(factor, len(scan.frames)) for factor in (units.factor_of(scan), units.factor))
        factors = own / wanted / excess
        result.add(name, scan, factors)
        result.psnr[name] = _psnr(reference, scan, factors, areas)
    result.fit(fit)
    return replace(result, areas={})  # A cohort's masks would fill the memory.


def _by_frame(factor: Volume | None, frames: int) -> Curve:
    return np.ones(frames) if factor is None else np.broadcast_to(factor.mean(axis=(-3, -2, -1), dtype=float), frames)


def _psnr(reference: Scan, scan: Scan, factors: Curve, areas: Areas) -> Curve:
    frames = (as_axial(each.frames, each.affine)[0] for each in (reference, scan))
    decibels = []
    for wanted, found, factor in zip(*frames, factors, strict=True):
        wanted, found = (only_finite(each[areas[BODY][1]]) for each in (wanted, found))
        decibels.append(psnr(wanted, found * factor) if wanted.max() > 0 else np.nan)
    return np.array(decibels)
