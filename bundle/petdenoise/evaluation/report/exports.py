"""The CSV files of an evaluation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path

from petdenoise.cohorts.names import dose_in_words
from petdenoise.evaluation.detection.lesions import Lesion
from petdenoise.evaluation.request import REFERENCE
from petdenoise.evaluation.results.comparisons import MethodComparison
from petdenoise.evaluation.results.per_case import CHALLENGE_COLUMNS, PSNR, CaseResult, ImageResult, Metrics
from petdenoise.evaluation.results.pooled import CohortResult
from petdenoise.scans.geometry.orientation import POSITION_COLUMNS, position_cells
from petdenoise.tables import write_table

_UPTAKE_COLUMNS = {
    "max": "suv_max",
    "peak": "suv_peak",
    "mean": "suv_mean",
    "volume_ml": "metabolic_ml",
    "total": "total_uptake",
}
_SIDES = ("reference", "test")
LESION_COLUMNS = (
    *("case", "scan", "method", "lesion", "outcome", "organ", *POSITION_COLUMNS, "diameter_mm", "volume_ml"),
    *("certainty_reference", "certainty_test", "units"),
    *(f"{column}_{side}" for column in _UPTAKE_COLUMNS.values() for side in _SIDES),
    *("coordinates", "dose"),
)


def write_lesions(cohort: CohortResult, names: Sequence[str], path: Path) -> None:
    write_table(path, _lesion_rows(cohort, names, attrgetter("lesions")), LESION_COLUMNS)


def write_unseen(cohort: CohortResult, path: Path) -> None:
    """The masks' lesions that the reference does not show, and whether each other image does."""
    rows = _lesion_rows(cohort, cohort.request.images, attrgetter("unseen"))
    named = (row | {"outcome": "found" if row["outcome"] == "TP" else "not found"} for row in rows)
    write_table(path, named, LESION_COLUMNS)


def _lesion_rows(
    cohort: CohortResult, names: Sequence[str], lesions_of: Callable[[ImageResult], list[Lesion]]
) -> Iterator[dict[str, object]]:
    return (
        {
            **_identity(case, name),
            **asdict(lesion),
            "lesion": number,
            **position_cells(lesion.position_mm),
            "diameter_mm": round(lesion.diameter_mm, 1),
            **{
                f"{column}_{side}": getattr(getattr(lesion, side), measure)
                for measure, column in _UPTAKE_COLUMNS.items()
                for side in _SIDES
            },
        }
        for case in cohort.cases
        for name in names
        for number, lesion in enumerate(lesions_of(case.images[name]), start=1)
    )


def write_metrics(cohort: CohortResult, path: Path) -> None:
    rows = [
        {**_identity(case, name), **({"part": case.part} if case.part else {}), "region": region, **metrics}
        for case in cohort.cases
        for name in sorted(cohort.names, key=lambda name: name == REFERENCE)
        for region, metrics in _regions(case.images[name], cohort.request.nema_ratio)
    ]
    _write_rows(path, rows)


def write_doses(cohort: CohortResult, path: Path) -> None:
    """For each dose and image: the lesions' counts, and means with their 95% intervals."""
    rows = []
    for dose, part in cohort.by_dose().items():
        for name in cohort.request.images:
            counts = part.counts(name)
            row: dict[str, object] = {"dose": dose, "method": name, "cases": len(part.cases)}
            row |= {"tp": counts.tp, "fp": counts.fp, "fn": counts.fn}
            means = {metric: part.mean(name, metric) for metric in ("psnr_loft", "ssim_loft", "nrmse_loft")}
            means |= {
                metric: part.mean(name, metric) for metric in (PSNR, *CHALLENGE_COLUMNS) if cohort.values(name, metric)
            }
            for column, estimate in (means | {"suv_peak_bias_percent": part.bias(name, "peak")}).items():
                row |= dict(zip((column, f"{column}_low", f"{column}_high"), estimate, strict=True))
            rows.append(row)
    _write_rows(path, rows)


def write_comparisons(comparisons: Sequence[MethodComparison], path: Path) -> None:
    rows = [
        {
            "dose": each.dose,
            "method": each.method,
            "against": each.against,
            "measure": measure,
            **dict(zip(("difference", "low", "high"), difference.estimate, strict=True)),
            "patients": difference.patients,
            **{
                f"{column}_{side}": value
                for column, pair in {"mean": difference.scores, "runs": each.runs, "sd": difference.spreads}.items()
                for side, value in zip(("method", "against"), pair, strict=True)
            },
        }
        for each in comparisons
        for measure, difference in each.differences.items()
    ]
    _write_rows(path, rows)


def _write_rows(path: Path, rows: Sequence[dict[str, object]]) -> None:
    write_table(path, rows, list(dict.fromkeys(column for row in rows for column in row)))


def _identity(case: CaseResult, name: str) -> dict[str, object]:
    dose = case.dose and dose_in_words(case.dose)
    return {"case": case.number, "scan": case.name, "method": name, "units": case.units, "dose": dose}


def _regions(result: ImageResult, nema_ratio: float | None) -> Iterator[tuple[str, Metrics]]:
    yield "body", result.metrics
    yield from result.regions.items()
    if phantom := result.phantom:
        yield "phantom background", {"mean": phantom.background, "noise_percent": 100 * phantom.noise}
        for sphere in phantom.spheres:
            metrics = {
                "mean": sphere.mean,
                "max": sphere.max,
                "peak": sphere.peak,
                "sphere_to_background": sphere.disc_mean / sphere.background,
                "background_variability_percent": 100 * sphere.variability,
                "cold": int(sphere.cold),
            }
            if nema_ratio:
                metrics["contrast_recovery_percent"] = 100 * sphere.contrast_recovery(nema_ratio)
            yield f"sphere {sphere.diameter_mm} mm", metrics
