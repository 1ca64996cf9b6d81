"""The battery for a denoiser that runs elsewhere: its inputs as files, and its results from files."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
import numpy as np

from petdenoise.denoising.runner import Verdict, judge
from petdenoise.errors import InputError
from petdenoise.evaluation.safety.battery import Battery
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.evaluation.safety.figures import read_json
from petdenoise.scans import Scan, ScanFiles, find_scans, read_scan
from petdenoise.scans.files import write_draft
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.resampling import require_same_grid
from petdenoise.scans.scan import Volume
from petdenoise.staging import staged

CONTENTS = "battery.json"
_NAME_LENGTH = 12


@dataclass(frozen=True)
class Contents:
    """Which battery a folder of inputs is for. It does not say which scan belongs to which test."""

    split: str
    tests: list[str]
    scans: int

    @classmethod
    def of(cls, inputs: Path) -> "Contents":
        return read_json(inputs / CONTENTS, cls, "Give the folder that `petdenoise battery write` made")


def write_inputs(battery: Battery, tests: Sequence[str], out: Path) -> int:
    """Write every scan that these tests give a denoiser to the new folder `out`, and return their number."""
    with staged(out) as folder:
        folder.mkdir()
        for test in tests:
            battery.run(test, _Writer(folder, _names(battery, test)))
        files = sorted(folder.iterdir())
        for file in files:  # Their times would sort the scans by test.
            os.utime(file, ns=(folder.stat().st_mtime_ns,) * 2)
        (folder / CONTENTS).write_bytes(msgspec.json.encode(Contents(battery.split, list(tests), len(files))))
    return len(files)


class Results:
    """A folder with a result for each input, whose path holds that input's name. Their headers are checked at once."""

    def __init__(self, inputs: Path, results: Path) -> None:
        self.contents, self._folder = Contents.of(inputs), inputs
        self.inputs = _by_name(inputs, {file.name[:_NAME_LENGTH] for file in inputs.glob("*.nii.gz")})
        if len(self.inputs) != self.contents.scans:
            raise InputError(inputs, f"holds {len(self.inputs)} of its {self.contents.scans} scans", "Write them again")
        self.results = _by_name(results, self.inputs)
        if not self.results:
            remedy = f"Keep each input's name in its result's, as in {min(self.inputs)}_denoised.nii.gz"
            raise InputError(results, f"holds no result for a scan in {inputs}", remedy)
        for name, result in self.results.items():
            if len(result.shape) > 3:
                raise InputError(result.path, "has several frames or channels", "Give one volume for each input")
            require_same_grid(self.inputs[name], result)

    @property
    def missing(self) -> list[str]:
        return sorted(self.inputs.keys() - self.results.keys())

    def score(self, battery: Battery, test: str) -> list[Row]:
        return battery.run(test, _Reader(self, _names(battery, test)))

    def read(self, name: str, scan: Scan) -> tuple[Volume, Verdict]:
        """The result for a scan, which the battery has made again."""
        written = _axial(self.inputs[name]) if name in self.inputs else np.empty(0)
        if written.shape != scan.voxels.shape or not np.allclose(written, scan.voxels, 1e-3, 1e-4, equal_nan=True):
            remedy = "Score with the version of petdenoise, the --data and the --cache that wrote them"
            raise InputError(self._folder, "holds other scans than the battery makes here", remedy)
        if name not in self.results:
            return scan.voxels, Verdict(refused="has no result")
        result = Scan(_axial(self.results[name]), scan.affine, derivation=self.results[name].derivation)
        return result.voxels, judge(scan, result)


@dataclass(frozen=True)
class _Writer:
    folder: Path
    names: Iterator[str]

    def __call__(self, scan: Scan, extras: Mapping[str, Scan] | None = None) -> tuple[Volume, Verdict]:
        write_draft(scan, self.folder / f"{next(self.names)}.nii.gz")
        return scan.voxels, Verdict(refused="has no result yet")


@dataclass(frozen=True)
class _Reader:
    results: Results
    names: Iterator[str]

    def __call__(self, scan: Scan, extras: Mapping[str, Scan] | None = None) -> tuple[Volume, Verdict]:
        return self.results.read(next(self.names), scan)


def _names(battery: Battery, test: str) -> Iterator[str]:
    """For a test's scans in turn. A name tells neither the test, the subject nor the dose."""
    return (hashlib.sha256(f"{battery.split} {test} {each}".encode()).hexdigest()[:_NAME_LENGTH] for each in count())


def _by_name(folder: Path, names: Collection[str]) -> dict[str, ScanFiles]:
    """The scans in a folder whose paths hold one of the names."""
    inventory, found = find_scans(folder), dict[str, ScanFiles]()
    if inventory.refused:
        raise inventory.refused[0]
    pattern = re.compile("|".join(map(re.escape, names)) or "$^")
    for scan in inventory.scans:
        for name in set(pattern.findall(str(scan.path).lower())):
            if found.setdefault(name, scan) is not scan:
                raise InputError(scan.path, f"is a second scan named {name}, beside {found[name].path}", "Keep one")
    return found


def _axial(files: ScanFiles) -> Volume:
    return np.ascontiguousarray(as_axial(read_scan(files).voxels, files.affine)[0])
