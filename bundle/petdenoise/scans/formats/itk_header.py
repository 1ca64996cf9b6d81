"""The text header of a NRRD or MetaImage file, for what ITK drops from it: units, and the frame axis with its times."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from petdenoise.errors import InputError
from petdenoise.scans.formats.image_file import millimetres_in
from petdenoise.scans.formats.names import image_format, image_suffix
from petdenoise.scans.scan import Volume

REMARK_KEY = "Processing"

_LONGEST = 2**20
_HEADER = re.compile(rb"NRRD.*?(?:\n\r?\n|\Z)|.*?ElementDataFile[^\n]*\n", re.DOTALL)
_DATA_FILE = re.compile(r"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", re.MULTILINE)
_SECONDS = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "min": 60.0, "h": 3600.0}
# The lines that describe the axes. The others describe the storage, or are free text that may name the patient.
_AXIS_LINES = re.compile(
    r"(?i:dimension|sizes|space[a-z ]*|spacings|thicknesses|axis ?m(in|ax)s|center(ing)?s|labels|units|kinds"
    r"|measurement ?frame):[^=]"
    r"|(axis \d index \w+|DataNodeClassName|MultiVolume\.(?!FrameFileList)\S+):="
    r"|\s*(ObjectType|NDims|DimSize|TransformMatrix|Rotation|Orientation|Offset|Position|Origin|CenterOfRotation"
    r"|AnatomicalOrientation|ElementSpacing|ElementSize|ElementNumberOfChannels|DistanceUnits)\s*="
)
# ITK turns only spaces without time into its own LPS.
_SIGNS_TO_LPS = {"right-anterior-superior-time": (-1, -1, 1), "left-anterior-superior-time": (1, -1, 1)}
_SIGNS_TO_LPS |= {"rast": (-1, -1, 1), "last": (1, -1, 1)}


@dataclass(frozen=True)
class TextHeader:
    path: Path
    content: bytes

    @classmethod
    def read(cls, path: Path) -> Self:
        """Empty if the file does not start with a header."""
        with path.open("rb") as stream:
            match = _HEADER.match(stream.read(_LONGEST))
        return cls(path, match[0] if match else b"")

    @property
    def text(self) -> str:
        return self.content.decode(errors="surrogateescape")

    def field(self, name: str) -> str:
        match = re.search(rf"^[ \t]*{name}[ \t]*(?::=|[:=])(.*)", self.text, re.MULTILINE | re.IGNORECASE)
        return match[1].strip() if match else ""

    def words(self, name: str) -> list[str]:
        """A field's values, each of which may be in quotes."""
        return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', self.field(name))]

    @property
    def data_files(self) -> list[Path]:
        """The file that a detached header names."""
        if image_suffix(self.path) not in (".mhd", ".nhdr"):
            return []
        return [file for name in _DATA_FILE.findall(self.text) if (file := self.path.parent / name).is_file()]

    @property
    def frame_axis(self) -> int:
        """Where the frames lie in the file, from 0 for the axis that runs fastest to 3."""
        if self.field("ElementNumberOfChannels") not in ("", "1"):
            return 0
        kinds = [kind.lower() for kind in self.words("kinds")]
        return next((axis for axis, kind in enumerate(kinds) if kind not in ("domain", "space", "???", "none")), 3)

    @property
    def to_lps_mm(self) -> NDArray[np.float64]:
        """What turns each of the coordinates that ITK gives into LPS millimetres."""
        by_axis = [unit for axis, unit in enumerate(self.words("units")) if axis != self.frame_axis]
        units = self.words("space ?units") or by_axis or [self.field("DistanceUnits")] * 3
        if len(units) < 3:
            raise InputError(self.path, "gives units for only some of its axes", "Correct the header")
        signs = _SIGNS_TO_LPS.get(self.field("space").lower(), (1, 1, 1))
        return np.multiply([millimetres_in(unit, self.path) for unit in units[:3]], signs)

    @property
    def frame_starts_s(self) -> list[float]:
        """The times of a 3D Slicer sequence. Empty unless its index is in a unit of time."""
        units = self.words("units")[self.frame_axis :]
        try:
            starts = [float(value) * _SECONDS[units[0]] for value in self.words(f"axis {self.frame_axis} index values")]
        except (ValueError, KeyError, IndexError):
            return []
        return starts if np.isfinite(starts).all() else []

    def write_like(self, frames: Volume, remark: str, path: Path) -> None:
        """Write float32 frames of this header's size, in its format and with its axes."""
        lines = list(filter(_AXIS_LINES.match, self.text.replace("\r", "").split("\n")))
        is_attached = image_suffix(path) in (".nrrd", ".mha")
        data = path if is_attached else path.with_suffix(".raw")
        if image_format(path) == "NRRD":
            lines = ["NRRD0005", *lines, "type: float", "endian: little", "encoding: raw"]
            lines += [f"{REMARK_KEY}:={remark}"] if remark else []
            lines += [""] if is_attached else [f"data file: ./{data.name}"]
        else:
            lines += ["BinaryData = True", "BinaryDataByteOrderMSB = False", "ElementType = MET_FLOAT"]
            lines += [f"{REMARK_KEY} = {remark}"] if remark else []
            lines += [f"ElementDataFile = {'LOCAL' if is_attached else './' + data.name}"]
        path.write_bytes("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
        stored = np.moveaxis(frames, 0, 3 - self.frame_axis)
        with data.open("ab") as file:
            for index in np.ndindex(stored.shape[:2]):
                file.write(stored[index].astype("<f4").tobytes())
