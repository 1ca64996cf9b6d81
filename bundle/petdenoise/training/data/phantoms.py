"""A simulated cohort, for a method that is given no data."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ignite.distributed as idist

from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError
from petdenoise.simulation.cohort import Phantoms

logger = logging.getLogger(__name__)


def phantom_cases(*, settings: Mapping[str, Any], realisations: int, run_dir: Path) -> list[CaseFiles]:
    """The cases of the `Phantoms` that `settings` describe. They are simulated into the run's folder once."""
    try:
        phantoms = Phantoms(**settings, realisations=realisations)
    except TypeError as error:
        raise InputError("phantoms", f"cannot be simulated ({error})", "See docs/training.md") from error
    folder = run_dir / f"phantoms-{hashlib.sha256(repr((settings, realisations)).encode()).hexdigest()[:8]}"
    with idist.one_rank_first():
        if not folder.exists():
            logger.info("Simulating %d subjects", phantoms.count)
            phantoms.write(folder, ".nii")
    return find_paired_cases(folder, [])
