"""What `petdenoise inspect` says of a scan. It holds no patient name or ID."""

from typing import Any

from nibabel import aff2axcodes

from petdenoise.scans.dicom.kinds import series_description
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.formats.names import image_format
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.notes import notes_on
from petdenoise.scans.scan import reverse_axes
from petdenoise.scans.suv.conversion import suv_factor
from petdenoise.scans.suv.factor import NoSuvError


def describe_scan(files: ScanFiles) -> dict[str, Any]:
    """Ready for JSON. Sizes and axes are in NIfTI's order: columns, rows, slices."""
    source, affine = files.source, reverse_axes(files.affine)
    described: dict[str, Any] = {"path": str(files.path), "files": len(files.paths)}
    if isinstance(source, DicomSource):
        number = source.header.number("SeriesNumber")
        described |= {
            "format": "DICOM",
            "series_uid": source.header.text("SeriesInstanceUID"),
            "series_number": None if number is None else int(number),
            "description": series_description(source.header),
        }
    elif isinstance(source, ImageFile):
        described["format"] = source.older_format or image_format(files.path)
    return described | {
        "tracer": source.tracer or None,
        "units": files.units,
        "size": list(files.shape[:-4:-1]),
        "frames": files.shape[0] if len(files.shape) == 4 else 1,
        "spacing_mm": files.spacing[::-1].tolist(),
        "orientation": "".join(aff2axcodes(affine)),
        "affine_ras": affine.tolist(),
        **_describe_suv(files),
        "denoised": files.derivation.text if files.derivation and files.derivation.denoised else None,
        "notes": notes_on(files),
    }


def _describe_suv(files: ScanFiles) -> dict[str, Any]:
    try:
        factor = suv_factor(files)
    except NoSuvError as error:
        return {"suv_factor": None, "suv_factor_range": None, "suv_method": f"unavailable, because {error.reason}"}
    extremes = [float(factor.values.min()), float(factor.values.max())]
    return {"suv_factor": factor.single, "suv_factor_range": extremes, "suv_method": factor.method}
