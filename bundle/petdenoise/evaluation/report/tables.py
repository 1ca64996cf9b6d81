"""The report's tables."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from statistics import fmean

import numpy as np

from petdenoise.evaluation.detection.froc import Marks, sensitivity_at
from petdenoise.evaluation.detection.hotelling import FEWEST_LESIONS, Samples, area_under_curve
from petdenoise.evaluation.detection.tallies import counts_by_case
from petdenoise.evaluation.report.tally_tables import COUNT_COLUMNS, count_cells, status_table
from petdenoise.evaluation.request import GAUSSIAN, REFERENCE
from petdenoise.evaluation.results.comparisons import ALL_DOSES, MethodComparison
from petdenoise.evaluation.results.per_case import PSNR
from petdenoise.evaluation.results.pooled import SIZE_GROUPS_MM, CohortResult
from petdenoise.measures.statistics import NAN, Estimate, bootstrap, limits_of_agreement, mann_whitney
from petdenoise.reporting.page import Table, interval, number

UPTAKE_MEASURES = {
    "max": "SUVmax",
    "peak": "SUVpeak",
    "mean": "SUVmean",
    "volume_ml": "Volume",
    "total": "Total uptake",
}
FALSE_PER_SCAN = (1, 4)

# A metric's heading and decimals.
Columns = Mapping[str, tuple[str, int | None]]
_INDEPENDENT: Columns = {PSNR: ("Independent PSNR (dB)", 2)}
_BY_DOSE: Columns = {**_INDEPENDENT, "mean_bias_percent": ("Change in mean (%)", 1)}
_SHARED = "These measures favour an image that keeps the noise which the reference shares with the low dose."
_LOFT: Columns = {
    "psnr_loft": ("PSNR (dB)", 1),
    "ssim_loft": ("SSIM", 3),
    "mse_loft": ("MSE", None),
    "rmse_loft": ("RMSE", None),
    "r2_loft": ("R² to identity", 3),
}
_OUYANG: Columns = {
    "psnr_ouyang": ("PSNR (dB)", 1),
    "ssim_ouyang": ("SSIM", 3),
    "rmse_ouyang": ("Relative RMSE", 3),
    "fbm_ouyang": ("FBM", 3),
    "ebm_ouyang": ("EBM", 3),
}
_CHALLENGE: Columns = {
    "nrmse_udpet": ("NRMSE", None),
    "psnr_udpet": ("PSNR (dB)", 1),
    "ssim_udpet": ("SSIM", 4),
    "suv_mean_error_udpet": ("SUVmean error (%)", 1),
    "suv_max_error_udpet": ("SUVmax error (%)", 1),
    "tlm_error_udpet": ("TLM error (%)", 1),
}
_COMPARED: Columns = {
    "sensitivity_percent": ("Sensitivity (points)", 0),
    "invented_per_scan": ("Invented per scan", 1),
    "suv_peak_bias_percent": ("SUVpeak (points)", 1),
    **_INDEPENDENT,
}
_REGION: Columns = {
    "psnr_loft": ("PSNR (dB)", 1),
    "ssim_loft": ("SSIM", 3),
    "nrmse_loft": ("Relative RMSE", 3),
    "mean_bias_percent": ("Change in mean (%)", 1),
}


def lesion_overview(cohort: CohortResult) -> Table:
    return Table(
        "Lesions, against the reference",
        ["Image", *COUNT_COLUMNS],
        [[name, *count_cells(cohort.counts(name))] for name in cohort.request.images],
        "With 95% Clopper-Pearson intervals. One threshold, set by the reference's noise, holds for every image.",
    )


def by_dose(cohort: CohortResult) -> Iterator[Table]:
    parts = [(dose, name, part) for dose, part in cohort.by_dose().items() for name in cohort.request.images]
    if parts:
        lesions = [[dose, name, *count_cells(part.counts(name))] for dose, name, part in parts]
        yield Table("Lesions at each dose", ["Dose", "Image", *COUNT_COLUMNS], lesions)
        rows = [
            [
                *(dose, name, len(part.cases), interval(part.bias(name, "peak"), 1, True)),
                *(interval(part.mean(name, metric), digits) for metric, (_, digits) in _BY_DOSE.items()),
            ]
            for dose, name, part in parts
        ]
        columns = ["Dose", "Image", "Cases", "Change in SUVpeak (%)", *(heading for heading, _ in _BY_DOSE.values())]
        yield Table("Uptake and fidelity at each dose", columns, rows, "In 3D, within the body.")


def differences(comparisons: Sequence[MethodComparison], columns: Columns = _COMPARED) -> Iterator[Table]:
    """One table for all cases, and one for each dose."""
    for dose, group in groupby(comparisons, attrgetter("dose")):
        rows = [
            [
                *(
                    f"{name}, {runs} runs" if runs > 1 else name
                    for name, runs in zip((each.method, each.against), each.runs, strict=True)
                ),
                *(
                    interval(each.differences[key].estimate, digits, True) if key in each.differences else "–"
                    for key, (_, digits) in columns.items()
                ),
            ]
            for each in group
        ]
        title = "Paired differences" if dose == ALL_DOSES else f"Paired differences at {dose}"
        yield Table(title, ["Method", "Against", *(heading for heading, _ in columns.values())], rows)


def detection(cohort: CohortResult) -> Table:
    rows = []
    for name in cohort.names:
        marks = cohort.by_patient([result.marks] if result.marks else [] for result in cohort.results(name))
        found = [bootstrap(marks, partial(_found, rate), 500) if marks else Estimate(NAN) for rate in FALSE_PER_SCAN]
        cells = [interval(Estimate(*np.multiply(each, 100)), 0, unit="%") for each in found]
        channels = cohort.by_patient([result.channels] if result.channels else [] for result in cohort.results(name))
        area = area_under_curve([Samples.joined(scans) for scans in channels])
        rows.append([name, *cells, interval(area, 3)])
    return Table(
        "Detection, with a threshold for each image",
        ["Image", *(f"Sensitivity at {rate} false a scan" for rate in FALSE_PER_SCAN), "Hotelling ROC area"],
        rows,
        f"The channelised Hotelling observer is told where to look; it needs {FEWEST_LESIONS} lesions of up to 25 mm.",
    )


def _found(false_per_scan: float, patients: Sequence[Sequence[Marks]]) -> float:
    return sensitivity_at([scan for scans in patients for scan in scans], false_per_scan)


def patient_traits(cohort: CohortResult, method: str) -> Iterator[Table]:
    """Loft's Table 4: whether patients with errors differ from those without."""
    patients = cohort.patients
    counts = counts_by_case(cohort.lesions_of_patients(method), patients)
    groups = [
        [cases[0].traits for patient, cases in patients.items() if belongs(counts[patient])]
        for belongs in (lambda c: not c.fn and not c.fp, lambda c: c.fn, lambda c: c.fp)
    ]
    rows = []
    for trait in dict.fromkeys(trait for case in cohort.cases for trait in case.traits):
        clean, lost, invented = ([traits[trait] for traits in group if trait in traits] for group in groups)
        if clean and (lost or invented):
            p_lost, p_invented = (number(mann_whitney(clean, other), 2) for other in (lost, invented))
            rows.append([trait, _quartiles(clean), _quartiles(lost), p_lost, _quartiles(invented), p_invented])
    if rows:
        yield Table(
            f"{method}: patients with and without errors",
            ["", f"No error ({len(groups[0])})", f"Lost ({len(groups[1])})", "p", f"Invented ({len(groups[2])})", "p"],
            rows,
            "Medians with quartiles; Mann-Whitney tests against the patients with no error.",
        )


def uptake(cohort: CohortResult) -> Iterator[Table]:
    names = [name for name in cohort.request.images if cohort.real_lesions(name)]
    if names:
        yield Table(
            "Change in lesion uptake (%)",
            ["Image", *UPTAKE_MEASURES.values()],
            [[name, *(_limits(cohort, name, measure) for measure in UPTAKE_MEASURES)] for name in names],
            "The mean change, with Bland-Altman's 95% limits for a single lesion. Lost lesions are included. "
            "Volume and total uptake are averaged as logarithms.",
        )
    by_size = [
        [size, name, count, *(interval(cohort.bias(name, each, mm), 1, True) for each in ("max", "peak", "mean"))]
        for size, mm in SIZE_GROUPS_MM.items()
        for name in names
        if (count := sum(mm[0] <= lesion.diameter_mm < mm[1] for lesion in cohort.real_lesions(name)))
    ]
    if by_size:
        columns = ["Diameter", "Image", "Lesions", "SUVmax", "SUVpeak", "SUVmean"]
        yield Table("Change in uptake by lesion size (%)", columns, by_size, "Means, with 95% intervals over patients.")
    liver: Columns = {"liver_mean": (f"Mean ({cohort.units})", None), "liver_noise_percent": ("Noise (%)", 1)}
    yield from means(cohort, "Liver", liver, "In a 3 cm sphere. Noise is the standard deviation over the mean.")


def _limits(cohort: CohortResult, name: str, measure: str) -> str:
    changes = np.array(biases(cohort, name, measure))
    if measure in ("volume_ml", "total"):
        logarithms = limits_of_agreement(np.log1p(changes[changes > -100] / 100))
        return interval(Estimate(*100 * np.expm1(logarithms)), 0, True)
    return interval(limits_of_agreement(changes), 1, True)


def biases(cohort: CohortResult, name: str, measure: str) -> list[float]:
    return [bias for result in cohort.results(name) for bias in result.biases(measure)]


def fidelity(cohort: CohortResult) -> Iterator[Table]:
    body = "CT above −900 HU" if cohort.request.ct else "the reference's outline"
    note = f"In 3D, within the body ({body}), in {cohort.units}. The peak is the reference's maximum."
    if cohort.request.low:
        width = number(np.median(cohort.values(GAUSSIAN, "gaussian_fwhm_mm")), 1)
        how = (
            "Against the reference without the low dose's own events, so images rank as they do against the truth. "
            "That target is noisy, which makes every value lower and every difference smaller. "
            f"Each filter is tuned to each case for this PSNR. The Gaussian's median FWHM is {width} mm."
        )
        yield from means(cohort, "Fidelity, for ranking", _INDEPENDENT, how)
    yield from means(cohort, "Fidelity, in Loft's convention", _LOFT, f"{note} {_SHARED}")
    note = (
        "Slice by slice, each volume over its own mean. FBM and EBM measure sharpness: nearest the reference is best."
    )
    yield from means(cohort, "Fidelity, in Ouyang's convention", _OUYANG, f"{note} {_SHARED}")
    yield from _challenge(cohort, "The Ultra-low Dose PET challenge's measures")
    for dose, part in cohort.by_dose().items():
        yield from _challenge(part, f"The challenge's measures at {dose}")


def _challenge(cohort: CohortResult, title: str) -> Iterator[Table]:
    columns = {key: column for key, column in _CHALLENGE.items() if cohort.values(cohort.request.images[0], key)}
    note = "Over the whole field of view, air included."
    if "tlm_error_udpet" in columns:
        note += " The errors are absolute, and averaged over the regions. TLM is total lesion metabolism."
    yield from means(cohort, title, columns, f"{note} {_SHARED}")


def by_region(cohort: CohortResult) -> Iterator[Table]:
    names = cohort.request.images
    rows = [
        [
            region,
            name,
            *(number(fmean(cohort.values(name, key, region) or [NAN]), d) for key, (_, d) in _REGION.items()),
        ]
        for region in dict.fromkeys(region for result in cohort.results(names[0]) for region in result.regions)
        for name in names
    ]
    if rows:
        columns = ["Region", "Image", *(heading for heading, _ in _REGION.values())]
        yield Table(
            "Fidelity by region, in Loft's convention",
            columns,
            rows,
            "Means over cases, in 3D. PSNR's peak is the region's maximum.",
        )


def amyloid(cohort: CohortResult) -> Iterator[Table]:
    if cohort.request.amyloid_cutoff is None:
        return
    if cohort.request.regions:
        columns: Columns = {"suvr": ("Uptake ratio", 3), "suvr_slice_error": ("Slice-wise error", 3)}
        note = "Cortex over cerebellum. The error is the mean absolute change in a single slice's ratio."
        yield from means(cohort, "Uptake ratios", columns, note)
    if scans := len(cohort.values(REFERENCE, "classifier_mae")):
        yield Table(
            "The amyloid classifier",
            ["Image", "Mean score", "Slice-wise MAE", "Wrong votes"],
            [
                [
                    name,
                    *(interval(cohort.mean(name, f"classifier_{metric}"), 3) for metric in ("score", "mae")),
                    f"{sum(cohort.values(name, 'classifier_wrong')):.0f} of {scans}",
                ]
                for name in cohort.names
            ],
            "A research measure, not a diagnosis: this model observer was trained on simulated brains alone. It scores "
            "20 slices from 0 (negative) to 1 (positive), and they vote. Errors are against the status in the "
            "cohort's table, or else against the reference's vote. A borderline scan has no wrong vote.",
        )
    yield from (status_table(cohort.amyloid(name), name) for name in cohort.request.images)


def phantoms(cohort: CohortResult) -> Iterator[Table]:
    ratio = cohort.request.nema_ratio
    for case in cohort.cases:
        if not (reference := case.images[REFERENCE].phantom):
            continue
        images = {name: result.phantom for name, result in case.images.items() if result.phantom}
        sizes = ["Image", *(f"{sphere.diameter_mm} mm{', cold' * sphere.cold}" for sphere in reference.spheres)]
        kept = [
            [name, *(number(100 * b.share_of(a), 1) for a, b in zip(reference.spheres, each.spheres, strict=True))]
            for name, each in images.items()
            if name != REFERENCE
        ]
        note = "For a cold sphere, its contrast." if any(sphere.cold for sphere in reference.spheres) else ""
        yield Table(f"Case {case.number}: sphere mean, as a share of the reference's (%)", sizes, kept, note)
        title = "contrast recovery (%)" if ratio else "sphere over background"
        contrast = [
            [
                name,
                *(
                    number(100 * s.contrast_recovery(ratio) if ratio else s.disc_mean / s.background)
                    for s in each.spheres
                ),
            ]
            for name, each in images.items()
        ]
        yield Table(f"Case {case.number}: {title}", sizes, contrast, "In NEMA's discs, through each sphere's centre.")
        variability = [
            [name, *(number(100 * sphere.variability, 1) for sphere in each.spheres), number(100 * each.noise, 1)]
            for name, each in images.items()
        ]
        yield Table(f"Case {case.number}: background variability (%)", [*sizes, "Voxel noise"], variability)


def means(cohort: CohortResult, title: str, columns: Columns, note: str = "") -> Iterator[Table]:
    """The mean of each metric for each image that has any of them."""
    rows = [
        [name, *(interval(cohort.mean(name, metric), digits) for metric, (_, digits) in columns.items())]
        for name in cohort.names
        if any(cohort.values(name, metric) for metric in columns)
    ]
    if rows:
        yield Table(title, ["Image", *(heading for heading, _ in columns.values())], rows, note)


def _quartiles(values: Sequence[float]) -> str:
    if len(values) < 2:
        return number(values[0] if values else None)
    return interval(Estimate(*np.percentile(values, [50, 25, 75])))
