"""The options for dynamic and gated scans that `evaluate` and `denoise --report` share. It is no subcommand."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from petdenoise.errors import InputError

if TYPE_CHECKING:
    from petdenoise.evaluation.dynamic.curves import Areas
    from petdenoise.evaluation.dynamic.slopes import Fit
    from petdenoise.evaluation.request import Request
    from petdenoise.jobs.batch import WriteReport
    from petdenoise.scans import Scan


def add_arguments(parser: argparse.ArgumentParser, with_regions: bool = False) -> None:
    add = parser.add_argument_group("curves and slopes of dynamic scans").add_argument
    if with_regions:
        add("--regions", type=Path, metavar="FILE", help="a label map, for the measurements and curves of --report")
        add("--region-names", type=Path, metavar="FILE", help="JSON or CSV (default: regions.json beside the map)")
    add(
        "--input-function",
        metavar="REGION_OR_FILE",
        help="a region, or a PET-BIDS blood table (default: the region named aorta, blood or the like)",
    )
    add("--fit-from", type=float, metavar="MIN", help="where the slopes' fit begins (default: 10)")


def slope_option(arguments: argparse.Namespace) -> str | None:
    """One that was given, to refuse it where it would do nothing."""
    options = {"--input-function": arguments.input_function, "--fit-from": arguments.fit_from}
    return next((option for option, value in options.items() if value is not None), None)


def evaluate(request: "Request", arguments: argparse.Namespace) -> str:
    """Write the report, and return its summary."""
    from petdenoise.evaluation.dynamic.evaluate import evaluate_series
    from petdenoise.evaluation.dynamic.page import mean_psnr

    if arguments.challenge:
        raise InputError("--challenge", "is for static scans", "Leave it out")
    results = evaluate_series(request, arguments.out, _fit(arguments))
    lines = [f"{image}: PSNR {value:.1f} dB, as the mean over frames" for image, value in mean_psnr(results).items()]
    return "\n".join([*lines, *dict.fromkeys(note for each in results for note in each.notes)])


def added_to(report: Callable[..., object] | None, arguments: argparse.Namespace) -> "WriteReport | None":
    """The report of `denoise`, with curves for the scans that have frames. A mistake shows before the long work."""
    if arguments.region_names and not arguments.regions:
        raise InputError("--region-names", "needs --regions", "Add that")
    option = "--regions" if arguments.regions else slope_option(arguments)
    if report is None:
        if option:
            raise InputError(option, "needs --report", "Add that")
        return None
    areas = _given_areas(option, arguments) if option else {}

    def with_curves(source: "Scan", denoised: "Scan", folder: Path) -> None:
        if len(source.frames) == 1:  # Static scans need not wait for the evaluation's libraries.
            report(source, denoised, folder)
            return
        from petdenoise.evaluation.dynamic.report import CurvesReport

        report(source, denoised, folder, curves=partial(CurvesReport.beside, source, _fit(arguments), areas))

    return with_curves


def _given_areas(option: str, arguments: argparse.Namespace) -> "Areas":
    """Those of `--regions`, if any. The options for curves must suit them and the input."""
    from petdenoise.evaluation import Request
    from petdenoise.evaluation.dynamic.curves import labelled_areas
    from petdenoise.scans import find_scans

    found, areas = find_scans(arguments.input), {}
    if found.scans and all(len(scan.shape) < 4 for scan in found.scans):
        if option := slope_option(arguments) or "":
            raise InputError(option, "is for dynamic and gated scans", "Leave it out")
        return {}
    if arguments.regions:
        if len(found.scans) > 1:
            raise InputError("--regions", "fits one patient, and the input is a batch", "Give one scan at a time")
        given = {"regions": arguments.regions, "region_names": arguments.region_names}
        names = Request(reference=arguments.input, methods={}, **given).label_names()
        areas = labelled_areas(arguments.regions, names, found.only_scan(arguments.input))
    _fit(arguments).input_region(areas)
    return areas


def _fit(arguments: argparse.Namespace) -> "Fit":
    from petdenoise.evaluation.dynamic.slopes import Fit

    return Fit.of(arguments.input_function, arguments.fit_from)
