"""Volumes as the viewer reads them: a header of JSON, and then each volume in axial order as 16-bit floats."""

import base64
import json
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from petdenoise.measures.blocks import binned, finite
from petdenoise.measures.body import Body, block_means
from petdenoise.scans.geometry.orientation import as_axial, axial_geometry
from petdenoise.scans.geometry.resampling import anatomy_on_grid
from petdenoise.scans.scan import LPS_TO_RAS, Affine, Scan, Volume, spacing_of
from petdenoise.threads import in_threads

MOST_VOXELS_IN_A_FILE = 32_000_000
"""Two images of a whole body in voxels of under 3 mm. A browser takes too long to open more."""
# Physicians read a body from SUV 0 to 5, so a window that comes near that is set to it.
_USUAL_SUV = 5.0
_FINEST_CT_MM = 1.5
# A value is stored as its count of steps plus an offset, which keeps clear of the subnormal floats: those take 30 times
# as long to make. It is then exact to half a step and 0.05%.
_STEP, _OFFSET, _LARGEST_FLOAT = 2.0**-24, 2.0**-14, 65504.0
_STEPS_IN_WINDOW = 4096
# A header is padded, so that its length does not depend on the values.
_HEADER_BYTES = 4096


@dataclass(frozen=True)
class ViewerImages:
    """PET images on one grid, in any axis order.

    Attributes:
        volumes: By name. The last is shown first, and its difference from the first can be shown too.
        factor: Turns their values into `units`.
        ct: In Hounsfield units, on any grid.
        sides_known: False if the scan's file leaves the patient's left and right in doubt.
    """

    volumes: Mapping[str, Volume]
    affine: Affine
    units: str
    factor: float = 1.0
    ct: Scan | None = None
    sides_known: bool = True

    def write(self, path: Path) -> None:
        """As a script, which is the one kind of file that a page may read when it was itself opened from a file."""
        plain = self._parts(MOST_VOXELS_IN_A_FILE // len(self.volumes))
        parts = in_threads(lambda part: base64.b64encode(isal_zlib.compress(part, 1)), plain)
        with path.open("wb") as file:
            file.write(b"document.currentScript.packed = [\n")
            file.writelines(piece for part in parts for piece in (b'"', part, b'",\n'))
            file.write(b"];\n")

    def packed(self, most_voxels: int) -> bytes:
        """Uncompressed, so that the length says nothing about the values."""
        return b"".join(self._parts(most_voxels))

    def _parts(self, most_voxels: int) -> list[memoryview]:
        shape, affine = axial_geometry(next(iter(self.volumes.values())).shape, self.affine)
        factors = _binning(shape, spacing_of(affine), most_voxels)
        volumes = [binned(finite(as_axial(each, self.affine)[0]), factors) for each in self.volumes.values()]
        shape, affine = volumes[-1].shape, _with_voxels_of(affine, factors)
        body = Body(volumes[-1])
        top = self._window(body.tissue * self.factor, float(block_means(volumes[-1]).max()) * self.factor)
        step = top / _STEPS_IN_WINDOW
        layers = [_as_halves(each, self.factor / step) for each in volumes]
        ct = _ct_within(self.ct, shape, affine, most_voxels) if self.ct else None
        header = {
            "names": list(self.volumes),
            "units": self.units,
            "shape": shape,
            "spacing": spacing_of(affine).tolist(),
            "toPatient": (LPS_TO_RAS @ affine)[:3].tolist(),
            "toVoxel": np.linalg.inv(LPS_TO_RAS @ affine)[:3].tolist(),
            "step": step,
            "top": top,
            "body": [(side.start, side.stop) for side in body.box()],
            "ctShape": None if ct is None else ct.shape,
            "reduced": max(factors) > 1,
            "sidesKnown": self.sides_known,
        }
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % _HEADER_BYTES)
        layers += [] if ct is None else [_as_halves(ct, 1.0)]
        return [memoryview(struct.pack("<I", len(text)) + text), *(each.reshape(-1).view("u1").data for each in layers)]

    def _window(self, tissue: float, hottest_block: float) -> float:
        """The value to show as black. In a body the tissue sets it, and in a brain the cortex."""
        top = float(f"{min(6 * tissue, 1.7 * hottest_block):.2g}")
        if self.units == "SUV" and _USUAL_SUV / 2 < top < 1.5 * _USUAL_SUV:
            return _USUAL_SUV
        return top if top > 0 else 1.0


def _binning(shape: Sequence[int], spacing: NDArray[np.float64], most_voxels: int) -> list[int]:
    """How many voxels to join along each axis. The finest axis goes first, and those of a slice go together."""
    along = across = 1
    while math.prod(np.ceil(np.divide(shape, (along, across, across)))) > most_voxels:
        if (along + 1) * spacing[0] < (across + 1) * spacing[1:].min():
            along += 1
        else:
            across += 1
    return [along, across, across]


def _with_voxels_of(affine: Affine, sizes: Sequence[float]) -> Affine:
    """The grid that begins at the same corner, in voxels that are this many times as large."""
    change = np.diag([*sizes, 1.0])
    change[:3, 3] = (np.array(sizes) - 1) / 2
    return affine @ change


def _ct_within(ct: Scan, shape: Sequence[int], affine: Affine, most_voxels: int) -> Volume:
    """It fills the PET's box and has its slices, but finer pixels as far as there is room."""
    wanted = round(spacing_of(affine)[1:].min() / max(ct.spacing.min(), _FINEST_CT_MM))
    finer = max(1, min(wanted, math.isqrt(2 * most_voxels // math.prod(shape))))
    grid = np.broadcast_to(np.float32(0), (shape[0], shape[1] * finer, shape[2] * finer))
    return anatomy_on_grid("ct", ct, Scan(grid, _with_voxels_of(affine, (1, 1 / finer, 1 / finer))))


def _as_halves(voxels: Volume, steps_per_unit: float) -> NDArray[np.float16]:
    scaled = np.multiply(voxels, steps_per_unit * _STEP, dtype=np.float32, order="C")
    scaled += np.copysign(np.float32(_OFFSET), scaled)
    return scaled.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT, out=scaled).astype("<f2")
