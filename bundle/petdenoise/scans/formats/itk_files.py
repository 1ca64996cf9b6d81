"""NRRD and MetaImage files, through ITK."""

import errno
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from petdenoise.errors import InputError
from petdenoise.scans.formats.image_file import ImageFile, remark_for
from petdenoise.scans.formats.itk_header import REMARK_KEY, TextHeader
from petdenoise.scans.formats.names import image_format, image_suffix
from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.limits import COPY_AGAIN, MAX_ITK_VOXELS, MAX_TRAILING_BYTES, expands_too_far
from petdenoise.scans.scan import LPS_TO_RAS, Affine, Scan, Volume, reverse_axes

_COMPRESSED = re.compile(rb"^(?:encoding: *gz|CompressedData *= *True)", re.MULTILINE | re.IGNORECASE)
_VOLUME = re.compile(rb"^\s*(?:NDims *=|dimension:) *[34]\s*$", re.MULTILINE)
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_TOO_LARGE = "Use NIfTI or DICOM for a series of this size"


@dataclass(frozen=True, eq=False)
class ItkSource(ImageFile):
    header: TextHeader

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
        header = self.header.content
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
    header = TextHeader.read(path)
    if not _VOLUME.search(header.content):
        raise InputError(path, "is damaged, or not a 3D or 4D image", "Give a PET volume")
    reader = _reader(path)
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise InputError(path, "has a header that cannot be read", COPY_AGAIN) from error
    dimensions, components = reader.GetDimension(), reader.GetNumberOfComponents()
    if dimensions != 3 and (dimensions != 4 or components > 1):
        raise InputError(path, "is not a 3D or 4D image", "Give a PET volume")
    if dimensions == 4 and header.frame_axis != 3:
        raise InputError(path, "has its time axis among those of space", "Put it last, or give it the kind `list`")
    lps = np.eye(4)
    lps[:3, :3] = (np.reshape(reader.GetDirection(), (dimensions, -1)) * reader.GetSpacing())[:3, :3]
    lps[:3, 3] = reader.GetOrigin()[:3]
    lps[:3] *= header.to_lps_mm[:, None]
    shape = ((components,) if components > 1 else ()) + reader.GetSize()[::-1]
    if math.prod(shape) > MAX_ITK_VOXELS:
        raise InputError(path, f"claims more than this format's limit of {MAX_ITK_VOXELS:,} voxels", _TOO_LARGE)
    remark = reader.GetMetaData(REMARK_KEY) if reader.HasMetaDataKey(REMARK_KEY) else ""
    sidecar = Sidecar.beside(path)
    if sidecar is None and (starts := header.frame_starts_s):
        # So that the times also reach a result in another format.
        sidecar = Sidecar.of({"FrameTimesStart": starts})
    return ItkSource((path, *header.data_files), shape, reverse_axes(LPS_TO_RAS @ lps), remark, sidecar, header)


def write_itk(scan: Scan, path: Path) -> None:
    """A scan that stays in its format and on its grid keeps its header's axes: their units, order and times."""
    source, remark = scan.source, remark_for(scan)
    if scan.voxels.size > MAX_ITK_VOXELS:
        raise InputError(path.name, f"would pass this format's limit of {MAX_ITK_VOXELS:,} voxels", _TOO_LARGE)
    if isinstance(source, ItkSource) and image_format(source.paths[0]) == image_format(path) and source.describes(scan):
        source.header.write_like(scan.frames, remark, path)
        return
    image = itk_image(scan.voxels, scan.affine)
    if remark:
        image.SetMetaData(REMARK_KEY, remark)
    # ITK's writers know their suffixes in lower case only.
    lower = path.with_suffix(image_suffix(path))
    try:
        sitk.WriteImage(image, str(lower), imageIO=_image_io(path))
        # They also overlook some failed writes.
        complete = sum(file.stat().st_size for file in (lower, *TextHeader.read(lower).data_files)) > scan.voxels.nbytes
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


def _image_io(path: Path) -> str:
    return "NrrdImageIO" if image_format(path) == "NRRD" else "MetaImageIO"


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_image_io(path))
    reader.SetFileName(str(path))
    return reader
