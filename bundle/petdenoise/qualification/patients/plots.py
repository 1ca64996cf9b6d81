"""The report's curves and example images."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from petdenoise.qualification.pages import COLOURS
from petdenoise.qualification.patients.answer import Sweep
from petdenoise.qualification.patients.scoring import DENOISED, FULL, GAUSSIAN, RAW, MeasuredDose
from petdenoise.reporting.pictures import OUTCOME_COLOURS, show
from petdenoise.reporting.tiles import window_top

_STYLES = {RAW: (COLOURS["raw"], "s"), GAUSSIAN: (COLOURS["filtered"], "^"), DENOISED: (COLOURS["denoised"], "o")}
# A curve is cut off at this many times its limit, so that the part near the limit can be read.
_MOST_LIMITS = 6
# More rings of one kind would hide the image.
_MOST_RINGS = 30


def curves(sweep: Sweep) -> Figure:
    figure = Figure(figsize=(9.0, 5.2), layout="constrained")
    for index, axes in enumerate(figure.subplots(2, len(sweep.measures) // 2, sharex=True).flat):
        _curve(axes, sweep, index)
    figure.supxlabel("Dose (% of full)", fontsize=10)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _curve(axes: Axes, sweep: Sweep, index: int) -> None:
    measure, doses = sweep.measures[index], 100 * np.array(sweep.doses)
    for shift, (image, (colour, marker)) in zip((1, 0, -1), _STYLES.items(), strict=True):
        value, low, high = np.transpose([step.checks[index].estimate for step in sweep.steps[image]])
        style = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.2, "label": image}
        axes.errorbar(doses + shift, value, (value - low, high - value), **style)  # type: ignore[arg-type]
    if allowed := measure.allowed(sweep.limits):
        (bottom, top), most = axes.get_ylim(), allowed[1]
        least = -_MOST_LIMITS * most if measure.signed else -0.05 * most
        bottom = np.clip(bottom, least, -1.2 * most if measure.either_way else -0.05 * most)
        axes.axhspan(
            max(allowed[0], bottom), most, color=COLOURS["allowed"], alpha=0.12, lw=0, label="Within the limit"
        )
        axes.set_ylim(bottom, np.clip(top, 1.2 * most, _MOST_LIMITS * most))
    axes.set_title(measure.title + (f" ({measure.unit})" if measure.unit else ""), fontsize=10)
    axes.set_xlim(105, 0)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def example(measurement: MeasuredDose, images: Sequence[str]) -> Figure:
    """Projections above and a slice below, on one grey scale. Lost lesions and false foci are ringed."""
    spacing, (projection, plane) = measurement.spacing, measurement.views[FULL]
    tall, deep, wide = len(projection) * spacing[0], plane.shape[0] * spacing[1], plane.shape[1] * spacing[2]
    shown = [FULL, *(image for image in _STYLES if image in images)]
    figure = Figure(figsize=(2.25 * len(shown), min(9.0, 2.2 * (tall + deep) / wide) + 0.7), layout="compressed")
    grid = figure.subplots(2, len(shown), height_ratios=[tall, deep])
    for (above, below), image in zip(grid.T, shown, strict=True):
        show(above, measurement.views[image][0], spacing, "coronal", window_top(projection))
        show(below, measurement.views[image][1], spacing, "axial", window_top(projection))
        score = measurement.scores[image]
        gone = np.greater(measurement.scores[FULL].found, score.found)
        lost = [*np.reshape(measurement.lesions, (-1, 3))[gone], *score.own_lost]
        errors = "" if image == FULL else f"{len(lost)} lost, {len(score.false_foci)} false"
        above.set_title(f"{image}\n{errors}", fontsize=10)
        for outcome, places in {"FN": lost, "FP": score.false_foci}.items():
            z, _, x = np.reshape(places if len(places) <= _MOST_RINGS else [], (-1, 3)).T
            above.scatter(x, z, s=70, facecolors="none", edgecolors=OUTCOME_COLOURS[outcome], linewidths=0.9)
    return figure
