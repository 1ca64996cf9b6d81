"""The listed foci of one scan with their outlines and measurements, as every page and DICOM object shows them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import ndimage

from petdenoise.evidence.rules import Listed, list_foci
from petdenoise.measures.body import body_box
from petdenoise.measures.roi import sphere_diameter_mm
from petdenoise.scans import DicomSource, Mark, Scan
from petdenoise.scans.geometry.boxes import Box, affine_of, enclosing, grow_box, relative_to
from petdenoise.scans.geometry.coordinates import Position, patient_position, position_cells
from petdenoise.scans.geometry.orientation import as_axial, axial_geometry
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.limits import require_geometry
from petdenoise.scans.notes import location
from petdenoise.scans.scan import Spacing, Volume, only_finite
from petdenoise.scans.suv.units import axial_suv_factor

# Around the body, for the shells that a focus on the skin is measured against.
_AIR_MM = 10.0
# An outline is drawn after this filter, so that noise does not fray it.
_OUTLINE_MM = 5.0


@dataclass(frozen=True)
class Finding:
    """One listed focus.

    Attributes:
        slice: The number that a viewer shows: the image's InstanceNumber, or else its place in the stack, from 1.
        position_mm: In DICOM's patient coordinates.
    """

    number: int
    listed: Listed
    slice: int
    position_mm: Position
    volume_ml: float
    max_before: float
    max_after: float

    @property
    def diameter_mm(self) -> float:
        return sphere_diameter_mm(self.volume_ml)

    @property
    def title(self) -> str:
        return f"{self.number}: {self.listed.verdict}, slice {self.slice}"

    @property
    def row(self) -> dict[str, Any]:
        """For a table or JSON."""
        listed = self.listed
        return {
            "focus": self.number,
            "verdict": listed.verdict,
            "support": round(listed.support, 1),
            "kept": round(listed.kept, 2) if math.isfinite(listed.kept) else None,
            "diameter_mm": round(self.diameter_mm, 1),
            "max_before": self.max_before,
            "max_after": self.max_after,
            **position_cells(self.position_mm),
            "slice": self.slice,
        }


@dataclass(frozen=True, eq=False)
class Findings:
    """What a scan's evidence is drawn from.

    Attributes:
        denoised: The result.
        box: Where the body lies in the axial view of the scan. The three volumes hold that part.
        raw, result: For a scan with several frames, their mean.
        factor: Turns their values into `units`.
        labels: Each focus's number within its outline.
    """

    denoised: Scan
    box: Box
    spacing: Spacing
    raw: Volume
    result: Volume
    factor: float
    units: str
    foci: list[Finding]
    labels: NDArray[np.uint16]

    @property
    def method(self) -> str:
        frames, derivation = len(self.denoised.frames), self.denoised.derivation
        details = derivation.details if derivation else ""
        return f"{details} The evidence is that of the mean of {frames} frames." if frames > 1 else details

    @property
    def marks(self) -> tuple[tuple[Mark, str], ...]:
        """Each mark in the result's headers, and its reason."""
        return self.denoised.derivation.marks if self.denoised.derivation else ()

    def painted(self, values: list[float], dtype: DTypeLike) -> NDArray[Any]:
        """A volume on the scan's grid that holds one value within each focus's outline, and 0 elsewhere."""
        volume = np.zeros(self.denoised.frames.shape[1:], dtype)
        body = as_axial(volume, self.denoised.affine)[0][self.box]
        for finding, value in zip(self.foci, values, strict=False):
            near = _around(finding.listed, self.spacing)
            body[near][self.labels[near] == finding.number] = value
        return volume


def find_evidence(source: Scan, denoised: Scan) -> Findings:
    """Compare a scan with its result, which lies on the same grid."""
    require_geometry(location(source), source.affine)
    suv = axial_suv_factor(source)
    factor, factors = _one_or_many(suv)
    whole, spacing = _mean_frame(source), as_axial(source.voxels, source.affine)[1]
    box = grow_box(body_box(whole), spacing, _AIR_MM)
    raw = whole[box] if factors is None else _mean_frame(source, factors, box)
    result = _mean_frame(denoised, factors, box)
    affine = affine_of(box, axial_geometry(source.frames.shape[1:], source.affine)[1])

    found, labels, foci = list_foci(raw, result, spacing), np.zeros(raw.shape, np.uint16), []
    for number, listed in enumerate(found, start=1):
        labels[listed.voxel] = number
    for number, listed in enumerate(found, start=1):
        near = _around(listed, spacing)
        outline = _outline(raw if listed.verdict == "weakened" else result, listed, spacing)
        labels[near][outline & (labels[near] == 0)] = number
        inside = labels[near] == number
        index = round(np.linalg.solve(source.affine, affine @ (*listed.voxel, 1))[0])
        place = _slice_number(source, index), patient_position(affine, listed.voxel)
        maxima = (factor * float(image[near][inside].max()) for image in (raw, result))
        foci.append(Finding(number, listed, *place, int(inside.sum()) * math.prod(spacing) / 1000, *maxima))
    units = (source.units or "") if suv is None else "SUV"
    return Findings(denoised, box, spacing, raw, result, factor, units, foci, labels)


def _one_or_many(factors: Volume | None) -> tuple[float, Volume | None]:
    """One factor for the whole scan, which spares a copy of it, or else 1 and those for each voxel."""
    if factors is None:
        return 1.0, None
    distinct = factors[tuple(slice(None if step else 1) for step in factors.strides)]
    return (float(distinct.flat[0]), None) if distinct.min() == distinct.max() else (1.0, factors)


def _finite(voxels: Volume) -> Volume:
    with np.errstate(invalid="ignore", over="ignore"):
        return voxels if np.isfinite(voxels.sum()) else only_finite(voxels)


def _mean_frame(scan: Scan, factors: Volume | None = None, box: Box = ()) -> Volume:
    """A frame at a time, as a series may not fit in memory."""
    frames = as_axial(scan.frames, scan.affine)[0]
    parts: Iterable[Volume] = frames[:, *box]
    if factors is not None:
        parts = map(np.multiply, parts, np.broadcast_to(factors, frames.shape)[:, *box])
    total = reduce(np.add, map(_finite, parts))
    return total / np.float32(len(frames)) if len(frames) > 1 else total


def _around(listed: Listed, spacing: Spacing) -> Box:
    if listed.blocks:
        return enclosing(*listed.blocks)
    return grow_box(tuple(slice(at, at + 1) for at in listed.voxel), spacing, listed.radius_mm)


def _outline(image: Volume, listed: Listed, spacing: Spacing) -> NDArray[np.bool_]:
    """The voxels that join the focus above half its height, as far as they lie inside its shell."""
    near = _around(listed, spacing)
    if listed.blocks:
        region = np.zeros(image[near].shape, bool)
        for block in listed.blocks:
            region[relative_to(block, near)] = True
        return region
    smooth = blur(image[near], spacing, _OUTLINE_MM)
    centre = tuple(at - side.start for at, side in zip(listed.voxel, near, strict=True))
    offsets = (np.moveaxis(np.indices(smooth.shape), 0, -1) - centre) * spacing
    half = min((smooth[centre] + np.median(smooth)) / 2, smooth[centre])
    parts, _ = ndimage.label((smooth >= half) & (np.linalg.norm(offsets, axis=-1) <= listed.radius_mm))
    return np.asarray(parts == parts[centre])


def _slice_number(source: Scan, index: int) -> int:
    if not isinstance(source.source, DicomSource):
        return index + 1
    plane = source.source.frames[-1][index]
    if plane.file.shape[0] > 1:
        return int(plane.header.number("ConcatenationFrameOffsetNumber") or 0) + plane.index + 1
    numbers = [each.header.number("InstanceNumber") for each in source.source.frames[-1]]
    # Some scanners give every image the same number, or none.
    return int(numbers[index] or 0) if len(set(numbers) - {None}) == len(numbers) else index + 1
