"""What `petdenoise denoise --report` writes for one scan."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from petdenoise.denoising.noise import relative_noise
from petdenoise.evaluation.body import Spacing, ball
from petdenoise.evaluation.evidence import WEAKENED_SHARE, WELL_SUPPORTED, Evidence, support_map, weigh_foci
from petdenoise.evaluation.gallery import TILE_MM, tiles
from petdenoise.evaluation.page import Statement, plural, write_page
from petdenoise.evaluation.pictures import comparison_figure, data_uri, image_uri, save_figure
from petdenoise.scans import Derivation, NoSuvError, Scan, to_suv, write_scan
from petdenoise.scans.orientation import as_axial
from petdenoise.scans.scan import Volume
from petdenoise.tables import write_table

_COLUMNS = ("focus", "verdict", "support", "kept", "diameter_mm", "max_before", "max_after", "x_mm", "y_mm", "z_mm")
_MOST_PICTURES = 60


def write_report(source: Scan, denoised: Scan, folder: Path) -> None:
    """Write `report.html`, `comparison.png`, `foci.csv` and `support.nii.gz`. A dynamic scan shows its last frame."""
    units = source.units or ""
    with suppress(NoSuvError):
        source, denoised, units = to_suv(source), to_suv(denoised), "SUV"
    before, after = (np.nan_to_num(scan.frames[-1], posinf=0.0, neginf=0.0) for scan in (source, denoised))
    (raw, spacing), (result, _) = (as_axial(volume, source.affine) for volume in (before, after))
    found = weigh_foci(raw, result, spacing)
    rows = [{"focus": number} | _describe(each, raw, result, source) for number, each in enumerate(found, start=1)]

    folder.mkdir()
    write_table(folder / "foci.csv", rows, _COLUMNS)
    supports = np.zeros(before.shape, np.float32)
    as_axial(supports, source.affine)[0][...] = support_map(found, raw.shape, spacing)
    derivation = Derivation("Support for foci", "standard deviations of the raw image's noise", denoised=True)
    write_scan(Scan(supports, source.affine, derivation=derivation), folder / "support.nii.gz")
    figure = comparison_figure({"Before": raw, "After": result}, spacing, ("Before", "After"), units)
    save_figure(figure, folder / "comparison.png")

    # The foci that need a second look come first.
    shown = sorted(zip(found, rows, strict=True), key=lambda pair: (not pair[0].weakened, pair[0].well_supported))
    write_page(
        "evidence.html",
        folder / "report.html",
        statements=_statements(found, before, after, source),
        picture=data_uri(figure),
        cards=[(row, _picture(each, raw, result, spacing)) for each, row in shown[:_MOST_PICTURES]],
        count=len(found),
        units=units,
        method=denoised.derivation.details if denoised.derivation else "",
        frames=len(source.frames),
        threshold=WELL_SUPPORTED,
        share=WEAKENED_SHARE,
    )


def _describe(evidence: Evidence, raw: Volume, result: Volume, source: Scan) -> dict[str, object]:
    focus, spacing = evidence.focus, as_axial(source.frames[-1], source.affine)[1]
    box, shares = ball(focus.position, max(focus.diameter_mm, *spacing), spacing, raw.shape)
    # Views of the source's indices in axial order turn a position back into the source's own.
    grids = np.broadcast_arrays(*np.ix_(*map(np.arange, source.voxels.shape[-3:])))
    index = [as_axial(grid, source.affine)[0][tuple(np.rint(focus.position).astype(int))] for grid in grids]
    right, anterior, superior, _ = (source.affine @ (*index, 1)).tolist()
    return {
        "verdict": "weakened" if evidence.weakened else "well supported" if evidence.well_supported else "weak support",
        "support": round(evidence.support, 1),
        "kept": round(evidence.kept, 2),
        "diameter_mm": round(focus.diameter_mm, 1),
        "max_before": float(raw[box][shares > 0].max()),
        "max_after": float(result[box][shares > 0].max()),
        "x_mm": round(-right, 1),
        "y_mm": round(-anterior, 1),
        "z_mm": round(superior, 1),
    }


def _picture(evidence: Evidence, raw: Volume, result: Volume, spacing: Spacing) -> str:
    focus = evidence.focus
    top = 1.15 * float(result[ball(focus.position, 20.0, spacing, raw.shape)[0]].max())
    return image_uri(tiles([raw, result], spacing, focus.position, max(TILE_MM, 2.5 * focus.diameter_mm), top))


def _statements(found: list[Evidence], before: Volume, after: Volume, source: Scan) -> list[Statement]:
    weak, weakened = sum(not each.well_supported for each in found), sum(each.weakened for each in found)
    noise = [relative_noise(volume, source.affine) for volume in (before, after)]
    change = after.sum(dtype=np.float64) / (before.sum(dtype=np.float64) or 1.0) - 1 if before.any() else 0.0
    statements = [
        Statement(
            "alarm",
            f"Denoising weakened {plural(weakened, 'well-supported focus', 'well-supported foci')}.",
            "Read the original there.",
        ),
        Statement(
            "caution",
            f"The raw data give weak support to {plural(weak, 'focus', 'foci')}.",
            "Each may be real, or noise that denoising has made to look real.",
        ),
        Statement(
            "good",
            f"The raw data support {plural(len(found) - weak - weakened, 'focus', 'foci')} well.",
            "Normal uptake, such as in the kidneys, counts too.",
        ),
        Statement(
            "note", f"Noise went from {noise[0]:.1%} to {noise[1]:.1%}.", f"Total activity changed by {change:+.2%}."
        ),
    ]
    return [statement for statement, holds in zip(statements, (weakened, weak, True, True), strict=True) if holds]
