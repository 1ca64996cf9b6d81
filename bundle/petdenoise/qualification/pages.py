"""What the two reports share."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

from petdenoise.reporting.page import Statement, write_page
from petdenoise.scans import ScanFiles

COLOURS = {"raw": "#777777", "filtered": "#e69f00", "denoised": "#0072b2", "allowed": "#1b7f4b"}
_EQUIPMENT = {
    "Scanner": ("Manufacturer", "ManufacturerModelName"),
    "Reconstruction": ("ReconstructionMethod", "ConvolutionKernel"),
}


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def equipment(scans: Sequence[ScanFiles]) -> dict[str, list[str]]:
    """The scanners, reconstructions, tracers and voxel sizes, as far as the headers name them."""
    found = {name: [" ".join(map(s.source.dicom_text, keys)) for s in scans] for name, keys in _EQUIPMENT.items()}
    found["Tracer"] = [scan.source.tracer for scan in scans]
    found["Voxels"] = [" × ".join(f"{edge:.2g}" for edge in scan.spacing[::-1]) + " mm" for scan in scans]
    return {name: kinds for name, texts in found.items() if (kinds := sorted({text.strip() for text in texts} - {""}))}


def write_signed_page(
    template: str,
    path: Path,
    statements: Sequence[Statement],
    settings: Mapping[str, object],
    scans: Sequence[ScanFiles],
    **context: object,
) -> None:
    """A page that starts with the answer, and ends with what was tested and a place to sign."""
    tested = {name[0].upper() + name[1:]: value for name, value in settings.items()}
    tested |= {name: "; ".join(kinds) for name, kinds in equipment(scans).items()}
    write_page(template, path, statements=statements, tested=tested, today=date.today(), **context)
