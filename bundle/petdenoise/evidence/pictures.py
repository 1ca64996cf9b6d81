"""The evidence as pictures. The patient's left is on the picture's right, and uptake is dark."""

import math
import textwrap
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from petdenoise.evidence.findings import Finding, Findings
from petdenoise.evidence.wording import MOST_SHOWN, measurements, statements
from petdenoise.reporting.page import number
from petdenoise.reporting.tiles import TILE_MM, tiles, window_top
from petdenoise.scans.geometry.boxes import grow_box
from petdenoise.scans.scan import Volume
from petdenoise.threads import in_threads

SHEET = (1200, 1040)
COLOURS = {"alarm": "#c2321f", "caution": "#b36b00", "good": "#1b7f4b", "note": "#5b6673"}
VERDICT_COLOURS = {"weakened": COLOURS["alarm"], "texture lost": COLOURS["alarm"], "weak support": COLOURS["caution"]}

# In pixels.
_MARGIN, _CAPTION, _RING, _CARD = 30, 28, 13, 356
_CARDS_ACROSS, _CARDS_DOWN = 3, 2
_KEY_ACROSS, _KEY_LINE = 5, 22
# The width of a letter, as a share of the font's size. Lines are broken by it.
_LETTER = 0.52
# The difference is fully red or blue at this share of the grey scale's top.
_DIFFERENCE = 1 / 3
# A picture of a focus is black at this multiple of its maximum.
_OVER_MAXIMUM = 1.1


def comparison(findings: Findings, height: int = 900) -> Image.Image:
    """Projections before and after with the foci numbered, a coronal slice of the difference, and a key."""
    before, after = in_threads(lambda image: image.max(axis=1), (findings.raw, findings.result))
    top, depth = window_top(after), int(findings.result[::4, :, ::4].sum(axis=(0, 2)).argmax())
    depth = findings.foci[0].listed.voxel[1] if findings.foci else depth
    difference = (findings.result[:, depth] - findings.raw[:, depth]) / (_DIFFERENCE * top)
    panels = {"Before": _grey(before / top), "After": _grey(after / top), "Difference, one slice": _signed(difference)}

    column = (SHEET[0] - 2 * _MARGIN) // len(panels)
    shown = findings.foci[:MOST_SHOWN]
    text = 2 * _CAPTION + _KEY_LINE * math.ceil(len(shown) / _KEY_ACROSS)
    millimetres = np.multiply(after.shape, findings.spacing[::2])
    scale = min(max(height - text, _CAPTION) / millimetres[0], (column - 10) / millimetres[1])
    tall, wide = np.maximum(np.rint(millimetres * scale), 1).astype(int).tolist()
    picture = Image.new("RGB", (column * len(panels), tall + text), "white")
    draw = ImageDraw.Draw(picture)
    for place, (title, pixels) in enumerate(panels.items()):
        left = place * column + (column - wide) // 2
        picture.paste(Image.fromarray(pixels[::-1]).resize((wide, tall), Image.Resampling.BILINEAR), (left, _CAPTION))
        draw.text((left + wide / 2, 2), title, "black", _font(18), "ma")
        for side, x, anchor in (("R", left + 2, "la"), ("L", left + wide - 2, "ra")):
            draw.text((x, _CAPTION + 2), side, COLOURS["note"], _font(15), anchor)
        for finding in shown if place < 2 else ():
            z, _, x = np.add(finding.listed.voxel, 0.5) * findings.spacing * scale
            _ring(draw, finding, left + x, _CAPTION + tall - z)
    for place, finding in enumerate(shown):
        line, across = divmod(place, _KEY_ACROSS)
        corner = across * picture.width / _KEY_ACROSS, tall + _CAPTION + 6 + line * _KEY_LINE
        draw.text(corner, finding.title, VERDICT_COLOURS[finding.listed.verdict], _font(17))
    black = f"{number(top * findings.factor)} {findings.units}".strip()
    legend = f"Projections from the front. Black is {black}. In the difference, red was added and blue removed."
    draw.text((0, picture.height - _KEY_LINE), legend, COLOURS["note"], _font(15))
    return picture


def close_up(findings: Findings, finding: Finding) -> Image.Image:
    """Axial above coronal slices through a focus, before and after."""
    # Only this part is interpolated, so that a large scan is not copied.
    near = grow_box(tuple(slice(at, at + 1) for at in finding.listed.voxel), findings.spacing, TILE_MM / 2)
    z, y, x = (at - side.start for at, side in zip(finding.listed.voxel, near, strict=True))
    top = _OVER_MAXIMUM * max(finding.max_before, finding.max_after) / findings.factor
    return tiles([findings.raw[near], findings.result[near]], findings.spacing, (z, y, x), TILE_MM, max(top, 1e-30))


def summary_sheets(findings: Findings) -> list[Image.Image]:
    """The verdict with the projections, and then the foci, a few on each sheet."""
    first = Image.new("RGB", SHEET, "white")
    y = _write(first, _MARGIN, "Denoising evidence", 30, "black") + 10
    for statement in statements(findings):
        y = _write(first, y, statement.claim, 24, COLOURS[statement.level])
        y = _write(first, y, statement.detail, 17, "black") + 8
    y = _write(first, y, findings.method, 15, COLOURS["note"]) + 14
    first.paste(comparison(findings, SHEET[1] - y - _MARGIN), (_MARGIN, y))

    shown, count = findings.foci[:MOST_SHOWN], _CARDS_ACROSS * _CARDS_DOWN
    return [first, *(_cards(findings, shown[start : start + count]) for start in range(0, len(shown), count))]


def _cards(findings: Findings, foci: list[Finding]) -> Image.Image:
    sheet = Image.new("RGB", SHEET, "white")
    top = _write(sheet, _MARGIN, "Listed foci", 30, "black")
    legend = "Each is at the centre of its pictures: before on the left, after on the right, axial above coronal."
    top = _write(sheet, top, legend, 17, COLOURS["note"]) + 20
    draw, across, down = ImageDraw.Draw(sheet), (SHEET[0] - _MARGIN) // _CARDS_ACROSS, (SHEET[1] - top) // _CARDS_DOWN
    for place, finding in enumerate(foci):
        x, y = _MARGIN + place % _CARDS_ACROSS * across, top + place // _CARDS_ACROSS * down
        draw.text((x, y), finding.title, VERDICT_COLOURS[finding.listed.verdict], _font(22))
        sheet.paste(close_up(findings, finding).resize((_CARD, _CARD), Image.Resampling.BILINEAR), (x, y + 34))
        draw.multiline_text((x, y + _CARD + 42), "\n".join(measurements(finding, findings.units)), "black", _font(17))
    return sheet


def _ring(draw: ImageDraw.ImageDraw, finding: Finding, x: float, y: float) -> None:
    colour = VERDICT_COLOURS[finding.listed.verdict]
    draw.ellipse((x - _RING, y - _RING, x + _RING, y + _RING), outline=colour, width=2)
    draw.text((x + _RING + 3, y), str(finding.number), colour, _font(17), "lm", stroke_width=2, stroke_fill="white")


def _write(sheet: Image.Image, y: int, text: str, size: int, colour: str) -> int:
    """Write a paragraph across the sheet, and return where the next begins."""
    for line in textwrap.wrap(text, int((SHEET[0] - 2 * _MARGIN) / (_LETTER * size))):
        ImageDraw.Draw(sheet).text((_MARGIN, y), line, colour, _font(size))
        y += round(1.3 * size)
    return y


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _grey(shares: Volume) -> NDArray[np.uint8]:
    return (255 - 255 * np.clip(shares, 0, 1)).astype(np.uint8)


def _signed(shares: Volume) -> NDArray[np.uint8]:
    """Red where positive, and blue where negative."""
    return np.dstack([_grey(-shares), _grey(np.abs(shares)), _grey(shares)])
