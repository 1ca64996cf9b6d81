"""`petdenoise study`."""

import argparse
from pathlib import Path

from petdenoise.cli.evaluate import add_scan_arguments, request_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    create = actions.add_parser("create", help="write blinded series, score sheets and a key")
    create.set_defaults(action=_create)
    add_scan_arguments(create)
    add = create.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder; hand out only its readers folder")
    add("--low", type=Path, metavar="PATH", help="the low-dose inputs, to be read as a further arm")
    add("--ct", type=Path, metavar="PATH", help="CT to go with each series")
    add("--readers", type=int, default=2, metavar="N", help="how many sets of sheets (default: %(default)s)")
    add("--repeats", type=float, default=0.25, metavar="SHARE", help="of round 1, to read twice (default: %(default)s)")
    add("--format", choices=["dicom", "nifti"], type=str.lower, help="of the series (default: the reference's)")
    add("--seed", type=int, help="makes the shuffle repeatable; keep it from the readers")

    analyse = actions.add_parser("analyse", aliases=["analyze"], help="turn the filled sheets into tables")
    analyse.set_defaults(action=_analyse)
    add = analyse.add_argument
    add("study", type=Path, metavar="STUDY", help="the study's folder, or its key.csv")
    add("sheets", type=Path, nargs="*", metavar="SHEET", help="sheets or folders of them (default: those in STUDY)")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder for report.html and the tables")
    add(
        "--match-mm",
        type=float,
        default=15.0,
        metavar="MM",
        help="marks this near are one focus (default: %(default)s)",
    )
    add("--truth", type=Path, metavar="FILE", help="a table of who has the disease, for ROC area and accuracy")
    margin = "the loss that is still non-inferior, in {} (default: %(default)s)"
    add("--margin", type=float, default=0.1, metavar="SHARE", help=margin.format("sensitivity and other shares"))
    add("--quality-margin", type=float, default=0.5, metavar="POINTS", help=margin.format("the mean quality score"))


def run(arguments: argparse.Namespace) -> int:
    arguments.action(arguments)
    return 0


def _create(arguments: argparse.Namespace) -> None:
    from petdenoise.study.create import READERS_FOLDER, create_study
    from petdenoise.study.key import KEY_NAME

    entries = create_study(
        request_from(arguments),
        arguments.out,
        readers=arguments.readers,
        repeats=arguments.repeats,
        dicom=arguments.format and arguments.format == "dicom",
        seed=arguments.seed,
    )
    print(f"{len(entries)} series in two rounds. Give the readers {arguments.out / READERS_FOLDER}")
    print(f"Keep {arguments.out / KEY_NAME} from them")


def _analyse(arguments: argparse.Namespace) -> None:
    from petdenoise.study.analyse import analyse_study
    from petdenoise.study.noninferiority import Margins

    margins = Margins(arguments.margin, arguments.quality_margin)
    for statement in analyse_study(
        arguments.study, arguments.out, arguments.sheets, arguments.match_mm, margins, arguments.truth
    ):
        print(statement.claim)
    print(f"Report: {arguments.out / 'report.html'}")
