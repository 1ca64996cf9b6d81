"""`petdenoise serve`."""

import argparse
import json
import logging
import os
import signal
import sys
import threading
import warnings
from contextlib import closing
from dataclasses import MISSING, fields
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.node.audit import LOG
from petdenoise.node.settings import Settings, load_settings

_OPTIONS = [option for option in fields(Settings) if option.metadata]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="YAML", help="a file with any of these options, and rules")
    for option in _OPTIONS:
        name, summary = f"--{option.name.replace('_', '-')}", option.metadata["help"]
        if option.default is False:
            parser.add_argument(name, action="store_const", const="true", help=summary)
            continue
        default = "" if option.default in (MISSING, None, (), 0) else f" (default: {option.default})"
        action = "append" if option.default == () else "store"
        parser.add_argument(name, action=action, metavar=option.metadata["metavar"], help=summary + default)
    group = parser.add_argument_group("instead of serving")
    actions = group.add_mutually_exclusive_group()
    actions.add_argument("--status", action="store_true", help="show what is waiting, done and failed")
    actions.add_argument("--dry-run", type=Path, metavar="DIR", help="show what each series of a folder would get")
    actions.add_argument("--retry", nargs="?", const="", metavar="UID", help="take up a series, or all in trouble")
    actions.add_argument("--accept", metavar="UID", help="take a series as whole, such as a cropped one")
    actions.add_argument("--discard", metavar="UID", help="delete a series now, and end its delivery")
    actions.add_argument("--clear", metavar="UID", help="take down the alert about a corrected series")
    group.add_argument("--json", action="store_true", help="give the status or the dry run as JSON")


def run(arguments: argparse.Namespace) -> int:
    given = {option.name: getattr(arguments, option.name) for option in _OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    if arguments.dry_run:
        from petdenoise.node.dry_run import dry_run_rows, dry_run_text

        settings, folder = load_settings(arguments.config, {"spool": "unused"} | options), arguments.dry_run
        print(
            json.dumps(dry_run_rows(settings, folder), indent=2) if arguments.json else dry_run_text(settings, folder)
        )
        return 0
    if sys.platform == "win32":
        raise InputError("serve", "cannot keep its spool safe on Windows", "Run the node on Linux")
    from petdenoise.node import admin
    from petdenoise.node.spool import Spool

    settings = load_settings(arguments.config, options)
    actions = {arguments.retry, arguments.accept, arguments.discard, arguments.clear}
    if not (arguments.status or arguments.json) and actions == {None}:
        return _serve(settings)
    with closing(Spool(settings.spool)) as spool:
        if arguments.retry is not None:
            print(f"{admin.retry(spool, arguments.retry)} series queued again")
        elif arguments.accept is not None:
            admin.accept(spool, arguments.accept)
        elif arguments.discard is not None:
            print("Deleted.", *admin.discard(spool, arguments.discard))
        elif arguments.clear is not None:
            admin.clear(spool, arguments.clear)
        elif arguments.json:
            print(json.dumps(admin.status_rows(spool) + admin.alert_rows(spool), indent=2))
        else:
            print(admin.status_text(spool))
    return 0


def _serve(settings: Settings) -> int:
    settings.require_servable()
    import pynetdicom

    from petdenoise.node.service import running

    # The libraries' warnings and logs quote header values, so only the node's own log is shown.
    warnings.simplefilter("ignore")
    pynetdicom._config.LOG_HANDLER_LEVEL = "none"
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    LOG.addHandler(handler)
    LOG.setLevel(logging.INFO)
    os.umask(0o077)

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with running(settings):
        stop.wait()
    return 0
