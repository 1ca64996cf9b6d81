"""The record that is left with each result. It holds no name, patient ID or path."""

import hashlib
import json
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from petdenoise import __version__
from petdenoise.denoising.model import Model
from petdenoise.errors import require_known_format
from petdenoise.scans import DicomSource
from petdenoise.scans.dicom.identity import identity
from petdenoise.scans.formats.image_file import ImageFile
from petdenoise.scans.formats.names import RECORD_NAME, companion
from petdenoise.scans.scan import ScanSource

# The fingerprint of format 1 leaves out a series' patient, times and pixels, and a file has none.
FORMAT = 2
JOINT_METHOD = 4
"""Raise it when frames are denoised together in another way. Such results are then redone, and get new UIDs."""

Record = dict[str, Any]
Frames = Literal["together", "alone"]
"""How the frames or gates of a scan are denoised."""


def describe_method(
    model: Model, strength: float, grain: float | None, pipeline: Record | None = None, frames: Frames = "together"
) -> Record:
    """With the source, this part of a record decides whether a result is the one asked for.

    Args:
        pipeline: What a user has changed in the inference config: the `steps` by name, and a `sha256` of them.
    """
    settings: Record = {"strength": float(strength), "grain": model.grain(grain), **model.sampling}
    settings |= {"frames": frames} if frames == "alone" else {}
    return {
        "model": {"name": model.description.name, "sha256": model.sha256},
        "settings": settings | ({"pipeline": pipeline} if pipeline else {}),
    }


def describe_frames(shape: tuple[int, ...]) -> Record:
    """How a scan of this shape is denoised. A record of several frames that lacks this had each denoised alone."""
    return {"joint_method": JOINT_METHOD} if math.prod(shape[:-3]) > 1 else {}


def describe_source(source: ScanSource | None) -> Record:
    """Its `fingerprint` changes with anything in the source that a result depends on."""
    if isinstance(source, DicomSource):
        return {
            "study_uid": source.header.text("StudyInstanceUID"),
            "series_uid": source.header.text("SeriesInstanceUID"),
            "images": len(source.planes),
            "fingerprint": identity(source),
        }
    if isinstance(source, ImageFile):
        voxels, sidecar = source.fingerprint, source.sidecar.content if source.sidecar else b""
        parts = [voxels.encode(), *(header.read_bytes() for header in source.paths[:-1]), sidecar]
        return {"file_sha256": voxels, "fingerprint": hashlib.sha256(b"\0".join(parts)).hexdigest()}
    return {}


def new_record(job: Record, **results: object) -> Record:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return {"format": FORMAT, "petdenoise": __version__, "finished": now, **job, **results}


def write_record(record: Record, output: Path) -> None:
    companion(output, RECORD_NAME).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def read_record(output: Path) -> Record | None:
    """The record of the result at `output`, if there is one that can be read."""
    path = companion(output, RECORD_NAME)
    try:
        record = json.loads(path.read_bytes())
        found = float(record["format"])
        # Before there was a grain setting, no grain was added.
        record |= {"source": dict(record["source"]), "settings": {"grain": 0.0} | record["settings"]}
    except (OSError, ValueError, KeyError, TypeError):
        return None
    require_known_format(path, found, FORMAT)
    return dict(record)
