"""metrics.csv and lesions.csv."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from petdenoise.evaluation.cohort import Cohort
from petdenoise.evaluation.measures import CaseResult, Metrics, Result
from petdenoise.evaluation.request import REFERENCE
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
    *("case", "scan", "method", "lesion", "outcome", "organ", "x_mm", "y_mm", "z_mm", "diameter_mm", "volume_ml"),
    *("certainty_reference", "certainty_test", "units"),
    *(f"{column}_{side}" for column in _UPTAKE_COLUMNS.values() for side in _SIDES),
)


def write_lesions(cohort: Cohort, names: Sequence[str], path: Path) -> None:
    rows = (
        {
            **_identity(case, name),
            **asdict(lesion),
            "lesion": number,
            **{axis: round(mm, 1) for axis, mm in zip(("x_mm", "y_mm", "z_mm"), lesion.position_mm, strict=True)},
            "diameter_mm": round(lesion.diameter_mm, 1),
            **{
                f"{column}_{side}": getattr(getattr(lesion, side), measure)
                for measure, column in _UPTAKE_COLUMNS.items()
                for side in _SIDES
            },
        }
        for case in cohort.cases
        for name in names
        for number, lesion in enumerate(case.images[name].lesions, start=1)
    )
    write_table(path, rows, LESION_COLUMNS)


def write_metrics(cohort: Cohort, path: Path) -> None:
    rows = [
        {**_identity(case, name), "region": region, **metrics}
        for case in cohort.cases
        for name in (*cohort.request.images, REFERENCE)
        for region, metrics in _regions(case.images[name], cohort.request.nema_ratio)
    ]
    write_table(path, rows, list(dict.fromkeys(column for row in rows for column in row)))


def _identity(case: CaseResult, name: str) -> dict[str, object]:
    return {"case": case.number, "scan": case.name, "method": name, "units": case.units}


def _regions(result: Result, nema_ratio: float | None) -> Iterator[tuple[str, Metrics]]:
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
            }
            if nema_ratio:
                metrics["contrast_recovery_percent"] = 100 * sphere.contrast_recovery(nema_ratio)
            yield f"sphere {sphere.diameter_mm} mm", metrics
