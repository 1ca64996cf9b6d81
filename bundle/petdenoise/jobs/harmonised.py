"""A second series beside a result: the denoised image after a Gaussian filter, for SUVs that meet a standard."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from petdenoise.denoising.record import Record, read_record, write_record
from petdenoise.errors import InputError
from petdenoise.jobs.resume import EarlierResult
from petdenoise.scans import Derivation, DicomSource, Scan, read_scan
from petdenoise.scans.files import write_draft
from petdenoise.scans.formats.names import RECORD_NAME, companion, image_stem, image_suffix
from petdenoise.scans.scan import only_finite
from petdenoise.staging import is_free, is_replaceable, real_path, reserved, staged

NAME = "harmonised"
WIDEST_FILTER_MM = 20.0
"""No standard needs more, so more is a slip of the keyboard."""


def harmonised(result: Scan, fwhm_mm: float, derivation: Derivation) -> Scan:
    """A result as it was read from its files, with each frame filtered in place. It stays marked as denoised.

    Args:
        derivation: How the result was made.
    """
    from petdenoise.scans.geometry.smoothing import blur

    for frame in result.frames:
        is_finite = np.isfinite(frame)
        filtered = blur(frame if is_finite.all() else only_finite(frame), result.spacing, fwhm_mm)
        # A value that is missing stays so, and does not dim its neighbours.
        shares = 1 if is_finite.all() else blur(is_finite.astype(np.float32), result.spacing, fwhm_mm)
        np.divide(filtered, shares, out=frame, where=is_finite)
    details = f"Harmonised by a 3D Gaussian filter of {fwhm_mm:g} mm FWHM. {derivation.details}"
    label = f"Harmonised {fwhm_mm:g} mm"
    # A series' description keeps the result's label. A file has room for one, which must hold its marks too.
    if result.derivation and not isinstance(result.source, DicomSource):
        label = f"{result.derivation.label}, {label.lower()}"
    return replace(result, derivation=replace(derivation, label=label, details=details))


@dataclass(frozen=True)
class Harmoniser:
    """Mirrors the results under `output` in a file or folder beside it, whose name ends in `-harmonised`."""

    output: Path
    fwhm_mm: float

    def __post_init__(self) -> None:
        if not 0 < self.fwhm_mm <= WIDEST_FILTER_MM:
            raise InputError("--harmonise", f"is {self.fwhm_mm:g}", f"Give a FWHM of up to {WIDEST_FILTER_MM:g} mm")

    def target(self, result: Path) -> Path:
        output = self.output if self.output.name not in ("", "..") else real_path(self.output)
        if image_suffix(output):
            stem = image_stem(output)
            return output.with_name(f"{stem}-{NAME}{output.name.removeprefix(stem)}")
        # Nothing can be put beside a mount point, and the working directory's parent is not ours.
        root = output.with_name(f"{output.name}-{NAME}") if is_replaceable(output) else output / NAME
        return root / result.relative_to(self.output)

    def require_room(self, result: Path) -> EarlierResult | None:
        """What an earlier run with this filter left in the target's place. Anything else there is refused."""
        target = self.target(result)
        if is_free(target):
            return None
        earlier = EarlierResult.at(target)
        if earlier is None or earlier.record["settings"].get("harmonise") != self.fwhm_mm or earlier.holds_other_files:
            raise _occupied(target)
        return earlier

    def add(self, result: Path) -> Path | None:
        """Write a finished result's harmonised series, unless it is there. One of an outdated result is replaced."""
        record, target = read_record(result), self.target(result)
        assert record, "every result has one"
        record["settings"] |= {"harmonise": self.fwhm_mm}
        with reserved(target):
            if earlier := self.require_room(result):
                if not earlier.has({key: record[key] for key in ("model", "settings")}):
                    raise _occupied(target)
                if earlier.has({key: record.get(key) for key in ("source", "joint_method")}):
                    return None
                if _scan_of(earlier.record) != _scan_of(record):
                    raise _occupied(target)
                earlier.remove()
            companion(target, RECORD_NAME).unlink(missing_ok=True)
            made = Derivation.from_text(record.get("description", ""), record["model"]["sha256"])
            scan = harmonised(read_scan(result), self.fwhm_mm, made)
            assert scan.derivation
            record.pop("supersedes", None)
            with staged(target) as draft:
                write_draft(scan, draft)
                write_record(record | {"description": scan.derivation.text}, draft)
        return target


def _scan_of(record: Record) -> object:
    """What a correction of the scan leaves as it is."""
    return record["source"].get("series_uid") or record["source"].get("file_sha256")


def _occupied(target: Path) -> InputError:
    cause = "already exists, and is not this result harmonised by this filter"
    return InputError(target, cause, "Choose another output path, or remove it")
