"""The evidence as pictures. The patient's left is on the picture's right, and uptake is dark."""

import textwrap
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from petdenoise.evidence import wording
from petdenoise.evidence.findings import Finding, Findings, Measurement
from petdenoise.evidence.outlines import HOT_SPOTS
from petdenoise.reporting.page import Table, number
from petdenoise.reporting.tiles import TILE_MM, tiles, window_top
from petdenoise.scans.geometry.boxes import grow_box
from petdenoise.scans.scan import Volume
from petdenoise.threads import in_threads

SHEET = (1200, 1040)
COLOURS = {"alarm": "#c2321f", "caution": "#b36b00", "note": "#5b6673", "lesion": "#0b5c94", "region": "#007a87"}

# In pixels.
_MARGIN, _CAPTION, _RING, _CARD = 30, 28, 13, 356
_CARDS_ACROSS, _CARDS_DOWN = 3, 2
# More labels of places would hide the patient.
_MOST_LABELS = 9
_LINE, _FIRST_COLUMN, _PROJECTIONS = 22, 250, 700
# The width of a letter, as a share of the font's size. Lines are broken by it.
_LETTER = 0.52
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
    before, after = in_threads(lambda image: image.max(axis=1), (findings.raw, findings.result))
    top, depth = window_top(after), int(findings.result[::4, :, ::4].sum(axis=(0, 2)).argmax())
    harmed = [each for each in findings.foci if each.listed.verdict != "weak support"]
    depth = next((each.voxel[1] for each in (*harmed, *measured)), depth)
    difference = (findings.result[:, depth] - findings.raw[:, depth]) / (_DIFFERENCE * top)
    panels = {
        "Original": _grey(before / top),
        "Denoised": _grey(after / top),
        "Difference, one slice": _signed(difference),
    }

    column = (SHEET[0] - 2 * _MARGIN) // len(panels)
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
        draw.text((left + wide / 2, 2), title, "black", _font(18), "ma")
        for side, x, anchor in (("R", left + 2, "la"), ("L", left + wide - 2, "ra")):
            draw.text((x, _CAPTION + 2), side, COLOURS["note"], _font(15), anchor)
        for each in marked if place < 2 else ():
            z, _, x = np.add(each.voxel, 0.5) * findings.spacing * scale
            _ring(draw, each, left + x, _CAPTION + tall - z)
    black = f"{number(top * findings.factor)} {findings.units}".strip()
    legend = f"Projections from the front. Black is {black}. In the difference, red was added and blue removed."
    key = "A number is that of a hot spot or a lesion." + " P marks a place to check." * bool(findings.foci)
    draw.multiline_text((0, picture.height - 2 * _LINE), f"{legend}\n{key}", COLOURS["note"], _font(15))
    return picture


def close_up(findings: Findings, measurement: Measurement) -> Image.Image:
    """Axial above coronal slices through a region, before and after."""
    width_mm = max(TILE_MM, _AROUND * float(np.multiply(measurement.outline.mask.shape, findings.spacing).max()))
    # Only this part is interpolated, so that a large scan is not copied.
    near = grow_box(tuple(slice(at, at + 1) for at in measurement.voxel), findings.spacing, width_mm / 2)
    z, y, x = (at - side.start for at, side in zip(measurement.voxel, near, strict=True))
    top = _OVER_MAXIMUM * max(each.max for each in measurement.images.values()) / findings.factor
    return tiles([findings.raw[near], findings.result[near]], findings.spacing, (z, y, x), width_mm, max(top, 1e-30))


def summary_sheets(findings: Findings) -> list[Image.Image]:
    """The measurements with the projections, and then the places to check, a few on each sheet."""
    measured = wording.shown(findings, HOT_SPOTS + 1)
    first = Image.new("RGB", (SHEET[0], 4 * SHEET[1]), "white")
    y = _write(first, _write(first, _MARGIN, "Denoising report", 30, "black"), wording.SCOPE, 17, COLOURS["note"]) + 10
    for statement in wording.statements(findings):
        y = _write(first, y, statement.claim, 24, COLOURS[statement.level])
        y = _write(first, y, statement.detail, 17, "black") + 8
    if measured:
        y = _table(first, y + 6, wording.table(findings, measured))
        y = _write(first, y + 6, " ".join(wording.notes(findings)), 15, COLOURS["note"]) + 8
    for statement in wording.changes(findings, measured):
        y = _write(first, y, f"{statement.claim} {statement.detail}", 16, COLOURS[statement.level]) + 4
    first.paste(picture := comparison(findings, measured, _PROJECTIONS), (_MARGIN, y + 10))
    y = _write(first, y + picture.height + 16, findings.method, 15, COLOURS["note"])

    shown, count = findings.foci[: wording.MOST_SHOWN], _CARDS_ACROSS * _CARDS_DOWN
    cards = (_cards(findings, shown[start : start + count]) for start in range(0, len(shown), count))
    return [first.crop((0, 0, SHEET[0], y + _MARGIN)), *cards]


def _table(sheet: Image.Image, y: int, table: Table) -> int:
    """Returns where the next paragraph begins."""
    draw, y = ImageDraw.Draw(sheet), _write(sheet, y, table.title, 20, "black") + 4
    columns = list(zip(table.columns, *table.rows, strict=True))[1:]
    shares = np.cumsum([max(len(str(cell)) for cell in column) + 3 for column in columns])
    rights = _FIRST_COLUMN + shares / shares[-1] * (SHEET[0] - _MARGIN - _FIRST_COLUMN)
    previous = None
    for name, *cells in (table.columns, *table.rows):
        if name != previous:
            draw.line((_MARGIN, y - 2, SHEET[0] - _MARGIN, y - 2), "#c5ccd4")
            draw.text((_MARGIN, y), textwrap.shorten(wording.in_ascii(str(name)), 34), "black", _font(16))
        for right, cell in zip(rights, map(str, cells), strict=True):
            ink = COLOURS["caution"] if cell.startswith("!") else "black"
            draw.text((right, y), wording.in_ascii(cell), ink, _font(16), "ra")
        previous, y = name, y + _LINE
    return y


def _cards(findings: Findings, foci: list[Finding]) -> Image.Image:
    sheet = Image.new("RGB", SHEET, "white")
    top = _write(sheet, _MARGIN, "Places to check in the original", 30, "black")
    legend = (
        "Each is at the centre of its pictures: the original on the left, denoised on the right, axial above coronal."
    )
    top = _write(sheet, top, legend, 17, COLOURS["note"]) + 20
    draw, across, down = ImageDraw.Draw(sheet), (SHEET[0] - _MARGIN) // _CARDS_ACROSS, (SHEET[1] - top) // _CARDS_DOWN
    for place, finding in enumerate(foci):
        x, y = _MARGIN + place % _CARDS_ACROSS * across, top + place // _CARDS_ACROSS * down
        draw.text((x, y), wording.title(finding), colour(finding), _font(22))
        sheet.paste(close_up(findings, finding).resize((_CARD, _CARD), Image.Resampling.BILINEAR), (x, y + 34))
        lines = wording.in_ascii("\n".join(wording.caption(findings, finding)))
        draw.multiline_text((x, y + _CARD + 42), lines, "black", _font(17))
    return sheet


def ring_label(measurement: Measurement) -> str:
    last_word = measurement.name.rpartition(" ")[2]
    if isinstance(measurement, Finding):
        return f"P{last_word}"
    return last_word if measurement.outline.is_lesion else measurement.outline.kind


def _ring(draw: ImageDraw.ImageDraw, measurement: Measurement, x: float, y: float) -> None:
    """A lesion's label is on the right, and any other on the left, as a place may lie in a lesion."""
    ink, label = colour(measurement), ring_label(measurement)
    draw.ellipse((x - _RING, y - _RING, x + _RING, y + _RING), outline=ink, width=2)
    at, anchor = (x + _RING + 3, "lm") if measurement.outline.is_lesion else (x - _RING - 3, "rm")
    if not isinstance(measurement, Finding) or measurement.number <= _MOST_LABELS:
        draw.text((at, y), label, ink, _font(17), anchor, stroke_width=2, stroke_fill="white")


def _write(sheet: Image.Image, y: int, text: str, size: int, colour: str) -> int:
    """Write a paragraph across the sheet, and return where the next begins."""
    for line in textwrap.wrap(wording.in_ascii(text), int((SHEET[0] - 2 * _MARGIN) / (_LETTER * size))):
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
