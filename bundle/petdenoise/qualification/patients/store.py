"""The output folder of a run. It keeps each measurement as it is made, so that a run can be taken up again."""

import hashlib
import json
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.names import ANATOMY
from petdenoise.denoising.record import Record, describe_source
from petdenoise.errors import InputError
from petdenoise.qualification.patients.scoring import MeasuredDose, Score
from petdenoise.scans import ScanFiles
from petdenoise.staging import is_free, staged
from petdenoise.validation import read_stored

FORMAT = 1
_SETTINGS = "settings.json"


def fingerprint(*scans: ScanFiles | None) -> str:
    """Changes with anything in the scans that a result depends on, and not with their names."""
    marks = [_fingerprint(scan) for scan in scans if scan]
    return hashlib.sha256(" ".join(marks).encode()).hexdigest()[:24]


@lru_cache
def _fingerprint(scan: ScanFiles) -> str:
    """It reads every file, and each dose asks for it."""
    return str(describe_source(scan.source)["fingerprint"])


class Store:
    """Refuses a folder that holds anything but a run with the same settings. It writes nothing until `save`."""

    def __init__(self, folder: Path, settings: Record) -> None:
        self._folder, self._settings = folder, json.loads(json.dumps({"format": FORMAT, **settings}))
        if is_free(folder):
            return
        if not (folder / _SETTINGS).is_file():
            raise InputError(folder, "already exists, and holds no such run", "Choose another output folder")
        earlier = read_stored(folder / _SETTINGS, Record, FORMAT, "Choose another output folder")
        changed = [name for name, value in self._settings.items() if earlier.get(name) != value]
        if changed:
            cause = (
                f"holds a run with another {changed[0]}: {earlier.get(changed[0])}, not {self._settings[changed[0]]}"
            )
            raise InputError(folder, cause, "Use its settings to go on with it, or choose another output folder")

    def place(self, examination: CaseFiles, dose: float) -> Path:
        others = (examination.images.get(kind) for kind in ("half2", *ANATOMY))
        scans = fingerprint(examination.full, *others, examination.shorter.get(dose))
        return self._folder / "measurements" / f"{scans}_{dose:g}.npz"

    def save(self, place: Path, measurement: MeasuredDose) -> None:
        if not (self._folder / _SETTINGS).exists():
            with staged(self._folder) as draft:
                draft.mkdir()
                (draft / _SETTINGS).write_text(json.dumps(self._settings, indent=2) + "\n", encoding="utf-8")
        views = {f"{name}/{index}": view for name, pair in measurement.views.items() for index, view in enumerate(pair)}
        numbers = json.dumps(asdict(replace(measurement, views={})), default=float)
        with staged(place) as draft:
            np.savez_compressed(draft, numbers=numbers, allow_pickle=False, **views)


def load(place: Path) -> MeasuredDose:
    try:
        with place.open("rb") as file, np.load(file) as stored:
            numbers = json.loads(stored["numbers"].item())
            scores = {name: Score(**score) for name, score in numbers["scores"].items()}
            views = {name: (stored[f"{name}/0"], stored[f"{name}/1"]) for name in scores}
        return MeasuredDose(**numbers | {"scores": scores, "views": views})
    except (BadZipFile, EOFError, ValueError, KeyError) as error:
        raise InputError(place, "is damaged", "Delete it, and run the same command again") from error
