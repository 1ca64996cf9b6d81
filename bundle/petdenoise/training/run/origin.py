"""What a run's model was made from: the model that it started with, and how much data."""

import hashlib
from collections.abc import Sized
from pathlib import Path

import ignite.distributed as idist

from petdenoise.cohorts.case import group_by_patient
from petdenoise.cohorts.names import TRAINING
from petdenoise.denoising.model import FILES, PARENT
from petdenoise.denoising.model_info import Description, Origin
from petdenoise.training.cohort import Cohort
from petdenoise.training.engine.handlers import CHECKPOINT
from petdenoise.training.run.folder import discard
from petdenoise.training.saving.export import parent_folder


def record_origin(
    *, cohort: Cohort | None, scans: Sized, simulated: bool, run_dir: Path, started_from: Path | str | bool | None
) -> Origin | None:
    """A run that starts keeps a copy of its parent, whose own files may change, as the shipped ones do with a release.

    Gives None if a fine-tuning is resumed without that copy, as its parent is then not known.
    """
    copy = run_dir / PARENT
    if idist.get_rank() > 0:
        return None
    if not (run_dir / CHECKPOINT).exists():
        contents = {name: (parent_folder(started_from) / name).read_bytes() for name in FILES} if started_from else {}
        discard(copy)
        for name, content in contents.items():
            copy.mkdir(exist_ok=True)
            (copy / name).write_bytes(content)
    if started_from and not copy.is_dir():
        return None
    groups = group_by_patient(cohort.cases) if cohort else []
    return Origin(
        parent=Description.load(copy / "model.json").name if started_from else None,
        parent_sha256=hashlib.sha256((copy / "model.pt").read_bytes()).hexdigest() if started_from else None,
        patients=sum(cohort.roles[group[0]] == TRAINING for group in groups) if cohort else None,
        scans=cohort.roles.count(TRAINING) if cohort else len(scans),
        simulated=simulated,
    )
