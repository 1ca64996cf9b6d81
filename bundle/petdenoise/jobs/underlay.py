"""The CT that a report's viewer shows beneath each scan."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.jobs.channels import with_extras
from petdenoise.jobs.plan import Plan
from petdenoise.scans import Scan, ScanFiles, find_scans, read_scan
from petdenoise.scans.scan import ScanSource

_SAME_PLACE = ("FrameOfReferenceUID", "StudyInstanceUID", "PatientID")


class Underlays:
    """For each scan, the CT that the user gave, or else one from its own examination in the input.

    Args:
        given: One CT, or a folder with each patient's.
    """

    def __init__(self, source: Path, given: Path | None) -> None:
        self._source, self._given = source, given
        self._paired: Mapping[ScanSource, ScanFiles] = {}
        self._is_in_input = False

    def planned(self, plan: Plan) -> None:
        """Pair the files now, so that a mistake shows before any work."""
        self._is_in_input = "CT" in plan.found.skipped_kinds
        if self._given:
            earlier, plan = len(plan.found.refused), with_extras(plan, self._source, {"ct": self._given})
            if lacking := plan.found.refused[earlier:]:
                raise lacking[0]
        self._paired = {job.files.source: job.extras["ct"] for job in plan.jobs if "ct" in job.extras}
        if dynamic := [ct for ct in self._paired.values() if len(ct.shape) > 3]:
            raise InputError(dynamic[0].path, "has several frames", "Give one CT volume")

    def of(self, scan: Scan) -> Scan | None:
        if scan.source and scan.source in self._paired:
            return read_scan(self._paired[scan.source])
        if not (self._is_in_input and scan.source and all(place := _place_of(scan.source))):
            return None
        # A CT that nobody asked for must not fail the scan. Of several, the longest covers most of the PET.
        with suppress(InputError):
            if own := [ct for ct in self._in_input if _place_of(ct.source) == place]:
                return read_scan(max(own, key=lambda ct: ct.shape[0] * ct.spacing[0]))
        return None

    @cached_property
    def _in_input(self) -> list[ScanFiles]:
        scans = find_scans(self._source, pet_only=False).scans
        return [scan for scan in scans if scan.source.dicom_text("Modality") == "CT" and len(scan.shape) == 3]


def _place_of(source: ScanSource) -> list[str]:
    return [source.dicom_text(keyword) for keyword in _SAME_PLACE]
