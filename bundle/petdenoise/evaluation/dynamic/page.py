"""The page and the tables of curves and slopes."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from petdenoise.evaluation.dynamic.curves import CaseCurves
from petdenoise.evaluation.dynamic.times import Curve
from petdenoise.reporting.page import Table, number, write_page
from petdenoise.reporting.pictures import data_uri
from petdenoise.tables import write_table

_CURVE_COLUMNS = ("case", "image", "region", "frame", "start_s", "duration_s", "mean", "units")
_REGION_COLUMNS = (
    *("case", "image", "region", "area_change_percent", "peak_change_percent", "rms_difference_percent"),
    *("patlak_per_min", "patlak_change_percent", "logan", "logan_change_percent", "reason", "warning"),
)
_MOST_CASES, _MOST_REGIONS, _ACROSS = 20, 32, 4
# Up to this minute the time axis is linear, and then logarithmic, so that the first pass can be seen.
_LINEAR_MINUTES = 2.0


def write_curves(examinations: Sequence[CaseCurves], page: Path, **further: object) -> None:
    """Write the page, and `curves.csv` and `kinetics.csv` beside it. `further` are the parts that one scan's has."""
    write_table(page.with_name("curves.csv"), (row for each in examinations for row in _points(each)), _CURVE_COLUMNS)
    write_table(
        page.with_name("kinetics.csv"), (row for each in examinations for row in _regions(each)), _REGION_COLUMNS
    )
    shown = [(each.notes, data_uri(_figure(each)), _table(each)) for each in examinations[:_MOST_CASES]]
    overall = [[image, number(decibels, 1)] for image, decibels in mean_psnr(examinations).items()]
    psnr = Table("PSNR in the body", ("Image", "dB"), overall, "The mean over frames, and then over cases.")
    write_page(
        "dynamic.html", page, cases=shown, count=len(examinations), psnr=psnr, most_regions=_MOST_REGIONS, **further
    )


def mean_psnr(examinations: Sequence[CaseCurves]) -> dict[str, float]:
    """By image. A frame in which the reference is empty has no PSNR."""
    images = dict.fromkeys(image for each in examinations for image in each.psnr)
    return {
        image: float(np.mean([np.nanmean(each.psnr[image]) for each in examinations if image in each.psnr]))
        for image in images
    }


def _points(each: CaseCurves) -> Iterator[dict[str, object]]:
    for image, curves in each.curves.items():
        for region, curve in curves.items():
            for index, mean in enumerate(curve.tolist()):
                parts = (each.times.starts, each.times.durations) if each.times else ([math.nan] * len(curve),) * 2
                times = [60 * float(part[index]) for part in parts]
                yield dict(
                    zip(_CURVE_COLUMNS, (each.name, image, region, index + 1, *times, mean, each.units), strict=True)
                )


def _regions(each: CaseCurves) -> Iterator[dict[str, object]]:
    """Changes are from the first image."""
    first = next(iter(each.curves))
    for region, base in each.curves[first].items():
        known = np.isfinite(base)
        weights, base = (each.times.durations if each.times else np.ones(len(base)))[known], base[known]
        for image, curves in each.curves.items():
            curve = curves[region][known]
            slopes, base_slopes = (each.slopes[name][region] for name in (image, first))
            values = (
                _change(float(weights @ curve), float(weights @ base)),
                _change(curve.max(initial=0), base.max(initial=0)),
                _rms_percent(curve, base),
                *(slopes.patlak, _change(slopes.patlak, base_slopes.patlak)),
                *(slopes.logan, _change(slopes.logan, base_slopes.logan)),
                *(slopes.reason, each.warnings.get(region, "")),
            )
            yield dict(zip(_REGION_COLUMNS, (each.name, image, region, *values), strict=True))


def _change(value: float, base: float) -> float:
    return float(100 * (value - base) / abs(base)) if base else math.nan


def _rms_percent(curve: Curve, base: Curve) -> float:
    return float(100 * np.sqrt(np.mean(np.square(curve - base))) / abs(base.mean())) if base.sum() else math.nan


def _table(each: CaseCurves) -> Table:
    first, rows = next(iter(each.curves)), []
    for row in _regions(each):
        area, peak, rms, patlak, patlak_change, logan, logan_change = (
            float(str(row[key])) for key in _REGION_COLUMNS[3:-2]
        )
        changes = [f"{number(area, 1, True)}%", f"{number(peak, 1, True)}%", f"{number(rms, 1)}%"]
        slopes = [
            number(slope) + ("" if row["image"] == first or math.isnan(change) else f" ({number(change, 1, True)}%)")
            for slope, change in ((patlak, patlak_change), (logan, logan_change))
        ]
        cells = [*(["–"] * 3 if row["image"] == first else changes), *(slopes if each.plots else ())]
        rows.append([row["region"], row["image"], *cells])
    columns = ("Region", "Image", "Area", "Peak", "RMS difference", "Patlak slope, 1/min", "Logan slope")
    note = "The RMS difference is a share of the curve's mean. Patlak's plot suits trapped tracers, and Logan's others."
    return Table(f"Each curve against {first}", columns[: len(rows[0])], rows, note)


def _figure(each: CaseCurves) -> Figure:
    regions = list(next(iter(each.curves.values())))[:_MOST_REGIONS]
    down = math.ceil(len(regions) / _ACROSS)
    figure = Figure(figsize=(10, 0.8 + 1.9 * down), layout="constrained")
    for place, region in enumerate(regions, start=1):
        axes = figure.add_subplot(down, min(len(regions), _ACROSS), place)
        for index, (image, curves) in enumerate(each.curves.items()):
            along = each.times.middles if each.times else np.arange(len(curves[region])) + 1
            style = {"color": "0.25", "linestyle": "", "marker": "o", "markersize": 3, "zorder": 3}
            axes.plot(along, curves[region], label=image, **({"linewidth": 1.3} if index else style))
        if each.times and each.times.starts[0] < _LINEAR_MINUTES < each.times.starts[-1] / 5:
            axes.set_xscale("symlog", linthresh=_LINEAR_MINUTES)
            axes.set_xticks(ticks := [tick for tick in (0, 1, 2, 10, 60) if tick <= along[-1] + 5], map(str, ticks))
        axes.set_title(region, fontsize=9, parse_math=False)
        axes.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(
        figure.axes[0].lines[:-1], list(each.curves), loc="outside upper center", ncols=4, frameon=False
    )
    figure.supxlabel("Minutes" if each.times else "Frame or gate", fontsize=10)
    for text in (*legend.get_texts(), figure.supylabel(f"Mean {each.units}", fontsize=10)):
        text.set_parse_math(False)
    return figure
