"""Finding the scans under a path."""

import gzip
import os
import struct
import zlib
from dataclasses import replace
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.packages import require_package
from petdenoise.scans.dicom.grouping import find_series
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.formats.names import (
    ECAT,
    ECAT_SUFFIXES,
    HEADER_SUFFIXES,
    PAIR,
    RECORD_NAME,
    REPORT_NAME,
    SPREAD_NAME,
    VOXEL_SUFFIXES,
    image_format,
    is_archive,
    is_unread_archive,
    named_as_not_pet,
    sibling,
    written_as,
)
from petdenoise.scans.formats.sidecar import sidecar_path
from petdenoise.scans.inventory import Inventory, Skipped, moved_error

_UNPACK = "Unpack the archive and give its folder, or move it away"
# A pair's header starts with its own size, in either byte order.
_HEADER_SIZES = {struct.pack(form, size) for size in (348, 540) for form in ("<i", ">i")}


def find_scans(path: Path | str, *, pet_only: bool = True, ignore: Path | None = None) -> Inventory:
    """The scans in a file, or in a folder and its subfolders. Only headers are read.

    Args:
        path: Where to look. Hidden files and folders under it are passed over. A zip archive counts as a folder,
            so `export.zip/series3` is a path too.
        pet_only: Skip CT, MR, masks, and uncorrected PET beside corrected PET. An image file that `path` itself
            names is never skipped.
        ignore: A folder not to look in, such as the output's.
    """
    path = Path(path)
    if archive := next((each for each in (path, *path.parents) if is_archive(each) and each.is_file()), None):
        return _search_archive(archive, path.relative_to(archive), pet_only, archive)
    found = _search(path, pet_only, ignore)
    _add_archives(found, pet_only)
    found.scans.sort(key=lambda scan: (scan.path, scan.paths[0]))
    return found


def _search(path: Path, pet_only: bool, ignore: Path | None = None) -> Inventory:
    """Archives are only listed, as skipped."""
    if not path.exists():
        raise InputError(
            path, "is a link that leads nowhere" if path.is_symlink() else "does not exist", "Check the path"
        )
    found = Inventory()
    paths = _files_under(path, ignore, found) if path.is_dir() else [_pair_header(path)]
    zips, others = (sorted(filter(kind, paths)) for kind in (is_archive, is_unread_archive))
    found.skipped += [Skipped(archive, "zip") for archive in zips]
    found.refused += [
        InputError(each, "may hold scans, but only whole zip archives are read", _UNPACK) for each in others
    ]
    used = {*zips, *others}
    for image in paths:
        if kind := image_format(image) or _older_format(image):
            used |= {image, sidecar_path(image), *_add_image(image, kind, pet_only and path.is_dir(), found)}
    if rest := [each for each in paths if each not in used]:
        series = find_series(rest, pet_only)
        if rest == [path] and series.scans and series.scans[0].shape[0] == 1:
            raise InputError(path, "is a single slice", "Give the folder of its series")
        found.add(series)
    if found.scans and not path.is_dir():
        # A pair may be named by either of its files.
        found.scans = [replace(scan, path=path) for scan in found.scans]
    found.scans.sort(key=lambda scan: (scan.path, scan.paths[0]))
    return found


def _files_under(folder: Path, ignore: Path | None, found: Inventory) -> list[Path]:
    """Regular files in a fixed order. Linked folders are followed, each once, unless they lead back up."""
    seen = {Path(os.path.realpath(ignore))} if ignore else set()
    files, waiting = [], [folder]
    while waiting:
        current = waiting.pop()
        if (real := current.resolve()) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(current) as listing:
                entries = sorted((each for each in listing if _is_searched(each.name)), key=lambda e: e.name)
        except OSError as error:
            found.refused.append(InputError(current, f"cannot be listed ({error.strerror})", "Make it readable"))
            continue
        folders = []
        for entry in entries:
            path = current / entry.name
            if entry.is_symlink() and not _leads_on(path, (real, folder.resolve())):
                found.skipped.append(Skipped(path, "broken or circular link"))
            elif entry.is_file():
                files.append(path)
            elif entry.is_dir():
                folders.append(path)
        waiting += reversed(folders)
    return files


def _leads_on(link: Path, searched: tuple[Path, ...]) -> bool:
    """Whether a link leads to something, and not to a folder that holds one of those being searched."""
    try:
        target = Path(os.path.realpath(link, strict=True))
    except OSError:
        return False
    return not any(folder.is_relative_to(target) for folder in searched)


def _is_searched(name: str) -> bool:
    return not name.startswith(".") and not name.endswith((RECORD_NAME, REPORT_NAME, SPREAD_NAME))


def _older_format(path: Path) -> str | None:
    """`ECAT` or, for the header of Analyze or a NIfTI pair, `PAIR`. DICOM and Interfile use these suffixes too."""
    name = path.name.lower()
    if name.endswith(ECAT_SUFFIXES) and _start(path).startswith(b"MATRIX"):
        return ECAT
    return PAIR if name.endswith(HEADER_SUFFIXES) and _start(path)[:4] in _HEADER_SIZES else None


def _pair_header(path: Path) -> Path:
    """The header of a pair whose voxels are in this file; otherwise the file itself."""
    header = sibling(path, HEADER_SUFFIXES) if path.name.lower().endswith(VOXEL_SUFFIXES) else None
    return header if header and _older_format(header) else path


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file).read(8)
    except (OSError, EOFError, zlib.error):
        return b""


def _add_image(path: Path, kind: str, pet_only: bool, found: Inventory) -> tuple[Path, ...]:
    """Add an image file to the inventory, and return the files that belong to it."""
    voxels = sibling(path, VOXEL_SUFFIXES) if kind == PAIR else None
    try:
        if pet_only and (other := named_as_not_pet(path)):
            found.skipped.append(Skipped(path, other))
        else:
            source = _open_image(path, kind)
            modality = source.sidecar.text("Modality").upper() if source.sidecar else ""
            if pet_only and modality in ("CT", "MR"):
                found.skipped.append(Skipped(path, modality))
            else:
                stands_for = None if image_format(path) else written_as(path, ".nii.gz", besides=source.paths)
                found.scans.append(replace(source.scan_files(), stands_for=stands_for))
            return source.paths
    except InputError as error:
        found.refused.append(error)
    except OSError as error:
        found.refused.append(InputError(path, f"cannot be opened ({error.strerror})", "Make it readable"))
    return (voxels,) if voxels else ()


def _open_image(path: Path, kind: str) -> ImageFile:
    if kind == "NIfTI":
        from petdenoise.scans.formats.nifti import open_nifti

        return open_nifti(path)
    if kind == PAIR:
        from petdenoise.scans.formats.analyze import open_pair

        return open_pair(path)
    if kind == ECAT:
        from petdenoise.scans.formats.ecat import open_ecat

        return open_ecat(path)
    require_package(path, "SimpleITK")
    from petdenoise.scans.formats.itk_files import open_itk

    return open_itk(path)


def _add_archives(found: Inventory, pet_only: bool) -> None:
    """Open the archives of a folder. One stays skipped only if it was read, and holds no new scan."""
    for listed in [each for each in found.skipped if each.kind == "zip"]:
        try:
            inside = _search_archive(listed.path, Path(), pet_only, written_as(listed.path, ""))
            inside.scans = [scan for scan in inside.scans if not any(map(scan.is_copy_of, found.scans))]
        except InputError as error:
            inside = Inventory(refused=[error])
        else:
            if not (inside.scans or inside.refused):
                continue
        found.skipped.remove(listed)
        found.add(inside)


def _search_archive(archive: Path, part: Path, pet_only: bool, stands_for: Path) -> Inventory:
    """The scans in a part of an archive, under the paths that the user knows."""
    from petdenoise.scans.formats.archives import Unpacked

    unpacked = Unpacked(archive)
    try:
        found = _search(unpacked.folder / part, pet_only)
    except InputError as error:
        raise moved_error(error, unpacked.folder, archive) from None
    for inner in [each for each in found.skipped if each.kind == "zip"]:
        found.skipped.remove(inner)
        found.refused.append(InputError(inner.path, "may hold scans, but lies inside another archive", _UNPACK))
    unpacked.keep_for(scan.source for scan in found.scans)
    return found.moved(unpacked.folder, archive, stands_for)
