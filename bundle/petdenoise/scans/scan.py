"""A scan in memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Volume = NDArray[np.float32]
Affine = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Scan:
    """Voxels in the source's units and order, with their place in the patient.

    Attributes:
        voxels: `(slices, rows, columns)`, with a leading frame axis if dynamic or gated.
        affine: Maps `(slice, row, column, 1)` to RAS+ millimetres, as in nibabel and MONAI.
        units: DICOM's code for the values, such as `BQML`, if the source gives one.
        source: The headers that the scan was read with, which a derived scan is written from.
    """

    voxels: Volume
    affine: Affine
    units: str | None = None
    source: object = None

    @property
    def spacing(self) -> NDArray[np.float64]:
        """Millimetres between slices, rows and columns."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def frames(self) -> Volume:
        """The voxels with a frame axis, even if there is one frame."""
        return self.voxels.reshape(-1, *self.voxels.shape[-3:])

    def with_voxels(self, voxels: Volume) -> Self:
        """The same scan with other values."""
        return replace(self, voxels=voxels.reshape(self.voxels.shape))
