"""Checking a whole cohort before training starts."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from petdenoise.cohorts.case import CaseFiles, group_by_patient
from petdenoise.cohorts.names import ANATOMY, PET, describe_doses
from petdenoise.cohorts.parts import LAST_TWO
from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.errors import InputError, plural
from petdenoise.measures.body import block_means
from petdenoise.measures.noise import relative_noise
from petdenoise.scans import read_labels, read_scan, resample
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.resampling import require_same_grid
from petdenoise.training.data.duplicates import MIN_CORRELATION, Thumbnail, find_twins
from petdenoise.training.data.independent import require_independent
from petdenoise.training.loading import noisy_pair, read_pair
from petdenoise.training.split import fixed_by_patient

# Low-dose over full-dose activity. Reconstruction from very few counts has a positive bias.
_TOTAL_RATIO = (0.85, 1.5)
# Fine anatomy counts as noise too, so a brain at a quarter of the dose may measure only 1.25 times noisier.
_MUCH_NOISIER = 1.15

logger = logging.getLogger(__name__)


def checked_cases(
    source: Path | str,
    *,
    channels: Sequence[str] = ("pet",),
    dose: float | None = None,
    needs_status: bool = False,
    frames: Sequence[int] = LAST_TWO,
) -> list[CaseFiles]:
    """The cases at `source`. Every image is read, and one error lists everything that is wrong.

    Args:
        channels: The network's inputs, which every case must have.
        dose: The fraction that is simulated for a case with no low-dose scan.
        needs_status: Whether every case must have an amyloid status.
        frames: Those of a dynamic or gated scan that pair with each other, unless `dose` is given.
    """
    if list(channels[:1]) != ["pet"] or not {*channels[1:]} <= {*ANATOMY}:
        raise InputError("channels", f"are {channels}", f"List pet, then any of {', '.join(ANATOMY)}")
    if dose is not None and not (isinstance(dose, int | float) and 0 < dose <= 1):
        raise InputError("dose", f"is {dose}", "Give a fraction of the full dose, such as 0.25")
    path = Path(str(source)).expanduser()
    problems: list[InputError] = []
    cases = find_paired_cases(path, problems, frames if dose is None else None)
    wanted = dict.fromkeys(channels[1:], "Add it, or take it out of channels")
    if dose is None:
        wanted["low"] = "Add it, or set dose to make one by noise insertion, or name halves as in p01_half1"
    for kind, remedy in wanted.items():
        lacking = [case for case in cases if kind not in case.images]
        subjects = [path] if lacking and len(lacking) == len(cases) else [case.full.path for case in lacking]
        problems += [InputError(subject, f"has no '{kind}' image", remedy) for subject in subjects]
    if needs_status and (unlabelled := sum(case.status is None for case in cases)):
        remedy = "List the scans in a CSV table with a label column, or set perceptual to false"
        problems.append(InputError(path, f"gives no amyloid status for {unlabelled} scans", remedy))
    targets: dict[str, Thumbnail] = {}
    for case in tqdm(cases, "Checking scans", leave=False, disable=None):
        try:
            problems += _problems_of(case, targets)
        except InputError as error:
            problems.append(error)
    cases = _with_twins_joined(cases, targets, problems)
    if lines := list(dict.fromkeys(map(str, problems))):
        listed = "".join(f"\n  {line}" for line in lines).removesuffix(".")
        raise InputError(path, f"has {plural(len(lines), 'problem')}:{listed}", "Nothing was trained")
    if not cases:
        raise InputError(path, "holds no full-dose scan", "See docs/cohorts.md for the layouts")
    fixed_by_patient(cases, "split")
    logger.info("Found %s, with %s", plural(len(group_by_patient(cases)), "patient"), _describe(cases))
    return cases


def _describe(cases: Sequence[CaseFiles]) -> str:
    ordinary, parts, found = [case for case in cases if not case.part], [case.part for case in cases if case.part], []
    if ordinary:
        fulls = {case.full.source.fingerprint for case in ordinary}
        doses = [case.dose for case in ordinary if "low" in case.images]
        found += [plural(len(fulls), "full-dose scan"), describe_doses(doses)]
    if parts:
        counts = ", ".join(f"{part}: {parts.count(part)}" for part in dict.fromkeys(parts))
        found += [f"{plural(len(parts), 'scan')} whose target is an independent partner ({counts})"]
    return " and ".join(found)


def _with_twins_joined(
    cases: Sequence[CaseFiles], targets: dict[str, Thumbnail], problems: list[InputError]
) -> list[CaseFiles]:
    """Scans of the same anatomy become one patient's, unless a table says otherwise."""
    case_of = {case.full.source.fingerprint: case for case in cases}
    keys, identifiers = list(targets), {key: set(case.identifiers) for key, case in case_of.items()}
    for twins in find_twins(list(targets.values())):
        quiet, noisy = sorted((keys[index] for index in twins), key=lambda key: targets[key].noise)
        one, other = case_of[quiet], case_of[noisy]
        if "low" not in other.images and targets[noisy].noise > _MUCH_NOISIER * targets[quiet].noise:
            cause = f"shows the anatomy of {one.images['full'].path} with much more noise, so it is no target"
            remedy = "Put 'low' or its dose, such as '25pct', into its name, or list the pairs in a CSV table"
            problems.append(InputError(other.full.path, cause, remedy))
        elif not one.listed_patient:
            identifiers[noisy] |= one.identifiers
        elif one.identifiers != other.identifiers:
            rows = sorted(cases.index(case) + 1 for case in (one, other))
            logger.warning("Cases %d and %d show the same anatomy, but are listed as two patients", *rows)
    return [replace(case, identifiers=case.identifiers | identifiers[case.full.source.fingerprint]) for case in cases]


def _problems_of(case: CaseFiles, targets: dict[str, Thumbnail]) -> Iterator[InputError]:
    """The full dose is added to `targets` under its fingerprint, so that it need not be read again."""
    images = case.images
    if dynamic := [files for files in images.values() if len(files.shape) != 3]:
        yield InputError(dynamic[0].path, "has several frames", "Give each frame as a scan of its own")
        return
    if "low" in images:
        require_same_grid(images["full"], images["low"], within_voxels=0.05)
    pair = read_pair(case)
    for kind in pair.keys() & PET:
        if not np.isfinite(pair[kind].voxels).all():
            raise InputError(images[kind].path, "holds NaN or infinite values", "Replace them, or leave the scan out")
        if pair[kind].voxels.sum() <= 0:
            raise InputError(images[kind].path, "holds no activity", "Give a PET image")
    if (key := images["full"].source.fingerprint) not in targets:
        targets[key] = Thumbnail.of(pair["full"])
    for kind in sorted(images.keys() - PET):
        if kind == "lesions":
            read_labels(images[kind])
        other = read_scan(images[kind])
        if not resample(other.with_voxels(np.ones_like(other.voxels)), pair["full"]).voxels.any():
            yield InputError(images[kind].path, f"does not overlap {images['full'].path}", "Register it to the PET")
    if "low" not in pair:
        return
    path, partner = images["low"].path, images["full"].path
    if case.part:
        require_independent(noisy_pair(pair["low"], pair["full"]), images["low"], images["full"])
        return
    low, full = (block_means(as_axial(pair[kind].voxels, pair[kind].affine)[0]) for kind in PET)
    if not _TOTAL_RATIO[0] < (ratio := low.sum() / full.sum()) < _TOTAL_RATIO[1]:
        cause = f"holds {ratio:.3g} times the activity of {partner}"
        yield InputError(path, cause, "Rescale it for its dose, and give both in the same units")
    noise = {kind: relative_noise(scan.voxels, scan.affine) for kind, scan in pair.items()}
    if low.size > 1 and np.corrcoef(low.ravel(), full.ravel())[0, 1] < MIN_CORRELATION:
        yield InputError(path, f"does not show the anatomy of {partner}", "Check the pairing and the alignment")
    elif np.array_equal(low, full) or noise["low"] < 0.9 * noise["full"]:
        yield InputError(path, f"is no noisier than {partner}", "Check that they are not swapped or the same")
