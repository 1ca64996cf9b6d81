"""`petdenoise study`."""

import argparse
import shlex
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from petdenoise.cli.evaluate import add_scan_arguments, request_from
from petdenoise.errors import InputError
from petdenoise.staging import stopping_cleanly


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

    serve = actions.add_parser("serve", help="let the readers read in their browsers")
    serve.set_defaults(action=_serve)
    serve.epilog = "--tasks, --organs and --pause-days are kept with the answers, so later runs need not repeat them."
    add = serve.add_argument
    add("study", type=Path, metavar="STUDY", help="the study's folder; it need not hold the key")
    add(
        "--tasks",
        nargs="+",
        default=[],
        choices=["foci", "quality", "amyloid", "confidence"],
        type=str.lower,
        help="what to ask for each series (default: foci quality)",
    )
    add("--organs", nargs="+", default=[], metavar="NAME", help="the organs to choose from (default: 19 usual ones)")
    add("--pause-days", type=int, metavar="N", help="between each reader's two rounds (default: 28)")
    add("--new-link", type=int, action="append", default=[], metavar="N", help="replace this reader's link")
    add("--host", type=ip_address, default="127.0.0.1", metavar="IP", help="to listen on (default: this computer only)")
    add("--port", type=int, default=8765, help="default: %(default)s")
    add("--tls-certificate", type=Path, metavar="PEM", help="encrypt the connections; give it with any other --host")
    add("--tls-key", type=Path, metavar="PEM", help="the certificate's key, if that is a file of its own")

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
    from petdenoise.study.create import create_study
    from petdenoise.study.layout import KEY_NAME, READERS_FOLDER

    entries = create_study(
        request_from(arguments),
        arguments.out,
        readers=arguments.readers,
        repeats=arguments.repeats,
        dicom=arguments.format and arguments.format == "dicom",
        seed=arguments.seed,
    )
    print(f"{len(entries)} series in two rounds. Keep {arguments.out / KEY_NAME} from the readers")
    print(f"To read in a browser: petdenoise study serve {shlex.quote(str(arguments.out))}")
    print(f"To read in their own viewers, give them {arguments.out / READERS_FOLDER}")


def _serve(arguments: argparse.Namespace) -> None:
    from petdenoise.http_server import with_certificate
    from petdenoise.study.browser.protocol import settle_protocol
    from petdenoise.study.browser.server import StudyServer
    from petdenoise.study.layout import series_by_round

    if arguments.tls_key and not arguments.tls_certificate:
        raise InputError("--tls-key", "has no effect alone", "Add --tls-certificate")
    tls = arguments.tls_certificate and with_certificate(arguments.tls_certificate, arguments.tls_key)
    study, rounds = arguments.study, series_by_round(arguments.study)
    protocol = settle_protocol(study, arguments.tasks, arguments.organs, arguments.pause_days, arguments.new_link)
    with StudyServer(study, rounds, protocol, arguments.host, arguments.port, tls) as server:
        lines = [f"{reader.name}: {link}  ({reader.resume()})" for reader, link in server.links.items()]
        print(
            f"Tasks: {', '.join(protocol.tasks)}. Days between a reader's rounds: {protocol.pause_days} (--pause-days)"
        )
        print("Give each reader their own link, and no other:", *lines, sep="\n")
        if not (tls or arguments.host.is_loopback):
            print(
                "petdenoise: warning: links and images cross the network unencrypted. Give --tls-certificate",
                file=sys.stderr,
            )
        print("Ctrl-C stops the server. The same command goes on, with the same links.", flush=True)
        with stopping_cleanly(), suppress(KeyboardInterrupt):
            server.serve_forever()


def _analyse(arguments: argparse.Namespace) -> None:
    from petdenoise.study.analyse import analyse_study
    from petdenoise.study.noninferiority import Margins

    margins = Margins(arguments.margin, arguments.quality_margin)
    for statement in analyse_study(
        arguments.study, arguments.out, arguments.sheets, arguments.match_mm, margins, arguments.truth
    ):
        print(statement.claim)
    print(f"Report: {arguments.out / 'report.html'}")
