"""The inference config's loop over scans."""

import logging
import re
from collections.abc import Callable
from typing import Any

from ignite.engine import Engine, Events
from monai.data import Dataset
from monai.engines import Evaluator, IterationEvents
from monai.inferers import Inferer
from torch import nn

from petdenoise.errors import InputError, cause_behind
from petdenoise.scans import Mark
from petdenoise.workflows.transforms import Item

logger = logging.getLogger(__name__)


class ScanEvaluator(Evaluator):
    """Takes a dataset's scans one at a time, as their sizes differ, and goes on past one that fails."""

    def __init__(
        self, *, dataset: Dataset, network: nn.Module, inferer: Inferer, on_error: Callable[..., None], **options: Any
    ) -> None:
        super().__init__(val_data_loader=range(len(dataset)), decollate=False, **options)
        self.dataset, self.network, self.inferer, self.on_error = dataset, network, inferer, on_error

    def _iteration(self, engine: Engine, index: int) -> Item:  # type: ignore[override]
        try:
            item = dict(self.dataset[index])
            self.state.output = item | {"pred": self.inferer(item["image"][None], self.network)[0]}
            self.fire_event(IterationEvents.MODEL_COMPLETED)
            if "written" not in self.state.output:
                cause = "was not written, as a step has dropped its metadata"
                raise InputError(self._path(index), cause, "Take that step out of the config")
        except Exception as error:
            self.on_error(cause_behind(error, InputError, OSError) or self._failed_step(index, error))
            return {}
        return self.state.output

    def _path(self, index: int) -> object:
        return self.dataset.data[index]["job"].files.path

    def _failed_step(self, index: int, error: BaseException) -> InputError:
        """A short form of the error of a transform, which MONAI has wrapped. Any other error is raised."""
        step = None
        while error.__cause__ and (found := re.match(r"applying transform <[\w.]*?(\w+) object", str(error))):
            step, error = found[1], error.__cause__
        if step is None:
            raise error
        return InputError(self._path(index), f"failed in {step} ({error!r})", "Correct that step of the config")


class Summary:
    """A handler that logs what became of each scan."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        item: Any = engine.state.output
        if denoised := item.get("written"):
            warnings = [f"{Mark.OUT_OF_RANGE}: {reason}" for reason in denoised.out_of_range]
            remarks = [*denoised.checks.summary, *denoised.notes, *warnings]
            logger.info("wrote %s: %s", item["job"].output, "; ".join(remarks))
