"""`petdenoise simulate`"""

import argparse
from pathlib import Path

from petdenoise.errors import InputError, plural

_PHANTOM_OPTIONS = ("anatomy", "count", "voxel", "heads", "varied", "dicom", "series")
# The kinds of series that each option is for.
_SERIES_OPTIONS = {"schedule": ("dynamic",), "moves": ("dynamic",), "gates": ("respiratory", "cardiac")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--dose", type=dose_share, default=0.25, help="the low dose, as 0.25 or 25%% (default: 0.25)")
    parser.add_argument("--seed", type=_whole, default=0, help="another seed gives other subjects and noise")

    phantoms = parser.add_argument_group("phantoms")
    phantoms.add_argument("--anatomy", choices=("body", "brain", "amyloid", "nema"), help="default: body")
    phantoms.add_argument("--count", type=_whole, metavar="N", help="subjects (default: 4)")
    phantoms.add_argument("--voxel", type=float, metavar="MM", help="voxel size (default: 3 for a body, else 2)")
    phantoms.add_argument("--heads", nargs="+", metavar="FILE", help="FreeSurfer label maps for the brains' anatomy")
    phantoms.add_argument("--varied", action="store_true", help="a random scanner and voxel size for each subject")
    phantoms.add_argument("--dicom", action="store_true", help="write PET as DICOM series in Bq/mL, not NIfTI in SUV")

    series = parser.add_argument_group("dynamic and gated phantoms")
    series.add_argument(
        "--series", choices=("dynamic", "respiratory", "cardiac"), help="give each scan frames or gates"
    )
    series.add_argument(
        "--schedule", metavar="NxS,…", help="frames and their seconds (default: 6x10,4x30,4x60,4x120,9x300)"
    )
    series.add_argument("--moves", action="store_true", default=None, help="the patient moves once")
    series.add_argument("--gates", type=_whole, metavar="N", help="default: 8")

    scans = parser.add_argument_group("your own scans")
    scans.add_argument("--from", dest="source", type=Path, metavar="SCANS", help="lower the dose of these instead")

    lesions = parser.add_argument_group("lesions")
    lesions.add_argument("--lesions", type=_whole, metavar="N", help="in each scan (default: 6; 0 with --from)")
    span = {"nargs": 2, "type": float, "metavar": ("LEAST", "MOST")}
    lesions.add_argument("--diameter", default=(7.0, 16.0), help="in mm (default: 7 16)", **span)  # type: ignore[arg-type]
    lesions.add_argument("--contrast", default=(3.0, 6.0), help="over the background (default: 3 6)", **span)  # type: ignore[arg-type]


def run(arguments: argparse.Namespace) -> int:
    from petdenoise.simulation.cohort import Phantoms
    from petdenoise.simulation.degraded import write_degraded
    from petdenoise.simulation.dynamic.cohort import Series
    from petdenoise.simulation.lesions import LesionKind

    kind = LesionKind(diameter_mm=tuple(arguments.diameter), contrast=tuple(arguments.contrast))
    common = {"dose": arguments.dose, "kind": kind, "seed": arguments.seed}
    options = {name: value for name in _SERIES_OPTIONS if (value := getattr(arguments, name)) is not None}
    for name in options:
        if arguments.series not in (kinds := _SERIES_OPTIONS[name]):
            raise InputError(f"--{name}", "is for another kind of scan", f"Give --series {' or '.join(kinds)}")
    if arguments.source:
        if stray := [name for name in _PHANTOM_OPTIONS if getattr(arguments, name)]:
            raise InputError(f"--{stray[0]}", "is for phantoms", "Leave it out, or leave out --from")
        count = write_degraded(arguments.source, arguments.output, lesions=arguments.lesions or 0, **common)
    else:
        anatomy, count = arguments.anatomy or "body", 4 if arguments.count is None else arguments.count
        phantoms = Phantoms(
            anatomy=anatomy,
            count=count,
            spacing=(arguments.voxel or (3.0 if anatomy == "body" else 2.0),) * 3,
            lesions=6 if arguments.lesions is None else arguments.lesions,
            heads=arguments.heads or (),
            varied=arguments.varied,
            **common,
        )
        cohort = Series(phantoms, arguments.series, **options) if arguments.series else phantoms
        cohort.write(arguments.output, dicom=arguments.dicom)
    print(f"Wrote {plural(count, 'pair')}, listed in {arguments.output / 'cohort.csv'}")
    return 0


def dose_share(text: str) -> float:
    """A dose as 0.25, 25% or 1/4."""
    part, _, whole = text.replace("%", "/100").partition("/")
    try:
        return float(part) / float(whole or 1)
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"{text} is not a dose such as 0.25, 25% or 1/4") from None


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number")
    return int(text)
