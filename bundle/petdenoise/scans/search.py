"""Finding the scans under a path."""

import os
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.scans.dicom.search import find_series
from petdenoise.scans.image_file import ImageFile
from petdenoise.scans.inventory import Inventory, Skipped
from petdenoise.scans.names import RECORD_NAME, REPORT_NAME, image_format, image_suffix, named_as_not_pet
from petdenoise.scans.sidecar import sidecar_path


def find_scans(path: Path | str, *, pet_only: bool = True, ignore: Path | None = None) -> Inventory:
    """The scans in a file, or in a folder and its subfolders. Only headers are read.

    Args:
        path: Where to look. Hidden files and folders under it are passed over.
        pet_only: Skip CT, MR, masks, and uncorrected PET beside corrected PET. A NIfTI, NRRD or MetaImage file
            that `path` itself names is never skipped.
        ignore: A folder not to look in, such as the output's.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(path, "does not exist", "Check the path")
    found = Inventory()
    paths = _files_under(path, ignore, found) if path.is_dir() else [path]
    used: set[Path] = set()
    for image in filter(image_suffix, paths):
        used |= {image, sidecar_path(image), *_add_image(image, pet_only and image != path, found)}
    if rest := [each for each in paths if each not in used]:
        series = find_series(rest, pet_only)
        if rest == [path] and series.scans and series.scans[0].shape[0] == 1:
            raise InputError(path, "is a single slice", "Give the folder of its series")
        found.scans += series.scans
        found.skipped += series.skipped
        found.refused += series.refused
    found.scans.sort(key=lambda scan: (scan.path, scan.paths[0]))
    return found


def _files_under(folder: Path, ignore: Path | None, found: Inventory) -> list[Path]:
    """Regular files in a fixed order. Linked folders are followed, each once."""
    seen = {ignore.resolve()} if ignore else set()
    files, waiting = [], [folder]
    while waiting:
        current = waiting.pop()
        if current.resolve() in seen:
            continue
        seen.add(current.resolve())
        try:
            with os.scandir(current) as listing:
                entries = sorted((each for each in listing if _is_searched(each.name)), key=lambda e: e.name)
        except OSError as error:
            found.refused.append(InputError(current, f"cannot be listed ({error.strerror})", "Make it readable"))
            continue
        files += [current / entry.name for entry in entries if entry.is_file()]
        waiting += [current / entry.name for entry in reversed(entries) if entry.is_dir()]
    return files


def _is_searched(name: str) -> bool:
    return not name.startswith(".") and not name.endswith((RECORD_NAME, REPORT_NAME))


def _add_image(path: Path, pet_only: bool, found: Inventory) -> tuple[Path, ...]:
    """Add a NIfTI, NRRD or MetaImage file to the inventory, and return the files that belong to it."""
    if pet_only and (kind := named_as_not_pet(path)):
        found.skipped.append(Skipped(path, kind))
        return ()
    try:
        source = _open_image(path)
        modality = source.sidecar.text("Modality").upper() if source.sidecar else ""
        if pet_only and modality in ("CT", "MR"):
            found.skipped.append(Skipped(path, modality))
        else:
            found.scans.append(source.scan_files())
        return source.paths
    except InputError as error:
        found.refused.append(error)
    except OSError as error:
        found.refused.append(InputError(path, f"cannot be opened ({error.strerror})", "Make it readable"))
    return ()


def _open_image(path: Path) -> ImageFile:
    if image_format(path) == "NIfTI":
        from petdenoise.scans.nifti import open_nifti

        return open_nifti(path)
    from petdenoise.scans.itk_files import open_itk

    return open_itk(path)
