"""From a series' files to a volume: order, frames, geometry, and what is missing."""

import hashlib
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from petdenoise.errors import InputError
from petdenoise.scans.dicom import kinds
from petdenoise.scans.dicom.file import DicomFile
from petdenoise.scans.dicom.frames import pauses, require_no_missing_frame
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.dicom.pixels import stored_images
from petdenoise.scans.dicom.plane import Plane, planes_of
from petdenoise.scans.dicom.times import acquisition_time
from petdenoise.scans.large import new_voxels
from petdenoise.scans.limits import require_geometry, require_size
from petdenoise.scans.scan import LPS_TO_RAS, Affine, Volume, spacing_of
from petdenoise.threads import in_threads

# How far frames may round one position apart: a fifth of a voxel, within these millimetres.
_SAME_POSITION_MM = (0.02, 0.25)
# How far a step between slices may differ from the usual one, as a fraction of it.
_STEP_TOLERANCE = 0.25
_EXPORT_AGAIN = "Export the whole series again"
_GATE_KEYS = (
    "LowRRValue",
    "TriggerTime",
    "NominalCardiacTriggerDelayTime",
    "NominalRespiratoryTriggerDelayTime",
    "NominalPercentageOfCardiacPhase",
    "NominalPercentageOfRespiratoryPhase",
)
_TIME_KEYS = ("TemporalPositionIndex", "TemporalPositionIdentifier", "FrameReferenceTime")


@dataclass(frozen=True, eq=False)
class DicomSource:
    """A series' headers.

    Attributes:
        frames: The planes of each time frame or gate, in the order of the scan's slices.
        simulated: The headers are new, so a series written from them is an original.
    """

    frames: tuple[tuple[Plane, ...], ...]
    affine: Affine
    simulated: bool = False

    @property
    def planes(self) -> list[Plane]:
        return [plane for frame in self.frames for plane in frame]

    @property
    def header(self) -> Header:
        """The first slice's header, for what the whole series shares."""
        return self.frames[0][0].header

    @property
    def shape(self) -> tuple[int, ...]:
        volume = (len(self.frames[0]), *self.frames[0][0].file.shape[1:])
        return volume if len(self.frames) == 1 else (len(self.frames), *volume)

    @property
    def fingerprint(self) -> str:
        """The same for the same instances, whatever their file names and transfer syntax.

        Sites correct a weight or dose without giving new UIDs, so those count too.
        """
        keys = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "RescaleSlope", "PatientWeight")
        values = [plane.header.raw(key) for plane in self.planes for key in keys]
        injected = self.header.item("RadiopharmaceuticalInformationSequence")
        return hashlib.sha256(b"\n".join([*values, injected.encode(implicit_vr=True)])).hexdigest()

    @property
    def announced_images(self) -> int | None:
        return kinds.announced_images(self.header)

    @property
    def drift_mm(self) -> float:
        """How far uneven steps put a slice from where the affine has it."""
        positions = _positions(self.frames[0])
        regular = np.linspace(positions[0], positions[-1], len(positions))
        return float(np.linalg.norm(positions - regular, axis=1).max())

    @property
    def location(self) -> Path | None:
        return None if self.simulated else Path(os.path.commonpath([file.path for file in self.by_file()]))

    @property
    def tracer(self) -> str:
        return kinds.tracer_name(self.header)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if len(self.planes) < (self.announced_images or 0):
            counts = f"{len(self.planes)} of the {self.announced_images} images that its header announces"
            notes.append(f"the series has {counts}; it was cropped, or its ends are missing")
        if (paused := pauses(self.frames)) and kinds.announced_frames(self.header) != len(self.frames):
            frame, seconds = min(paused.items())
            gap = f"the {seconds:.0f} s after frame {frame}"
            notes.append(f"nothing covers {gap}; a frame in the middle may be missing")
        if (uids := len({plane.header.raw("SeriesInstanceUID") for plane in self.planes})) > 1:
            notes.append(f"its slices have {uids} different series UIDs, and were read as one series")
        if kinds.is_attenuation_corrected(self.header) is False:
            notes.append("the series is not corrected for attenuation")
        if self.drift_mm > spacing_of(self.affine)[0] / 4:
            notes.append(f"uneven steps put slices up to {self.drift_mm:.1f} mm off a regular grid, such as NIfTI's")
        if kinds.is_lossy(self.header):
            notes.append("the series has been compressed with loss")
        return tuple(notes)

    def dicom_text(self, keyword: str) -> str:
        return self.header.readable(keyword)

    def by_file(self) -> dict[DicomFile, dict[int, int]]:
        """For each file, where each of its images is in `planes`."""
        places: dict[DicomFile, dict[int, int]] = defaultdict(dict)
        for place, plane in enumerate(self.planes):
            places[plane.file][plane.index] = place
        return places

    def read_voxels(self) -> Volume:
        planes = self.planes
        images = new_voxels(self.shape).reshape(len(planes), *self.shape[-2:])
        places = self.by_file()

        def read(file: DicomFile) -> None:
            for index, stored in enumerate(stored_images(file)):
                place = places[file][index]
                slope, intercept = planes[place].rescale
                np.multiply(stored, np.float32(slope), out=images[place], dtype=np.float32)
                if intercept:
                    images[place] += intercept

        # Threads that each silence warnings restore the filters in any order, so these are restored last.
        with warnings.catch_warnings(action="ignore"):
            in_threads(read, places)
        return images.reshape(self.shape)


def assemble(folder: Path, files: Sequence[DicomFile]) -> DicomSource:
    """Put one series' files in order, or refuse them. Pixels are read only to compare duplicates."""
    if fault := next((file.fault for file in files if file.fault), None):
        raise fault
    planes = [plane for file in files for plane in planes_of(file)]
    _require_one_grid(planes)
    along_row, along_column = np.reshape(planes[0].header.numbers("ImageOrientationPatient"), (2, 3))
    normal = np.cross(along_row, along_column)

    heights = _positions(planes) @ normal
    order = np.argsort(heights, kind="stable")
    stacks = np.split(order, np.flatnonzero(np.diff(heights[order]) > _same_position_mm(planes[0].header)) + 1)
    slices = [_in_time_order([planes[index] for index in stack]) for stack in stacks]
    _require_whole_frames(folder, slices)
    frames = tuple(zip(*slices, strict=True))

    header, positions = frames[0][0].header, _positions(frames[0])
    row_mm, column_mm = header.numbers("PixelSpacing")
    _require_frames_in_place(frames, min(row_mm, column_mm))
    require_no_missing_frame(folder, frames)
    if len(positions) > 1:
        step = (positions[-1] - positions[0]) / (len(positions) - 1)
        _require_even_steps(folder, frames[0], normal, min(row_mm, column_mm))
    else:
        step = normal * (header.number("SliceThickness") or row_mm)
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, along_column * row_mm, along_row * column_mm, positions[0]])
    source = DicomSource(frames, LPS_TO_RAS @ affine)
    require_geometry(folder, source.affine)
    require_size(folder, source.shape)
    for file, places in source.by_file().items():
        if len(places) < file.shape[0]:
            raise InputError(file.path, "repeats frames of its series", _EXPORT_AGAIN)
    return source


def _same_position_mm(header: Header) -> float:
    edges = (*header.numbers("PixelSpacing"), header.number("SliceThickness") or np.inf)
    return float(np.clip(min(edges) / 5, *_SAME_POSITION_MM))


def _positions(planes: Sequence[Plane]) -> NDArray[np.float64]:
    return np.array([plane.header.numbers("ImagePositionPatient") for plane in planes])


def _where(plane: Plane) -> str:
    return "({:.1f}, {:.1f}, {:.1f}) mm".format(*plane.header.numbers("ImagePositionPatient"))


def _require_one_grid(planes: Sequence[Plane]) -> None:
    for plane in planes:
        for key, count in (("ImagePositionPatient", 3), ("ImageOrientationPatient", 6), ("PixelSpacing", 2)):
            if len(plane.header.numbers(key)) != count:
                raise InputError(plane.file.path, f"has no usable {key}", "Export it again with its geometry")
    _require_alike(planes, "size", lambda plane: plane.file.shape[1:])
    _require_alike(planes, "pixel spacing", lambda plane: plane.header.numbers("PixelSpacing"))
    _require_alike(planes, "orientation", lambda plane: plane.header.numbers("ImageOrientationPatient"))
    _require_alike(planes, "units", lambda plane: plane.header.text("Units"))


def _require_alike(planes: Sequence[Plane], what: str, value_of: Callable[[Plane], Hashable]) -> None:
    values = [value_of(plane) for plane in planes]
    (usual, _), *others = Counter(values).most_common()
    for other, _ in others:
        if not (isinstance(usual, tuple) and np.abs(np.subtract(usual, np.array(other))).max() < 2e-3):
            cause = f"differs from the rest of its series in {what}: {other} against {usual}"
            raise InputError(planes[values.index(other)].file.path, cause, "Remove it, or export the series again")


def _time_key(plane: Plane) -> tuple[object, ...]:
    """What orders the images at one position, and tells them apart."""
    header, kind = plane.header, kinds.series_type(plane.header)
    gate = [header.number(key) or 0.0 for key in _GATE_KEYS]
    time = [*(header.number(key) or 0.0 for key in _TIME_KEYS), acquisition_time(header) or datetime.min]
    index = (header.number("ImageIndex") or 0.0) if kind in ("DYNAMIC", "GATED") else 0.0
    return (*gate, index, *time) if kind == "GATED" else (*time, *gate, index)


def _in_time_order(planes: list[Plane]) -> list[Plane]:
    """The images at one position, each once."""
    if len(planes) == 1:
        return planes
    by_time: dict[tuple[object, ...], Plane] = {}
    for plane in planes:
        first = by_time.setdefault(_time_key(plane), plane)
        if first is not plane and not _same_values(first, plane):
            cause = f"conflicts with {first.file.path}: a different image at the same position, {_where(plane)}"
            raise InputError(plane.file.path, cause, "Remove the duplicate that does not belong")
    return [by_time[key] for key in sorted(by_time)]


def _same_values(one: Plane, other: Plane) -> bool:
    first, second = (list(islice(stored_images(each.file), each.index, each.index + 1)) for each in (one, other))
    return one.rescale == other.rescale and np.array_equal(first, second)


def _require_whole_frames(folder: Path, slices: list[list[Plane]]) -> None:
    usual = Counter(sorted(map(len, slices), reverse=True)).most_common(1)[0][0]
    for planes in slices:
        if len(planes) > usual:
            cause = f"conflicts with {planes[0].file.path}: one image too many at {_where(planes[0])}"
            raise InputError(planes[-1].file.path, cause, "Remove the duplicate that does not belong")
        if len(planes) < usual:
            cause = f"a slice is missing at {_where(planes[0])} from {usual - len(planes)} of {usual} frames"
            raise InputError(folder, cause, _EXPORT_AGAIN)


def _require_frames_in_place(frames: Sequence[Sequence[Plane]], pixel_mm: float) -> None:
    first = _positions(frames[0])
    for frame in frames[1:]:
        shifts = np.linalg.norm(_positions(frame) - first, axis=1)
        if shifts.max() > pixel_mm / 2:
            cause = f"lies {shifts.max():.1f} mm from the same slice of the first frame"
            raise InputError(frame[shifts.argmax()].file.path, cause, "Export its frame as a series of its own")


def _require_even_steps(folder: Path, planes: Sequence[Plane], normal: NDArray[np.float64], pixel_mm: float) -> None:
    moves = np.diff(_positions(planes), axis=0)
    steps = moves @ normal
    usual = np.quantile(steps, 0.5, method="lower")
    sideways = moves - np.outer(steps, normal)
    shifts = np.linalg.norm(sideways - np.median(sideways, axis=0), axis=1)
    uneven = np.abs(steps - usual) > _STEP_TOLERANCE * usual
    for index in np.flatnonzero(uneven | (shifts > pixel_mm / 2)).tolist():
        before, after = planes[index : index + 2]
        between = f"between {before.file.path.name} at {_where(before)} and {after.file.path.name} at {_where(after)}"
        if not uneven[index]:
            raise InputError(folder, f"the slices shift sideways {between}", _EXPORT_AGAIN)
        fault = "a slice is missing" if steps[index] > 1.5 * usual else "the slices are unevenly spaced"
        raise InputError(folder, f"{fault} {between}: a step of {steps[index]:.2f} mm, not {usual:.2f}", _EXPORT_AGAIN)
