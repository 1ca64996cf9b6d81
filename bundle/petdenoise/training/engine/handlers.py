"""Ignite handlers for the trainer: checkpoints, the best model, progress and pictures."""

import logging
import math
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from ignite.engine import Engine, Events
from ignite.handlers import DiskSaver, ProgressBar
from torch.utils.tensorboard import SummaryWriter

from petdenoise.cohorts.names import sorted_doses
from petdenoise.errors import require_known_format
from petdenoise.training.trainer import Trainer, Validator

CHECKPOINT = "checkpoint.pt"
FORMAT = 1

logger = logging.getLogger(__name__)


class Checkpoints:
    """Replaces the run's checkpoint after each epoch, and starts from it if there is one. List it last."""

    def __init__(self, folder: Path | str) -> None:
        self.path = Path(folder) / CHECKPOINT

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.STARTED, self._resume)
        if trainer.state.rank == 0:
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def _save(self, trainer: Trainer) -> None:
        parts = {name: part.state_dict() for name, part in trainer.parts.items()}
        save = DiskSaver(self.path.parent, atomic=True, require_empty=False)
        save({"format": FORMAT, "epoch": trainer.state.epoch, **parts}, self.path.name)

    def _resume(self, trainer: Trainer) -> None:
        if not self.path.exists():
            return
        checkpoint = torch.load(self.path, map_location="cpu", weights_only=True)
        require_known_format(self.path, checkpoint["format"], FORMAT)
        for name, part in trainer.parts.items():
            if checkpoint[name]:
                part.load_state_dict(checkpoint[name])
        trainer.state.epoch = checkpoint["epoch"]
        trainer.state.iteration = checkpoint["epoch"] * trainer.state.epoch_length
        logger.info("Resuming after epoch %d from %s", trainer.state.epoch, self.path)


class BestModel:
    """Leaves the network with the weights of its best validation. Epochs of pretraining do not compete.

    Args:
        patience: Stop after this many epochs without a better one.
    """

    def __init__(self, *, validator: Validator, patience: int | None = None) -> None:
        self.validator, self.patience = validator, patience
        self.best: dict[str, Any] = {"loss": math.inf, "epoch": 0, "weights": None}

    def attach(self, trainer: Trainer) -> None:
        trainer.parts["best"] = self
        self.validator.add_event_handler(Events.COMPLETED, lambda: self._compare(trainer))
        trainer.add_event_handler(Events.EPOCH_STARTED, self._stop_if_stale)
        trainer.add_event_handler(Events.COMPLETED, self._restore)

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state

    def _compare(self, trainer: Trainer) -> None:
        loss = float(self.validator.state.metrics[self.validator.state.key_metric_name])
        if loss < self.best["loss"] and not trainer.pretraining:
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in trainer.network.state_dict().items()}
            self.best = {"loss": loss, "epoch": trainer.state.epoch, "weights": weights}

    def _stop_if_stale(self, trainer: Trainer) -> None:
        if self.patience and self.best["epoch"] and trainer.state.epoch - self.best["epoch"] > self.patience:
            trainer.terminate()

    def _restore(self, trainer: Trainer) -> None:
        if self.validator.state.epoch != trainer.state.epoch and not trainer.should_terminate:
            self.validator.run(trainer.state.epoch)
        if self.best["weights"] is not None:
            trainer.network.load_state_dict(self.best["weights"])
            logger.info("Keeping epoch %d, with a validation loss of %.4g", self.best["epoch"], self.best["loss"])


class Progress:
    """A bar in a terminal, and one log line for each epoch."""

    def __init__(self, validator: Validator) -> None:
        self.validator = validator
        self._started = 0.0

    def attach(self, trainer: Trainer) -> None:
        if trainer.state.rank == 0:
            ProgressBar(disable=None).attach(trainer, output_transform=lambda losses: {"loss": losses["loss"]})
            trainer.add_event_handler(Events.EPOCH_STARTED, self._start)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._report)

    def _start(self) -> None:
        self._started = time.monotonic()

    def _report(self, trainer: Trainer) -> None:
        state, validated = trainer.state, self.validator.state
        figures = state.metrics | (validated.metrics if validated.epoch == state.epoch else {})
        left = timedelta(seconds=round((time.monotonic() - self._started) * (state.max_epochs - state.epoch)))
        listed = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        logger.info("Epoch %d/%d: %s; %s left", state.epoch, state.max_epochs, listed, left)


class LossByDose:
    """Adds the validation loss at each dose to the metrics, if there are several. List it before what shows them.

    Args:
        doses: That of each validation scan, in order.
    """

    def __init__(self, doses: Sequence[str]) -> None:
        self.doses = doses
        self._losses: list[float] = []

    def attach(self, validator: Engine) -> None:
        if len(set(self.doses)) > 1:
            validator.add_event_handler(Events.EPOCH_STARTED, lambda: self._losses.clear())
            validator.add_event_handler(Events.ITERATION_COMPLETED, self._note)
            validator.add_event_handler(Events.EPOCH_COMPLETED, self._report)

    def _note(self, validator: Any) -> None:
        self._losses.append(float(validator.state.output["loss"]))

    def _report(self, validator: Engine) -> None:
        for dose in sorted_doses(self.doses):
            own = (loss for loss, its in zip(self._losses, self.doses, strict=True) if its == dose)
            validator.state.metrics[f"val_loss_{dose or 'other'}"] = fmean(own)


class Pictures:
    """Shows TensorBoard the first validation scan's middle slice: low dose, denoised and target."""

    def __init__(self, summary_writer: SummaryWriter) -> None:
        self.writer = summary_writer

    def attach(self, validator: Engine) -> None:
        validator.add_event_handler(Events.ITERATION_COMPLETED, self._draw)

    def _draw(self, validator: Any) -> None:
        values = validator.state.output
        if validator.state.iteration == 1:
            middle = values["label"].shape[2] // 2
            low, denoised, target = (values[key][0, 0, middle] for key in ("image", "pred", "label"))
            row = torch.cat([low, denoised, target], dim=1) / target.quantile(0.999).clamp(min=1e-6)
            self.writer.add_image("low_denoised_target", 1 - row.clamp(0, 1), validator.state.epoch, dataformats="HW")
