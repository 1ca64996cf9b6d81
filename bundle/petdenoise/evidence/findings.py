"""What denoising did to one scan: its measurements and its places to check, as every page and object shows them."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from petdenoise.denoising.noise_map import NoiseMap
from petdenoise.denoising.preprocess import NOISE_MAPS, map_noise
from petdenoise.errors import InputError
from petdenoise.evidence.measurements import NOTABLE, Change, Uptakes, Values, measure_outline
from petdenoise.evidence.outlines import HOT_SPOTS, Outline, focus_outline, hot_spots, references
from petdenoise.evidence.own_outlines import OwnOutlines
from petdenoise.evidence.rules import Comparison, Listed
from petdenoise.measures.blocks import finite, repeated
from petdenoise.measures.body import body_box
from petdenoise.measures.roi import sphere_diameter_mm
from petdenoise.scans import DicomSource, Mark, Scan
from petdenoise.scans.dicom.suv import lean_share
from petdenoise.scans.geometry.boxes import Box, affine_of, enclosing, grow_box, placed_in
from petdenoise.scans.geometry.orientation import (
    POSITION_COLUMNS,
    Position,
    as_axial,
    axial_geometry,
    patient_position,
    position_cells,
)
from petdenoise.scans.limits import require_geometry
from petdenoise.scans.notes import location
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.scans.suv.units import axial_suv_factor
from petdenoise.threads import in_threads

_PLACE_COLUMNS = (*POSITION_COLUMNS, "coordinates", "slice")
FOCUS_COLUMNS = ("focus", "verdict", "support", "kept", "diameter_mm", "max_before", "max_after", *_PLACE_COLUMNS)
MEASUREMENT_COLUMNS = (
    *("region", "image", "max", "peak", "peak_sd", "mean", "volume_ml", "peak_low", "peak_high", "sul_peak"),
    *("liver_ratio", "units", "kind", *_PLACE_COLUMNS),
)
_ERRORS = ("peak_sd", "peak_low", "peak_high")
# Around the body, for the shells that a focus on the skin is measured against.
_AIR_MM = 10.0
_MASS_ML = 50.0


@dataclass(frozen=True)
class Measurement(Uptakes):
    """One outline in both images.

    Attributes:
        original, denoised: Its `max`, `peak`, `peak_sd`, `mean` and `volume_ml` in each.
        changes: For each measure, its `before`, `after` and `by_noise`.
        voxel: Its place in the `raw` and `result` of its `Findings`.
        slice: The number that a viewer shows: the image's InstanceNumber, or else its place in the stack, from 1.
        position_mm: In DICOM's patient coordinates.
    """

    outline: Outline
    slice: int
    position_mm: Position

    @property
    def name(self) -> str:
        return self.outline.name

    @property
    def notable(self) -> list[Change]:
        """The changes of over 10%."""
        return [each for each in self.changes if abs(each.share) > NOTABLE]

    @property
    def images(self) -> dict[str, Values]:
        return {"original": self.original, "denoised": self.denoised}


@dataclass(frozen=True)
class Finding(Measurement):
    """One place to check."""

    number: int
    listed: Listed
    diameter_mm: float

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
            "max_before": self.original.max,
            "max_after": self.denoised.max,
            **position_cells(self.position_mm),
            "slice": self.slice,
        }


@dataclass(frozen=True, eq=False)
class Findings:
    """What `find_evidence` returns.

    Attributes:
        measurements: The lesions by falling SUVpeak, then the liver, the blood pool and any other regions.
        foci: The places to check in the original.
        units: `SUV` if the headers give it, and otherwise the scan's own, if it names them.
        denoised: The result.
        box: Where the body lies in the axial view of the scan. `raw` and `result` hold that part.
        raw, result: For a scan with several frames, their mean.
        factor: Turns their values into `units`.
        stored: Turns their values into the scan's own.
        lean: Lean body mass over weight, if the headers give it and SUV.
        is_raw: False if the source had been denoised itself. Its counting noise is then unknown, and `peak_sd` is NaN.
    """

    measurements: list[Measurement]
    foci: list[Finding]
    units: str
    denoised: Scan
    box: Box
    spacing: Spacing
    raw: Volume
    result: Volume
    factor: float
    stored: Volume | float
    lean: float | None
    is_raw: bool
    comparison: Comparison

    @property
    def method(self) -> str:
        frames, derivation = len(self.denoised.frames), self.denoised.derivation
        details = derivation.details if derivation else ""
        return f"{details} The figures are those of the mean of {frames} frames." if frames > 1 else details

    @property
    def marks(self) -> tuple[tuple[Mark, str], ...]:
        """Each mark in the result's headers, and its reason."""
        return self.denoised.derivation.marks if self.denoised.derivation else ()

    @cached_property
    def projections(self) -> list[Volume]:
        """Of `raw` and `result`, from the front."""
        return in_threads(lambda image: image.max(axis=1), (self.raw, self.result))

    @cached_property
    def liver(self) -> Measurement | None:
        return next((each for each in self.measurements if each.outline.kind == "liver"), None)

    def liver_ratio(self, measurement: Measurement, image: str, of: str = "peak", over: str = "mean") -> float | None:
        """A measure over one of the liver's in the same image. By default they are those that PERCIST compares."""
        level = getattr(self.liver.images[image], over) if self.liver else 0.0
        return getattr(measurement.images[image], of) / level if level > 0 else None

    def reaches_end(self, outline: Outline) -> bool:
        """Whether it holds part of the first or the last axial slice."""
        slices = placed_in(outline.box, self.box)[0]
        return slices.start == 0 or slices.stop == len(as_axial(self.denoised.frames[0], self.denoised.affine)[0])

    def rows(self, measurements: Iterable[Measurement] | None = None) -> list[dict[str, Any]]:
        """The rows of `measurements.csv`, which suit JSON too."""
        return [
            {
                "region": each.name,
                "image": image,
                **values._asdict(),
                **dict(
                    zip(_ERRORS, (values.peak_sd, *values.peak_interval) if self.is_raw else [None] * 3, strict=True)
                ),
                "sul_peak": self.lean and self.lean * values.peak,
                "liver_ratio": self.liver_ratio(each, image),
                "units": self.units,
                "kind": each.outline.kind,
                **position_cells(each.position_mm),
                "slice": each.slice,
            }
            for each in (self.measurements if measurements is None else measurements)
            for image, values in each.images.items()
        ]

    def on_grid(self, dtype: DTypeLike = np.float32) -> tuple[NDArray[Any], NDArray[Any]]:
        """An empty volume on the scan's grid, and the view of it that matches `raw`."""
        volume = np.zeros(self.denoised.frames.shape[1:], dtype)
        return volume, as_axial(volume, self.denoised.affine)[0][self.box]

    def painted(self, values: list[float], dtype: DTypeLike) -> NDArray[Any]:
        """A volume on the scan's grid that holds one value within each place to check, and 0 elsewhere."""
        volume, body = self.on_grid(dtype)
        for finding, value in reversed(list(zip(self.foci, values, strict=True))):
            body[finding.outline.box][finding.outline.mask] = value
        return volume

    def noise(self) -> Volume:
        """On the scan's grid and in its own units, the standard deviation of the original's mean in a 1 mL sphere."""
        volume, body = self.on_grid()
        view = self.comparison.views[0][0]  # Its filter is about as wide as the sphere.
        sd, (along, *across) = view.mapped(self.comparison.noise_map, "millilitre"), view.stride.tolist()
        for index, (plane, stored) in enumerate(zip(body, np.broadcast_to(self.stored, body.shape), strict=True)):
            blocks = sd[index // along, np.newaxis] * self.comparison.at_ends[index]
            np.multiply(repeated(blocks, (1, *across), (1, *plane.shape))[0], stored, out=plane)
        return volume


def find_evidence(
    source: Scan,
    denoised: Scan,
    *,
    lesions: Path | str | None = None,
    regions: Path | str | None = None,
    region_names: Path | str | None = None,
) -> Findings:
    """Measure a scan and its result, and find the places to check in the original. It works with any denoiser.

    Args:
        source: The scan before denoising.
        denoised: The result, on the same grid and in the same units.
        lesions: A mask or label map, whose lesions are measured in place of the five hottest spots.
        regions: A label map of further regions. One named `liver` or `aorta` takes the place of the one that is found.
        region_names: A JSON or CSV file. By default it is `regions.json` beside the map.
    """
    require_geometry(location(source), source.affine)
    if source.voxels.shape != denoised.voxels.shape:
        raise InputError(location(denoised), f"is not on the grid of {location(source)}", "Give that scan's result")
    own, suv = OwnOutlines.read(source, lesions, regions, region_names), axial_suv_factor(source)
    factor, factors = _one_or_many(suv)
    whole, spacing = _mean_frame(source), as_axial(source.voxels, source.affine)[1]
    box = grow_box(enclosing(body_box(whole), *own.boxes), spacing, _AIR_MM)
    raw = whole[box] if factors is None else _mean_frame(source, factors, box)
    result, own = _mean_frame(denoised, factors, box), own.within(box)
    affine = affine_of(box, axial_geometry(source.frames.shape[1:], source.affine)[1])
    comparison = Comparison(raw, result, spacing, _noise_within(source, box) if factors is None else None)
    is_raw, numbers = not (source.derivation and source.derivation.denoised), _slice_numbers(source)

    def measured(outline: Outline, voxel: tuple[int, ...] | None = None) -> Measurement:
        uptakes = vars(measure_outline(outline, comparison, factor, is_raw))
        voxel = uptakes["voxel"] = voxel or uptakes["voxel"]
        number = numbers[round(np.linalg.solve(source.affine, affine @ (*voxel, 1))[0])]
        return Measurement(**uptakes, outline=outline, slice=number, position_mm=patient_position(affine, voxel))

    def foci() -> Iterator[Finding]:
        for number, listed in enumerate(comparison.listed(), start=1):
            outline = focus_outline(raw if listed.verdict == "weakened" else result, listed, number, spacing)
            diameter = sphere_diameter_mm(outline.volume_ml(spacing))
            yield Finding(**vars(measured(outline, listed.voxel)), number=number, listed=listed, diameter_mm=diameter)

    def measurements() -> Iterator[Measurement]:
        others = references(comparison, own.lesions, own.regions)
        liver = next((each for each in others if each.kind == "liver"), None)
        spots = own.lesions or hot_spots(comparison, liver)
        hottest = sorted(map(measured, spots), key=lambda each: -each.original.peak)
        yield from hottest if own.lesions else _named(hottest, spacing)
        yield from map(measured, others)

    with ThreadPoolExecutor(1) as background:
        listing = background.submit(lambda: list(foci()))
        rows, places = list(measurements()), listing.result()
    units = (source.units or "") if suv is None else "SUV"
    lean = lean_share(source.source.header) if suv is not None and isinstance(source.source, DicomSource) else None
    stored = 1.0 if factors is None else 1 / factors.reshape(-1, *whole.shape)[:, *box].mean(axis=0)
    return Findings(rows, places, units, denoised, box, spacing, raw, result, factor, stored, lean, is_raw, comparison)


def _noise_within(source: Scan, box: Box) -> NoiseMap | None:
    """The map that a static scan is denoised with, for the part that `box` cuts."""
    if len(source.frames) > 1 or not (whole := NOISE_MAPS.get(source) or map_noise(source.frames[0], source.affine)):
        return None
    return replace(whole, corner=tuple(at - side.start for at, side in zip(whole.corner, box, strict=True)))


def _named(spots: list[Measurement], spacing: Spacing) -> Iterator[Measurement]:
    """The hottest spots. Normal organs can take all their places, so the largest of the others follows."""
    masses = [each for each in spots[HOT_SPOTS:] if each.outline.volume_ml(spacing) > _MASS_ML]
    largest = sorted(masses, key=lambda each: -each.original.mean * each.outline.mask.sum())[:1]
    for number, each in enumerate([*spots[:HOT_SPOTS], *largest], start=1):
        yield replace(each, outline=replace(each.outline, name=f"hot spot {number}", number=number))


def _one_or_many(factors: Volume | None) -> tuple[float, Volume | None]:
    """One factor for the whole scan, which spares a copy of it, or else 1 and those for each voxel."""
    if factors is None:
        return 1.0, None
    distinct = factors[tuple(slice(None if step else 1) for step in factors.strides)]
    return (float(distinct.flat[0]), None) if distinct.min() == distinct.max() else (1.0, factors)


def _mean_frame(scan: Scan, factors: Volume | None = None, box: Box = ()) -> Volume:
    """A frame at a time, as a series may not fit in memory."""
    frames = as_axial(scan.frames, scan.affine)[0]
    parts: Iterable[Volume] = frames[:, *box]
    if factors is not None:
        parts = map(np.multiply, parts, np.broadcast_to(factors, frames.shape)[:, *box])
    total = reduce(np.add, map(finite, parts))
    return total / np.float32(len(frames)) if len(frames) > 1 else total


def _slice_numbers(source: Scan) -> list[int]:
    """Those that a viewer shows."""
    places = list(range(1, source.frames.shape[1] + 1))
    if not isinstance(source.source, DicomSource):
        return places
    planes = source.source.frames[-1]
    if planes[0].file.shape[0] > 1:
        return [int(each.header.number("ConcatenationFrameOffsetNumber") or 0) + each.index + 1 for each in planes]
    numbers = [each.header.number("InstanceNumber") for each in planes]
    # Some scanners give every image the same number, or none.
    return [int(number or 0) for number in numbers] if len(set(numbers) - {None}) == len(numbers) else places
