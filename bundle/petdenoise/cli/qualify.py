"""`petdenoise qualify`."""

import argparse
import math
from collections.abc import Sequence
from datetime import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from petdenoise.cli.denoise import extras_given, named_path
from petdenoise.cli.simulate import dose_share
from petdenoise.errors import InputError
from petdenoise.staging import stopping_cleanly

if TYPE_CHECKING:
    from petdenoise.denoising.runner import Runner
    from petdenoise.reporting.page import Statement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="TEST", required=True)

    identity = actions.add_parser("identity", help="whether a series comes back from the node unchanged")
    identity.set_defaults(action=_identity)
    add = identity.add_argument
    add("original", type=Path, metavar="ORIGINAL", help="the series that was sent, as exported from the archive")
    add("returned", type=Path, metavar="RETURNED", help="what a node with --model identity made of it, likewise")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder for report.html and checks.csv")

    patients = actions.add_parser("patients", help="the lowest dose at which your patients' scans meet your limits")
    patients.set_defaults(action=_patients)
    add = patients.add_argument
    add("scans", type=Path, metavar="SCANS", help="full-dose scans, alone or with shorter reconstructions; or halves")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, or that of a run to go on with")
    add("--limits", type=Path, metavar="FILE", help="your limits, one `name: value` on each line")
    _add_shared(patients, "75%% 50%% 35%% 25%%")
    add("--seconds", type=_positive, metavar="S", help="your time for each bed at full dose (default: the headers')")
    add("--mbq-per-kg", type=_positive, metavar="A", help="your activity at full dose (default: the headers')")
    add("--lesions", type=int, default=80, metavar="N", help="the most to insert into a scan (default: %(default)s)")
    span = partial(add, nargs=2, type=float, metavar=("LEAST", "MOST"))
    span("--diameter", default=(7.0, 16.0), help="of the lesions, in mm (default: 7 16)")
    span("--contrast", default=(3.0, 6.0), help="of the lesions, over the background (default: 3 6)")

    phantom = actions.add_parser("phantom", help="a NEMA phantom against EARL, and the filter that harmonises it")
    phantom.set_defaults(action=_phantom)
    add = phantom.add_argument
    add("series", type=Path, metavar="SERIES", help="the phantom's scan, or a folder with it at several durations")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder for report.html and the tables")
    add("--ratio", type=_ratio, metavar="R", help="the spheres' activity over the background's, as 10 or 10:1")
    add("--spheres", type=_positive, metavar="KBQ_ML", help="the spheres' assayed activity, in place of --ratio")
    add("--background", type=_positive, metavar="KBQ_ML", help="the background's assayed activity, for calibration")
    add("--assayed", type=_clock, metavar="HH:MM", help="when those held (default: at the image's reference time)")
    standards = ("earl1", "earl2")
    add("--standard", type=str.lower, choices=standards, default="earl2", help="to harmonise to (default: earl2)")
    _add_shared(phantom, "50%% 25%%")


def _add_shared(parser: argparse.ArgumentParser, doses: str) -> None:
    add = parser.add_argument
    text = f"the doses; 100%% is today's (default: those of the shorter reconstructions, or else {doses})"
    add("--doses", nargs="+", default=(), metavar="SHARE", help=text)
    add("--model", default="default", metavar="NAME_OR_DIR", help="default, amyloid, identity, or a training run")
    add("--strength", type=float, default=1.0, metavar="S", help="as for denoise (default: 1)")
    add("--grain", type=float, metavar="G", help="as for denoise (default: the model's)")
    text = "a further image that the model takes, or a folder with each patient's (default: found among the scans)"
    add("--with", dest="extras", type=named_path, action="append", default=[], metavar="NAME=PATH", help=text)
    add("--device", default="auto", help="auto (a GPU if there is one), cpu, cuda or cuda:N")


def run(arguments: argparse.Namespace) -> int:
    with stopping_cleanly():
        status, statements = arguments.action(arguments)
    for statement in statements:
        print(statement.claim + (f"\n  {statement.detail}" if statement.detail else ""))
    print(f"Report: {arguments.out / 'report.html'}")
    return status


def _identity(arguments: argparse.Namespace) -> tuple[int, list["Statement"]]:
    from petdenoise.qualification.identity import qualify_identity

    passed, statements = qualify_identity(arguments.original, arguments.returned, arguments.out)
    return int(not passed), statements


def _patients(arguments: argparse.Namespace) -> tuple[int, list["Statement"]]:
    from petdenoise.qualification.patients.limits import Limits, read_limits
    from petdenoise.qualification.patients.run import SweepPlan, qualify_patients
    from petdenoise.scans.protocol import Protocol
    from petdenoise.simulation.lesions import LesionKind

    limits, doses = read_limits(arguments.limits) if arguments.limits else Limits(), _doses(arguments.doses)
    kind = LesionKind(diameter_mm=tuple(arguments.diameter), contrast=tuple(arguments.contrast))
    plan = SweepPlan(_runner(arguments), limits, arguments.lesions, kind)
    routine = Protocol(seconds=arguments.seconds, mbq_per_kg=arguments.mbq_per_kg)
    progress, extras = partial(print, flush=True), extras_given(arguments)
    return 0, qualify_patients(arguments.scans, arguments.out, plan, doses, routine, progress, extras)[1]


def _phantom(arguments: argparse.Namespace) -> tuple[int, list["Statement"]]:
    from petdenoise.qualification.phantom.filling import Filling
    from petdenoise.qualification.phantom.run import qualify_phantom

    filling = Filling.of(arguments.ratio, arguments.spheres, arguments.background, arguments.assayed)
    standard, doses, extras = arguments.standard.upper(), _doses(arguments.doses), extras_given(arguments)
    return 0, qualify_phantom(arguments.series, arguments.out, filling, _runner(arguments), standard, doses, extras)


def _runner(arguments: argparse.Namespace) -> "Runner":
    from petdenoise.denoising.model import load_model
    from petdenoise.denoising.runner import Runner

    return Runner(load_model(arguments.model, arguments.device), arguments.strength, arguments.grain)


def _doses(words: Sequence[str]) -> list[float]:
    from petdenoise.qualification.examinations import rounded
    from petdenoise.simulation.lower_dose import HIGHEST_SWEPT

    doses = set()
    for word in " ".join(words).replace(",", " ").split():
        try:
            share = dose_share(word)
        except argparse.ArgumentTypeError:
            share = math.nan
        if not (0.01 <= share <= HIGHEST_SWEPT or share == 1):
            remedy = f"Give shares from 1% to {HIGHEST_SWEPT:.0%}, as in 50% 0.33 1/4, or 100% for today's dose"
            raise InputError("--doses", f"cannot hold {word}", remedy)
        doses.add(rounded(share))
    return sorted(doses, reverse=True)


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
    return float(text)


def _ratio(text: str) -> float:
    return _positive(text.removesuffix(":1"))


def _clock(text: str) -> time:
    try:
        return time(*map(int, text.split(":", 2))) if ":" in text else time.fromisoformat(text)  # type: ignore[arg-type]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text} is not a time of day such as 14:30") from None
