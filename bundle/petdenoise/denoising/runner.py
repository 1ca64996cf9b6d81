"""Running a model for a measurement, with the verdict that `petdenoise denoise` gives on the same scan."""

from collections.abc import Mapping
from dataclasses import dataclass

from petdenoise.denoising.checks import compare, measure
from petdenoise.denoising.model import Model
from petdenoise.denoising.record import Record, describe_method
from petdenoise.denoising.series import denoise_scan
from petdenoise.denoising.volume import require_settings
from petdenoise.errors import InputError
from petdenoise.scans import Derivation, Mark, Scan
from petdenoise.scans.notes import location
from petdenoise.scans.scan import Volume, only_finite


@dataclass(frozen=True)
class Verdict:
    """What `petdenoise denoise` makes of a scan. Both parts are empty if it writes the result with no mark.

    Attributes:
        refused: Why it writes no result, in words that follow "the scan".
        out_of_range: Why it marks the result.
    """

    refused: str = ""
    out_of_range: str = ""

    @classmethod
    def of(cls, failure: str | None, derivation: Derivation | None) -> "Verdict":
        """From the checks' failure, if any, and the result's marks."""
        if failure:
            return cls(refused=f"failed its checks: {failure}")
        reason = dict(derivation.marks if derivation else ()).get(Mark.OUT_OF_RANGE)
        return cls() if reason is None else cls(out_of_range=reason or "as its result's header says")

    def __str__(self) -> str:
        if self.refused:
            return f"the scan {self.refused}"
        return self.out_of_range and f"the scan is out of the model's range ({self.out_of_range})"


@dataclass(frozen=True)
class Runner:
    """A model with its settings."""

    model: Model
    strength: float = 1.0
    grain: float | None = None

    def __post_init__(self) -> None:
        require_settings(self.strength, self.grain)

    def __call__(self, scan: Scan, extras: Mapping[str, Scan] | None = None) -> tuple[Volume, Verdict]:
        """A result that fails the checks is returned, as a measurement has to see it.

        Where the scan is refused before the model runs, its own voxels stand in.
        """
        try:
            result = denoise_scan(scan, self.model, self.strength, grain=self.grain, extras=extras, strict=False)
        except InputError as error:
            if error.subject != location(scan):
                raise
            return scan.voxels, Verdict(refused=error.cause)
        return only_finite(result.scan.voxels, copy=False), Verdict.of(result.checks.failure, result.scan.derivation)

    @property
    def record(self) -> Record:
        method = describe_method(self.model, self.strength, self.grain)
        return {"model": method["model"]["name"], "SHA-256": method["model"]["sha256"], **method["settings"]}


def judge(source: Scan, result: Scan) -> Verdict:
    """The verdict on a result that was made elsewhere, by any method."""
    checks = compare([measure(source.voxels, source.affine)], [measure(result.voxels, result.affine, foci=False)])
    return Verdict.of(checks.failure, result.derivation)
