"""The short names of configs, and the longer ones that stored runs and models hold."""

import json
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pydoc import locate

import pytest
from monai.bundle import ConfigParser

from petdenoise import evaluation
from petdenoise.denoising.model import load_network
from petdenoise.migration import MOVED, migrated
from petdenoise.resources import CONFIGS, MODELS
from petdenoise.targets import MODULE_OF, full_name

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("name", MODULE_OF)
def test_a_short_name_leads_to_its_part(name):
    assert locate(f"petdenoise.{name}") is locate(full_name(f"petdenoise.{name}")) is not None


def test_the_configs_use_only_short_names():
    text = "".join(path.read_text() for path in CONFIGS.rglob("*.*") if path.suffix in (".yaml", ".json"))
    assert set(re.findall(r"(?<![\w/])petdenoise(?:\.| import )(\w[\w.]*)", text)) <= MODULE_OF.keys()


@pytest.mark.parametrize(
    "name",
    [
        "errors.InputError",
        "networks.gated.GatedUNet",
        "networks.generator.Generator",
        "networks.pt_wgan.HybridGenerator",
        "simulation.body_phantom",
        "training.cohort",
        "training.loading.Sample",
        "training.objective.Term",
        "training.patches.RandomPatch",
        "training.split",
        "training.trainer.Trainer",
        "training.updater.EpochDecay",
    ],
)
def test_a_name_that_the_manual_has_shown_stays(name):
    assert locate(f"petdenoise.{name}")


@pytest.mark.parametrize(
    "name",
    [
        "evaluate.evaluate",
        "request.Request",
        "results.pooled.CohortResult",
        "results.comparisons.compare_methods",
        "results.comparisons.MethodComparison",
        "independent.evaluate.evaluate_independent",
        "dynamic.evaluate.evaluate_series",
    ],
)
def test_the_evaluation_exports_what_the_manual_has_shown_in_its_modules(name):
    module, _, public = name.rpartition(".")
    assert getattr(import_module(f"petdenoise.evaluation.{module}"), public) is getattr(evaluation, public)


@pytest.mark.parametrize(
    ("stored", "today"),
    [
        ("$from petdenoise.training.settings import one_of", "$from petdenoise import one_of"),
        ("$petdenoise.training.synthetic.cached([], 'c')", "$petdenoise.cached([], 'c')"),
        ("$f({'_target_': 'petdenoise.networks.unet.CompactUNet'})", "$f({'_target_': 'petdenoise.CompactUNet'})"),
        (
            "$from petdenoise.training.datasets import CachedScans",
            "$from petdenoise.training.data.datasets import CachedScans",
        ),
        ("$petdenoise.training.loading.Sample", None),
        ("$my.petdenoise.training.runs.open_run", None),
        ("$'/data/petdenoise.training.runs.open_run'", None),
        ("petdenoise.training.runs.open_run", None),
    ],
)
def test_only_the_names_of_code_are_migrated(stored, today):
    assert migrated({"imports": [stored]}) == {"imports": [today or stored]}
    assert migrated(today or stored) == (today or stored)


@pytest.mark.parametrize("module", MOVED.values())
def test_a_moved_module_is_where_the_table_says(module):
    assert find_spec(module)


@pytest.mark.parametrize("path", sorted(STORED.rglob("run.json")), ids=lambda path: path.parents[1].name)
def test_every_target_of_a_stored_run_is_found(path):
    config = migrated(json.loads(path.read_bytes())["config"])
    targets = re.findall(r'"_target_": "(petdenoise[\w.]+)"', json.dumps(config))
    assert targets
    assert all(target.count(".") == 1 and locate(target) for target in targets)
    assert ConfigParser({"imports": config["imports"], "found": "$one_of"}).get_parsed_content("found")


@pytest.mark.parametrize(
    "folder", [MODELS, MODELS / "amyloid", STORED / "model-1", *sorted(STORED.glob("*/run/models"))]
)
def test_a_stored_network_is_built_without_trusting_its_code(folder):
    assert type(load_network(folder)).__module__.startswith("petdenoise.networks.")
