"""A scan in memory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans.derivation import Derivation

Volume = NDArray[np.float32]
Affine = NDArray[np.float64]
Spacing = tuple[float, float, float]

# The units of a scan in body-weight SUV. DICOM's GML may also be SUV by lean body mass.
SUV_UNITS = "SUVBW"

# DICOM and ITK count towards the patient's left and back, an Affine the other way. It is its own inverse.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def reverse_axes(affine: Affine) -> Affine:
    """Turn an affine of `(slice, row, column)` into one of NIfTI's and ITK's `(i, j, k)`, or back."""
    return affine[:, [2, 1, 0, 3]]


def spacing_of(affine: Affine) -> NDArray[np.float64]:
    """Millimetres between slices, rows and columns."""
    return np.asarray(np.linalg.norm(affine[:3, :3], axis=0))


class Traits(NamedTuple):
    """What the headers tell of a scan that its voxels do not, and that a model's range depends on.

    Attributes:
        nuclide: Such as `F18`; empty if unknown.
    """

    nuclide: str = ""
    age_years: float | None = None


class ScanSource(Protocol):
    """What the headers of every format tell. Code that reads or writes one format asks for that format's class."""

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the scan without naming the patient."""

    @property
    def location(self) -> Path | None:
        """The file or folder. None if the headers were made up, as for a simulated scan."""

    @property
    def tracer(self) -> str: ...

    @property
    def notes(self) -> tuple[str, ...]:
        """What is unusual or left in doubt, but no reason to refuse the scan."""

    def dicom_text(self, keyword: str) -> str:
        """An attribute of a series; empty in other formats."""

    def read_voxels(self) -> Volume: ...


@dataclass(frozen=True, eq=False)
class Scan:
    """Voxels in the source's units and order, with their place in the patient.

    Attributes:
        voxels: `(slices, rows, columns)`, with a leading frame axis if dynamic or gated.
        affine: Maps `(slice, row, column, 1)` to RAS+ millimetres, as in nibabel and MONAI.
        units: DICOM's code for the values, such as `BQML`, if the source gives one.
        source: The headers that the scan was read with, which a derived scan is written from.
        derivation: What petdenoise did to the values, if anything.
        traits: For voxels that were parted from their `source`.
    """

    voxels: Volume
    affine: Affine
    units: str | None = None
    source: ScanSource | None = None
    derivation: Derivation | None = None
    traits: Traits | None = None

    @property
    def spacing(self) -> NDArray[np.float64]:
        """Millimetres between slices, rows and columns."""
        return spacing_of(self.affine)

    @property
    def frames(self) -> Volume:
        """The voxels with a frame axis, even if there is one frame."""
        return self.voxels.reshape(-1, *self.voxels.shape[-3:])

    def with_voxels(self, voxels: Volume) -> Self:
        """The same scan with other values."""
        return replace(self, voxels=voxels.reshape(self.voxels.shape))


def only_finite(voxels: Volume, copy: bool = True) -> Volume:
    """The voxels with zero in place of NaN and infinity."""
    result = np.array(voxels) if copy else voxels
    np.copyto(result, 0, where=~np.isfinite(voxels))
    return result
