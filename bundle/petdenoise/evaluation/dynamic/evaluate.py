"""`petdenoise evaluate` for dynamic and gated scans."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.curves import BODY, Areas, Examination, Fit, labelled_areas, own_areas
from petdenoise.evaluation.dynamic.page import write_curves
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes
from petdenoise.evaluation.metrics.fidelity import psnr
from petdenoise.evaluation.request import REFERENCE, CaseFiles, Request, find_cases
from petdenoise.scans import NoSuvError, Scan, ScanFiles, read_labels, read_scan, suv_factor
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import only_finite
from petdenoise.staging import staged
from petdenoise.tables import write_table

# Totals that are further apart than this factor are in different units.
_OTHER_UNITS = 3.0


def evaluate_series(request: Request, out: Path | str, fit: Fit | None = None) -> list[Examination]:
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


def _measure(files: CaseFiles, request: Request, fit: Fit) -> Examination:
    reference = read_scan(files.reference)
    areas = own_areas(reference, with_spots=not (files.regions or files.lesions))
    if not areas[BODY][1].any():
        raise InputError(files.reference.path, "holds no activity", "Give a PET image")
    if files.regions:
        areas |= labelled_areas(files.regions, request.label_names(), reference)
    if files.lesions:
        names = {label: f"lesion {label}" for label in np.unique(read_labels(files.lesions)).tolist() if label}
        areas |= labelled_areas(files.lesions, names, reference) if names else {}
    result = Examination(files.name, reference.units or "", FrameTimes.of(reference), areas)
    result.add(REFERENCE, reference)
    if missing := [name for name in request.methods if name not in files.others]:
        result.notes.append(f"There is no result of {', '.join(missing)}.")
    for name, other in files.others.items():
        if other.shape[0] != len(reference.frames):
            cause = f"has {other.shape[0]} frames, and {files.reference.path} has {len(reference.frames)}"
            raise InputError(other.path, cause, "Give both with the same frames")
        scan = read_scan(other)
        factors = _factors(scan, reference, other.path, request.match_scale)
        result.add(name, scan, factors)
        result.psnr[name] = _psnr(reference, scan, factors, areas)
    result.fit(fit)
    return replace(result, areas={})  # A cohort's masks would fill the memory.


def _factors(scan: Scan, reference: Scan, path: Path, match_scale: bool) -> Curve:
    """What brings each frame to the reference's units: through SUV, if both have that."""
    try:
        own, wanted = (
            np.broadcast_to(suv_factor(each).values, (*each.frames.shape[:2], 1, 1)) for each in (scan, reference)
        )
        factors = own.mean(axis=(1, 2, 3)) / wanted.mean(axis=(1, 2, 3))
    except NoSuvError:
        factors = np.ones(len(scan.frames))
    totals, wanted = (
        np.array([only_finite(frame).sum(dtype=float) for frame in each.frames]) for each in (scan, reference)
    )
    ratio = totals @ factors / wanted.sum()
    if not (ratio > 0 and (match_scale or 1 / _OTHER_UNITS < ratio < _OTHER_UNITS)):
        cause = f"holds {ratio:.3g} times the activity of its reference, so their units differ"
        raise InputError(path, cause, "Convert both to the same units, or use --match-scale")
    return np.asarray(factors / ratio if match_scale else factors)


def _psnr(reference: Scan, scan: Scan, factors: Curve, areas: Areas) -> Curve:
    frames = (as_axial(each.frames, each.affine)[0] for each in (reference, scan))
    decibels = []
    for wanted, found, factor in zip(*frames, factors, strict=True):
        wanted, found = (only_finite(each[areas[BODY][1]]) for each in (wanted, found))
        decibels.append(psnr(wanted, found * factor) if wanted.max() > 0 else np.nan)
    return np.array(decibels)
