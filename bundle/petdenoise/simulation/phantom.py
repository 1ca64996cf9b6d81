"""An object to scan, with everything that is known about it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import Triple

Labels = NDArray[np.uint16]

WATER_PER_MM = 0.0096
"""Linear attenuation at 511 keV."""
AIR_HU = -1000.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Phantom:
    """Volumes on one grid, in axial order.

    Attributes:
        activity: Uptake in SUV.
        ct: Hounsfield units.
        regions: A label for each voxel, named in `region_names`; 0 is air.
        lesions: A label for each lesion, over the voxels that are at least half inside it.
        amyloid: 0 (negative), 0.5 (borderline) or 1 (positive), for an amyloid brain.
        mr: Images by sequence (`t1`, `t2`, `flair`), for a brain.
    """

    activity: Volume
    ct: Volume
    spacing: Triple
    regions: Labels
    region_names: dict[int, str]
    lesions: Labels
    amyloid: float | None = None
    mr: dict[str, Volume] = field(default_factory=dict)

    @property
    def attenuation(self) -> Volume:
        """Per millimetre at 511 keV, by the usual bilinear scaling of CT."""
        density = 1 + np.where(self.ct > 0, self.ct / 2, self.ct) / -AIR_HU
        return (WATER_PER_MM * np.maximum(density, 0)).astype(np.float32)

    def mask(self, *names: str) -> NDArray[np.bool_]:
        """The voxels of the named regions."""
        return np.isin(self.regions, [label for label, name in self.region_names.items() if name in names])
