"""`petdenoise evaluate`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from petdenoise.cli import curves
from petdenoise.cli.train import add_frames_argument
from petdenoise.errors import InputError

if TYPE_CHECKING:
    from petdenoise.evaluation.request import Request

AMYLOID_CUTOFF = 1.4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder for report.html and the tables")
    add("--low", type=Path, metavar="PATH", help="the low-dose inputs; adds them and their best Gaussian filter")
    add(
        "--baselines",
        nargs="*",
        type=str.lower,
        metavar="NAME",
        help="add more filters of the low dose: tv, nlm or bm4d (default: all, but bm4d only if it is installed)",
    )
    add("--lesions", type=Path, metavar="PATH", help="masks of the true lesions")
    add("--regions", type=Path, metavar="PATH", help="label maps of organs or brain regions")
    add("--region-names", type=Path, metavar="FILE", help="JSON or CSV (default: regions.json beside the maps)")
    add("--ct", type=Path, metavar="PATH", help="CT, to define the body")
    add(
        "--amyloid",
        type=float,
        nargs="?",
        const=AMYLOID_CUTOFF,
        metavar="SUVR",
        help="compare amyloid status by a classifier, or with --regions by this uptake ratio (default: %(const)s)",
    )
    add("--nema-ratio", type=float, metavar="R", help="a NEMA phantom's filling ratio, for contrast recovery")
    add("--challenge", action="store_true", help="add the Ultra-low Dose PET challenge's measures")
    add(
        "--independent",
        action="store_true",
        help="score without a full dose: REFERENCE holds halves, frames or gates, and each is judged by its partner",
    )
    add_frames_argument(parser)
    curves.add_arguments(parser)


def add_scan_arguments(parser: argparse.ArgumentParser) -> None:
    """What `evaluate` and `study create` share."""
    add = parser.add_argument
    add("reference", type=Path, metavar="REFERENCE", help="a full-dose scan, or a folder or table of them")
    add("test", type=Path, metavar="TEST", help="the same scans, denoised by any method")
    add("--name", default="Denoised", help="what the results call TEST (default: %(default)s)")
    add(
        "--method",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="a further method's results; repeatable. Results with the same name are runs of one method",
    )
    add("--match-scale", action="store_true", help="scale each image to the reference's total, for arbitrary units")
    add("--subset", action="store_true", help="leave out the references that no method has a result for")


def run(arguments: argparse.Namespace) -> int:
    from petdenoise.evaluation.baselines import installed_baselines

    request = request_from(
        arguments,
        baselines=() if arguments.baselines is None else arguments.baselines or installed_baselines(),
        lesions=arguments.lesions,
        regions=arguments.regions,
        region_names=arguments.region_names,
        amyloid_cutoff=arguments.amyloid,
        nema_ratio=arguments.nema_ratio,
    )
    print((_without_reference if arguments.independent else _with_reference)(request, arguments))
    print(f"Report: {arguments.out / 'report.html'}")
    return 0


def _with_reference(request: "Request", arguments: argparse.Namespace) -> str:
    from petdenoise.evaluation.evaluate import evaluate
    from petdenoise.evaluation.report.statements import in_words
    from petdenoise.evaluation.request import HasFramesError, find_cases

    if arguments.frames:
        raise InputError("--frames", "has no effect alone", "Add --independent")
    try:
        if option := curves.slope_option(arguments):
            find_cases(request)  # It passes only static scans.
            raise InputError(option, "is for dynamic scans", "Leave it out")
        return in_words(evaluate(request, arguments.out, challenge=arguments.challenge))
    except HasFramesError:
        if request.baselines:
            raise InputError("--baselines", "is for static scans", "Leave it out, or give one frame") from None
        return curves.evaluate(request, arguments)


def _without_reference(request: "Request", arguments: argparse.Namespace) -> str:
    from petdenoise.cohorts.parts import LAST_TWO
    from petdenoise.evaluation.independent.evaluate import evaluate_independent
    from petdenoise.evaluation.independent.report import in_words

    if option := "--challenge" if arguments.challenge else curves.slope_option(arguments):
        raise InputError(option, "needs a full-dose reference", "Leave out it or --independent")
    return in_words(evaluate_independent(request, arguments.out, frames=arguments.frames or LAST_TWO))


def request_from(arguments: argparse.Namespace, **more: Any) -> "Request":
    """From the options that `evaluate` and `study create` share."""
    from petdenoise.evaluation.request import Request, name_runs

    paths = [(arguments.name, arguments.test)]
    for method in arguments.method:
        name, _, path = method.partition("=")
        if not name or not path:
            raise InputError(f"--method {method}", "needs a name and a path", "Write --method NAME=PATH")
        paths.append((name, Path(path).expanduser()))
    shared = {name: getattr(arguments, name) for name in ("reference", "low", "ct", "match_scale", "subset")}
    return Request(methods=name_runs(paths), **shared, **more)
