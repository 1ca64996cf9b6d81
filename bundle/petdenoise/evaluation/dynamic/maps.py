"""Patlak's and Logan's slopes at each voxel."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from petdenoise.denoising.joint.grids import slabs
from petdenoise.evaluation.dynamic.curves import BODY, Areas, coverage
from petdenoise.evaluation.dynamic.slopes import Plots
from petdenoise.measures.roi import bounding_box
from petdenoise.reporting.pictures import AXES, View, show
from petdenoise.scans import Scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Spacing, Volume, only_finite

_VIEWS: tuple[View, ...] = ("axial", "coronal")


class Kind(NamedTuple):
    """A kind of map. `unit` is in UCUM."""

    name: str
    title: str
    unit: str


PATLAK, LOGAN = Kind("patlak", "Patlak slope", "/min"), Kind("logan", "Logan slope", "{ratio}")


def slope_maps(scan: Scan, plots: Plots, areas: Areas) -> dict[Kind, Volume]:
    """On the scan's grid. They are 0 outside the body and the regions, and NaN where a voxel has no slope."""
    frames, maps = as_axial(scan.frames, scan.affine)[0], np.zeros((2, *scan.frames.shape[1:]), np.float32)
    wanted, axial = np.zeros(frames.shape[1:], bool), as_axial(maps, scan.affine)[0]
    for box, mask in areas.values():
        wanted[box] |= mask
    factors = np.where(coverage(frames), plots.times.decay()[:, np.newaxis], np.nan)
    for slab in slabs((frames.shape[1], len(frames) // 4 + 1, *frames.shape[2:])):
        curves = np.asarray(frames[:, slab][:, wanted[slab]], float) * factors[:, slab][:, wanted[slab].nonzero()[0]]
        axial[:, slab][:, wanted[slab]] = plots.slopes(curves)
    return {PATLAK: maps[0]} | ({} if plots.no_logan else {LOGAN: maps[1]})


def region_means(axial: Volume, areas: Areas) -> dict[str, float]:
    """Over the voxels that have a slope."""
    values = {name: axial[box][mask & np.isfinite(axial[box])] for name, (box, mask) in areas.items()}
    return {name: float(each.mean(dtype=np.float64)) if each.size else np.nan for name, each in values.items()}


def maps_figure(maps: Mapping[str, Volume], kind: Kind, areas: Areas, spacing: Spacing) -> Figure:
    """Titled maps in axial order, on one scale, cut through the highest place of the last."""
    body = areas[BODY][1]
    box = bounding_box(body)
    maps = {title: only_finite(each[box]) for title, each in maps.items()}
    last = list(maps.values())[-1]
    top = max(float(np.quantile(last[body[box]], 0.998)), 1e-9)
    hottest = np.clip(last, top / 2, top) - top / 2
    level = int(hottest.sum(axis=(1, 2)).argmax())
    cuts = level, int(hottest[level].sum(axis=1).argmax())
    tall, deep, wide = np.multiply(last.shape, spacing)
    figure = Figure(figsize=(10, 0.5 + min(2.3 * max(tall, deep) / wide, 6)), layout="compressed")
    panels = [(view, cut, title) for view, cut in zip(_VIEWS, cuts, strict=True) for title in maps]
    for axes, (view, cut, title) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        drawn = show(axes, np.moveaxis(maps[title], AXES[view], 0)[cut], spacing, view, top)
        axes.set_title(f"{title}, {view}", fontsize=10)
    figure.colorbar(drawn, ax=figure.axes, label=kind.title + (", 1/min" if kind == PATLAK else ""), aspect=12)
    return figure
