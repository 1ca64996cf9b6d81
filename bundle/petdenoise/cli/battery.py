"""`petdenoise battery`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from petdenoise.errors import InputError, plural
from petdenoise.staging import stopping_cleanly

if TYPE_CHECKING:
    from petdenoise.evaluation.safety.battery import Battery
    from petdenoise.evaluation.safety.criteria import Row
    from petdenoise.evaluation.safety.figures import Figures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    add_run_arguments(actions.add_parser("run", help="test a model or a baseline"))

    write = actions.add_parser("write", help="write the scans for a denoiser that runs elsewhere")
    write.set_defaults(action=_write)
    write.add_argument("inputs", type=Path, metavar="INPUTS", help="a new folder")
    _add_choice(write)

    score = actions.add_parser("score", help="test that denoiser's results")
    score.set_defaults(action=_score)
    score.add_argument("inputs", type=Path, metavar="INPUTS", help="the folder that `write` made")
    score.add_argument("results", type=Path, metavar="RESULTS", help="a result for each scan, under its name")
    score.add_argument("--name", default="Denoised", help="what the report calls the denoiser (default: %(default)s)")
    _add_folders(score)
    _add_outputs(score)

    compare = actions.add_parser("compare", help="put saved figures side by side")
    compare.set_defaults(action=_compare)
    compare.add_argument("first", type=Path, metavar="FILE", help="figures that --save wrote")
    compare.add_argument("others", type=Path, nargs="+", metavar="FILE", help="those to compare with them")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_run)
    denoiser = parser.add_mutually_exclusive_group()
    denoiser.add_argument("--model", default="default", help="default, amyloid, or a model's folder")
    denoiser.add_argument("--baseline", type=str.lower, metavar="NAME", help="tv, nlm or bm4d, in place of a model")
    parser.add_argument("--bare", action="store_true", help="the network alone, without the guard and the grain")
    _add_choice(parser)
    _add_outputs(parser)
    parser.add_argument("--resume", action="store_true", help="keep the tests that the file of --save has already")


def _add_choice(parser: argparse.ArgumentParser) -> None:
    split = parser.add_mutually_exclusive_group()
    text = "validation to choose settings, or test to report them (default: %(default)s)"
    split.add_argument("--split", type=str.lower, default="validation", help=text)
    split.add_argument("--quick", dest="split", action="store_const", const="quick", help="a few simulated subjects")
    parser.add_argument("--tests", nargs="+", type=str.lower, default=(), metavar="NAME", help="only these tests")
    _add_folders(parser)


def _add_folders(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, default="../shared/data", metavar="DIR", help="the public scans (default: %(default)s)")
    add("--cache", type=Path, default="runs/measurements", metavar="DIR", help="keeps subjects (default: %(default)s)")


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--save", type=Path, metavar="FILE", help="write the figures as JSON, after each test")
    add("--against", type=Path, metavar="FILE", help="fail only if a target is missed by more than in these figures")


def run(arguments: argparse.Namespace) -> int:
    with stopping_cleanly():
        return int(arguments.action(arguments))


def _battery(split: str, arguments: argparse.Namespace) -> "Battery":
    from petdenoise.evaluation.safety.battery import Battery

    return Battery(split, arguments.data, arguments.cache)


def _run(arguments: argparse.Namespace) -> int:
    from petdenoise.denoising.model import load_model
    from petdenoise.denoising.runner import Runner
    from petdenoise.evaluation.baselines import baseline
    from petdenoise.evaluation.safety.figures import Figures

    if arguments.bare and arguments.baseline:
        raise InputError("--bare", "is for a model", "Leave out it or --baseline")
    if arguments.resume and not arguments.save:
        raise InputError("--resume", "has no figures to go on with", "Give their file as --save")
    battery = _battery(arguments.split, arguments)
    tests = battery.chosen(arguments.tests)
    model = None if arguments.baseline else load_model(arguments.model, bare=arguments.bare)
    denoiser = Runner(model) if model else baseline(arguments.baseline)
    figures = Figures.begun(denoiser.record | ({"bare": True} if arguments.bare else {}), battery.split, battery.tests)
    if arguments.resume and arguments.save.exists():
        saved = Figures.load(arguments.save)
        if (saved.denoiser, saved.split) != (figures.denoiser, figures.split):
            raise InputError(arguments.save, "is for another denoiser or split", "Leave out --resume to start again")
        figures.tests |= saved.tests
    left = [test for test in tests if test in figures.not_run]
    return _measure(figures, left, lambda test: battery.run(test, denoiser), arguments)


def _write(arguments: argparse.Namespace) -> int:
    from petdenoise.evaluation.safety.exchange import write_inputs

    battery = _battery(arguments.split, arguments)
    count = write_inputs(battery, battery.chosen(arguments.tests), arguments.inputs)
    print(
        f"Wrote {plural(count, 'scan')} to {arguments.inputs}. Denoise each alone, and keep its name, grid and units."
    )
    return 0


def _score(arguments: argparse.Namespace) -> int:
    from petdenoise.evaluation.safety.exchange import Results
    from petdenoise.evaluation.safety.figures import Figures

    results = Results(arguments.inputs, arguments.results)
    battery = _battery(results.contents.split, arguments)
    if missing := results.missing:
        names = ", ".join(missing[:10]) + ", ..." * (len(missing) > 10)
        print(f"No result for {len(missing)} of {len(results.inputs)} scans: {names}", file=sys.stderr)
    figures = Figures.begun({"model": arguments.name}, battery.split, battery.tests)
    return _measure(
        figures, battery.chosen(results.contents.tests), lambda test: results.score(battery, test), arguments
    )


def _measure(
    figures: "Figures", tests: Sequence[str], run_test: Callable[[str], list["Row"]], arguments: argparse.Namespace
) -> int:
    """Run the tests, print the report, and return the exit status."""
    from tqdm import tqdm

    from petdenoise.evaluation.safety.criteria import table
    from petdenoise.evaluation.safety.figures import Figures

    before = arguments.against and Figures.load(arguments.against, figures.split)
    if arguments.save and arguments.save.exists():
        Figures.load(arguments.save)  # Nothing but figures is replaced.
    elif arguments.save:
        arguments.save.parent.mkdir(parents=True, exist_ok=True)
    for test in tqdm(tests, unit="test", disable=None, leave=False):
        figures.tests[test] = run_test(test)
        if arguments.save:
            figures.save(arguments.save)
    print(figures.report())
    if not before:
        return int(not all(row.met for row in figures.rows))
    worse = figures.worse_than(before)
    print(
        f"\nWorse than in {arguments.against}:\n{table(worse)}" if worse else "No target is missed by more than before."
    )
    return int(bool(worse))


def _compare(arguments: argparse.Namespace) -> int:
    from petdenoise.evaluation.safety.figures import Figures, side_by_side

    first = Figures.load(arguments.first)
    print(side_by_side(first, [Figures.load(path, first.split) for path in arguments.others]))
    return 0
