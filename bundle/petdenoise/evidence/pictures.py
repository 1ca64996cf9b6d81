"""The evidence as pictures. The patient's left is on the picture's right, and uptake is dark."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from petdenoise.evidence import wording
from petdenoise.evidence.findings import Finding, Findings, Measurement
from petdenoise.measures.roi import box_about
from petdenoise.reporting.page import number
from petdenoise.reporting.tiles import TILE_MM, tiles, window_top
from petdenoise.scans.notes import sides_known
from petdenoise.scans.scan import Volume

WIDTH = 1140
COLOURS = {"alarm": "#c2321f", "caution": "#b36b00", "note": "#5b6673", "lesion": "#0b5c94", "region": "#007a87"}

# In pixels.
_CAPTION, _RING, _LINE = 36, 13, 22
# More labels of places would hide the patient.
_MOST_LABELS = 9
# The difference is fully red or blue at this share of the grey scale's top.
_DIFFERENCE = 1 / 3
# A picture of a focus is black at the first multiple of its maximum, and the second multiple of its width.
_OVER_MAXIMUM, _AROUND = 1.1, 1.3


def colour(measurement: Measurement) -> str:
    if isinstance(measurement, Finding):
        return COLOURS["caution" if measurement.listed.verdict == "weak support" else "alarm"]
    return COLOURS["lesion" if measurement.outline.is_lesion else "region"]


def comparison(findings: Findings, measured: list[Measurement], height: int = 900) -> Image.Image:
    """Projections before and after, with the lesions, references and places marked, and a slice of the difference."""
    before, after = findings.projections
    top = window_top(after)
    harmed = [each for each in findings.foci if each.listed.verdict != "weak support"]
    depth = next((each.voxel[1] for each in (*harmed, *measured)), findings.raw.shape[1] // 2)
    difference = (findings.result[:, depth] - findings.raw[:, depth]) / (_DIFFERENCE * top)
    panels = {
        "Original": _grey(before / top),
        "Denoised": _grey(after / top),
        "Difference, one slice": _signed(difference),
    }

    column = WIDTH // len(panels)
    marked = [each for each in (*findings.foci[: wording.MOST_SHOWN], *measured[::-1]) if each.outline.kind != "region"]
    text = _CAPTION + 2 * _LINE + 8
    millimetres = np.multiply(after.shape, findings.spacing[::2])
    scale = min(max(height - text, _CAPTION) / millimetres[0], (column - 10) / millimetres[1])
    tall, wide = np.maximum(np.rint(millimetres * scale), 1).astype(int).tolist()
    picture = Image.new("RGB", (column * len(panels), tall + text), "white")
    draw = ImageDraw.Draw(picture)
    for place, (title, pixels) in enumerate(panels.items()):
        left = place * column + (column - wide) // 2
        picture.paste(Image.fromarray(pixels[::-1]).resize((wide, tall), Image.Resampling.BILINEAR), (left, _CAPTION))
        draw.text((left + wide / 2, 2), title, "black", font(18), "ma")
        sides = ("R", left + 2, "la"), ("L", left + wide - 2, "ra")
        for side, x, anchor in sides if sides_known(findings.denoised) else ():
            draw.text((x, _CAPTION + 2), side, COLOURS["note"], font(15), anchor)
        for each in marked if place < 2 else ():
            z, _, x = np.add(each.voxel, 0.5) * findings.spacing * scale
            _ring(draw, each, left + x, _CAPTION + tall - z)
    black = f"{number(top * findings.factor)} {findings.units}".strip()
    legend = f"Projections from the front. Black is {black}. In the difference, red was added and blue removed."
    key = "A number is that of a hot spot or a lesion." + " P marks a place to check." * bool(findings.foci)
    draw.multiline_text((0, picture.height - 2 * _LINE), f"{legend}\n{key}", COLOURS["note"], font(15))
    return picture


def close_up(findings: Findings, measurement: Measurement) -> Image.Image:
    """Axial above coronal slices through a region, before and after."""
    width_mm = max(TILE_MM, _AROUND * float(np.multiply(measurement.outline.mask.shape, findings.spacing).max()))
    # Only this part is interpolated, so that a large scan is not copied.
    near = box_about(measurement.voxel, findings.spacing, width_mm / 2)
    z, y, x = (at - side.start for at, side in zip(measurement.voxel, near, strict=True))
    top = _OVER_MAXIMUM * max(each.max for each in measurement.images.values()) / findings.factor
    return tiles([findings.raw[near], findings.result[near]], findings.spacing, (z, y, x), width_mm, max(top, 1e-30))


def ring_label(measurement: Measurement) -> str:
    if isinstance(measurement, Finding):
        return f"P{measurement.number}"
    return str(measurement.outline.number) if measurement.outline.is_lesion else measurement.outline.kind


def _ring(draw: ImageDraw.ImageDraw, measurement: Measurement, x: float, y: float) -> None:
    """A lesion's label is on the right, and any other on the left, as a place may lie in a lesion."""
    ink, label = colour(measurement), ring_label(measurement)
    draw.ellipse((x - _RING, y - _RING, x + _RING, y + _RING), outline=ink, width=2)
    at, anchor = (x + _RING + 3, "lm") if measurement.outline.is_lesion else (x - _RING - 3, "rm")
    if not isinstance(measurement, Finding) or measurement.number <= _MOST_LABELS:
        draw.text((at, y), label, ink, font(17), anchor, stroke_width=2, stroke_fill="white")


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _grey(shares: Volume) -> NDArray[np.uint8]:
    return (255 - 255 * np.clip(shares, 0, 1)).astype(np.uint8)


def _signed(shares: Volume) -> NDArray[np.uint8]:
    """Red where positive, and blue where negative."""
    return np.dstack([_grey(-shares), _grey(np.abs(shares)), _grey(shares)])
