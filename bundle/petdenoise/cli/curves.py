"""The options for dynamic and gated scans that `evaluate` and `denoise --report` share. It is no subcommand."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from petdenoise.errors import InputError

if TYPE_CHECKING:
    from petdenoise.evaluation.dynamic.curves import Fit
    from petdenoise.evaluation.request import Request
    from petdenoise.jobs.batch import WriteReport


def add_arguments(parser: argparse.ArgumentParser, with_regions: bool = False) -> None:
    add = parser.add_argument_group("curves and slopes of dynamic scans").add_argument
    if with_regions:
        add("--regions", type=Path, metavar="FILE", help="a label map, for the curves of --report")
        add("--region-names", type=Path, metavar="FILE", help="JSON or CSV (default: regions.json beside the map)")
    add(
        "--input-function",
        metavar="REGION_OR_FILE",
        help="a region, or a table of time and activity (default: the region named aorta, blood or the like)",
    )
    add("--fit-from", type=float, default=10.0, metavar="MIN", help="where the slopes' fit begins (default: 10)")


def evaluate(request: "Request", arguments: argparse.Namespace) -> str:
    """Write the report, and return its summary."""
    from petdenoise.evaluation.dynamic.evaluate import evaluate_series
    from petdenoise.evaluation.dynamic.page import mean_psnr

    if arguments.challenge:
        raise InputError("--challenge", "is for static scans", "Leave it out")
    results = evaluate_series(request, arguments.out, _fit(arguments))
    lines = [f"{image}: PSNR {value:.1f} dB, as the mean over frames" for image, value in mean_psnr(results).items()]
    return "\n".join([*lines, *dict.fromkeys(note for each in results for note in each.notes)])


def added_to(report: "WriteReport | None", arguments: argparse.Namespace) -> "WriteReport | None":
    """The report of `denoise`, with curves for the scans that have frames."""
    if report is None:
        if arguments.regions or arguments.input_function:
            raise InputError("--regions" if arguments.regions else "--input-function", "needs --report", "Add that")
        return None
    from petdenoise.evaluation.dynamic.report import CurvesReport
    from petdenoise.evaluation.request import Request

    if not arguments.regions:
        return CurvesReport(report, _fit(arguments))
    request = Request(
        reference=arguments.input, methods={}, regions=arguments.regions, region_names=arguments.region_names
    )
    return CurvesReport.for_regions(report, _fit(arguments), arguments.input, arguments.regions, request.label_names())


def _fit(arguments: argparse.Namespace) -> "Fit":
    from petdenoise.evaluation.dynamic.curves import Fit

    return Fit.of(arguments.input_function, arguments.fit_from)
