"""The model and settings that are put to the test."""

from dataclasses import dataclass

from petdenoise.denoising.model import Model
from petdenoise.denoising.record import Record, describe_method
from petdenoise.denoising.series import denoise_scan
from petdenoise.denoising.volume import other_channels, require_settings
from petdenoise.errors import InputError
from petdenoise.scans import Scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import Spacing, Volume


@dataclass(frozen=True)
class Denoiser:
    model: Model
    strength: float = 1.0
    grain: float | None = None

    def __post_init__(self) -> None:
        require_settings(self.strength, self.grain)
        if len(self.model.description.channels) > 1:
            raise other_channels(self.model, "Qualify a model that takes PET alone")

    def __call__(self, voxels: Volume, spacing: Spacing) -> tuple[Volume, str]:
        """The result, and why `petdenoise denoise` would refuse or mark it. The input stands in for a refused one."""
        try:
            result = denoise_scan(Scan(voxels, axial_affine(spacing)), self.model, self.strength, grain=self.grain)
        except InputError as error:
            return voxels, f"the scan {error.cause}"
        outside = "; ".join(result.out_of_range)
        return result.scan.voxels, outside and f"the scan is out of the model's range ({outside})"

    @property
    def record(self) -> Record:
        method = describe_method(self.model, self.strength, self.grain)
        return {"model": method["model"]["name"], "SHA-256": method["model"]["sha256"], **method["settings"]}
