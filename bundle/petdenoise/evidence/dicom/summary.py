"""The report as sheets of pixels, which any archive's viewer can show."""

import textwrap

import numpy as np
from PIL import Image, ImageDraw

from petdenoise.evidence import wording
from petdenoise.evidence.findings import Finding, Findings
from petdenoise.evidence.outlines import HOT_SPOTS
from petdenoise.evidence.pictures import COLOURS, WIDTH, close_up, colour, comparison, font
from petdenoise.reporting.page import Table

# In pixels.
_MARGIN, _LINE, _FIRST_COLUMN, _PROJECTIONS, _CARD = 30, 22, 250, 700, 356
_SHEET = (WIDTH + 2 * _MARGIN, 1040)
_CARDS_ACROSS, _CARDS_DOWN = 3, 2
# The width of a letter, as a share of the font's size. Lines are broken by it.
_LETTER = 0.52


def summary_sheets(findings: Findings) -> list[Image.Image]:
    """The measurements with the projections, and then the places to check, a few on each sheet."""
    measured = wording.shown(findings, HOT_SPOTS + 1)
    first = Image.new("RGB", (_SHEET[0], 4 * _SHEET[1]), "white")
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
    return [first.crop((0, 0, _SHEET[0], y + _MARGIN)), *cards]


def _table(sheet: Image.Image, y: int, table: Table) -> int:
    """Returns where the next paragraph begins."""
    draw, y = ImageDraw.Draw(sheet), _write(sheet, y, table.title, 20, "black") + 4
    columns = list(zip(table.columns, *table.rows, strict=True))[1:]
    shares = np.cumsum([max(len(str(cell)) for cell in column) + 3 for column in columns])
    rights = _FIRST_COLUMN + shares / shares[-1] * (_SHEET[0] - _MARGIN - _FIRST_COLUMN)
    previous = None
    for name, *cells in (table.columns, *table.rows):
        if name != previous:
            draw.line((_MARGIN, y - 2, _SHEET[0] - _MARGIN, y - 2), "#c5ccd4")
            draw.text((_MARGIN, y), textwrap.shorten(wording.in_ascii(str(name)), 34), "black", font(16))
        for right, cell in zip(rights, map(str, cells), strict=True):
            ink = COLOURS["caution"] if cell.startswith("!") else "black"
            draw.text((right, y), wording.in_ascii(cell), ink, font(16), "ra")
        previous, y = name, y + _LINE
    return y


def _cards(findings: Findings, foci: list[Finding]) -> Image.Image:
    sheet = Image.new("RGB", _SHEET, "white")
    top = _write(sheet, _MARGIN, "Places to check in the original", 30, "black")
    legend = (
        "Each is at the centre of its pictures: the original on the left, denoised on the right, axial above coronal."
    )
    top = _write(sheet, top, legend, 17, COLOURS["note"]) + 20
    draw, across, down = ImageDraw.Draw(sheet), (_SHEET[0] - _MARGIN) // _CARDS_ACROSS, (_SHEET[1] - top) // _CARDS_DOWN
    for place, finding in enumerate(foci):
        x, y = _MARGIN + place % _CARDS_ACROSS * across, top + place // _CARDS_ACROSS * down
        draw.text((x, y), wording.title(finding), colour(finding), font(22))
        sheet.paste(close_up(findings, finding).resize((_CARD, _CARD), Image.Resampling.BILINEAR), (x, y + 34))
        lines = wording.in_ascii("\n".join(wording.caption(findings, finding)))
        draw.multiline_text((x, y + _CARD + 42), lines, "black", font(17))
    return sheet


def _write(sheet: Image.Image, y: int, text: str, size: int, colour: str) -> int:
    """Write a paragraph across the sheet, and return where the next begins."""
    for line in textwrap.wrap(wording.in_ascii(text), int(WIDTH / (_LETTER * size))):
        ImageDraw.Draw(sheet).text((_MARGIN, y), line, colour, font(size))
        y += round(1.3 * size)
    return y
