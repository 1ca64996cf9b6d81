"""Each measuring script runs from start to end, on one or two small subjects with coarse voxels."""

import importlib.util
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from petdenoise.evaluation.safety import battery, detection, false_positives, real, subjects, uptake
from petdenoise.resources import BUNDLE_ROOT
from petdenoise.simulation import Scanner

SCRIPTS = BUNDLE_ROOT / "scripts"
COARSE = (6.0, 6.0, 6.0)
PROTOCOLS = [(COARSE, Scanner(counts=45_000, iterations=1, subsets=7))]
SPLITS = {"validation": battery.Split(1, 2, 1, (18,), range(24, 25))}


@pytest.fixture
def script(request, tmp_path, monkeypatch, capsys):
    """The script that the test is named after. Calling it with its arguments and some constants gives its output."""
    name = request.node.name.removeprefix("test_")
    spec = importlib.util.spec_from_file_location(name, SCRIPTS / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, name, module)
    if name != "check_qualification":
        monkeypatch.setattr(subjects, "PROTOCOLS", PROTOCOLS)
    monkeypatch.setattr(battery, "SPLITS", SPLITS)
    cached = battery.cached
    monkeypatch.setattr(battery, "cached", lambda _, *arguments: cached(tmp_path / "subjects", *arguments))
    monkeypatch.chdir(tmp_path)
    spec.loader.exec_module(module)

    def run(*arguments, **constants):
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        module.main()
        return capsys.readouterr().out

    run.module = module
    return run


def test_every_measuring_script_has_a_test():
    assert {f"test_{path.stem}" for path in SCRIPTS.glob("measure_*.py")} <= globals().keys()


def test_safety_battery(script, shared_data, monkeypatch):
    monkeypatch.setattr(battery, "_FEW", 1)
    monkeypatch.setattr(uptake, "CROWDS", (12,))
    monkeypatch.setattr(real, "_ROUNDS", 1)
    monkeypatch.setattr(false_positives, "MOST_BY_DOSE", {0.25: 1.0})
    monkeypatch.setattr(detection, "LENGTH_MM", 110.0)
    monkeypatch.setattr(battery, "fine_brain", lambda *_: subjects.torso(subjects.Group(1, 60.0, 0, (1.0,)), 0))
    printed = script("--data", shared_data, "--save", "saved.json")
    assert re.search(r"drawn anatomy: sensitivity \| \d", printed) and "not run" not in printed
    printed = script("--data", shared_data, "--save", "saved.json", "--resume", "--against", "saved.json")
    assert "No target is missed by more" in printed
    script("--tables-only", DOCS=shutil.copytree(BUNDLE_ROOT / "docs", Path("docs")))
    assert Path("docs/validation.md").read_bytes() == (BUNDLE_ROOT / "docs" / "validation.md").read_bytes()


def test_make_pictures(script, program, tmp_path):
    docs = BUNDLE_ROOT / "docs"
    assert {docs / path for path in script.module.PICTURES} == {*docs.rglob("*.png"), *docs.rglob("*.webp")}
    program("chromium")
    script("reader-study", "--out", tmp_path, STUDY_PATIENTS=4)
    assert (tmp_path / "pictures" / "reader-study.webp").stat().st_size > 10_000


def test_measure_lesions(script):
    printed = script("--doses", 1, LENGTH_MM=80.0, LESIONS_A_SCAN=5)
    assert re.search(r"\| 100% \| default \| \d+%", printed) and "well supported" in printed


def test_measure_evidence(script, shared_data):
    sizes = {
        "SPLITS": {"validation": (1, 1, [24], [])},
        "DOSES": (0.25,),
        "COVERED_DOSES": (1.0,),
        "SCANS": 2,
        "CROWD": 20,
    }
    printed = script("--faulty", "default", "--data", shared_data, **sizes)
    assert re.search(r"erased from it \| \d of \d", printed) and "STS_024" in printed and "SUVpeak covered" in printed


def test_measure_noise(script, shared_data):
    def brain(seed, *_):
        torso = subjects.torso(subjects.Group(seed, 60.0, 0, (0.25,), scans=2), 0)
        return replace(torso, phantom=replace(torso.phantom, region_names={subjects.LABELS["liver"]: "cortex"}))

    printed = script("--data", shared_data, SCANS=2, DOSES=(0.25,), brain=brain)
    assert float(re.search(r"\| Liver \| ([\d.]+)", printed)[1]) == pytest.approx(1, abs=0.3)


def test_measure_fidelity(script, shared_data):
    printed = script(shared_data, GRIDS=[("body", 8.0, 0)], DOSES=(0.25,))
    assert "Real tumours 24 to 24" in printed and re.search(r"\| Body, 8 mm \| [+-]\d", printed)


def test_measure_amyloid(script, shared_data):
    groups = {"The same, by dose": script.module.Group(1, spacing=(5.0, 4.0, 4.0))}
    printed = script("cache", "amyloid", "--data", shared_data, HEADS={"validation": (13,)}, GROUPS=groups)
    assert re.search(r"\| 1% \| amyloid \| [+-]\d", printed) and "Structure kept" in printed


def test_measure_dynamic(script):
    name, scene = next(iter(script.module.SCENES.items()))
    small = replace(scene, phantoms=replace(scene.phantoms, spacing=(8.0, 8.0, 8.0), lesions=3))
    assert "| Joint |" in script("--subjects", 1, SCENES={name: small})


def test_measure_finetuning(script):
    short = ["steps_per_epoch=2", "patch_size=[8,16,16]", "rehearsal_share=0", "learning_rate=0.003", "battery=false"]
    sizes = {"TUNING": [0, 1], "TESTING": [2], "SHAPE": (16, 48, 68), "SPACING": COARSE}
    options = ["--epochs", 1, *(f"--set={each}" for each in short)]
    printed = script("runs", *options, OPTIONS={script.module.NOISE_FREE: []}, **sizes)
    assert 0 < abs(float(re.search(r"PSNR over shipped: .*largest (\S+)", printed)[1])) < 3


def test_check_qualification(script):
    sizes = {"SHAPE": (20, 48, 66), "SPACING": COARSE}
    printed = script("out", "--patients", 1, "--scanners", "OSEM", "--sources", "halves", **sizes)
    assert "OSEM | default | Denoised | " in printed and "Most steps" in printed


def test_check_ranking(script):
    output = script(SUBJECTS=[("body", COARSE)], DOSES=(0.5,))
    shared, independent = map(int, re.findall(r"(\d+) of 28 pairs", output))
    assert independent < shared
