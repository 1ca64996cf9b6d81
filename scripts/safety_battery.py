"""`petdenoise battery run`, which also keeps the table of docs/model.md true to the figures beside it.

    python scripts/safety_battery.py --split test --save docs/battery.json
    python scripts/safety_battery.py --split test --baseline tv --save docs/battery-tv.json
    python scripts/safety_battery.py --split test --against docs/battery.json

Choose settings on the validation split, and run `--split test` once. docs/battery.md has the options.
"""

import argparse
import sys
from pathlib import Path

from petdenoise import cli
from petdenoise.evaluation.baselines import BASELINES
from petdenoise.evaluation.safety.figures import Figures, side_by_side

DOCS = Path(__file__).resolve().parents[1] / "docs"
START, END = "<!-- The battery's figures -->\n\n", "\n\n<!-- End of the figures -->"


def card(docs: Path) -> str:
    """The text of model.md with the table of battery.json and the baselines' files."""
    ours = Figures.load(docs / "battery.json", "test")
    ours.denoiser["model"] = "The default model"
    baselines = [Figures.load(path, "test") for key in BASELINES if (path := docs / f"battery-{key}.json").exists()]
    before, rest = (docs / "model.md").read_text(encoding="utf-8").split(START)
    return f"{before}{START}{side_by_side(ours, baselines)}{END}{rest.split(END)[1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--save", type=Path, metavar="FILE", help="if it is in docs, the table is written again")
    saved = parser.parse_known_args()[0].save
    status = cli.main(["battery", "run", *sys.argv[1:]])
    if saved and saved.resolve().parent == DOCS:
        (DOCS / "model.md").write_text(card(DOCS), encoding="utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main())
