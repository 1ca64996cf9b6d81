"""`approval.json`: what a site has qualified, and whether a series is such a scan."""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import msgspec

from petdenoise.denoising.record import Record
from petdenoise.errors import InputError
from petdenoise.scans import DicomSource, NoSuvError, ScanFiles
from petdenoise.scans.dicom.decay import decay_of
from petdenoise.scans.dicom.times import series_time
from petdenoise.scans.dicom.timing import half_life, timings_of
from petdenoise.scans.protocol import Protocol, protocol_of, tracer_of, traits_of
from petdenoise.scans.tracers import Tracer
from petdenoise.validation import read_stored

FORMAT = 1
NAME = "approval.json"
MAX_BYTES = 1_000_000
EQUIPMENT = {
    "scanner": ("Manufacturer", "ManufacturerModelName"),
    "reconstruction": ("ReconstructionMethod", "ReconstructionType", "ReconstructionAlgorithm", "ConvolutionKernel"),
}
"""The attributes that name each."""
RANGES = {"mbq_min_per_kg": ("counts", "MBq min/kg"), "weight_kg": ("weight", "kg"), "age_years": ("age", "years")}
"""Each range's name in words, and its unit."""
# Steps between slices vary by this share within one protocol.
_SAME_VOXEL = 0.03
# An activity is known no better than this. Without it, dosing by weight would give a range with no width.
_SAME_COUNTS = 0.05

Amount = Annotated[float, msgspec.Meta(ge=0)]
Range = tuple[Amount, Amount] | None


class Setup(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a scan was made. What the headers do not tell is empty."""

    scanner: str
    reconstruction: str
    voxel_mm: tuple[float, float, float]
    tracer: str
    nuclide: str

    def differences(self, approved: "Setup") -> Iterator[str]:
        """Each way in which it is not the approved one, in words."""
        for name in (*EQUIPMENT, "tracer", "nuclide"):
            mine, theirs = getattr(self, name), getattr(approved, name)
            if _comparable(name, mine) != _comparable(name, theirs):
                yield f"{name} {mine or 'not stated'}, qualified {theirs or 'not stated'}"
        edges = zip(self.voxel_mm, approved.voxel_mm, strict=True)
        if not all(math.isclose(mine, theirs, rel_tol=_SAME_VOXEL) for mine, theirs in edges):
            yield f"voxels {self.voxels}, qualified {approved.voxels}"

    @property
    def voxels(self) -> str:
        return " x ".join(f"{edge:g}" for edge in self.voxel_mm) + " mm"


def _comparable(name: str, text: str) -> str:
    if name in EQUIPMENT:
        return re.sub(r"[\s_]+", "", text.casefold())
    return Tracer(text).plain_name if name == "tracer" else Tracer(text).nuclide


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What an approval asks of one scan. A number is None where the headers do not tell.

    Attributes:
        mbq_min_per_kg: Stands for the counts: the activity at the scan's start by weight, times the minutes of a bed.
    """

    setup: Setup
    frames: int
    mbq_min_per_kg: float | None
    weight_kg: float | None
    age_years: float | None

    @classmethod
    def of(cls, files: ScanFiles, protocol: Protocol | None = None) -> Self:
        """`protocol` takes the place of what the headers say."""
        (seconds, weight, activity), (nuclide, age) = protocol or protocol_of(files), traits_of(files.source)
        x, y, z = (round(float(edge), 2) for edge in files.spacing[::-1])
        texts = {name: named(files, keys) for name, keys in EQUIPMENT.items()}
        left = weight and _share_left(files, weight)
        return cls(
            setup=Setup(**texts, voxel_mm=(x, y, z), tracer=tracer_of(files.source).plain_name, nuclide=nuclide),
            frames=math.prod(files.shape[:-3]),
            mbq_min_per_kg=activity * left * seconds / 60 if activity and left and seconds else None,
            weight_kg=weight,
            age_years=None if age is None else math.floor(age),
        )


def named(files: ScanFiles, keys: Sequence[str]) -> str:
    """Some attributes as one line of printable text."""
    text = " ".join(map(files.source.dicom_text, keys))
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def _share_left(files: ScanFiles, weight_kg: float) -> float | None:
    """Of the injected activity, when the scan starts."""
    if isinstance(source := files.source, DicomSource):
        times = [each.acquired for each in timings_of([plane.header for plane in source.planes]) if each.acquired]
        start, seconds = min(times, default=series_time(source.header)), half_life(source.header)
        with suppress(NoSuvError):
            if start and seconds and (injection := decay_of(source, weight_kg).injection):
                return float(2 ** (-(start - injection).total_seconds() / seconds))
    return None


class Qualified(Setup, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One protocol that passed, with the lowest and highest of each figure. A range is None if no scan stated it."""

    mbq_min_per_kg: Range
    weight_kg: Range
    age_years: Range
    lowest_dose: float | None = None
    patients: int | None = None

    def __post_init__(self) -> None:
        for name in RANGES:
            if (span := getattr(self, name)) and span[0] > span[1]:
                raise ValueError(f"{name} must give the lowest value first")

    @classmethod
    def of(cls, scans: Sequence[Conditions], dose: float, patients: int) -> Self:
        """From the full-dose scans of one setup, which passed down to `dose`. Ranges are rounded outwards."""
        known = {name: [value for scan in scans if (value := getattr(scan, name)) is not None] for name in RANGES}
        known["mbq_min_per_kg"] += [dose * value for value in known["mbq_min_per_kg"]]
        steps = {name: 100 if name == "mbq_min_per_kg" else 1 for name in RANGES}
        ranges: Record = {
            name: (math.floor(steps[name] * min(its)) / steps[name], math.ceil(steps[name] * max(its)) / steps[name])
            for name, its in known.items()
            if its
        }
        values: Record = msgspec.structs.asdict(scans[0].setup) | dict.fromkeys(RANGES) | ranges
        return cls(**values, lowest_dose=dose, patients=patients)

    def objections(self, scan: Conditions) -> Iterator[str]:
        yield from scan.setup.differences(self)
        if scan.frames > 1:
            yield f"{scan.frames} frames, qualified static scans"
            return
        for name, (words, unit) in RANGES.items():
            value, span = getattr(scan, name), getattr(self, name)
            room = _SAME_COUNTS * (name == "mbq_min_per_kg")
            is_within = span and value is not None and span[0] * (1 - room) <= value <= span[1] * (1 + room)
            if not is_within and (span, value) != (None, None):
                stated = "not stated" if value is None else f"{value:.4g} {unit}"
                yield f"{words} {stated}, qualified {self.span(name)}"

    def span(self, name: str) -> str:
        span = getattr(self, name)
        return f"{span[0]:g} to {span[1]:g} {RANGES[name][1]}" if span else "not stated"

    @property
    def facts(self) -> dict[str, str]:
        """For a table, by title."""
        texts = {name: getattr(self, name) or "not stated" for name in (*EQUIPMENT, "tracer", "nuclide")}
        texts |= {"voxels": self.voxels} | {words: self.span(name) for name, (words, _) in RANGES.items()}
        return {name.capitalize(): text for name, text in texts.items()}


class Weights(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    sha256: str


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    strength: float
    grain: float


class Approval(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A model with its settings, and the protocols for which it met a site's limits."""

    format: int
    petdenoise: str
    date: str
    model: Weights
    settings: Options
    protocols: Annotated[list[Qualified], msgspec.Meta(min_length=1)]

    def encoded(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"

    @property
    def sha256(self) -> str:
        """Of what it says, so that a signed report, the audit log and the status page name the same approval."""
        return hashlib.sha256(self.encoded()).hexdigest()

    def objections(self, method: Record) -> Iterator[str]:
        """To a model and its settings, as `record.describe_method` gives them."""
        if (model := Weights(**method["model"])).sha256 != self.model.sha256.lower():
            yield f"model {model.name} ({model.sha256[:8]}), qualified {self.model.name} ({self.model.sha256[:8]})"
        for name, approved in msgspec.structs.asdict(self.settings).items():
            if method["settings"][name] != approved:
                yield f"{name} {method['settings'][name]:g}, qualified {approved:g}"


def read_approval(path: Path) -> Approval:
    remedy = f"Give the {NAME} that `petdenoise qualify patients` wrote"
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(path, "is not a small text file", remedy)
    return read_stored(path, Approval, FORMAT, remedy)


def judge(approvals: Sequence[Approval], method: Record, scan: Conditions) -> tuple[Approval, str]:
    """The approval that comes nearest, and why it does not cover the scan. The reason is empty if it does."""
    found = [
        (approval, [*approval.objections(method), *protocol.objections(scan)])
        for approval in approvals
        for protocol in approval.protocols
    ]
    approval, objections = min(found, key=lambda each: len(each[1]))
    return approval, "; ".join(objections)
