"""Whether a result with a record of format 1 is still that of its source.

Such a record cannot tell that a patient, a time or a pixel was corrected, so the stored result is asked instead. Its
headers must be those that the source gives today, and the record's checks must come out the same again. If a file of
the source is newer than the result, the scan is also denoised in memory and compared.
"""

from collections.abc import Callable
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from petdenoise.denoising.checks import compare, measure
from petdenoise.jobs.resume import EarlierResult
from petdenoise.scans import Derivation, DicomSource, Scan, ScanFiles, read_scan
from petdenoise.scans.dicom.attribute_policy import kept
from petdenoise.scans.dicom.derived import DerivedSeries
from petdenoise.scans.dicom.identity import meaning
from petdenoise.scans.formats.image_file import ImageFile

# These name the derived series, or the release that made it.
_OWN = (
    *("SeriesInstanceUID", "SOPInstanceUID", "ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"),
    *("SeriesDescription", "DerivationDescription", "ContributingEquipmentSequence"),
)
# How far a check may move. The first is of the source alone; rounding the result to 16 bits moves the others.
_CHECK_TOLERANCES = {"noise_before": 1e-6, "total_change": 1e-4, "regional_change": 2e-5}
# Releases tile and pad differently, which moves a voxel by up to this many times the most that denoising does.
_BETWEEN_RELEASES = 2


def is_still_right(earlier: EarlierResult, files: ScanFiles, denoise: Callable[[Scan], Scan]) -> bool:
    """Judge a result that was made from a version of this scan, with the model and settings of `denoise`."""
    stored, source = earlier.files, files.source
    if stored is None or stored.shape != files.shape:
        return False
    if isinstance(source, ImageFile) and isinstance(stored.source, ImageFile):
        # The record has the hash of the voxels' file, which leaves a detached header and the sidecar.
        before, now = (each.sidecar.fields if each.sidecar else {} for each in (stored.source, source))
        return now.items() <= before.items() and np.allclose(stored.affine, files.affine, atol=1e-3)
    if not isinstance(source, DicomSource) or earlier.record["source"].get("fingerprint") != source.fingerprint:
        return False
    if not (earlier.series and _headers_follow(earlier.series, source)):
        return False
    scan, result = read_scan(files), read_scan(stored)
    checks_recur = _checks_recur(scan, result, earlier)
    if checks_recur and _untouched_since(files, earlier):
        return True
    new = denoise(scan)
    slack = _BETWEEN_RELEASES * _largest_differences(new, scan).max() if checks_recur else 0.0
    steps = np.array([plane.rescale[0] for plane in earlier.series.planes])
    return bool((_largest_differences(new, result) <= steps + slack).all())


def _headers_follow(result: DicomSource, source: DicomSource) -> bool:
    """Whether the source would give the result's headers today."""
    written, originals = result.by_file(), source.by_file()
    label, _, description = result.header.raw("SeriesDescription").partition(b": ")
    original = source.header.raw("SeriesDescription")
    was_cut = len(label + b": " + original) > 64 and original.startswith(description)
    if len(written) != len(originals) or not (description == original or was_cut):
        return False
    series = DerivedSeries(source.header, Derivation("", ""), "", bool(result.header.number("PixelRepresentation")))
    planes = result.planes
    for (file, places), source_file in zip(written.items(), originals, strict=True):
        expected = series.header(source_file, planes[places[0]].rescale[0])
        if meaning(kept(expected).without(*_OWN)) != meaning(kept(file.header).without(*_OWN)):
            return False
    return True


def _untouched_since(files: ScanFiles, earlier: EarlierResult) -> bool:
    """Whether each file is older than the result. Any write sets a file's `ctime`, which no program can put back."""
    try:
        finished = datetime.fromisoformat(earlier.record["finished"]).timestamp()
        return all(max(status.st_ctime, status.st_mtime) < finished for status in (path.stat() for path in files.paths))
    except (OSError, KeyError, TypeError, ValueError):
        return False


def _checks_recur(scan: Scan, result: Scan, earlier: EarlierResult) -> bool:
    """Whether the result differs from this scan as the record says that it did from its source."""
    now = compare(*([measure(frame, scan.affine) for frame in each.frames] for each in (scan, result)))._asdict()
    recorded = earlier.record.get("checks", {})
    return all(abs(now[key] - recorded.get(key, np.inf)) <= limit for key, limit in _CHECK_TOLERANCES.items())


def _largest_differences(one: Scan, other: Scan) -> NDArray[np.float64]:
    """For each slice."""
    slices = (scan.voxels.reshape(-1, *scan.voxels.shape[-2:]) for scan in (one, other))
    return np.array([np.abs(first - second).max() for first, second in zip(*slices, strict=True)], np.float64)
