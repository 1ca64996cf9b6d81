"""`petdenoise train`: a thin front on configs/train.yaml."""

import argparse
import logging.config
import sys
from pathlib import Path
from typing import Any

from petdenoise.cli.simulate import dose_share
from petdenoise.errors import InputError
from petdenoise.resources import CONFIGS, method_names

_SETTINGS = ("dataset_dir", "output_dir", "finetune", "dose", "max_epochs", "folds", "cache_dir", "device", "frames")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The same command resumes a run that was stopped. configs/train.yaml holds every setting."
    parser.add_argument(
        "dataset_dir", metavar="DATA", nargs="?", help="a folder, CSV table or JSON list of scans (default: simulate)"
    )
    parser.add_argument("--out", dest="output_dir", metavar="DIR", help="the run's folder (default: runs/METHOD)")
    parser.add_argument(
        "--method",
        action="append",
        default=[],
        help=f"{', '.join(method_names())}, or your own overlay file; may be repeated",
    )
    parser.add_argument("--finetune", action="store_const", const=True, help="start from the shipped model's weights")
    parser.add_argument("--finetune-from", dest="finetune", metavar="MODEL", help="start from another model's weights")
    parser.add_argument("--dose", type=dose_share, metavar="F", help="make missing low-dose scans, as 0.25 or 25%%")
    add_frames_argument(parser)
    parser.add_argument("--epochs", dest="max_epochs", type=int, metavar="N", help="how long to train")
    parser.add_argument("--cross-validate", action="store_true", help="train each fold and denoise its held-out scans")
    parser.add_argument("--folds", type=int, metavar="N", help="how many folds (default: the method's)")
    parser.add_argument("--cache", dest="cache_dir", metavar="DIR", help="keep prepared scans here, for later runs")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="any other setting, such as batch_size=8"
    )


def add_frames_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "the frames of a dynamic or gated scan that are partners, from 1, or -1 for the last (default: -2 -1)"
    parser.add_argument("--frames", type=int, nargs="+", metavar="N", help=meaning)


def run(arguments: argparse.Namespace) -> int:
    overrides = {name: value for name in _SETTINGS if (value := getattr(arguments, name)) is not None}
    overrides |= dict(map(_setting, arguments.set))
    if arguments.folds and not arguments.cross_validate and "fold" not in overrides:
        raise InputError("--folds", "has no effect alone", "Add --cross-validate, or --set fold=0 for one fold")

    from petdenoise.training.run.settings import read_config, run_config

    logging.config.fileConfig(CONFIGS / "logging.conf", disable_existing_loggers=False)
    # A network of the user's own may lie beside an overlay, or in the current folder.
    folders = [Path(method).parent for method in arguments.method if Path(method).suffix]
    sys.path += [str(folder.resolve()) for folder in (*folders, Path())]
    config = read_config([Path(method) for method in arguments.method])
    run_config(config, overrides, "cross_validation" if arguments.cross_validate else "training")
    return 0


def _setting(text: str) -> tuple[str, Any]:
    import yaml

    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}", "gives no value", "Write NAME=VALUE")
    try:
        return name, value if value.startswith(("@", "$")) else yaml.safe_load(value)
    except yaml.YAMLError as error:
        raise InputError(f"--set {name}", "has a value that is not YAML", "Write a list as [1, 2]") from error
