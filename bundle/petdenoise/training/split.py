"""Dividing a cohort by patient."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from petdenoise.cohorts.case import CaseFiles, group_by_patient
from petdenoise.cohorts.names import TEST, TRAINING, VALIDATION
from petdenoise.errors import InputError, plural

HELD_OUT = "held_out"


def fixed_by_patient(cases: Sequence[CaseFiles], column: str) -> list[Any]:
    """Each case's `split` or `fold`, which any of the patient's cases may give. All are None if none is given."""
    values = [getattr(case, column) for case in cases]
    for group in group_by_patient(cases) if set(values) != {None} else ():
        given = {values[index]: cases[index].full.path for index in group if values[index] is not None}
        if len(given) > 1:
            one, other, *_ = given.values()
            raise InputError(one, f"is of the same patient as {other}, but in another {column}", "Put both in one")
        if not given:
            remedy = f"Give every patient a {column}, or none"
            raise InputError(cases[group[0]].full.path, f"is in no {column}, though others are", remedy)
        for index in group:
            values[index] = next(iter(given))
    return values


def assign_roles(
    cases: Sequence[CaseFiles], *, folds: int, fold: int | None, validation_share: float, seed: int
) -> list[str]:
    """Each case's role. A patient's cases share one, and amyloid status is spread evenly over the folds.

    Patients that the user fixed for validation or test keep that role in every fold.

    Args:
        fold: The fold to hold out, from 0; None holds out nothing.
        validation_share: Of the remaining patients; at least one.
    """
    if fold is not None and (folds < 2 or fold not in range(folds)):
        raise InputError("fold", f"is {fold} of {folds}", "Give at least 2 folds, and count them from 0")
    if not 0 < validation_share < 1:
        raise InputError("validation_share", f"is {validation_share}", "Give a share such as 0.1")
    fixed = fixed_by_patient(cases, "split")
    groups = [group for group in group_by_patient(cases) if fixed[group[0]] not in (VALIDATION, TEST)]
    to_validate = int(VALIDATION not in fixed)
    if len(groups) < (needed := 1 + to_validate if fold is None else max(folds, 2 + 2 * to_validate * (folds == 2))):
        remedy = f"Give {needed} or more. If several patients share a name or ID, list them in a CSV table"
        raise InputError("dataset_dir", f"holds {plural(len(groups), 'patient')} to train on", remedy)
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    shuffled.sort(key=lambda group: cases[group[0]].status or 0)
    rest = shuffled if fold is None else _outside_fold(cases, shuffled, folds, fold)
    count = to_validate * min(max(round(validation_share * len(rest)), 1), len(rest) - 1)
    validating = {int((place + 0.5) * len(rest) / count) for place in range(count)}
    roles = {i: VALIDATION if place in validating else TRAINING for place, group in enumerate(rest) for i in group}
    return [role if role in (VALIDATION, TEST) else roles.get(index, HELD_OUT) for index, role in enumerate(fixed)]


def _outside_fold(cases: Sequence[CaseFiles], groups: list[list[int]], folds: int, fold: int) -> list[list[int]]:
    """The patients are dealt out in turn, unless a column gives their folds."""
    indices = [index for group in groups for index in group]
    listed = dict(zip(indices, fixed_by_patient([cases[index] for index in indices], "fold"), strict=True))
    numbers = sorted(set(listed.values()))
    if numbers == [None]:
        return [group for place, group in enumerate(groups) if place % folds != fold]
    if len(numbers) != folds:
        cause = f"is {folds}, but the table has {plural(len(numbers), 'fold')}"
        raise InputError("folds", cause, "Set it to that number, or remove the column")
    rest = [group for group in groups if listed[group[0]] != numbers[fold]]
    if len(rest) < 2:
        raise InputError("fold", f"{fold} leaves one patient to train and validate on", "Spread the patients evenly")
    return rest
