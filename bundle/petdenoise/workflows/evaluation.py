"""The parts of configs/evaluate.yaml: the steps of `petdenoise evaluate`, run by an Ignite engine."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from ignite.metrics import Metric
from monai.engines import Evaluator
from monai.handlers import IgniteMetricHandler, from_engine
from monai.metrics import CumulativeIterationMetric

from petdenoise.cohorts.case import CaseFiles
from petdenoise.denoising.model import Model
from petdenoise.errors import InputError
from petdenoise.evaluation.evaluate import Evaluation
from petdenoise.evaluation.report.statements import in_words
from petdenoise.evaluation.request import LOW, REFERENCE, Request, name_runs
from petdenoise.simulation.cohort import Phantoms
from petdenoise.staging import require_free, reserved, staged

logger = logging.getLogger(__name__)

METHOD = "Denoised"


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A model and the scans to try it on: those in `dataset_dir`, or without one a simulated cohort.

    Args:
        folders: Where `reference`, `low`, `lesions`, `regions` and `ct` lie in the data set. The last three
            are used if they exist. A model's further channels, such as `t1`, need theirs.
        methods: Further methods by name: a folder of results, a model, or a list of these, one for each run.
    """

    model: Model
    dataset_dir: str | None
    folders: Mapping[str, str]
    simulation: Phantoms
    methods: Mapping[str, Any] | None = None
    challenge: bool = False
    amyloid_cutoff: float | None = None
    nema_ratio: float | None = None

    def request(self, scratch: Path) -> Request:
        """Simulated scans are written to the new folder `scratch`."""
        root = scratch if self.dataset_dir is None else Path(str(self.dataset_dir))
        if self.dataset_dir is None:
            logger.info("No dataset_dir was given, so the scans are simulated")
            self.simulation.write(root, ".nii")
        present = {kind: root / name for kind, name in self.folders.items() if name and (root / name).exists()}
        methods = self._runs()
        models = [method for method in methods.values() if isinstance(method, Model)]
        further = [kind for model in models for kind in model.description.channels[1:]]
        if lacking := [kind for kind in further if kind not in present]:
            subject = "the simulated cohort" if self.dataset_dir is None else root
            remedy = f"Give a dataset_dir that has them, and name their folder in folders#{lacking[0]}"
            raise InputError(subject, f"has no {lacking[0]} images, which the model takes", remedy)
        return Request(
            reference=root / self.folders["reference"],
            methods=methods,
            low=root / self.folders["low"],
            lesions=present.get("lesions"),
            regions=present.get("regions"),
            ct=present.get("ct"),
            extras={kind: present[kind] for kind in further},
            amyloid_cutoff=self.amyloid_cutoff,
            nema_ratio=self.nema_ratio,
            cohort=root,
        )

    def _runs(self) -> dict[str, Path | Model]:
        """`model` comes first. If it is bare, so are the others."""
        if not isinstance(self.methods or {}, Mapping):
            raise InputError("methods", "does not name its methods", "Write it as {Ours: [seed1, seed2], U-Net: unet}")
        runs: list[tuple[str, Path | Model]] = [(METHOD, self.model)]
        for name, given in (self.methods or {}).items():
            for run in given if isinstance(given, list) else [given]:
                if isinstance(run, Model):
                    runs.append((str(name), replace(run, bare=run.bare or self.model.bare)))
                else:
                    runs.append((str(name), Path(str(run)).expanduser()))
        return name_runs(runs)


class TrialEvaluator(Evaluator):
    """Denoises and measures one case in each iteration.

    `state.output` holds `image`, `pred` and `label` as batches of one. They are cropped to the patient and divided by
    `peak`, the reference's maximum in the mask `body`. `measures` is the case's row in metrics.csv.

    Args:
        key_val_metric: Ignite metrics by name. One of `monai.metrics` may stand alone, and gets `pred` and `label`.
        additional_metrics: More of the same.
    """

    evaluation: Evaluation

    def __init__(
        self,
        *,
        trial: Trial,
        output_dir: str,
        key_val_metric: Mapping[str, Any],
        additional_metrics: Mapping[str, Any] | None = None,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        key, further = (
            {name: _for_ignite(name, metric) for name, metric in (metrics or {}).items() if metric is not None}
            for metrics in (key_val_metric, additional_metrics)
        )
        if not key:
            raise InputError("validate#key_metric", "holds no metric", "Give it one")
        self.trial, self.output_dir = trial, Path(str(output_dir))
        super().__init__(
            "cpu", [], key_val_metric=key, additional_metrics=further, val_handlers=val_handlers, decollate=False
        )

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        require_free(self.output_dir)
        with reserved(self.output_dir) as drafts, tempfile.TemporaryDirectory(dir=drafts) as scratch:
            request = self.trial.request(Path(scratch, "cohort"))
            self.evaluation = Evaluation(request, Path(scratch), challenge=self.trial.challenge)
            self.data_loader, self.state.epoch_length = self.evaluation.cases, len(self.evaluation.cases)
            super().run(global_epoch)

    def _iteration(self, engine: Any, files: CaseFiles) -> dict[str, Any]:  # type: ignore[override]
        case, result = self.evaluation.measure(files)
        peak = float(case.images[REFERENCE][case.body].max())
        method = next(iter(self.evaluation.cohort.request.methods))
        names = {"image": LOW, "pred": method, "label": REFERENCE}
        volumes = {key: case.images[name] / peak for key, name in names.items()} | {"body": case.body.copy()}
        batches = {key: torch.from_numpy(volume)[None, None] for key, volume in volumes.items()}
        return batches | {"peak": peak, "measures": result.images[method].metrics}


class ReportSaver:
    """Writes the command's report as the new folder `output_dir`. List it before any handler that writes there."""

    def attach(self, evaluator: TrialEvaluator) -> None:
        evaluator.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, evaluator: TrialEvaluator) -> None:
        with staged(evaluator.output_dir) as folder:
            evaluator.evaluation.write(folder)
        logger.info("%s\nReport: %s", in_words(evaluator.evaluation.cohort), evaluator.output_dir / "report.html")


class _ImageMetric(IgniteMetricHandler):
    """One of `monai.metrics`, on the denoised image and the reference."""

    def update(self, output: Sequence[torch.Tensor]) -> None:
        try:
            super().update(output)
        except (ValueError, RuntimeError) as error:
            cause = f"cannot measure an image of shape {tuple(output[0].shape)} ({str(error).rstrip('.')})"
            raise InputError(self._name, cause, "Correct the metric's arguments") from error


def _for_ignite(name: str, metric: object) -> Metric:
    if isinstance(metric, CumulativeIterationMetric):
        return _ImageMetric(metric, output_transform=from_engine(["pred", "label"]))
    if not isinstance(metric, Metric):
        raise InputError(name, "is not a metric", "Give a `_target_` from monai.metrics or ignite.metrics")
    return metric
