"""Sorting DICOM files into series that can be read, that are skipped and that are refused."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.scans.dicom.derived import read_derivation
from petdenoise.scans.dicom.file import PET_CLASSES, DicomFile, FileReader, is_volume_image
from petdenoise.scans.dicom.kinds import is_attenuation_corrected, other_kind, why_not_a_volume
from petdenoise.scans.dicom.series import DicomSource, assemble
from petdenoise.scans.inventory import Inventory, ScanFiles, Skipped
from petdenoise.scans.limits import COPY_AGAIN

# What the slices of one series share in any case, and what they share unless it is new on each slice.
_ALIKE = ("PatientID", "PatientName", "Modality", "Rows", "Columns", "Units", "CorrectedImage")
_MARKS = ("StudyInstanceUID", "FrameOfReferenceUID", "SeriesNumber", "SeriesDescription", "ReconstructionMethod")


def find_series(paths: Sequence[Path], pet_only: bool) -> Inventory:
    """The series among these files, from their headers."""
    found = Inventory()
    groups, nameless = _group(paths, pet_only, found)
    for files in _skip_uncorrected(groups, found) if pet_only else groups:
        folder = Path(os.path.commonpath({file.path.parent for file in files}))
        beside = [file for file in nameless if file.path.parent == folder]
        try:
            source = assemble(folder, files)
        except InputError as error:
            found.refused.append(beside[0].fault or error if beside else error)
            continue
        # A file cut off before it names its series may be this one's first or last slice.
        if beside and beside[0].fault and len(source.planes) != source.announced_images:
            found.refused.append(beside[0].fault)
        else:
            found.scans.append(_scan_files(folder, files, source))
    for file in nameless:
        if file.fault and file.fault not in found.refused:
            if file.header.text("MediaStorageSOPClassUID") in PET_CLASSES:
                found.refused.append(file.fault)
            else:
                found.skipped.append(Skipped(file.path, "damaged"))
    return found


def _group(paths: Sequence[Path], pet_only: bool, found: Inventory) -> tuple[list[list[DicomFile]], list[DicomFile]]:
    """The files of each series, and the damaged files that may belong to any. The rest are added to `found`."""
    reader = FileReader(pet_only)
    groups: dict[tuple[str, ...], list[DicomFile]] = defaultdict(list)
    nameless = []
    for path in paths:
        try:
            file = reader.read(path)
        except OSError as error:
            fault = InputError(path, f"cannot be opened ({error.strerror})", "Make it readable, or move it away")
            file = DicomFile(path, fault=fault)
        if file is None and path.suffix.lower() in (".dcm", ".ima") and path.stat().st_size < 132:
            file = DicomFile(path, fault=InputError(path, "is cut off", COPY_AGAIN))
        if file is None:
            found.skipped.append(Skipped(path, "other"))
            continue
        header = file.header
        stored_class = header.text("MediaStorageSOPClassUID")
        if file.fault and "SeriesInstanceUID" not in header and stored_class in ("", *PET_CLASSES):
            nameless.append(file)
        elif not is_volume_image(header, pet_only):
            found.skipped.append(Skipped(path, other_kind(header)))
        elif kind := why_not_a_volume(header):
            found.skipped.append(Skipped(path, kind))
        else:
            # Anonymisers have been known to give several patients one series UID.
            series = header.text("SeriesInstanceUID") or str(path.parent)
            groups[series, header.text("StudyInstanceUID"), header.text("PatientID")].append(file)
    return _join_slices(list(groups.values())), nameless


def _join_slices(groups: list[list[DicomFile]]) -> list[list[DicomFile]]:
    """Some anonymisers give every slice its own series UID. Series of one slice that are alike become one again."""
    lone = [files for files in groups if _is_one_slice(files)]
    counts = Counter((_kind(files[0]), mark) for files in lone for mark in _marks(files[0]).items())
    joined: dict[object, list[DicomFile]] = defaultdict(list)
    for files in lone:
        kind = _kind(files[0])
        # What no other slice shares was made new along with the UID, and tells no series apart.
        shared = dict(mark for mark in _marks(files[0]).items() if mark[1] and counts[kind, mark] > 1)
        belongs = shared.keys() & {"folder", "StudyInstanceUID"}
        joined[(kind, *shared.items()) if belongs else files[0]] += files
    return [files for files in groups if not _is_one_slice(files)] + list(joined.values())


def _is_one_slice(files: list[DicomFile]) -> bool:
    position = files[0].header.raw("ImagePositionPatient")
    return (
        bool(position)
        and all(file.header.raw("ImagePositionPatient") == position for file in files)
        and (files[0].shape[0] == 1)
    )


def _kind(file: DicomFile) -> tuple[bytes, ...]:
    return tuple(map(file.header.raw, _ALIKE))


def _marks(file: DicomFile) -> dict[str, object]:
    return {"folder": file.path.parent, **{key: file.header.raw(key) for key in _MARKS}}


def _scan_files(folder: Path, files: list[DicomFile], source: DicomSource) -> ScanFiles:
    units = source.header.text("Units").upper() or None
    path = files[0].path if len(files) == 1 else folder
    paths = tuple(file.path for file in files)
    return ScanFiles(path, paths, source.shape, source.affine, units, source, read_derivation(source.header))


def _skip_uncorrected(groups: list[list[DicomFile]], found: Inventory) -> list[list[DicomFile]]:
    """Leave out a series without attenuation correction if its study also has one with it."""
    headers = [files[0].header for files in groups]
    corrected = {header.text("StudyInstanceUID") for header in headers if is_attenuation_corrected(header)}
    kept = []
    for files, header in zip(groups, headers, strict=True):
        if is_attenuation_corrected(header) is False and header.text("StudyInstanceUID") in corrected:
            found.skipped.extend(Skipped(file.path, "uncorrected PET") for file in files)
        else:
            kept.append(files)
    return kept
