"""The phantom's report to sign, and its figures as tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from petdenoise.denoising.record import Record
from petdenoise.qualification.pages import COLOURS, write_signed_page
from petdenoise.qualification.phantom.durations import DENOISED, HARMONISED, INPUT, Duration
from petdenoise.qualification.phantom.earl import KINDS, LIMITS, Recovery, best_filter
from petdenoise.qualification.phantom.statements import PhantomResults
from petdenoise.reporting.page import Statement, Table, number
from petdenoise.reporting.pictures import data_uri, show
from petdenoise.scans import ScanFiles
from petdenoise.scans.scan import Spacing
from petdenoise.simulation.nema import DIAMETERS_MM
from petdenoise.tables import write_table

_COLOURS = {INPUT: COLOURS["raw"], DENOISED: COLOURS["denoised"], HARMONISED: COLOURS["filtered"]}
_TITLES = {"max": "Maximum", "mean": "Mean", "peak": "Peak"}
# Slices are black from this share of the spheres' activity, so that the background's noise shows.
_WINDOW_TOP = 0.5


def write_results(
    folder: Path,
    results: PhantomResults,
    statements: Sequence[Statement],
    settings: Mapping[str, object],
    scan: ScanFiles,
    spacing: Spacing,
) -> None:
    for name, rows in {"earl": list(_sphere_rows(results)), "images": list(_image_rows(results))}.items():
        write_table(folder / f"{name}.csv", rows, list(rows[0]))
    sections = [
        (results.title(each), data_uri(_figure(results, each, spacing)), _recoveries(results, each))
        for each in results.durations
    ]
    tables = [_overview(results), *([_filters(results)] if results.is_judged else [])]
    context = {"standard": results.standard, "tables": tables, "sections": sections}
    write_signed_page("qualify_phantom.html", folder / "report.html", statements, settings, [scan], **context)


def _images(results: PhantomResults) -> Iterator[tuple[Duration, str, Recovery]]:
    return ((duration, *image) for duration in results.durations for image in duration.images.items())


def _row_name(duration: Duration, image: str) -> str:
    return image if duration.dose == 1 else f"{image}_{100 * duration.dose:g}pct"


def _sphere_rows(results: PhantomResults) -> Iterator[Record]:
    for duration, image, recovery in _images(results):
        for index, diameter in enumerate(DIAMETERS_MM):
            values = {f"rc_{kind}": recovery.spheres[kind][index] for kind in KINDS}
            yield {"image": _row_name(duration, image), "diameter_mm": diameter, **values}


def _image_rows(results: PhantomResults) -> Iterator[Record]:
    for duration, image, recovery in _images(results):
        yield {
            "image": _row_name(duration, image),
            "dose": duration.dose,
            "seconds": results.seconds and results.seconds * duration.dose,
            "simulated": int(results.is_simulated(duration)),
            "filter_mm": best_filter(duration.filters[results.standard]) if image == HARMONISED else 0,
            "noise_percent": 100 * recovery.noise,
            "calibration": recovery.calibration,
            **{standard.lower(): results.verdict(duration, image, standard) for standard in LIMITS},
        }


def _overview(results: PhantomResults) -> Table:
    rows = [
        [results.title(duration), image.capitalize(), f"{recovery.noise:.1%}", number(recovery.calibration, 3)]
        + [results.verdict(duration, image, standard).capitalize() for standard in LIMITS]
        for duration, image, recovery in _images(results)
    ]
    return Table("Each image", ["Duration", "Image", "Background noise", "Calibration", *LIMITS], rows)


def _filters(results: PhantomResults) -> Table:
    def cell(widths: Sequence[float]) -> str:
        if (width := best_filter(widths)) is None:
            return "None passes"
        return f"{f'{width:g} mm' if width else 'None needed'} ({widths[0]:g} to {widths[-1]:g})"

    rows = [[results.title(each), *(cell(each.filters.get(name, ())) for name in LIMITS)] for each in results.durations]
    note = "The full width at half maximum, with the narrowest and the widest that pass."
    return Table("The filter for the denoised image", ["Duration", *LIMITS], rows, note)


def _recoveries(results: PhantomResults, duration: Duration) -> Table:
    rows, standard = [], results.standard
    for kind in KINDS:
        limits = LIMITS[standard].get(kind) if results.is_judged else None
        for image, recovery in duration.images.items():
            outside = recovery.room(standard, kind) < 0 if limits else [False] * len(DIAMETERS_MM)
            cells = (
                f"{'✕ ' * bool(out)}{value:.3f}" for value, out in zip(recovery.spheres[kind], outside, strict=True)
            )
            rows.append([_TITLES[kind], image.capitalize(), *cells])
        if limits:
            rows.append([_TITLES[kind], standard, *(f"{a:.2f}–{b:.2f}" for a, b in zip(*limits, strict=True))])
    return Table("Recovery", ["Measure", "Image", *(f"{size} mm" for size in DIAMETERS_MM)], rows)


def _figure(results: PhantomResults, duration: Duration, spacing: Spacing) -> Figure:
    figure = Figure(figsize=(8.6, 5.2), layout="constrained")
    plots, pictures = figure.subplots(2, len(KINDS), height_ratios=[1.15, 1])
    for axes, kind in zip(plots, KINDS, strict=True):
        if results.is_judged and (limits := LIMITS[results.standard].get(kind)):
            axes.fill_between(DIAMETERS_MM, *limits, color=COLOURS["allowed"], alpha=0.14, lw=0, label=results.standard)
        for image, recovery in duration.images.items():
            # The input is drawn larger, as the denoised image often lies on it.
            style: Record = {"color": _COLOURS[image], "ms": 7 if image == INPUT else 3.5, "label": image.capitalize()}
            axes.plot(DIAMETERS_MM, recovery.spheres[kind], "o-", **style)
        axes.set(xticks=DIAMETERS_MM, xlabel="Diameter (mm)", ylim=(0, None))
        axes.set_title(f"Recovery of the {_TITLES[kind].lower()}", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    plots[0].legend(frameon=False, fontsize=8, loc="lower right")
    for axes, image in zip(pictures, _COLOURS, strict=True):
        if image in duration.planes:
            show(axes, duration.planes[image], spacing, "axial", _WINDOW_TOP)
            axes.set_title(image.capitalize(), fontsize=10)
        else:
            axes.set_axis_off()
    return figure
