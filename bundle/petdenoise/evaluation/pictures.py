"""Pictures of scans. Volumes are in axial order; the patient's left is on the picture's right."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from scipy import ndimage

from petdenoise.evaluation.body import Spacing, bounding_box, grow_box, tissue_level
from petdenoise.evaluation.observer import find_foci
from petdenoise.scans.scan import Volume

View = Literal["axial", "coronal", "sagittal"]

AXES: dict[View, int] = {"axial": 0, "coronal": 1, "sagittal": 2}


def projection(voxels: Volume, view: View = "coronal") -> Volume:
    """The maximum-intensity projection."""
    return voxels.max(axis=AXES[view])


def window_top(plane: Volume) -> float:
    """The value to show as black: four times the typical tissue in the plane, so hot organs do not hide the rest."""
    return min(4 * tissue_level(plane[None]), float(plane.max())) or 1.0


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


def point_of_interest(voxels: Volume, spacing: Spacing) -> tuple[int, ...]:
    """The voxel to cut slices through: the clearest small focus, or else the middle."""
    small = [focus for focus in find_foci(voxels, spacing, strongest=0) if focus.diameter_mm < 20]
    position = max(small, key=lambda focus: focus.snr).position if small else np.divide(voxels.shape, 2) - 0.5
    return tuple(round(index) for index in position)


def comparison_figure(
    images: Mapping[str, Volume], spacing: Spacing, difference: tuple[str, str] | None = None, units: str = ""
) -> Figure:
    """Titled images side by side on one grey scale: projections above, a slice through a small focus below.

    Args:
        difference: Two titles (before, after). Adds a column of after − before, in a coronal and the axial slice.
    """
    guide = ndimage.uniform_filter(list(images.values())[-1], 3)
    box = grow_box(bounding_box(guide > 0.3 * tissue_level(guide)), spacing, 10.0)
    images, guide = {title: voxels[box] for title, voxels in images.items()}, guide[box]
    level, depth, _ = point_of_interest(guide, spacing)
    tall, deep, wide = np.multiply(guide.shape, spacing)
    columns = len(images) + (difference is not None)
    inches = min(3.2 / wide, 9 / (tall + deep))
    figure = Figure(
        figsize=(columns * max(wide * inches, 1.8) + 1.2, (tall + deep) * inches + 0.7), layout="compressed"
    )
    grid = figure.subplots(2, columns, height_ratios=[tall, deep], squeeze=False)
    top = max(window_top(projection(guide)), window_top(guide[level]))
    for (above, below), (title, voxels) in zip(grid.T, images.items(), strict=False):
        show(above, projection(voxels), spacing, "coronal", top)
        drawn = show(below, voxels[level], spacing, "axial", top)
        above.set_title(title, fontsize=10, parse_math=False)
    grid[0, 0].set_ylabel("Projection")
    grid[1, 0].set_ylabel("Axial slice")
    figure.colorbar(drawn, ax=grid[:, : len(images)], label=units, location="bottom", shrink=0.4, aspect=30)
    if difference is not None:
        change = images[difference[1]] - images[difference[0]]
        show(grid[0, -1], change[:, depth], spacing, "coronal", top / 3, signed=True)
        drawn = show(grid[1, -1], change[level], spacing, "axial", top / 3, signed=True)
        grid[0, -1].set_title("Difference", fontsize=10)
        figure.colorbar(drawn, ax=grid[:, -1], label=units, location="bottom", shrink=0.9, aspect=18)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=130, bbox_inches="tight")


def data_uri(figure: Figure) -> str:
    """The figure as the `src` of an image in a page that needs no other file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="webp", dpi=120, pil_kwargs={"quality": 88, "method": 2})
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
