"""Cross-validation, and the images of the patients that a run held out."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import ignite.distributed as idist

from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.names import TEST, TRAINING, VALIDATION
from petdenoise.cohorts.seen import SeenPatients
from petdenoise.denoising.model import load_model, model_folder
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.scans import Derivation, write_scan
from petdenoise.scans.formats.names import image_suffix
from petdenoise.training.cohort import Cohort
from petdenoise.training.run.folder import discard
from petdenoise.training.run.settings import run_config, running_config
from petdenoise.training.split import fixed_by_patient

_START_AFRESH = "Start from a model that has not seen them, or hold out other patients"

logger = logging.getLogger(__name__)


def require_unseen(
    *, cases: Sequence[CaseFiles] | None, started_from: Path | str | bool | None, held_out: bool
) -> None:
    """Refuse to test on patients that the model to be fine-tuned has seen.

    Args:
        held_out: Whether every patient in a fold is tested, and not only those of the test split.
    """
    if cases:
        roles = (TEST, TRAINING, None) if held_out else (TEST,)
        tested = (case for case, split in zip(cases, fixed_by_patient(cases, "split"), strict=True) if split in roles)
        _seen_by(started_from).require_none(cases, tested, _START_AFRESH)


def record_patients(*, cohort: Cohort | None, run_dir: Path, started_from: Path | str | bool | None) -> None:
    """Write down whom the run and its parents have seen. None of them may be held out."""
    seen = _seen_by(started_from)
    if cohort:
        seen.require_none(cohort.cases, (sample.case for sample in cohort.held_out()), _START_AFRESH)
        roles = zip(cohort.cases, cohort.roles, strict=True)
        seen = seen.with_cases(case for case, role in roles if role in (TRAINING, VALIDATION))
    if idist.get_rank() == 0 and seen.hashes:
        seen.save(run_dir)


def _seen_by(model: Path | str | bool | None) -> SeenPatients:
    return SeenPatients.by_model(model_folder(str(model)) if model and model is not True else None)


def cross_validate(*, cases: Sequence[CaseFiles] | None, folds: int, run_dir: Path, cache_dir: Path | str) -> None:
    """Run the config's `training` once for each fold. All write their held-out images to `out_of_fold`."""
    if not cases:
        raise InputError("cross_validation", "needs a cohort", "Give dataset_dir, or a method that sets phantoms")
    config = running_config().get()
    shared = {"cases": Cases(cases), "cache_dir": str(cache_dir), "held_out_dir": str(run_dir / "out_of_fold")}
    for fold in range(folds):
        logger.info("Fold %d, of 0 to %d", fold, folds - 1)
        own = {"fold": fold, "output_dir": str(run_dir / f"fold_{fold}"), "site_cases": None, "finalize": []}
        run_config(config, shared | own)


class Cases(Sequence[CaseFiles]):
    """Cases that are checked already, as a config's value. A list would put patients' IDs into `run.json`."""

    def __init__(self, cases: Sequence[CaseFiles]) -> None:
        self._cases = cases

    def __len__(self) -> int:
        return len(self._cases)

    def __getitem__(self, index: int) -> CaseFiles:  # type: ignore[override]
        return self._cases[index]

    def __repr__(self) -> str:
        return f"{len(self)} cases"


def denoise_held_out(*, cohort: Cohort | None, run_dir: Path, folder: Path | str, bare: bool = True) -> None:
    """Denoise each held-out case with the run's model, in the format of its low-dose scan.

    The denoiser's checks do not apply: a poor result is one that an evaluation has to see. A low dose that
    was made by noise insertion is written too, to a folder whose name ends in `_low`.

    Args:
        bare: Use the network alone, without the guard and the grain.
    """
    if cohort is None or not cohort.held_out() or idist.get_rank() > 0:
        return
    model, folder = load_model(run_dir, bare=bare), Path(folder)
    run = "a run" if cohort.fold is None else f"fold {cohort.fold}"
    method = "bare network" if bare else "model"
    details = f"Denoised for evaluation by the {method} of {run} (SHA-256 {model.sha256[:16]}). Not checked."
    for sample in cohort.held_out():
        images = sample.case.images
        name = sample.case.name + image_suffix(images.get("low", images["full"]).place)
        low, _, extras = sample.read()
        denoised = low.with_voxels(denoise_volume(low.voxels, low.affine, model, extras=extras))
        results = {folder / name: replace(denoised, derivation=Derivation("Denoised", details, True, model.sha256))}
        if "low" not in images:
            results[folder.with_name(f"{folder.name}_low") / name] = low
        for path, scan in results.items():
            discard(path)
            write_scan(scan, path)
    logger.info("The held-out images are in %s", folder)
