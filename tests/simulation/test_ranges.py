import re
from dataclasses import fields

import numpy as np
import pytest

from petdenoise.errors import InputError
from petdenoise.resources import BUNDLE_ROOT
from petdenoise.simulation.objects import Sources
from petdenoise.simulation.ranges import Chance, Count, LogUniform, Settable, Uniform
from petdenoise.training.augment import MaskPatch, Reprocess, VaryNoise
from petdenoise.training.data import synthetic
from petdenoise.training.data.synthetic import SharpBrains, SimulatedScans
from petdenoise.training.uptake import InsertCrowd, InsertLesions, InsertTexture


def settings(group, path=()):
    """The path and default of each range, chance and number."""
    for each in fields(group):
        value = getattr(group, each.name)
        if isinstance(value, Settable):
            yield from settings(value, (*path, each.name))
        elif isinstance(value, Uniform | Chance | float):
            yield (*path, each.name), value


@pytest.mark.parametrize("kind", [SimulatedScans, SharpBrains])
def test_the_caches_key_changes_with_every_range_and_only_then(kind, monkeypatch):
    monkeypatch.setattr(synthetic, "CachedScans", lambda makers, *_: next(iter(makers)))
    keys = [synthetic.cached([kind(1, 0)], "")]
    for path, default in settings(kind(1, 0)):
        change = default.high if isinstance(default, Uniform) else 0.123
        for name in reversed(path):
            change = {name: change}
        keys.append(synthetic.cached([kind(1, 0, **change)], ""))
    assert len(set(keys)) == len(keys) > 20
    assert synthetic.cached([kind(1, 0, lesions=[1, 11], scanner={})], "") == keys[0]


def test_the_manual_gives_every_range_with_its_default():
    manual = (BUNDLE_ROOT / "docs" / "ranges.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`(\w+)` (\[.*?\](?: log)?|\d+(?:\.\d+)?)", manual))
    declared = set()
    for group in (
        SimulatedScans(1, 0),
        SharpBrains(1, 0),
        VaryNoise(),
        InsertLesions(),
        InsertTexture(),
        InsertCrowd(),
        Reprocess(),
        MaskPatch(),
    ):
        for path, value in settings(group):
            if isinstance(value, Uniform):
                declared.add((path[-1], f"[{value.low:g}, {value.high:g}]" + " log" * isinstance(value, LogUniform)))
            else:
                declared.add((path[-1], f"{getattr(value, 'probability', value):g}"))
    assert listed == declared


def test_a_setting_changes_what_is_drawn_and_keeps_the_other_defaults():
    rng, changed = np.random.default_rng(0), {"tof": 1, "back_projection": 0, "scatter": 0.4, "randoms": [0.1, 0.2]}
    scanners = [SimulatedScans(1, 0, scanner=changed).scanner(rng, (3, 3, 3)) for _ in range(20)]
    assert all(each.tof_mm and each.scatter == 0.4 and 0.1 <= each.randoms <= 0.2 for each in scanners)
    assert SharpBrains(1, 0, scanner=changed).scanner.filter_mm == Uniform(0, 3.5)
    assert SimulatedScans(1, 0).scanner.tof == Chance(0.3)
    assert {Count(1, 3)(rng) for _ in range(50)} == {1, 2, 3}


def test_a_pair_may_hold_nothing_but_an_even_body():
    shapes = {"regions": 0, "organs": {"count": 0}, "folds": 0, "bowel": 0, "ribs": 0}
    objects = {"brain_weight": 0, "pixel_mm": 4, "shapes": shapes, "body": {"rind": 0, "texture": 0}}
    scans = SimulatedScans(1, 0, objects=objects, lesions=0, voxel_counts=1)
    assert np.unique(scans.objects(np.random.default_rng(0), Sources([], [], [])).activity).tolist() == [0, 1]
    pair = scans[0]
    assert not pair["lesions"].any() and pair["spacing"][1] == 4 and pair["image"].isfinite().all()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"scanner": {"scater": 0}}, "scanner#scater: is not a setting. Write scatter"),
        ({"scanner": {"tof": 30}}, "scanner#tof: cannot be 30. Give a probability"),
        ({"scanner": [1, 2]}, "scanner: cannot be"),
        ({"usual_noise": [0.6, 0.1]}, "usual_noise: cannot be"),
        ({"usual_noise": [0, 1]}, "usual_noise: cannot be"),
        ({"depth_mm": "deep"}, "depth_mm: cannot be"),
        ({"lesions": [1, 2.5]}, "lesions: cannot be"),
        ({"objects": {"shapes": {"organs": {"count": [1, 2, 3]}}}}, "objects#shapes#organs#count: cannot be"),
        ({"objects": {"brain_weight": -1}}, "objects#brain_weight: cannot be -1"),
        ({"objects": {"brain_weight": 0, "shape_weight": 0}}, "objects: has no kind to draw"),
    ],
)
def test_a_wrong_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        SimulatedScans(1, 0, **setting)[0]
