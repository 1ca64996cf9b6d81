"""The image-quality phantom of NEMA NU 2."""

import numpy as np
from numpy.typing import NDArray

from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import Shape, Triple, coordinates
from petdenoise.simulation.phantom import AIR_HU, Phantom

DIAMETERS_MM = (10, 13, 17, 22, 28, 37)
RING_RADIUS_MM = 57.2
LUNG_DIAMETER_MM = 50.0
_LUNG_HU = -700.0
_LENGTH_MM = 180.0
_SPHERE_PLANE_MM = 20.0


def nema_phantom(*, shape: Shape = (72, 128, 160), spacing: Triple = (2.8, 2.1, 2.1), contrast: float = 4.0) -> Phantom:
    """A background of 1, a cold lung insert, and six spheres of `contrast`, which are lesions 1 to 6 by size."""
    z, y, x = coordinates(shape, spacing)

    def share(depth_mm: NDArray[np.floating]) -> Volume:
        """How much of each voxel is inside a surface, from its centre's depth below it."""
        return np.broadcast_to(np.clip(0.5 + depth_mm / np.mean(spacing), 0, 1), shape).astype(np.float32)

    # A half circle of 147 mm in front; behind it a flat back with corners of 77 mm.
    behind = y - 35
    outline = np.where(behind < 0, 147 - np.hypot(behind, x), 77 - np.hypot(behind, np.maximum(abs(x) - 70, 0)))
    tank = share(np.minimum(outline, _LENGTH_MM / 2 - abs(z)))
    lung = tank * share(LUNG_DIAMETER_MM / 2 - np.hypot(y, x))
    activity, lesions = tank - lung, np.zeros(shape, np.uint16)
    for label, diameter in enumerate(DIAMETERS_MM, start=1):
        angle = np.radians(60 * label)
        across = np.hypot(y - RING_RADIUS_MM * np.sin(angle), x - RING_RADIUS_MM * np.cos(angle))
        sphere = share(diameter / 2 - np.hypot(z - _SPHERE_PLANE_MM, across))
        activity += (contrast - 1) * sphere
        lesions[sphere >= 0.5] = label
    return Phantom(
        activity=activity,
        ct=AIR_HU * (1 - tank) + _LUNG_HU * lung,
        spacing=spacing,
        regions=(tank >= 0.5).astype(np.uint16) + (lung >= 0.5),
        region_names={1: "background", 2: "lung"},
        lesions=lesions,
    )
