"""NRRD and MetaImage files, through ITK."""

import errno
import math
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from petdenoise.errors import InputError
from petdenoise.scans.image_file import ImageFile, remark_for
from petdenoise.scans.limits import COPY_AGAIN, MAX_TRAILING_BYTES, expands_too_far
from petdenoise.scans.names import image_format, image_suffix
from petdenoise.scans.scan import LPS_TO_RAS, Affine, Scan, Volume, reverse_axes
from petdenoise.scans.sidecar import Sidecar

_REMARK_KEY = "Processing"
_LONGEST_HEADER = 2**20
_HEADER = re.compile(rb"NRRD.*?(?:\n\r?\n|\Z)|.*?ElementDataFile[^\n]*\n", re.DOTALL)
_COMPRESSED = re.compile(rb"^(?:encoding: *gz|CompressedData *= *True)", re.MULTILINE | re.IGNORECASE)
_VOLUME = re.compile(rb"^\s*(?:NDims *=|dimension:) *[34]\s*$", re.MULTILINE)
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_DATA_FILE = re.compile(r"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class ItkSource(ImageFile):
    def read_voxels(self) -> Volume:
        try:
            self._verify_compression()
            image = _reader(self.paths[0]).Execute()
        except (RuntimeError, zlib.error) as error:
            raise InputError(self.paths[0], "is cut off or damaged", COPY_AGAIN) from error
        voxels = sitk.GetArrayViewFromImage(image)
        if image.GetNumberOfComponentsPerPixel() > 1:
            voxels = np.moveaxis(voxels, -1, 0)
        return voxels.astype(np.float32, order="C")

    def _verify_compression(self) -> None:
        """ITK stops inflating at the last voxel, before the checksum that would show damage."""
        header = _header(self.paths[0])
        if not _COMPRESSED.search(header):
            return
        inflater, allowed = zlib.decompressobj(_ZLIB_OR_GZIP), 8 * math.prod(self.shape) + MAX_TRAILING_BYTES
        with self.paths[-1].open("rb") as stream:
            stream.seek(len(header) if len(self.paths) == 1 else 0)
            while not inflater.eof and (chunk := stream.read(2**16)):
                allowed -= len(inflater.decompress(chunk))
                if allowed < 0:
                    raise expands_too_far(self.paths[0])
        if not inflater.eof:
            raise zlib.error


def open_itk(path: Path) -> ItkSource:
    """Read the header. Frames are a fourth axis or, as 3D Slicer saves them, each voxel's components."""
    # ITK's MetaImage parser trusts NDims, and corrupts memory if it is large.
    if not _VOLUME.search(_header(path)):
        raise InputError(path, "is damaged, or not a 3D or 4D image", "Give a PET volume")
    reader = _reader(path)
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise InputError(path, "has a header that cannot be read", COPY_AGAIN) from error
    dimensions, components = reader.GetDimension(), reader.GetNumberOfComponents()
    if dimensions != 3 and (dimensions != 4 or components > 1):
        raise InputError(path, "is not a 3D or 4D image", "Give a PET volume")
    lps = np.eye(4)
    lps[:3, :3] = (np.reshape(reader.GetDirection(), (dimensions, -1)) * reader.GetSpacing())[:3, :3]
    lps[:3, 3] = reader.GetOrigin()[:3]
    shape = ((components,) if components > 1 else ()) + reader.GetSize()[::-1]
    remark = reader.GetMetaData(_REMARK_KEY) if reader.HasMetaDataKey(_REMARK_KEY) else ""
    paths = (path, *_data_files(path))
    return ItkSource(paths, shape, reverse_axes(LPS_TO_RAS @ lps), remark, Sidecar.beside(path))


def write_itk(scan: Scan, path: Path) -> None:
    image = itk_image(scan.voxels, scan.affine)
    if remark := remark_for(scan):
        image.SetMetaData(_REMARK_KEY, remark)
    # ITK's writers know their suffixes in lower case only.
    lower = path.with_suffix(image_suffix(path))
    try:
        sitk.WriteImage(image, str(lower), imageIO=_image_io(path))
        # They also overlook some failed writes.
        complete = sum(file.stat().st_size for file in (lower, *_data_files(lower))) > scan.voxels.nbytes
    except RuntimeError:
        complete = False
    if not complete:
        raise OSError(errno.EIO, "ITK could not write the whole file")
    lower.rename(path)


def itk_image(voxels: np.ndarray, affine: Affine) -> sitk.Image:
    """A 3D or 4D ITK image at the same patient coordinates."""
    image = sitk.GetImageFromArray(voxels, isVector=False)
    origin, spacing, direction = itk_geometry(affine, voxels.ndim)
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


def itk_geometry(affine: Affine, dimensions: int = 3) -> tuple[list[float], list[float], list[float]]:
    """Origin, spacing and direction."""
    lps = LPS_TO_RAS @ reverse_axes(affine)
    axes = np.eye(dimensions)
    axes[:3, :3] = lps[:3, :3]
    spacing = np.linalg.norm(axes, axis=0)
    return [*lps[:3, 3], 0.0][:dimensions], spacing.tolist(), (axes / spacing).ravel().tolist()


def _header(path: Path) -> bytes:
    with path.open("rb") as stream:
        match = _HEADER.match(stream.read(_LONGEST_HEADER))
    return match[0] if match else b""


def _image_io(path: Path) -> str:
    return "NrrdImageIO" if image_format(path) == "NRRD" else "MetaImageIO"


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_image_io(path))
    reader.SetFileName(str(path))
    return reader


def _data_files(path: Path) -> list[Path]:
    """The file that a detached header names."""
    if image_suffix(path) not in (".mhd", ".nhdr"):
        return []
    named = (path.parent / name for name in _DATA_FILE.findall(os.fsdecode(_header(path))))
    return [file for file in named if file.is_file()]
