"""The `petdenoise` command.

Each subcommand is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`.
Only the chosen one is imported, and it imports heavy libraries inside `run`, so help is instant.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from petdenoise import __version__
from petdenoise.errors import InputError, memory_guard
from petdenoise.packages import missing_package
from petdenoise.threads import reuse_freed_memory

COMMANDS = {
    "demo": "simulate a quarter-dose scan, denoise it and draw the result",
    "denoise": "denoise a file, a DICOM series or a folder of scans",
    "inspect": "list the scans in a folder, with their geometry and SUV factors",
    "convert": "write a scan as NIfTI, optionally in SUV",
    "simulate": "make paired phantom cohorts, or a lower dose from your scans",
    "train": "train, fine-tune or cross-validate a model",
    "evaluate": "compare scans with their references: lesions, uptake and fidelity",
    "battery": "test any denoiser for invented and erased foci, crowds and repeatability",
    "qualify": "find how far the dose can be cut, and check a phantom against EARL",
    "study": "create, serve or analyse a blinded reader study",
    "serve": "run as a DICOM node",
}
_SERVERS = ("study", "serve")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        return _run(words)
    except ModuleNotFoundError as error:
        if error.name is None or error.name.startswith("petdenoise"):
            raise
        print(f"petdenoise: error: {missing_package(words[0], error.name)}", file=sys.stderr)
        return 1
    except (InputError, OSError) as error:
        print(f"petdenoise: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("petdenoise: interrupted", file=sys.stderr)
        return 130


def _run(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="petdenoise", description="Denoise low-dose PET. Research software, not a medical device."
    )
    parser.add_argument("--version", action="version", version=f"petdenoise {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        if not find_spec(f"{__name__}.{name}"):  # A packed bundle holds only some.
            continue
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name need not fit the terminal's encoding.
    if words[0] not in _SERVERS:
        reuse_freed_memory()
    with memory_guard(words[0]):
        return int(arguments.run(arguments))
