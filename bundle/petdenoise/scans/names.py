"""What the name of an image file says."""

import re
from pathlib import Path

FORMATS = {
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".nrrd": "NRRD",
    ".nhdr": "NRRD",
    ".mha": "MetaImage",
    ".mhd": "MetaImage",
}
RECORD_NAME, REPORT_NAME = "petdenoise-record.json", "petdenoise-report"

_MASKS = {"mask", "masks", "seg", "dseg", "probseg", "segmentation", "label", "labels"}
_ANATOMY = {"ct", "ctres", "mr", "mri", "t1w", "t2w", "flair", "bold", "dwi"}


def image_suffix(path: Path) -> str:
    """The suffix of a NIfTI, NRRD or MetaImage file in lower case, or an empty string."""
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), "")


def image_format(path: Path) -> str | None:
    return FORMATS.get(image_suffix(path))


def image_stem(path: Path) -> str:
    """The name without its image suffix."""
    return path.name[: len(path.name) - len(image_suffix(path))]


def named_as_not_pet(path: Path) -> str | None:
    """`mask` or `CT or MR` if the name's last word says so, as in `sub-01_T1w.nii.gz`."""
    words = re.split(r"[\W_]+", image_stem(path).lower())
    if words[-1] in _MASKS:
        return "mask"
    return "CT or MR" if words[-1] in _ANATOMY and "pet" not in words else None


def companion(output: Path, name: str) -> Path:
    """Where a result's record or report is: inside a series' folder, or beside a file."""
    return output.with_name(f"{output.name}.{name}") if image_suffix(output) else output / name
