"""The report's plots of a cohort."""

from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from petdenoise.evaluation.detection.froc import froc_curve
from petdenoise.evaluation.report.tables import biases
from petdenoise.evaluation.request import GAUSSIAN, LOW, REFERENCE
from petdenoise.evaluation.results.pooled import HISTOGRAM_TISSUE_LEVELS, CohortResult
from petdenoise.measures.statistics import limits_of_agreement
from petdenoise.reporting.page import number

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_METHOD_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#56b4e9")
_FIXED_COLOURS = {REFERENCE: "#222222", LOW: "#999999", GAUSSIAN: "#e69f00"}
_LOST_COLOUR = "#c2321f"


def froc(cohort: CohortResult) -> Figure:
    figure = Figure(figsize=(7.5, 3.0), layout="constrained")
    axes = figure.subplots()
    for name, colour in _colours(cohort).items():
        if marks := cohort.marks(name):
            style = "-" if name in cohort.request.methods else "--"
            axes.step(*froc_curve(marks), style, where="post", color=colour, label=_literal(name), clip_on=False)
    axes.set(xlabel="False foci a scan", ylabel="Lesions found", xlim=(0, 8), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right center", frameon=False)
    _tidy(axes)
    return figure


def bland_altman(cohort: CohortResult) -> Figure:
    """Each real lesion's change in SUVpeak, against its uptake and against its size: a row for each image."""
    names = cohort.request.images
    figure = Figure(figsize=(8.5, 0.8 + 1.7 * len(names)), layout="constrained")
    grid = figure.subplots(len(names), 2, sharex="col", sharey=True, squeeze=False)
    for name, row in zip(names, grid, strict=True):
        lesions = cohort.real_lesions(name)
        changes = [lesion.bias_percent("peak") for lesion in lesions]
        colours = [_LOST_COLOUR if lesion.outcome == "FN" else _colours(cohort)[name] for lesion in lesions]
        uptakes = [(lesion.reference.peak + lesion.test.peak) / 2 for lesion in lesions]
        for axes, along in zip(row, (uptakes, [lesion.diameter_mm for lesion in lesions]), strict=True):
            axes.scatter(along, changes, s=14, c=colours, alpha=0.75, linewidths=0)
            for level, style in zip(limits_of_agreement(biases(cohort, name, "peak")), "-::", strict=True):
                axes.axhline(level, color="0.3", linestyle=style, linewidth=0.9)
            _tidy(axes)
        row[0].set_title(_literal(name), fontsize=10, loc="left")
    grid[-1, 0].set_xlabel(f"Mean of both SUVpeaks ({cohort.units})")
    grid[-1, 1].set_xlabel("Diameter (mm)")
    figure.supylabel("Change in SUVpeak (%)", fontsize=10)
    return figure


def joint_histograms(cohort: CohortResult) -> Figure:
    names, top = cohort.request.images, HISTOGRAM_TISSUE_LEVELS
    figure = Figure(figsize=(1.6 + 2.4 * len(names), 3.1), layout="compressed")
    norm = LogNorm(1, max(int(counts.max()) for counts in cohort.histograms.values()))
    for name, axes in zip(names, figure.subplots(1, len(names), sharey=True, squeeze=False)[0], strict=True):
        drawn = axes.imshow(
            cohort.histograms[name].T, origin="lower", extent=(0, top, 0, top), norm=norm, cmap="magma_r"
        )
        axes.axline((0, 0), slope=1, color="#009e73", linewidth=0.9)
        axes.text(0.05, 0.9, f"R² = {number(cohort.mean(name, 'r2_loft').value, 3)}", transform=axes.transAxes)
        axes.set_xlabel("Reference")
        axes.set_title(_literal(name), fontsize=10)
    figure.axes[0].set_ylabel("Image")
    figure.colorbar(drawn, ax=figure.axes, label="Voxels", format="{x:,.0f}", shrink=0.8)
    return figure


def _colours(cohort: CohortResult) -> dict[str, str]:
    others = [name for name in cohort.request.images if name not in _FIXED_COLOURS]
    colours = dict(zip(others, cycle(_METHOD_COLOURS))) | _FIXED_COLOURS
    return {name: colours[name] for name in cohort.names}


def _literal(name: str) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return name.replace("$", r"\$")


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
