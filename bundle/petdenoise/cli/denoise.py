"""`petdenoise denoise`"""

import argparse
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import petdenoise
from petdenoise.cli import curves
from petdenoise.errors import InputError
from petdenoise.staging import stopping_cleanly

if TYPE_CHECKING:
    from petdenoise.jobs.batch import Outcome, Run
    from petdenoise.jobs.harmonised import Harmoniser
    from petdenoise.jobs.plan import Job, Plan
    from petdenoise.jobs.underlay import Underlays


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", type=Path, help="a DICOM series, an image file such as NIfTI or ECAT, or a folder or zip of scans"
    )
    parser.add_argument("output", type=Path, help="a new file or folder; a batch's folder may be used again to resume")
    parser.add_argument(
        "--model", default="default", metavar="NAME_OR_DIR", help="default, amyloid, identity, or a training run"
    )
    parser.add_argument(
        "--strength", type=float, default=1.0, metavar="S", help="how much noise to remove, from 0 to 1 (default: 1)"
    )
    parser.add_argument(
        "--grain", type=float, metavar="G", help="how much of the scan's texture to keep, from 0 (the smoothest) to 1"
    )
    parser.add_argument(
        "--frames",
        choices=("together", "alone"),
        default="together",
        help="whether the frames or gates of a scan help each other (default: together); "
        "alone keeps more of a faint change in a single frame",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="which sample a diffusion model gives")
    parser.add_argument(
        "--samples", type=int, default=1, metavar="N", help="write the mean of so many, and a map of their spread"
    )
    parser.add_argument("--device", default="auto", help="auto (a GPU if there is one), cpu, cuda or cuda:N")
    parser.add_argument(
        "--trust-code", action="store_true", help="let a model run its own Python code, which it needs only on a GPU"
    )
    parser.add_argument(
        "--with",
        dest="extras",
        type=named_path,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="a further image that the model takes, or a folder with each patient's, as in ct=ct/; repeat for each",
    )
    parser.add_argument(
        "--report",
        action="store_true",
        help="add what denoising did to the SUVs, and where to check the original: a page, tables and DICOM objects",
    )
    parser.add_argument(
        "--lesions", type=Path, metavar="FILE", help="a mask of lesions, for --report to measure in place of hot spots"
    )
    parser.add_argument(
        "--ct", type=Path, metavar="PATH", help="CT for the viewer of --report, if the input does not hold it"
    )
    parser.add_argument(
        "--harmonise",
        type=float,
        default=0.0,
        metavar="MM",
        help="also write each result after a Gaussian filter of this FWHM, into OUTPUT-harmonised",
    )
    parser.add_argument("--again", action="store_true", help="also denoise scans that petdenoise has already denoised")
    curves.add_arguments(parser, with_regions=True)


def run(arguments: argparse.Namespace) -> int:
    from petdenoise.denoising.model import load_model
    from petdenoise.jobs.batch import denoise_path
    from petdenoise.jobs.harmonised import Harmoniser
    from petdenoise.jobs.underlay import Underlays

    extras = extras_given(arguments)
    underlays = Underlays(arguments.input, arguments.ct)
    harmoniser = Harmoniser(arguments.output, arguments.harmonise) if arguments.harmonise else None
    console = Console(underlays, harmoniser, arguments.report)
    model, chosen = arguments.model, {name: getattr(arguments, name) for name in ("trust_code", "seed", "samples")}
    if chosen != {"trust_code": False, "seed": 0, "samples": 1}:  # Any other is loaded while the scans are found.
        model = load_model(model, arguments.device, **chosen)
    report = _report(arguments, underlays)

    with stopping_cleanly():
        result = denoise_path(
            arguments.input,
            arguments.output,
            model,
            arguments.strength,
            grain=arguments.grain,
            frames=arguments.frames,
            device=arguments.device,
            extras=extras,
            again=arguments.again,
            report=curves.added_to(report, arguments),
            observer=console,
        )
    if result.plan.is_batch:
        print(_tally(result))
    return 1 if result.errors or console.failures else 0


def _report(arguments: argparse.Namespace, underlays: "Underlays") -> Callable[..., object] | None:
    """A mistake in the outlines shows before the long work."""
    if not arguments.report:
        if arguments.lesions or arguments.ct:
            raise InputError("--lesions" if arguments.lesions else "--ct", "needs --report", "Add that")
        return None
    from petdenoise.scans import find_scans
    from petdenoise.scans.formats.names import REPORT_NAME, companion

    outlines = {name: getattr(arguments, name) for name in ("lesions", "regions", "region_names")}
    if arguments.lesions or arguments.regions:
        from petdenoise.evidence.own_outlines import OwnOutlines

        option, found = "--lesions" if arguments.lesions else "--regions", find_scans(arguments.input)
        if len(found.scans) > 1:
            raise InputError(option, "fits one patient, and the input is a batch", "Give one scan at a time")
        if arguments.output.exists() and (earlier := companion(arguments.output, REPORT_NAME)).exists():
            raise InputError(earlier, f"was written before, so {option} would do nothing", "Remove it, and run again")
        OwnOutlines.read(found.only_scan(arguments.input), **outlines)
    return lambda scan, result, folder, **curves: petdenoise.write_report(
        scan, result, folder, ct=underlays.of(scan), **curves, **outlines
    )


class Console:
    """Prints progress and each scan's summary, and has each finished result harmonised if that was asked for."""

    def __init__(self, underlays: "Underlays", harmoniser: "Harmoniser | None" = None, report: bool = False) -> None:
        self._underlays, self._harmoniser, self._report, self.failures = underlays, harmoniser, report, 0

    def planned(self, plan: "Plan") -> None:
        if self._report:  # The network is being compiled on another thread, so now this costs no time.
            importlib.import_module("petdenoise.evidence.report")
        self._underlays.planned(plan)
        if self._harmoniser:
            for job in plan.jobs:
                self._harmoniser.require_room(job.output)
        self._count, self._started = len(plan.jobs), 0
        if plan.found.skipped:
            print(f"Skipped {plan.found.skipped_summary}.")
        for error in plan.found.refused:
            print(f"petdenoise: error: {error}", file=sys.stderr)

    def started(self, job: "Job") -> None:
        from tqdm import tqdm

        from petdenoise.scans.notes import describe_grid

        self._started += 1
        print(f"[{self._started}/{self._count}] {job.files.path}: {describe_grid(job.files)}", flush=True)
        self._bar = tqdm(total=1.0, bar_format="  {percentage:3.0f}% {bar:30} {remaining}", leave=False, disable=None)

    def advanced(self, share: float) -> None:
        self._bar.update(share - self._bar.n)

    def finished(self, outcome: "Outcome") -> None:
        self._bar.close()
        checks = outcome.checks
        if outcome.error:
            print(f"petdenoise: error: {outcome.error}", file=sys.stderr)
        elif checks is None:
            print(f"  already done: {outcome.job.output}")
        else:
            for line in checks.summary:
                print(f"  {line}")
            for note in outcome.notes:
                print(f"  note: {note}")
            for reason in outcome.out_of_range:
                print(f"  OUT OF THE MODEL'S RANGE, and marked so: {reason}")
            print(f"  wrote {outcome.job.output}")
        if self._harmoniser and not outcome.error:
            try:
                if target := self._harmoniser.add(outcome.job.output):
                    print(f"  wrote {target}")
            except InputError as error:
                self.failures += 1
                print(f"petdenoise: error: {error}", file=sys.stderr)


def extras_given(arguments: argparse.Namespace) -> dict[str, Path]:
    if len(extras := dict(arguments.extras)) < len(arguments.extras):
        raise InputError("--with", "gives one name twice", "Give each name one image or folder")
    return extras


def named_path(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise argparse.ArgumentTypeError(f"{text} is not NAME=PATH")
    return name.lower(), Path(path).expanduser()


def _tally(result: "Run") -> str:
    written = sum(outcome.checks is not None for outcome in result.outcomes)
    earlier = sum(outcome.checks is None and outcome.error is None for outcome in result.outcomes)
    return f"{written} denoised, {earlier} already done, {len(result.errors)} failed."
