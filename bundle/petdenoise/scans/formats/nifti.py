"""NIfTI files, read a slice at a time so that no second copy of the volume is made."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any, Self, cast

import nibabel
import numpy as np
from isal import igzip
from isal.igzip_lib import IsalError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from petdenoise.errors import InputError
from petdenoise.scans.formats.image_file import ImageFile, remark_for
from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.large import new_voxels
from petdenoise.scans.limits import COPY_AGAIN, MAX_HEADER_BYTES, MAX_TRAILING_BYTES, expands_too_far
from petdenoise.scans.scan import Scan, Volume, reverse_axes

_MILLIMETRES = {1: 1000.0, 3: 0.001}
_BEST_DEFLATE_RATIO = 1032
_MALFORMED: tuple[type[Exception], ...] = (
    EOFError,
    igzip.BadGzipFile,
    cast(type[Exception], IsalError),
    HeaderDataError,
    WrapStructError,
    KeyError,
    ValueError,
)


@dataclass(frozen=True, eq=False)
class NiftiSource(ImageFile):
    header: nibabel.Nifti1Header
    voxels_at: int

    @classmethod
    def of(cls, paths: tuple[Path, ...], header: nibabel.Nifti1Header, voxels_at: int, **more: Any) -> Self:
        """The source with this header, if it describes a volume that the last of the files can hold."""
        dimensions, dtype = [int(size) for size in header.get_data_shape()], header.get_data_dtype()
        if len(dimensions) < 3 or math.prod(dimensions[4:]) != 1 or dtype.kind not in "iuf":
            cause = "is not a 3D or 4D image with one real value in each voxel"
            raise InputError(paths[0], cause, "Give a PET volume")
        to_mm = np.diag([_MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)] * 3 + [1.0])
        shape, affine = tuple(dimensions[3::-1]), reverse_axes(to_mm @ header.get_best_affine())
        remark = header["descrip"].item().decode("latin-1")
        more.setdefault("sides_known", bool(header["qform_code"] or header["sform_code"]))
        source = cls(paths, shape, affine, remark, Sidecar.beside(paths[0]), header, voxels_at, **more)
        source.scan_files()
        require_room(paths[-1], math.prod(dimensions) * dtype.itemsize)
        return source

    def read_voxels(self) -> Volume:
        dtype = self.header.get_data_dtype()
        rows, columns = self.shape[-2:]
        voxels = new_voxels(self.shape)
        with reading(self.paths[-1]) as stream:
            slope, intercept = self.header.get_slope_inter()
            stream.read(self.voxels_at)
            for image in voxels.reshape(-1, rows, columns):
                stored = stream.read(image.size * dtype.itemsize)
                if len(stored) < image.size * dtype.itemsize:
                    raise EOFError
                values = np.frombuffer(stored, dtype).reshape(rows, columns)
                image[:] = values if (slope, intercept) in ((None, None), (1, 0)) else values * slope + intercept
            # Reading to the end also verifies gzip's checksum.
            if len(stream.read(MAX_TRAILING_BYTES)) == MAX_TRAILING_BYTES:
                raise expands_too_far(self.paths[-1])
        return voxels


def open_nifti(path: Path) -> NiftiSource:
    """Read the header."""
    with reading(path) as stream:
        header = _read_header(stream)
        return NiftiSource.of((path,), header, _voxels_at(header))


def write_nifti(scan: Scan, path: Path) -> None:
    """Write the voxels in their own type. A scan from NIfTI keeps its header's geometry and codes."""
    source = scan.source
    if isinstance(source, NiftiSource) and source.describes(scan):
        kind = nibabel.Nifti2Image if isinstance(source.header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        image = kind(scan.voxels.T.reshape(source.header.get_data_shape(), order="F"), None, source.header)
        image.header["cal_min"] = image.header["cal_max"] = 0
    else:
        affine = reverse_axes(scan.affine)
        image = nibabel.Nifti1Image(scan.voxels.T, affine, dtype=scan.voxels.dtype)
        image.set_sform(affine, code="scanner")
        # A qform cannot hold the shear of a tilted stack.
        image.set_qform(affine, code="scanner")
        if not np.allclose(image.get_qform(), affine, atol=1e-2):
            image.header["qform_code"] = 0
        image.header.set_xyzt_units("mm")
        # Frames seldom have one length. A step of 0 claims none; their times go into the sidecar.
        image.header["pixdim"][4] = 0
    image.set_data_dtype(scan.voxels.dtype)
    if remark := remark_for(scan):
        image.header["descrip"] = remark.encode("ascii", "replace")[:79]
    with path.open("xb") as file:
        if path.suffix.lower() != ".gz":
            image.to_stream(file)
        else:
            with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream:
                image.to_stream(stream)


@contextmanager
def reading(path: Path, kind: str = "NIfTI") -> Iterator[BufferedIOBase]:
    """The file's content, inflated if it is compressed, whatever its name says. What cannot be parsed is refused."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            yield igzip.IGzipFile(fileobj=file) if _is_compressed(path) else file
        except InputError:
            raise
        except _MALFORMED as error:
            raise InputError(path, f"is cut off, damaged or not {kind}", COPY_AGAIN) from error


def require_room(path: Path, size: int) -> None:
    """Refuse a file that cannot hold this many bytes, even if it is compressed."""
    if size > (_BEST_DEFLATE_RATIO if _is_compressed(path) else 1) * path.stat().st_size:
        raise InputError(path, "is cut off: it is too small for the voxels that its header claims", COPY_AGAIN)


def _is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        # The bare voxels of a pair may start with any bytes.
        return file.read(2) == b"\x1f\x8b" and path.suffix.lower() != ".img"


def _read_header(stream: BufferedIOBase) -> nibabel.Nifti1Header:
    start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    kind = nibabel.Nifti2Header if nibabel.Nifti2Header.may_contain_header(start) else nibabel.Nifti1Header
    if not kind.may_contain_header(start):
        raise HeaderDataError
    offset = _voxels_at(kind(start[: kind.sizeof_hdr], check=False))
    return kind.from_fileobj(BytesIO((start + stream.read(max(offset - len(start), 0)))[:offset]))


def _voxels_at(header: nibabel.Nifti1Header) -> int:
    if not 0 <= header["vox_offset"] <= MAX_HEADER_BYTES:
        raise HeaderDataError
    return max(header.get_data_offset(), header.single_vox_offset)
