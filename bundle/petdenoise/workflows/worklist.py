"""The scans that the inference config has to denoise."""

import logging
import os
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from torch import distributed

from petdenoise.denoising.record import Record
from petdenoise.denoising.volume import require_extras
from petdenoise.errors import InputError
from petdenoise.jobs.batch import is_done
from petdenoise.jobs.channels import with_extras
from petdenoise.jobs.plan import plan_jobs
from petdenoise.workflows.inferer import ScanInferer

logger = logging.getLogger(__name__)


class Worklist:
    """The scans under a path that this process has to denoise. Under torchrun, each takes its share.

    Args:
        pipeline: What `describe_pipeline` gives.
        extras: By name, the further images that the model takes: one image, or a folder with each patient's.

    Attributes:
        items: The dataset's entries. Scans that an earlier run has finished are left out.
    """

    def __init__(
        self,
        dataset_dir: Path | str | None,
        output_dir: Path | str,
        inferer: ScanInferer,
        pipeline: Record | None,
        extras: Mapping[str, Path | str] | None = None,
    ) -> None:
        rank, self._processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        jobs, self._failures, self._mistake = [], 0, None
        try:
            if dataset_dir is None:
                raise InputError("--dataset_dir", "is missing", "Give a file, a DICOM series or a folder of scans")
            if not isinstance(extras := extras or {}, Mapping):
                raise InputError("--extras", "does not say what the images are", "Write it as --extras#ct PATH")
            require_extras(inferer.model, extras, "--extras#{} PATH")
            plan = with_extras(plan_jobs(str(dataset_dir), str(output_dir)), str(dataset_dir), extras)
        except InputError as error:
            # Kept for `finish`: MONAI's tools build every part of a config, with no scans at hand.
            self._mistake = error
        else:
            jobs = plan.jobs[rank :: self._processes]
            for refusal in plan.found.refused if rank == 0 else ():
                self.fail(refusal)
        if self._processes > 1:
            # No process writes until all have planned, so all have the same plan.
            distributed.init_process_group("gloo", timeout=timedelta(days=7))
            distributed.barrier()
        self.items = []
        for job in jobs:
            try:
                if is_done(job, inferer.model, inferer.strength, inferer.grain, pipeline, inferer.frames):
                    logger.info("already done: %s", job.output)
                else:
                    self.items.append({"image": job.files, "extras": job.extras, "job": job, "pipeline": pipeline})
            except InputError as error:
                self.fail(error)

    def fail(self, error: InputError | OSError) -> None:
        logger.error("petdenoise: error: %s", error)
        self._failures += 1

    def finish(self) -> None:
        """End with an error if a scan failed, but only once all processes are through: torchrun stops the rest."""
        if self._processes > 1:
            distributed.barrier()
            distributed.destroy_process_group()
        if self._mistake:
            raise self._mistake
        if self._failures:
            raise SystemExit(f"petdenoise: error: {self._failures} of the scans could not be denoised")
