"""Whether all of a series has come."""

from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.node.entries import Series
from petdenoise.scans import DicomSource, ScanFiles, find_scans
from petdenoise.scans.dicom.file import DicomFile, FileReader
from petdenoise.scans.dicom.kinds import announced_images, series_type

_PATIENT = ("PatientName", "PatientID", "PatientBirthDate", "PatientWeight")


class IncompleteError(InputError):
    """Images may be missing. The operator can overrule it."""

    def __init__(self, series: Series, cause: str) -> None:
        super().__init__(series.uid, cause, "Send the whole series again or, if it is whole as it is, accept it")


def declared_files(file: DicomFile) -> int | None:
    """How many files the series has, unless its files hold several images or it does not count its frames."""
    images = announced_images(file.header)
    has_frames = series_type(file.header) in ("DYNAMIC", "GATED")
    return None if file.shape[0] > 1 or (has_frames and images == file.header.number("NumberOfSlices")) else images


def whole_scan(series: Series, folder: Path, *, outdated: int, may_be_cropped: bool) -> ScanFiles:
    """The series, unless its count, its geometry or its senders show that something is missing.

    Args:
        outdated: How many of its images have not come again since others were corrected.
        may_be_cropped: Take a series that is short of its count as one with no count.
    """
    declared = 0 if series.accepted or may_be_cropped else series.declared or 0
    if not series.accepted:
        if outdated:
            cause = f"incomplete: it was corrected, and {series.images} of {series.images + outdated} images came again"
            raise IncompleteError(series, cause)
        if series.images < declared:
            raise IncompleteError(series, f"incomplete: {series.images} of {declared} images came")
        if not series.counted and not series.released:
            cause = "may be incomplete: a sender was cut off, and the images declare no usable count"
            raise IncompleteError(series, cause)
    _require_one_version(series, folder)
    files = find_scans(folder).only_scan(folder)
    assert isinstance(files.source, DicomSource)
    if (distinct := len(files.source.by_file())) < declared:
        raise IncompleteError(series, f"incomplete: only {distinct} of {declared} images differ")
    if len(files.source.planes) == 1 and not (series.counted or series.accepted):
        raise InputError(series.uid, "is a single slice", "Send all the slices under one series UID")
    return files


def _require_one_version(series: Series, folder: Path) -> None:
    """Refuse images from before and after a correction, which no UID of theirs tells apart."""
    has_too_many = series.declared is not None and series.images > series.declared
    files = filter(None, map(FileReader().read, folder.iterdir()))
    headers = [file.header for file in files if file.pixels_at is not None]
    for key in (*_PATIENT, *(("SeriesDate", "SeriesTime") if has_too_many else ())):
        if len({header.raw(key) for header in headers}) > 1:
            raise InputError(series.uid, f"its images differ in {key}", "Discard it, and send the right ones again")


def is_known_whole(series: Series, source: DicomSource) -> bool:
    """Whether a count or the operator says that nothing more belongs to the series."""
    files = source.by_file()
    if series.accepted or len(files) == series.declared:
        return True
    # An enhanced image counts its own frames, and its files if it has several.
    file = next(iter(files))
    parts = file.header.number("InConcatenationTotalNumber") if "ConcatenationUID" in file.header else 1
    is_short = len(source.planes) < (source.announced_images or 0)
    is_one_of_many = series_type(source.header) in ("DYNAMIC", "GATED") and len(source.frames) == 1
    return file.shape[0] > 1 and len(files) == parts and not (is_short or is_one_of_many)
