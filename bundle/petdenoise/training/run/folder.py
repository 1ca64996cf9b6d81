"""A run's folder, which only that run may write to."""

import json
import shutil
from copy import deepcopy
from pathlib import Path
from typing import Any

import ignite.distributed as idist

from petdenoise.errors import InputError
from petdenoise.migration import migrated
from petdenoise.staging import require_free
from petdenoise.training.engine.handlers import CHECKPOINT
from petdenoise.training.run.settings import RUN_RECORD, recorded_config, running_config

FORMAT = 1

# What may differ when a run is resumed: its length, the hardware, and the config's plumbing.
_MAY_CHANGE = {
    *("max_epochs", "patience", "device", "precision", "num_workers", "cache_dir", "output_dir", "bundle_root"),
    *("export", "held_out", "held_out_dir", "classifier_settings", "network", "tiling", "battery", "card"),
    *("_meta_", "imports", "initialize", "finalize", "training", "cross_validation", "run", "train", "validate"),
    *("domain", "origin", "sampling_steps"),
}


def open_run(output_dir: Path | str) -> Path:
    """Create the folder, or reopen it if it holds a run with the same settings."""
    folder = Path(str(output_dir))
    config = json.loads(json.dumps(running_config().get(), default=str))
    record = folder / RUN_RECORD
    with idist.one_rank_first():
        if idist.get_rank() == 0:
            if not record.is_file():
                require_free(folder)
            elif any(folder.rglob(CHECKPOINT)):
                _require_same(folder, _as_today(recorded_config(record)), _as_today(migrated(config)))
            folder.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps({"format": FORMAT, "config": config}, indent=2), encoding="utf-8")
    return folder


def close_run(run_dir: Path) -> None:
    """Delete the run's copies of the scans. A `cache_dir` elsewhere stays."""
    idist.barrier()
    if idist.get_rank() == 0:
        discard(run_dir / "cache")


def discard(path: Path) -> None:
    """Remove what an earlier leg of the same run wrote at `path`."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _as_today(config: dict[str, Any]) -> dict[str, Any]:
    """The settings of a run of 0.2.0 or before, in the words that today's config has for the same."""
    config = deepcopy(config)
    if config.get("dataset_dir") or config.get("phantoms"):
        config.setdefault("split_seed", config.get("seed"))
    if isinstance(cohort := config.get("cohort"), dict):
        cohort.setdefault("objective", "@objective")
        if cohort.get("seed") == "@seed":
            cohort["seed"] = "@split_seed"
    if isinstance(site_cases := config.get("site_cases"), dict):
        site_cases.setdefault("frames", "@frames")
    for step in config.get("augmentations") or () if config.get("channels") == ["pet"] else ():
        if isinstance(step, dict) and step.get("_disabled_") == "$len(@channels) > 1":
            del step["_disabled_"]
    return config


def _require_same(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := sorted(name for name in before.keys() & now.keys() - _MAY_CHANGE if before[name] != now[name]):
        raise InputError(
            folder,
            f"holds a run with another {', '.join(changed[:4])}",
            f"Resume it with --method {folder / RUN_RECORD}, or choose another output_dir",
        )
