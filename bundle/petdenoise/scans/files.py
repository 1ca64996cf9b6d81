"""Reading and writing scans, in the format that the path says."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from petdenoise.errors import InputError, out_of_memory
from petdenoise.packages import require_package
from petdenoise.scans.dicom.bids import bids_fields
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.dicom.writer import write_series
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.formats.names import FORMATS, image_format
from petdenoise.scans.formats.sidecar import Sidecar, sidecar_path
from petdenoise.scans.geometry.resampling import resample
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.scan import Affine, Scan, ScanSource
from petdenoise.scans.search import find_scans
from petdenoise.staging import staged


def read_scan(path: Path | str | ScanFiles, *, pet_only: bool = True) -> Scan:
    """The one scan in a file or folder, or one that `find_scans` found, as float32 in its own units.

    With `pet_only=False`, a CT or MR series is read too.
    """
    files = path if isinstance(path, ScanFiles) else find_scans(path, pet_only=pet_only).only_scan(Path(path))
    try:
        voxels = files.source.read_voxels()
    except MemoryError as error:
        raise out_of_memory(files.path) from error
    return Scan(voxels.reshape(files.shape), files.affine, files.units, files.source, files.derivation)


def read_labels(path: Path | str | ScanFiles, onto: Scan | None = None) -> NDArray[np.int32]:
    """A mask or label map, on its own grid or that of `onto`."""
    labels = read_scan(path, pet_only=False)
    values = np.nan_to_num((resample(labels, onto, interpolation="nearest") if onto else labels).voxels, copy=False)
    whole = np.rint(values)
    if values.ndim != 3 or np.abs(values - whole).max() > 0.01:
        subject = path.path if isinstance(path, ScanFiles) else path
        raise InputError(subject, "is not a label map", "Give a 3D image of whole numbers")
    return whole.astype(np.int32)


def write_scan(scan: Scan, path: Path | str) -> None:
    """Write a NIfTI, NRRD or MetaImage file if `path` has such a suffix, and otherwise a folder of DICOM files.

    The output appears whole or not at all, and replaces nothing. DICOM needs a scan with a DICOM `source`.
    """
    require_format(scan.source, Path(path))
    with staged(Path(path)) as draft:
        write_draft(scan, draft)


def write_labels(labels: NDArray[np.integer] | NDArray[np.bool_], affine: Affine, path: Path | str) -> None:
    """Write a mask or label map in the smallest integer type that holds it."""
    dtype = np.result_type(np.min_scalar_type(int(labels.min())), np.min_scalar_type(int(labels.max())))
    write_scan(Scan(labels.astype(dtype), affine), path)


def require_format(source: ScanSource | None, path: Path) -> None:
    """Refuse a path whose format cannot be made from this source."""
    if not image_format(path) and not isinstance(source, DicomSource):
        remedy = f"End the name with one of {', '.join(FORMATS)}"
        raise InputError(path, "would be a DICOM series, but the scan has no DICOM headers", remedy)


def write_draft(scan: Scan, path: Path) -> None:
    """`write_scan` for a path that `staging.staged` gave."""
    source, kind = scan.source, image_format(path)
    if kind == "NIfTI":
        from petdenoise.scans.formats.nifti import write_nifti

        write_nifti(scan, path)
    elif kind:
        require_package(path.name, "SimpleITK")
        from petdenoise.scans.formats.itk_files import write_itk

        write_itk(scan, path)
    elif isinstance(source, DicomSource):
        _require_headers_fit(scan, source)
        write_series(scan, source, path)
    if kind and (sidecar := _sidecar_for(scan)):
        sidecar_path(path).write_bytes(sidecar.content)


def _sidecar_for(scan: Scan) -> Sidecar | None:
    """The source's sidecar. A scan with several frames gets one in any case, since nothing else holds their times."""
    source, is_dynamic = scan.source, len(scan.frames) > 1
    if isinstance(source, DicomSource) and is_dynamic and len(scan.frames) == len(source.frames):
        fields = bids_fields(source)
        return Sidecar.of(fields).in_units(scan.units) if fields else None
    if not isinstance(source, ImageFile) or not source.sidecar:
        return None
    if source.sidecar.units in (scan.units, None):
        return source.sidecar
    # A sidecar in other units than the voxels would mislead.
    return source.sidecar.in_units(scan.units) if is_dynamic and scan.units else None


def _require_headers_fit(scan: Scan, source: DicomSource) -> None:
    if scan.voxels.shape != source.shape or not np.allclose(scan.affine, source.affine, atol=1e-3):
        raise ValueError("A scan is written as DICOM only on the grid of its headers")
    if scan.units not in (None, source.header.text("Units").upper()):
        raise ValueError("A scan is written as DICOM only in the units of its headers")
