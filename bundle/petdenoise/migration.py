"""Stored runs and models may name a part by a module that it has since left. This gives them today's names."""

import re
from typing import Any

from petdenoise.targets import MODULE_OF

_LONG_NAME = re.compile(r"(?<![\w./])petdenoise(?:\.[a-z_]+){2,}(?=(?:\.| import )(\w+))")
_TRAINING_MODULE = re.compile(r"(?<![\w./])petdenoise\.training\.\w+")
_SUBFOLDERS = {
    "data": "checks datasets phantoms synthetic",
    "engine": "handlers inferers optimizer precision",
    "run": "classifier folds generators settings",
    "saving": "export own_code",
}
MOVED = {
    f"petdenoise.training.{module}": f"petdenoise.training.{folder}.{module}"
    for folder, modules in _SUBFOLDERS.items()
    for module in modules.split()
}
"""Where the modules are that once lay directly in `training`, for parts that have no short name."""


def migrated(config: Any, key: str = "") -> Any:
    """A copy of a config, with today's names in its targets, expressions and imports. Other text is left alone."""
    if isinstance(config, dict):
        parts = {name: migrated(value, name) for name, value in config.items()}
        return {name: part for name, part in parts.items() if not _served_the_gate(name, part, parts)}
    if isinstance(config, list):
        return [migrated(value) for value in config]
    if isinstance(config, str) and (key == "_target_" or config.startswith("$")):
        short = _LONG_NAME.sub(lambda found: "petdenoise" if found[1] in MODULE_OF else found[0], config)
        return _TRAINING_MODULE.sub(lambda found: MOVED.get(found[0], found[0]), short)
    return config


def _served_the_gate(name: str, part: Any, within: dict[str, Any]) -> bool:
    """Whether it is a loss or a range that taught a `GatedUNet`'s gate apart from its image."""
    if within.get("_target_") == "petdenoise.InsertLesions":
        return name in ("shut", "doubtful_snr")
    loss = part.get("loss") if isinstance(part, dict) else None
    return isinstance(loss, dict) and str(loss.get("_target_")).endswith("DetectionLoss")
