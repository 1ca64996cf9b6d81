"""What configs/evaluate.yaml runs: a model on a cohort's low-dose scans, then `evaluate`."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path

from petdenoise.denoising.model import Model
from petdenoise.errors import InputError
from petdenoise.evaluation.evaluate import evaluate
from petdenoise.evaluation.findings import in_words
from petdenoise.evaluation.request import Request
from petdenoise.simulation.cohort import Phantoms
from petdenoise.staging import require_free

logger = logging.getLogger(__name__)


def evaluate_model(
    *,
    model: Model,
    dataset_dir: str | None,
    output_dir: str,
    folders: Mapping[str, str],
    simulation: Phantoms,
    amyloid_cutoff: float | None = None,
    nema_ratio: float | None = None,
) -> None:
    """Evaluate on `dataset_dir`, or without one on a simulated cohort.

    Args:
        folders: Where `reference`, `low`, `lesions`, `regions` and `ct` lie in the data set. The last three
            are used if they exist.
    """
    if model.description.channels != ["pet"]:
        remedy = "Run `petdenoise denoise --with`, then `petdenoise evaluate`"
        raise InputError(model.description.name, "needs MR images as well as PET", remedy)
    require_free(Path(output_dir))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "cohort") if dataset_dir is None else Path(str(dataset_dir))
        if dataset_dir is None:
            logger.info("No dataset_dir was given, so the scans are simulated")
            simulation.write(root, ".nii")
        present = {kind: root / name for kind, name in folders.items() if name and (root / name).exists()}
        request = Request(
            reference=root / folders["reference"],
            methods={"Denoised": model},
            low=root / folders["low"],
            lesions=present.get("lesions"),
            regions=present.get("regions"),
            ct=present.get("ct"),
            amyloid_cutoff=amyloid_cutoff,
            nema_ratio=nema_ratio,
        )
        logger.info("%s\nReport: %s", in_words(evaluate(request, output_dir)), Path(output_dir, "report.html"))
