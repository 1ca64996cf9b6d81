"""What the name of an image file says."""

import re
from collections.abc import Collection
from pathlib import Path

# The formats that are both read and written.
FORMATS = {
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".nrrd": "NRRD",
    ".nhdr": "NRRD",
    ".mha": "MetaImage",
    ".mhd": "MetaImage",
}
# Those that are only read. Other files have these suffixes too, so the content decides.
HEADER_SUFFIXES, VOXEL_SUFFIXES = (".hdr", ".hdr.gz"), (".img", ".img.gz")
ECAT_SUFFIXES = (".v", ".v.gz", ".ecat", *VOXEL_SUFFIXES)
ECAT, PAIR = "ECAT 7", "NIfTI pair"
RECORD_NAME, REPORT_NAME = "petdenoise-record.json", "petdenoise-report"
SPREAD_NAME = "petdenoise-spread.nii.gz"

_READ_SUFFIXES = (*FORMATS, *HEADER_SUFFIXES, *ECAT_SUFFIXES, ".zip")
# Archives that are not read: other kinds, the parts of a split one, a packed scan, and an unfinished download.
_UNREAD_ARCHIVE = re.compile(
    r"\.(tar(\.\w+)?|t[gbx]z2?|tzst|7z|rar|zipx|iso|z\d\d|(zip|7z)\.\d+|(dcm|ima)\.gz|(nii|dcm|ima)\.(bz2|xz|zst)"
    r"|(zip|7z|rar|tgz|gz)\.(part|partial|crdownload))$",
    re.IGNORECASE,
)
_MASKS = {"mask", "masks", "seg", "dseg", "probseg", "segmentation", "label", "labels"}
_ANATOMY = {"ct", "ctres", "mr", "mri", "t1w", "t2w", "flair", "bold", "dwi"}


def image_suffix(path: Path) -> str:
    """The suffix of a NIfTI, NRRD or MetaImage file in lower case, or an empty string."""
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), "")


def image_format(path: Path) -> str | None:
    return FORMATS.get(image_suffix(path))


def image_stem(path: Path) -> str:
    """The name without the suffix of a format that is read."""
    suffix = next(filter(path.name.lower().endswith, _READ_SUFFIXES), "")
    return path.name[: len(path.name) - len(suffix)]


def sibling(path: Path, suffixes: tuple[str, ...]) -> Path | None:
    """The file of the same name with one of these suffixes, in lower or upper case."""
    names = (image_stem(path) + spelt for suffix in suffixes for spelt in (suffix, suffix.upper()))
    return next(filter(Path.is_file, map(path.with_name, names)), None)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def is_unread_archive(path: Path) -> bool:
    return bool(_UNREAD_ARCHIVE.search(path.name))


def written_as(path: Path, suffix: str, besides: Collection[Path] = ()) -> Path:
    """The path with another suffix. The old one stays in the name if another scan beside it has the same stem.

    Args:
        besides: The files of this scan itself.
    """
    stem = image_stem(path)
    namesakes = {path.with_name(stem + other) for other in (_READ_SUFFIXES if suffix else [""])} - {path, *besides}
    is_taken = any(each.exists() and not is_archive(each) for each in namesakes)
    return path.with_name((path.name.replace(".", "_") if is_taken else stem) + suffix)


def named_as_not_pet(path: Path) -> str | None:
    """`mask` or `CT or MR` if the name's last word says so, as in `sub-01_T1w.nii.gz`."""
    words = re.split(r"[\W_]+", image_stem(path).lower())
    if words[-1] in _MASKS:
        return "mask"
    return "CT or MR" if words[-1] in _ANATOMY and "pet" not in words else None


def companion(output: Path, name: str) -> Path:
    """Where a result's record or report is: inside a series' folder, or beside a file."""
    return output.with_name(f"{output.name}.{name}") if image_suffix(output) else output / name
