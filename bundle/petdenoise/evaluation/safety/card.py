"""A trained model's card, with the result of the quick battery. It is the last step of a training run."""

import logging
from pathlib import Path

from petdenoise.denoising.model import load_model
from petdenoise.denoising.model_info import Description
from petdenoise.denoising.runtime import first_line
from petdenoise.evaluation.safety.battery import quick_battery
from petdenoise.evaluation.safety.criteria import table
from petdenoise.evaluation.safety.figures import verdict

CARD = "card.md"

_CARD = """\
## Model description

`{network}`, trained with petdenoise under the name {name}. It takes {channels},
and denoises PET on the scan's own grid.

## Data

Its training scans had voxels of about {smallest:g} to {largest:g} mm, and up to {noise:.0%} noise.

{battery}

## Limitations

Research software, not a medical device. Validate it on your own scans.
"""
_HEADING = "## Quick safety battery"
_NOT_RUN = "It has not been run on this model."
_SCOPE = (
    "These are five simulated torsos and one simulated brain, from other scanners than yours. "
    "They show gross faults, and prove no clinical safety."
)

logger = logging.getLogger(__name__)


def card_text(description: Description, battery: str = _NOT_RUN) -> str:
    """In Markdown, without a title."""
    smallest, largest = description.domain.voxel_mm
    return _CARD.format(
        network=description.network["_target_"] if isinstance(description.network, dict) else "A network",
        name=description.name,
        channels=", ".join(description.channels).upper(),
        smallest=smallest,
        largest=largest,
        noise=description.domain.noise,
        battery=f"{_HEADING}\n\n{battery}",
    )


def battery_section(card: str) -> str:
    """That part of a card, with its heading."""
    return _HEADING + card.partition(_HEADING)[2].partition("\n## ")[0]


def write_card(*, run_dir: Path, battery: bool = True, device: str = "auto") -> None:
    """Write `models/card.md`. Whatever the battery finds or raises, the model stays and the run ends well."""
    folder = run_dir / "models"
    if not folder.is_dir():  # A classifier's run makes no denoiser.
        return
    description, path = Description.load(folder / "model.json"), folder / CARD
    path.write_text(card_text(description), encoding="utf-8")
    if not battery:
        return
    logger.info("Running the quick safety battery. The model is saved already")
    try:
        model = load_model(folder, "cpu" if device == "cpu" else "auto")
        rows = quick_battery(model)
    except Exception as error:
        logger.warning("The safety battery could not run (%s), so the model is untested", first_line(error))
        result = f"**It could not run** ({first_line(error)}), so the model is untested."
    else:
        passed = all(row.met for row in rows)
        logger.log(logging.INFO if passed else logging.WARNING, "Safety battery: %s. See %s", verdict(rows), path)
        scope = " ".join([_SCOPE, *_caveats(description), f"The weights' SHA-256 begins {model.sha256[:16]}."])
        result = f"**Result: {verdict(rows)}.** {scope}\n\n{table(rows)}"
    path.write_text(card_text(description, result), encoding="utf-8")


def _caveats(description: Description) -> list[str]:
    caveats = {
        "The model was trained for brains, so the torsos are outside its domain.": description.domain.anatomy
        == "brain",
        "The torsos have no MR, so their density stood in for it.": bool({*description.channels} - {"pet", "ct"}),
    }
    return [text for text, applies in caveats.items() if applies]
