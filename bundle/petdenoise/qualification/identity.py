"""`qualify identity`: whether a series comes back from the node and the archive as it went."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from petdenoise import __version__
from petdenoise.denoising.model import IDENTITY
from petdenoise.errors import InputError
from petdenoise.qualification.pages import series_named, write_signed_page
from petdenoise.reporting.page import Statement, Table
from petdenoise.scans import DicomSource, NoSuvError, Scan, ScanFiles, find_scans, read_scan, suv_factor
from petdenoise.staging import staged
from petdenoise.tables import write_table

LIMIT = 0.001
"""As a share of an uptake. Storing values in 16 bits costs a thirtieth of this."""
_SAME_PLACE_MM = 0.01
_SHARED = {
    "Patient": ("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    "Study": ("StudyInstanceUID", "AccessionNumber"),
    "Frame of reference, which ties it to the CT": ("FrameOfReferenceUID",),
    "Units": ("Units",),
}


class IdentityCheck(NamedTuple):
    check: str
    required: str
    found: str
    passed: bool


def qualify_identity(original: Path, returned: Path, out: Path) -> tuple[bool, list[Statement]]:
    """Write the report and the table to the new folder `out`. Returns whether it passed, and that in words."""
    with staged(out) as folder:
        before, after = _series(original), _series(returned)
        if before.derivation and before.derivation.denoised:
            raise InputError(original, "was made by petdenoise", "Give the scanner's series first")
        found = list(_comparisons(before, after))
        failed = [each for each in found if not each.passed]
        if failed:
            detail = " ".join(f"{each.check}: {each.found}." for each in failed)
            statements = [Statement("alarm", "The identity test failed.", detail)]
        else:
            detail = f"The series came back in its study and place, with the same SUVs to within {LIMIT:.1%}."
            statements = [Statement("good", "The identity test passed.", detail)]
        folder.mkdir()
        rows = [each._asdict() | {"passed": int(each.passed)} for each in found]
        write_table(folder / "checks.csv", rows, IdentityCheck._fields)
        cells = [[*each[:3], "✓ Passes" if each.passed else "✕ Fails"] for each in found]
        tested = {
            "original": series_named(before),
            "returned": series_named(after),
            "version of petdenoise": __version__,
        }
        table = Table("The returned series against the original", ["Check", "Required", "Found", "Result"], cells)
        write_signed_page("qualify_identity.html", folder / "report.html", statements, tested, [before], checks=table)
    return not failed, statements


def _series(path: Path) -> ScanFiles:
    files = find_scans(path).only_scan(path)
    if not isinstance(files.source, DicomSource):
        raise InputError(path, "is not a DICOM series", "Export the series from the archive as DICOM")
    return files


def _comparisons(before: ScanFiles, after: ScanFiles) -> Iterator[IdentityCheck]:
    """No value of an attribute is given, as it may name the patient."""
    old, new = before.source, after.source
    assert isinstance(old, DicomSource) and isinstance(new, DicomSource)
    is_test = bool(after.derivation and after.derivation.weights == IDENTITY.sha256)
    yield IdentityCheck("Made by the model identity", "Yes", "Yes" if is_test else "No", is_test)
    for name, keys in _SHARED.items():
        others = [key for key in keys if _values(old, key) != _values(new, key)]
        yield IdentityCheck(name, "The same", f"Another {', '.join(others)}" if others else "The same", not others)
    shapes = [" × ".join(map(str, each.shape[::-1])) for each in (before, after)]
    yield IdentityCheck("Voxels", shapes[0], shapes[1], before.shape == after.shape)
    if before.shape != after.shape:
        return
    corners = np.array([[*np.multiply(corner, before.shape[-3:]), 1] for corner in np.ndindex(2, 2, 2)]).T
    shift = float(np.linalg.norm((before.affine - after.affine) @ corners, axis=0).max())
    yield IdentityCheck(
        "Largest shift of a voxel", f"Under {_SAME_PLACE_MM} mm", f"{shift:.3f} mm", shift < _SAME_PLACE_MM
    )

    try:
        expected = _suv(read_scan(before))
    except NoSuvError as error:
        raise InputError(before.path, f"has no SUV ({error.reason})", "Do the test with a series that has") from error
    if not expected.max() > 0:
        raise InputError(before.path, "holds no activity", "Do the test with a patient's series")
    try:
        found = _suv(read_scan(after))
    except NoSuvError as error:
        yield IdentityCheck("SUV", "Available", f"None, as {error.reason}", False)
        return
    changes = {
        "Change of the highest SUV": found.max() / expected.max() - 1,
        "Change of the mean SUV": found.mean(dtype=float) / expected.mean(dtype=float) - 1,
        "Largest change of a voxel, over the highest SUV": np.abs(found - expected).max() / expected.max(),
    }
    for name, change in changes.items():
        yield IdentityCheck(name, f"Within {LIMIT:.1%}", f"{change:z.3%}", bool(abs(change) < LIMIT))


def _values(source: DicomSource, key: str) -> set[bytes]:
    """An archive may add or drop the empty ends of a name."""
    return {plane.header.raw(key).strip(b" ^=") for plane in source.planes}


def _suv(scan: Scan) -> np.ndarray:
    return scan.voxels * suv_factor(scan).values.astype(np.float32)
