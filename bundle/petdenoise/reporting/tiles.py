"""Small pictures that need no Matplotlib, which takes longer to import than a scan's report to write."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, WebPImagePlugin
from scipy import ndimage

from petdenoise.measures.body import tissue_level
from petdenoise.scans.geometry.orientation import Position
from petdenoise.scans.scan import Spacing, Volume

TILE_PIXELS = 104
TILE_MM = 100.0
_GAP_PIXELS = 3


def window_top(plane: Volume) -> float:
    """The value to show as black: four times the typical tissue in the plane, so hot organs do not hide the rest."""
    return min(4 * tissue_level(plane), float(plane.max())) or 1.0


def tiles(images: Sequence[Volume], spacing: Spacing, position: Position, width_mm: float, top: float) -> Image.Image:
    """Axial above coronal slices through a point, a column for each image, on one grey scale."""
    down, across = np.meshgrid(*[np.linspace(-width_mm / 2, width_mm / 2, TILE_PIXELS)] * 2, indexing="ij")
    planes = np.array([(0 * down, down, across), (-down, 0 * down, across)])
    points = np.moveaxis(planes, 1, 0) / np.reshape(spacing, (3, 1, 1, 1)) + np.reshape(position, (3, 1, 1, 1))
    step = TILE_PIXELS + _GAP_PIXELS
    sheet = Image.new("L", (len(images) * step - _GAP_PIXELS, 2 * step - _GAP_PIXELS), 255)
    for column, image in enumerate(images):
        for row, tile in enumerate(ndimage.map_coordinates(image, points, order=1)):
            sheet.paste(Image.fromarray(np.uint8(255 - 255 * np.clip(tile / top, 0, 1))), (column * step, row * step))
    return sheet


def image_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    # With this one imported, Pillow does not load all its other formats.
    image.save(buffer, WebPImagePlugin.WebPImageFile.format, quality=88, method=2)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
