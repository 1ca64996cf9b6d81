"""Whether a model invents foci, erases them, or fails on scans as users have them: the first table of docs/model.md.

    python scripts/safety_battery.py --model runs/mine --quick
    python scripts/safety_battery.py --model runs/mine --data ../shared/data

Choose settings on the validation split, and run `--split test` once. The exit status is 1 if a target is missed.
With `--against`, it is 1 only if a target is missed by more than in the figures that `--save` wrote.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from petdenoise import InputError, load_model
from petdenoise.evaluation.safety.battery import SPLITS, quick_battery, whole_battery
from petdenoise.evaluation.safety.criteria import Row, table


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="default", help="default, amyloid, or a model's folder")
    parser.add_argument("--bare", action="store_true", help="the network alone, without the guard and the grain")
    parser.add_argument("--quick", action="store_true", help="a few simulated subjects, in under a minute")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of public scans")
    parser.add_argument("--split", choices=SPLITS, default="validation")
    parser.add_argument("--cache", type=Path, default=Path("runs/measurements"), help="keeps the simulated subjects")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the figures as JSON")
    parser.add_argument("--against", type=Path, metavar="FILE", help="compare with figures that were saved")
    arguments = parser.parse_args()
    model = load_model(arguments.model, bare=arguments.bare)
    if arguments.quick:
        rows = quick_battery(model)
    elif not (arguments.data / "sarcoma").is_dir():
        raise InputError(arguments.data, "does not hold the public scans", "Give their folder, or use --quick")
    else:
        rows = list(tqdm(whole_battery(model, arguments.data, arguments.split, arguments.cache), disable=None))
    print(table(rows))
    if arguments.save:
        arguments.save.write_text(json.dumps([asdict(row) for row in rows], indent=1) + "\n", encoding="utf-8")
    if not arguments.against:
        return int(not all(row.met for row in rows))
    before = [Row(**fields) for fields in json.loads(arguments.against.read_bytes())]
    if [row.name for row in before] != [row.name for row in rows]:
        raise InputError(arguments.against, "holds other measures", "Run the same split, or save the figures again")
    worse = [row for row, old in zip(rows, before, strict=True) if row.is_worse_than(old.value)]
    print(
        f"\nWorse than in {arguments.against}:\n{table(worse)}"
        if worse
        else "\nNo target is missed by more than before."
    )
    return int(bool(worse))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        sys.exit(f"petdenoise: error: {error}")
