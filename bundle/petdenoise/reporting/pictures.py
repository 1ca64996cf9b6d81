"""Pictures of scans. Volumes are in axial order; the patient's left is on the picture's right."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from petdenoise.measures.body import tissue_level
from petdenoise.measures.roi import bounding_box
from petdenoise.reporting.tiles import image_uri, window_top
from petdenoise.scans.geometry.boxes import grow_box
from petdenoise.scans.geometry.orientation import Position
from petdenoise.scans.scan import Spacing, Volume

View = Literal["axial", "coronal", "sagittal"]

AXES: dict[View, int] = {"axial": 0, "coronal": 1, "sagittal": 2}
OUTCOME_COLOURS = {"FN": "#c2321f", "FP": "#b026c9"}
PAGE_DPI = 120


def projection(voxels: Volume, view: View = "coronal") -> Volume:
    """The maximum-intensity projection."""
    return voxels.max(axis=AXES[view])


def show(axes: Axes, plane: Volume, spacing: Spacing, view: View, top: float, signed: bool = False) -> AxesImage:
    """Draw a slice or projection to scale, in inverted grey; a `signed` difference is red where positive.

    Data coordinates are the plane's (column, row), so marks can be added by voxel index.
    """
    height, width = np.delete(spacing, AXES[view])
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("0.85")
    return axes.imshow(
        plane,
        cmap="RdBu_r" if signed else "gray_r",
        vmin=-top if signed else 0,
        vmax=top,
        origin="upper" if view == "axial" else "lower",
        aspect=height / width,
        interpolation="bilinear",
    )


def comparison_figure(images: Mapping[str, Volume], spacing: Spacing, plane: int, units: str) -> Figure:
    """Titled images side by side on one grey scale: projections above, the axial slice `plane` below."""
    guide = ndimage.uniform_filter(list(images.values())[-1], 3)
    box = grow_box(bounding_box(guide > 0.3 * tissue_level(guide)), spacing, 10.0)
    images, guide = {title: voxels[box] for title, voxels in images.items()}, guide[box]
    level = int(np.clip(plane - box[0].start, 0, len(guide) - 1))
    figure, grid = _grid(guide.shape, spacing, len(images), slices=1)
    top = max(window_top(projection(guide)), window_top(guide[level]))
    for (above, below), (title, voxels) in zip(grid.T, images.items(), strict=False):
        show(above, projection(voxels), spacing, "coronal", top)
        drawn = show(below, voxels[level], spacing, "axial", top)
        above.set_title(title, fontsize=10, parse_math=False)
    grid[0, 0].set_ylabel("Projection")
    grid[1, 0].set_ylabel("Axial slice")
    figure.colorbar(drawn, ax=grid[:, : len(images)], label=units, location="bottom", shrink=0.4, aspect=30)
    return figure


def case_figure(
    images: Mapping[str, Volume],
    spacing: Spacing,
    level: int,
    marks: Mapping[str, Sequence[tuple[Position, str]]],
    units: str,
) -> Figure:
    """The reference, which comes first, beside other images: projections, one axial slice, and its error maps.

    Args:
        marks: For some titles, positions and their outcomes. Lost and invented lesions are ringed.
    """
    reference = next(iter(images.values()))
    figure, grid = _grid(reference.shape, spacing, len(images), slices=2)
    top = window_top(projection(reference))
    for (above, middle, below), (title, voxels) in zip(grid.T, images.items(), strict=True):
        show(above, projection(voxels), spacing, "coronal", top)
        grey = show(middle, voxels[level], spacing, "axial", top)
        error = show(below, voxels[level] - reference[level], spacing, "axial", top / 4, signed=True)
        above.set_title(title, fontsize=10, parse_math=False)
        for outcome, colour in OUTCOME_COLOURS.items():
            z, _, x = np.reshape([at for at, fate in marks.get(title, ()) if fate == outcome], (-1, 3)).T
            above.scatter(x, z, s=130, facecolors="none", edgecolors=colour, linewidths=1.2)
        above.axhline(level, xmax=0.04, color="#0072b2")
    grid[0, 0].set_ylabel("Projection")
    grid[1, 0].set_ylabel("Axial slice")
    grid[2, 0].text(
        0.95, 0.5, "Difference from\nthe reference", ha="right", va="center", transform=grid[2, 0].transAxes
    )
    grid[2, 0].images[0].set_visible(False)
    grid[2, 0].spines[:].set_visible(False)
    figure.colorbar(grey, ax=grid[:2], label=units, shrink=0.5, aspect=25)
    figure.colorbar(error, ax=grid[2], label=units, shrink=0.85, aspect=12)
    return figure


def _grid(shape: tuple[int, ...], spacing: Spacing, columns: int, slices: int) -> tuple[Figure, NDArray[Any]]:
    """Axes for a row of coronal views above rows of axial ones, all to one scale."""
    tall, deep, wide = np.multiply(shape, spacing)
    inches = min(min(3.2, 11 / columns) / wide, 9.5 / (tall + slices * deep))
    size = (columns * max(wide * inches, 1.4) + 1.2, (tall + slices * deep) * inches + 0.8)
    figure = Figure(figsize=size, layout="compressed")
    return figure, figure.subplots(1 + slices, columns, height_ratios=[tall, *[deep] * slices], squeeze=False)


def save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=130, bbox_inches="tight")


def data_uri(figure: Figure) -> str:
    """The figure as the `src` of an image in a page that needs no other file."""
    figure.set_dpi(PAGE_DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB")
    # A figure is full of reference cycles, and would otherwise keep its images until the next collection.
    figure.clear()
    return image_uri(image.crop(ImageOps.invert(image).getbbox()))
