"""ECAT 7 image volumes, with nibabel's tables of their headers.

nibabel's own loader is not used: it reads deleted frames, takes beds for frames, and never ends on a damaged list
of frames.
"""

import math
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from nibabel import ecat

from petdenoise.errors import InputError
from petdenoise.scans.formats.ecat_sidecar import calibration_of, injection_offset, sidecar_of
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.formats.names import ECAT
from petdenoise.scans.formats.nifti import reading, require_room
from petdenoise.scans.formats.sidecar import Sidecar
from petdenoise.scans.large import new_voxels
from petdenoise.scans.limits import COPY_AGAIN, MAX_TRAILING_BYTES, expands_too_far, require_size
from petdenoise.scans.scan import Affine, Volume, reverse_axes

ByteOrder = Literal["<", ">"]

_BLOCK = ecat.BLOCK_SIZE
_IMAGE_VOLUMES = (6, 7)
# By data type. VAX's floating point is not read.
_NUMBERS = {1: "u1", 2: "<i2", 3: "<i4", 5: "f4", 6: "i2", 7: "i4"}
# A list block has a row about itself and 31 about frames.
_LIST_ROWS, _MOST_LIST_BLOCKS = 32, 1000
_EXISTS = (1, 2)
_HEAD_FIRST_SUPINE = 3
# For each pair of patient positions (feet first, head first), the side that lies on the table, in RAS+.
_ON_THE_TABLE = {"prone": (0, 1, 0), "supine": (0, -1, 0), "on the right": (1, 0, 0), "on the left": (-1, 0, 0)}
_GRID_FIELDS = [f"{axis}_{what}" for what in ("dimension", "pixel_size") for axis in "xyz"]


class Frame(NamedTuple):
    """A frame's header, and where its voxels start."""

    header: Any
    voxels_at: int
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class EcatSource(ImageFile):
    """The scan's axes are the file's, each turned by its step in `steps`.

    Attributes:
        calibration: Multiplies each frame's own scale.
    """

    frames: tuple[Frame, ...]
    calibration: float
    steps: tuple[int, int, int]

    def read_voxels(self) -> Volume:
        voxels = new_voxels(self.shape)
        as_stored = voxels[:, :: self.steps[2], :: self.steps[1], :: self.steps[0]]
        with reading(self.paths[0], ECAT) as stream:
            for frame, volume in sorted(zip(self.frames, as_stored, strict=True), key=lambda pair: pair[0].voxels_at):
                stream.seek(frame.voxels_at)
                scale = self.calibration * float(frame.header["scale_factor"])
                for image in volume:
                    stored = np.frombuffer(stream.read(image.size * frame.dtype.itemsize), frame.dtype)
                    image[:] = stored.reshape(image.shape) * scale
            # Reading to the end verifies gzip's checksum. A plain file may end in deleted frames.
            if self.paths[0].suffix.lower() == ".gz" and len(stream.read(MAX_TRAILING_BYTES)) == MAX_TRAILING_BYTES:
                raise expands_too_far(self.paths[0])
        return voxels


def open_ecat(path: Path) -> EcatSource:
    """Read the main header and each frame's."""
    with reading(path, ECAT) as stream:
        block = stream.read(_BLOCK)
        order: ByteOrder = ">" if _record(block, ecat.hdr_dtype, ">")["file_type"] < 256 else "<"
        main = _record(block, ecat.hdr_dtype, order)
        if main["file_type"] not in _IMAGE_VOLUMES:
            raise InputError(path, "is ECAT, but not an image volume", "Give the reconstructed .v file")
        starts = _frame_starts(path, stream, order)
        read = {start: _read_frame(path, stream, start, order) for start in sorted(starts)}
    frames = tuple(read[start] for start in starts)
    if len({frame.header[_GRID_FIELDS].item() for frame in frames}) > 1:
        raise InputError(path, "has frames of different sizes", "Reconstruct them alike, or export each on its own")
    shape = (len(frames), *(int(frames[0].header[f"{axis}_dimension"]) for axis in "zyx"))
    require_size(path, shape)
    require_room(path, max(frame.voxels_at + math.prod(shape[1:]) * frame.dtype.itemsize for frame in frames))
    calibration = calibration_of(main) or 1.0
    if not all(0 <= calibration * float(frame.header["scale_factor"]) < math.inf for frame in frames):
        raise InputError(path, "has a scale that is negative or not a number", COPY_AGAIN)

    position = int(main["patient_orientation"])
    steps = _steps_of_nibabel(position)
    headers, own = [frame.header for frame in frames], Sidecar.beside(path)
    sidecar = own or sidecar_of(main, headers)
    affine = _affine(frames[0].header, position, steps)
    notes = (*_position_notes(position), *_count_notes(main, len(frames)), *_calibration_notes(main))
    if not own and (fault := injection_offset(main, headers)[1]):
        notes += (f"the header's time of injection is not used, as the uptake time is implausible: {fault}",)
    about: dict[str, Any] = {"older_format": ECAT, "notes": notes, "sides_known": _is_stated(position)}
    return EcatSource((path,), shape, affine, "", sidecar, frames, calibration, steps, **about)


def _record(block: bytes, dtype: np.dtype[Any], order: ByteOrder) -> Any:
    return np.frombuffer(block, dtype.newbyteorder(order), count=1)[0]


def _frame_starts(path: Path, stream: BufferedIOBase, order: ByteOrder) -> list[int]:
    """Where the header of each frame starts, in the order of frames and then of gates."""
    starts: dict[tuple[int, int, int], int] = {}
    following = 2
    for _ in range(_MOST_LIST_BLOCKS):
        stream.seek(_block_start(path, following))
        about, *rows = np.frombuffer(stream.read(_BLOCK), f"{order}i4").reshape(_LIST_ROWS, 4).tolist()
        for number, block, _, status in rows[: about[3]]:
            if status in _EXISTS and number > 0:
                bed, frame, gate = number >> 12 & 0xF, number & 0x1FF, number >> 24 & 0x3F
                if (bed, frame, gate) in starts:
                    raise ValueError
                starts[bed, frame, gate] = _block_start(path, block)
        if (following := about[1]) <= 2:
            break
    if following > 2 or not starts:
        raise ValueError
    if len({bed for bed, _, _ in starts}) > 1:
        raise InputError(
            path, "holds bed positions that are not joined", "Assemble them into one volume on the scanner"
        )
    return [starts[key] for key in sorted(starts)]


def _block_start(path: Path, number: int) -> int:
    if number < 2:
        raise ValueError
    require_room(path, number * _BLOCK)
    return (number - 1) * _BLOCK


def _read_frame(path: Path, stream: BufferedIOBase, start: int, order: ByteOrder) -> Frame:
    stream.seek(start)
    header = _record(stream.read(_BLOCK), ecat.subhdr_dtype, order)
    number = _NUMBERS.get(int(header["data_type"]))
    if number is None:
        raise InputError(path, "holds a type of number that cannot be read", "Export it as 16-bit integers")
    return Frame(header, start + _BLOCK, np.dtype(number if number.startswith("<") else order + number))


def _steps_of_nibabel(position: int) -> tuple[int, int, int]:
    """How nibabel turns x, y and z. With the same order, arrays that were made with it line up with ours."""
    if position in ecat.patient_orient_neurological:
        return -1, -1, -1
    return (1, -1, -1) if position in ecat.patient_orient_radiological else (1, 1, 1)


def _is_stated(position: int) -> bool:
    """0 would be feet first and prone, but it is what a header holds that was never filled in."""
    return 0 < position < 2 * len(_ON_THE_TABLE)


def _affine(header: Any, position: int, steps: tuple[int, int, int]) -> Affine:
    """The volume is centred on the origin. Seen from the table's foot, x runs right, y down, and z to the viewer."""
    lying, head_first = divmod(position if _is_stated(position) else _HEAD_FIRST_SUPINE, 2)
    y, z = list(_ON_THE_TABLE.values())[lying], (0, 0, -1 if head_first else 1)
    spacing_mm = [10 * float(header[f"{axis}_pixel_size"]) for axis in "xyz"]
    affine = np.eye(4)
    affine[:3, :3] = np.column_stack([np.cross(z, y), y, z]) * np.abs(spacing_mm) * steps
    affine[:3, 3] = affine[:3, :3] @ [(1 - int(header[f"{axis}_dimension"])) / 2 for axis in "xyz"]
    return reverse_axes(affine)


def _position_notes(position: int) -> list[str]:
    if not _is_stated(position):
        return ["the header does not say how the patient lay; head first and supine is assumed"]
    if position == _HEAD_FIRST_SUPINE:
        return []
    lying, head_first = divmod(position, 2)
    stated = f"{'head' if head_first else 'feet'} first and {list(_ON_THE_TABLE)[lying]}"
    return [f"the patient lay {stated}, which other converters ignore; check left and right"]


def _calibration_notes(main: Any) -> list[str]:
    if calibration_of(main) is not None:
        return []
    factor = float(main["ecat_calibration_factor"])
    return [
        f"the header does not say whether its calibration factor of {factor:g} applies, so the values are without it"
    ]


def _count_notes(main: Any, found: int) -> list[str]:
    announced = int(main["num_frames"]) * max(int(main["num_gates"]), 1)
    return [f"the file has {found} of the {announced} frames that its header announces"] if found < announced else []
