"""A run's cases, split by patient and ready to train on."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import ignite.distributed as idist

from petdenoise.cohorts.case import CaseFiles, group_by_patient, numbered
from petdenoise.cohorts.names import TEST, TRAINING, VALIDATION, dose_in_words
from petdenoise.cohorts.seen import SPLIT
from petdenoise.errors import InputError
from petdenoise.tables import read_table, write_table
from petdenoise.training.data.datasets import CachedScans
from petdenoise.training.engine.handlers import CHECKPOINT
from petdenoise.training.loading import Sample
from petdenoise.training.objective import Objective
from petdenoise.training.split import HELD_OUT, assign_roles

logger = logging.getLogger(__name__)


class Cohort:
    """Gives each case a role, as `split.assign_roles` does.

    Args:
        dose: The fraction that is simulated for a case with no low-dose scan.
        realisations: How many draws of that noise are trained on.
        seed: Of the split.
        objective: What is minimised. Independent pairs need one that is unbiased against a noisy target.
    """

    def __init__(
        self,
        *,
        cases: Sequence[CaseFiles],
        cache_dir: Path | str,
        channels: Sequence[str] = ("pet",),
        dose: float | None = None,
        realisations: int = 1,
        folds: int = 5,
        fold: int | None = None,
        validation_share: float = 0.1,
        seed: int = 0,
        objective: Objective | None = None,
    ) -> None:
        if objective and any(case.part for case in cases) and (biased := objective.biased_by_noise()):
            cause = "is biased against a noisy target, such as the other half of a scan"
            raise InputError(f"losses#{biased[0]}", cause, "Use the default losses or MSELoss, or give full doses")
        self.noisy_targets = objective is not None and objective.is_default_kind
        if lacking := [kind for kind in channels[1:] if any(kind not in case.images for case in cases)]:
            raise InputError(
                "channels", f"name {lacking[0]}, which the cohort lacks", "Take it out, or give other scans"
            )
        self.cases, self.cache_dir, self.channels = cases, Path(str(cache_dir)).expanduser(), tuple(channels)
        self.dose, self.realisations, self.fold = dose, realisations, fold
        self.seed = seed
        self.roles = assign_roles(cases, folds=folds, fold=fold, validation_share=validation_share, seed=seed)

    def __repr__(self) -> str:
        return f"Cohort of {len(self.cases)} cases, fold {self.fold}"

    def samples(self, role: str) -> list[Sample]:
        sample = partial(Sample, channels=self.channels, dose=self.dose, noisy_targets=self.noisy_targets)
        return [
            sample(case=case, realisation=draw, cropped=role == TRAINING)
            for case, its_role in zip(self.cases, self.roles, strict=True)
            if its_role == role
            for draw in range(self.realisations if role == TRAINING and "low" not in case.images else 1)
        ]

    def scans(self, role: str) -> CachedScans:
        """The tensors of the `training` or `validation` cases."""
        return CachedScans({sample.key: sample.tensors for sample in self.samples(role)}, self.cache_dir)

    def held_out(self) -> list[Sample]:
        """Those that the finished model is tried on: its fold's, or without a fold the test cases."""
        return self.samples(TEST if self.fold is None else HELD_OUT)

    def record(self, run_dir: Path) -> None:
        """Write down who has which role. A run is resumed only with the split that it began with."""
        if (run_dir / CHECKPOINT).exists():
            self.roles = self._roles_at_start(run_dir)
        elif idist.get_rank() == 0:
            patients = {i: number for number, group in enumerate(group_by_patient(self.cases), start=1) for i in group}
            doses = [case.dose and dose_in_words(case.dose) for case in self.cases]
            rows = [
                {"case": case.name, "role": self.roles[i], "patient": patients[i], "dose": doses[i]}
                for i, case in enumerate(self.cases)
            ]
            write_table(run_dir / SPLIT, rows, ["case", "role", "patient", "dose"])
        if idist.get_rank() == 0:
            counts = [self.roles.count(role) for role in (TRAINING, VALIDATION, HELD_OUT, TEST)]
            logger.info("Scans: %d to train on, %d to validate on, %d held out, %d for the test", *counts)

    def _roles_at_start(self, run_dir: Path) -> list[str]:
        """Runs of 0.2.0 and before numbered a scan's low doses, and had other rules for the split."""
        stored = read_roles(run_dir)
        is_older = not any(row.given("patient") for row in read_table(run_dir / SPLIT, ["case", "role"]))
        names = numbered(case.scan for case in self.cases) if is_older else [case.name for case in self.cases]
        if stored.keys() != set(names):
            raise InputError(run_dir, "was trained on other scans", "Restore them, or choose another output_dir")
        roles = [stored[name] for name in names]
        if roles != self.roles:
            if not is_older:
                raise InputError(run_dir, "began with another split", "Restore it, or choose another output_dir")
            logger.warning("The run keeps the split that it began with. A new run would divide the patients otherwise")
        return roles


def read_roles(run_dir: Path) -> dict[str, str]:
    """The role that a run gave each case, by name."""
    return {row.text("case"): row.text("role") for row in read_table(run_dir / SPLIT, ["case", "role"])}
