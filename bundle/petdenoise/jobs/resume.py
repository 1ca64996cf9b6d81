"""A result that an earlier run left in a job's place, and the source that it was made from."""

import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from petdenoise.denoising.record import Record, read_record
from petdenoise.errors import InputError
from petdenoise.scans import DicomSource, ScanFiles, find_scans
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.formats.names import RECORD_NAME, REPORT_NAME, SPREAD_NAME, companion
from petdenoise.scans.formats.sidecar import sidecar_path
from petdenoise.scans.scan import ScanSource
from petdenoise.staging import remove_whole

# What a series' folder holds unless the user has added to it. File managers leave hidden files.
_OURS = re.compile(rf"\d+\.dcm|{RECORD_NAME}|{REPORT_NAME}|{SPREAD_NAME}|\..*")


@dataclass(frozen=True)
class EarlierResult:
    output: Path
    record: Record

    @classmethod
    def at(cls, output: Path) -> Self | None:
        record = read_record(output)
        return cls(output, record) if record and output.exists() else None

    @cached_property
    def files(self) -> ScanFiles | None:
        """Its scan, unless that is damaged."""
        try:
            return find_scans(self.output).only_scan(self.output)
        except InputError:
            return None

    @property
    def series(self) -> DicomSource | None:
        return self.files.source if self.files and isinstance(self.files.source, DicomSource) else None

    def has(self, job: Record) -> bool:
        """Whether the record agrees with these parts of one."""
        return all(self.record.get(key) == value for key, value in job.items())

    def is_from_version_of(self, source: ScanSource) -> bool:
        """Whether it was made from this scan, as it is now or before a correction.

        That is a series that still has each of the images by their UIDs, or a file with the same voxels.
        """
        described = self.record["source"]
        if isinstance(source, ImageFile):
            return described.get("file_sha256") == source.fingerprint
        if not isinstance(source, DicomSource) or described.get("series_uid") != source.dicom_text("SeriesInstanceUID"):
            return False
        references = (plane.header.item("SourceImageSequence") for plane in (self.series.planes if self.series else ()))
        used = {reference.text("ReferencedSOPInstanceUID") for reference in references}
        return bool(used) and used <= {file.header.text("SOPInstanceUID") for file in source.by_file()}

    @property
    def holds_other_files(self) -> bool:
        return self.output.is_dir() and not all(_OURS.fullmatch(entry.name) for entry in self.output.iterdir())

    def remove(self) -> None:
        if self.output.is_dir():
            remove_whole(self.output)
            return
        # The result itself goes last: until then, a later run finds it outdated and tries again.
        shutil.rmtree(companion(self.output, REPORT_NAME), ignore_errors=True)
        others = set(self.files.paths if self.files else ()) - {self.output}
        for path in (sidecar_path(self.output), companion(self.output, SPREAD_NAME), *others, self.output):
            path.unlink(missing_ok=True)
