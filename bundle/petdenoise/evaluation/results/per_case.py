"""Every number of one case. What is kept is small, so a cohort of any size fits in memory."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import call
from statistics import fmean
from typing import Any, Self

import numpy as np

from petdenoise.cohorts.case import CaseFiles
from petdenoise.denoising.runner import Verdict
from petdenoise.errors import InputError
from petdenoise.evaluation.case_images import Case
from petdenoise.evaluation.detection.froc import Marks
from petdenoise.evaluation.detection.hotelling import Samples, channel_outputs, choose_sites
from petdenoise.evaluation.detection.lesions import Lesion, LesionScorer
from petdenoise.evaluation.detection.tallies import Counts
from petdenoise.evaluation.metrics import amyloid
from petdenoise.evaluation.metrics.challenge import global_metrics, local_errors
from petdenoise.evaluation.metrics.fidelity import psnr, slice_metrics, ssim_map, volume_metrics
from petdenoise.evaluation.nema import Quality, find_phantom, measure_phantom, require_ratio
from petdenoise.evaluation.request import REFERENCE, Request
from petdenoise.measures.brain import Brain, vote
from petdenoise.measures.roi import Mask
from petdenoise.measures.statistics import NAN
from petdenoise.measures.uptake import liver_sphere
from petdenoise.scans import Scan
from petdenoise.scans.protocol import protocol_of
from petdenoise.threads import in_threads

Metrics = dict[str, float]
PSNR = "psnr_independent"
"""The measure of fidelity that methods are ranked by. The others reward the noise that the reference shares."""
CHALLENGE_COLUMNS = tuple(
    f"{name}_udpet" for name in ("nrmse", "psnr", "ssim", "suv_mean_error", "suv_max_error", "tlm_error")
)
_BIASES = {f"suv_{measure}_bias_percent": measure for measure in ("peak", "max", "mean")}
LESION_MEASURES = ("sensitivity_percent", "invented_per_scan", *_BIASES)
# The values that a measure can have, by a word in its name. Any other measure is never negative.
_RANGES = {
    **dict.fromkeys(("psnr", "gain"), (-np.inf, np.inf)),
    **dict.fromkeys(("classifier", "fbm"), (0.0, 1.0)),
    "bias": (-100.0, np.inf),
    "sensitivity": (0.0, 100.0),
    "ssim": (-1.0, 1.0),
    "r2": (-np.inf, 1.0),
}


def range_of(measure: str) -> tuple[float, float]:
    return next((_RANGES[word] for word in measure.split("_") if word in _RANGES), (0.0, np.inf))


@dataclass
class ImageResult:
    """One image of a case.

    Attributes:
        metrics: For the whole body, by their column names in metrics.csv.
        regions: The same for each named region.
        unseen: The masks' lesions that the reference does not show. They are not among `lesions`.
    """

    metrics: Metrics = field(default_factory=dict)
    regions: dict[str, Metrics] = field(default_factory=dict)
    lesions: list[Lesion] = field(default_factory=list)
    unseen: list[Lesion] = field(default_factory=list)
    marks: Marks | None = None
    channels: Samples | None = None
    phantom: Quality | None = None

    def biases(self, measure: str, sizes_mm: tuple[float, float] = (0, np.inf)) -> list[float]:
        """The change in a measure of uptake, in percent, for each kept or lost lesion of these diameters."""
        real = (each for each in self.lesions if each.outcome != "FP" and sizes_mm[0] <= each.diameter_mm < sizes_mm[1])
        return [bias for each in real if np.isfinite(bias := each.bias_percent(measure))]

    def tally(self, measure: str, region: str | None = None) -> tuple[float, float]:
        """This image's amount and weight in a column of metrics.csv, or in one of `LESION_MEASURES`."""
        if measure in _BIASES:
            changes = self.biases(_BIASES[measure])
            return sum(changes), len(changes)
        metrics = self.regions.get(region, {}) if region else self.metrics
        if measure == "sensitivity_percent":
            kept, lost = (metrics.get(outcome, NAN) for outcome in ("tp", "fn"))
            return 100 * kept, kept + lost
        return metrics.get("fp" if measure == "invented_per_scan" else measure, NAN), 1


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """One case. `number`, `patient`, `name`, `dose` and `part` are those of its `CaseFiles`.

    Attributes:
        images: The reference's result too, with what can be measured in one image.
        verdicts: As in `Case`.
        tissue: The reference's tissue level.
        traits: The patient's dose, weight and liver uptake, as far as they are known.
    """

    number: int
    patient: int
    name: str
    dose: str
    part: str
    units: str
    images: dict[str, ImageResult]
    verdicts: dict[str, Verdict]
    notes: list[str] = field(default_factory=list)
    tissue: float = NAN
    traits: Metrics = field(default_factory=dict)

    @classmethod
    def of(
        cls, files: CaseFiles, units: str, images: dict[str, ImageResult], verdicts: dict[str, Verdict], **more: Any
    ) -> Self:
        """The verdicts become metrics too."""
        for name, verdict in verdicts.items():
            images[name].metrics["failed_checks"] = int(bool(verdict.refused))
            images[name].metrics["out_of_range"] = int(bool(verdict.out_of_range))
        known = {name: getattr(files, name) for name in ("number", "patient", "name", "dose", "part")}
        return cls(units=units, images=images, verdicts=verdicts, **known, **more)


def measure_case(case: Case, request: Request, challenge: bool = False) -> CaseResult:
    # The observer keeps one core busy, so the images' fidelity is measured beside it.
    jobs: list[Callable[[], Any]] = [partial(_observe, case, request)]
    (results, tissue), *fidelities = in_threads(call, jobs + [partial(_fidelity, case, name) for name in case.images])
    for result, (metrics, regions) in zip(results.values(), fidelities, strict=True):
        result.metrics, result.regions = result.metrics | metrics, regions
    if challenge:
        _measure_challenge(case, results)
    if case.regions and (liver := case.regions.mask("liver")).any():
        _measure_liver(case, liver, results)
    if request.amyloid_cutoff is not None:
        _classify_amyloid(case, results)
        if case.regions:
            _measure_amyloid(case, request.amyloid_cutoff, results)
    for name, setting in case.settings.items():
        results[name].metrics |= setting
    if request.low:
        _measure_independent(case, results)
    traits = _traits(case, results[REFERENCE])
    return CaseResult.of(case.files, case.units, results, case.verdicts, notes=case.notes, tissue=tissue, traits=traits)


def _observe(case: Case, request: Request) -> tuple[dict[str, ImageResult], float]:
    """Each image's lesions and phantom, and the reference's tissue level."""
    results, reference = {name: ImageResult() for name in case.images}, case.images[REFERENCE]
    scorer = LesionScorer(Scan(reference, case.affine), case.lesions, case=case.files.number, regions=case.regions)
    if layout := find_phantom(reference, case.spacing, scorer.foci):
        for name, voxels in case.images.items():
            results[name].phantom = measure_phantom(voxels, case.spacing, layout)
        if request.nema_ratio and (phantom := results[REFERENCE].phantom):
            require_ratio(case.files.full.path, phantom, request.nema_ratio)
    sites = choose_sites(reference, scorer.truth, case.body, case.spacing)
    names = [name for name in results if name != REFERENCE or case.lesions is not None]
    scored = dict(zip(names, scorer.score([case.images[name] for name in names]), strict=True))
    for name, result in results.items():
        result.channels = channel_outputs(case.images[name], sites, case.spacing, scorer.tissue)
        if name != REFERENCE:
            masked, others, result.marks = scored[name]
            # With masks, the reference's other foci are normal uptake.
            others = [each for each in others if case.lesions is None or each.outcome == "FP"]
            result.lesions = [each for each in masked if each.certainty_reference] + others
            result.unseen = [each for each in masked if not each.certainty_reference]
            counts = Counts.of(result.lesions)
            result.metrics |= {"tp": counts.tp, "fp": counts.fp, "fn": counts.fn}
            if case.lesions is not None:
                result.metrics |= {"unseen": len(result.unseen), "unseen_found": Counts.of(result.unseen).tp}
        elif case.lesions is not None:
            result.marks = scored[name].marks
    return results, scorer.tissue


def _fidelity(case: Case, name: str) -> tuple[Metrics, dict[str, Metrics]]:
    """In the body, and in each region. The reference has only its sharpness."""

    def named(metrics: Metrics, paper: str) -> Metrics:
        return {key if key == "mean_bias_percent" else f"{key}_{paper}": value for key, value in metrics.items()}

    by_slice = slice_metrics(case.whole[REFERENCE], case.whole[name])
    if name == REFERENCE:
        return named({sharpness: by_slice[sharpness] for sharpness in ("fbm", "ebm")}, "ouyang"), {}
    reference, test = case.images[REFERENCE], case.images[name]
    similarity = ssim_map(reference, test, float(reference[case.body].max()))
    regions = {
        region: named(volume_metrics(reference[box], test[box], mask, similarity[box]), "loft")
        for region, box, mask in case.regions or ()
    }
    return named(volume_metrics(reference, test, case.body, similarity), "loft") | named(by_slice, "ouyang"), regions


def _measure_independent(case: Case, results: dict[str, ImageResult]) -> None:
    """The target's noise adds the same to every image's squared error, so they rank as they do against the truth."""
    peak, target = float(case.images[REFERENCE][case.body].max()), case.independent
    results[REFERENCE].metrics["shared_noise"] = NAN if case.shared_noise is None else case.shared_noise
    for name in results.keys() - {REFERENCE}:
        results[name].metrics[PSNR] = NAN if target is None else psnr(target, case.images[name], case.body, peak)


def _measure_challenge(case: Case, results: dict[str, ImageResult]) -> None:
    """The whole body's row gets the mean of the regions' errors, as in the challenge."""
    regions = list(case.regions or ())
    for name in results.keys() - {REFERENCE}:
        metrics, errors = global_metrics(case.whole[REFERENCE], case.whole[name]), defaultdict(list)
        for region, box, mask in regions:
            for key, error in local_errors(case.images[REFERENCE][box][mask], case.images[name][box][mask]).items():
                results[name].regions[region][f"{key}_udpet"] = error
                if np.isfinite(error):
                    errors[key].append(error)
        metrics |= {key: fmean(values) for key, values in errors.items()}
        results[name].metrics |= {f"{key}_udpet": value for key, value in metrics.items()}


def _measure_liver(case: Case, liver: Mask, results: dict[str, ImageResult]) -> None:
    healthy = liver if case.lesions is None else liver & (case.lesions == 0)
    if not healthy.any():
        return
    sphere = liver_sphere(case.images[REFERENCE], healthy, case.spacing)
    for name, result in results.items():
        values = case.images[name][sphere].astype(float)
        result.metrics |= {"liver_mean": values.mean(), "liver_noise_percent": 100 * values.std() / values.mean()}


def _classify_amyloid(case: Case, results: dict[str, ImageResult]) -> None:
    """Errors are against the status in the cohort's table, or else against the reference's vote."""
    brain = Brain.find(case.images[REFERENCE], case.spacing)
    if brain is None:
        if case.regions:
            return
        remedy = "Give scans of whole brains, or labels of the cortex and cerebellum with --regions"
        raise InputError(case.files.full.path, "shows no brain for the amyloid classifier", remedy)
    scores = {name: amyloid.slice_scores(case.images[name], brain) for name in results}
    status = float(vote(scores[REFERENCE])) if case.files.status is None else case.files.status
    for name, own in scores.items():
        results[name].metrics |= {
            "classifier_score": float(own.mean()),
            "classifier_positive": int(vote(own)),
            "classifier_mae": amyloid.slice_error(own, status),
            "classifier_wrong": int(vote(own) == 1 - status),
        }


def _measure_amyloid(case: Case, cutoff: float, results: dict[str, ImageResult]) -> None:
    assert case.regions
    masks = case.regions.mask(*amyloid.CORTEX_NAMES), case.regions.mask(*amyloid.CEREBELLUM_NAMES)
    if not all(mask.any() for mask in masks):
        remedy = "Use FreeSurfer's numbers, or name the regions 'cortex' and 'cerebellum' with --region-names"
        raise InputError(case.files.images["regions"].path, "lacks the cortex or the cerebellum", remedy)
    expected = amyloid.slice_ratios(case.images[REFERENCE], *masks)
    for name, result in results.items():
        ratio = amyloid.uptake_ratio(case.images[name], *masks)
        error = amyloid.slice_error(amyloid.slice_ratios(case.images[name], *masks), expected)
        result.metrics |= {"suvr": ratio, "amyloid_positive": int(ratio >= cutoff), "suvr_slice_error": error}


def _traits(case: Case, reference: ImageResult) -> Metrics:
    _, weight, per_kg = protocol_of(case.files.full)
    traits = {
        "Injected dose (MBq)": per_kg and weight and per_kg * weight,
        "Weight (kg)": weight,
        "Dose by weight (MBq/kg)": per_kg,
        f"Liver mean ({case.units})": reference.metrics.get("liver_mean"),
    }
    return {name: value for name, value in traits.items() if value and np.isfinite(value)}
