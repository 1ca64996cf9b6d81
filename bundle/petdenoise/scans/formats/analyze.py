"""Analyze 7.5 and NIfTI pairs: a header in `.hdr`, and the voxels in `.img`."""

from io import BytesIO
from pathlib import Path

import nibabel
import numpy as np
from nibabel.fileholders import FileHolder
from nibabel.nifti1 import Nifti1PairHeader
from nibabel.nifti2 import Nifti2PairHeader
from nibabel.spatialimages import HeaderDataError
from nibabel.spm2analyze import Spm2AnalyzeHeader, Spm2AnalyzeImage

from petdenoise.errors import InputError
from petdenoise.scans.formats.image_file import known_millimetres_in
from petdenoise.scans.formats.names import PAIR, VOXEL_SUFFIXES, sibling
from petdenoise.scans.formats.nifti import NiftiSource, reading
from petdenoise.scans.limits import MAX_HEADER_BYTES

_SIDES_UNKNOWN = (
    "Analyze does not record left and right; the voxels keep their order, "
    "and are taken to run to the patient's left, front and head"
)
_LARGEST_MATRIX_FILE = 2**16


def open_pair(path: Path) -> NiftiSource:
    """Read the header as that of a single NIfTI file, and SPM's `.mat` file if an Analyze image has one."""
    voxels, matrix = sibling(path, VOXEL_SUFFIXES), sibling(path, (".mat",))
    if voxels is None:
        raise InputError(path, "has no .img file of the same name beside it", "Copy both files")
    with reading(path, "Analyze or NIfTI") as stream:
        content = stream.read(MAX_HEADER_BYTES)
        for pair, single in ((Nifti2PairHeader, nibabel.Nifti2Header), (Nifti1PairHeader, nibabel.Nifti1Header)):
            if pair.may_contain_header(content):
                stored = pair.from_fileobj(BytesIO(content))
                header = single(stored.binaryblock, stored.endianness, check=False, extensions=stored.extensions)
                header["magic"], header["vox_offset"] = single.single_magic, 0
                return NiftiSource.of((path, voxels), header, _voxels_at(stored), older_format=PAIR)
        analyze = Spm2AnalyzeHeader(content[: Spm2AnalyzeHeader.sizeof_hdr], check=False)
        header = _as_nifti(analyze, _spm_affine(content, matrix) if matrix else None)
        paths, notes = ((path, matrix, voxels), ()) if matrix else ((path, voxels), (_SIDES_UNKNOWN,))
        return NiftiSource.of(
            paths, header, _voxels_at(analyze), older_format="Analyze", notes=notes, sides_known=bool(matrix)
        )


def _voxels_at(header: nibabel.AnalyzeHeader) -> int:
    if not 0 <= header["vox_offset"] <= MAX_HEADER_BYTES:
        raise HeaderDataError
    return int(header["vox_offset"])


def _as_nifti(analyze: Spm2AnalyzeHeader, affine: np.ndarray | None) -> nibabel.Nifti1Header:
    """No text is copied, as Analyze has fields for the patient. Orientation codes of 0 say that it is unknown."""
    unit_mm = known_millimetres_in(analyze["vox_units"].item().decode("latin-1")) or 1.0
    analyze["pixdim"][1:4] = np.abs(analyze["pixdim"][1:4]) * unit_mm
    header = nibabel.Nifti1Header(endianness=analyze.endianness)
    header.set_data_shape(analyze.get_data_shape())
    header.set_data_dtype(analyze.get_data_dtype())
    header.set_slope_inter(*analyze.get_slope_inter())
    header["pixdim"][1:5] = analyze["pixdim"][1:5]
    header.set_xyzt_units("mm")
    # Without an sform, NIfTI has no place for SPM's origin.
    around_origin = analyze.get_best_affine()
    if affine is not None or not np.allclose(around_origin, header.get_best_affine()):
        header.set_sform(around_origin if affine is None else affine, code="aligned")
    return header


def _spm_affine(content: bytes, matrix: Path) -> np.ndarray:
    try:
        if matrix.stat().st_size > _LARGEST_MATRIX_FILE:
            raise ValueError
        files = {"header": content, "image": b"", "mat": matrix.read_bytes()}
        holders = {name: FileHolder(fileobj=BytesIO(part)) for name, part in files.items()}
        return np.asarray(Spm2AnalyzeImage.from_file_map(holders).affine)
    except Exception as error:  # SciPy's MATLAB reader fails in many ways.
        raise InputError(matrix, "is not SPM's orientation matrix", "Copy it again, or move it away") from error
