"""The manual's commands, run as they are written but at a small size."""

import argparse
import importlib
import itertools
import re
import shlex
import shutil

import fire
import pytest
from monai import bundle

import petdenoise
from petdenoise.cli import main
from petdenoise.node.settings import load_settings
from petdenoise.resources import BUNDLE_ROOT
from petdenoise.scans.tracers import Tracer
from training import toys

PAGES = {path.name: path for path in (BUNDLE_ROOT / "README.md", *sorted((BUNDLE_ROOT / "docs").glob("*.md")))}
BUNDLE = ["python", "-m", "monai.bundle"]

# For each page whose commands are run: the paths that it takes for granted, and the example that stands there.
INPUTS = {
    "denoising.md": {"scans": "series"},
    "distribution.md": {"scans": "low"},
    "dynamic.md": {},
    "evaluation.md": {"full": "full", "low": "low", "denoised": "low", "scans": "series", "halves": "../halves"},
    "evidence.md": {"scan": "series"},
    "reader-studies.md": {"full": "full", "denoised": "low", "ct": "ct"},
    "simulation.md": {"scans": "series"},
    "start-physicist.md": {"scan": "series", "patients": "series", "phantom": "../nema/full/subject001"},
    "qualification.md": {
        "original": "series",
        "returned": "../returned",
        "phantom": "../nema/full/subject001",
        "scans": "series",
    },
    "training.md": {"pairs": ".", "scan": "series", "halves": "../halves"},
}
# Only parsed here, as they need a peer, readers' answers, brains or a paper's large networks. Other tests run them.
NOT_RUN = re.compile(r"petdenoise serve|study (analyse|serve)|amyloid|pt_wgan|ouyang")

_SHORT = {"max_epochs": 1, "steps_per_epoch": 1, "batch_size": 1, "simulated_count": 1, "battery": "false"}
SMALL = {
    r"petdenoise simulate(?!.*--from)": "--count 1 --voxel 8",
    r"--from.*--lesions": "--lesions 1",
    r"qualify (patients|phantom)": "--doses 50%",
    r"qualify.*--ratio": "--ratio 4",
    r"qualify.*--spheres": "--spheres 8",
    r"petdenoise train": " ".join(f"--set {name}={value}" for name, value in _SHORT.items()),
    r"--cross-validate": "--folds 2",
    r"run training": " ".join(f"--{name} {value}" for name, value in _SHORT.items()),
}


def blocks(page, language):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", PAGES[page].read_text(), re.M | re.S)
    return [text for name, text in found if re.fullmatch(language, name)]


def commands(page):
    return commands_in("".join(blocks(page, "sh|")))


def commands_in(text):
    lines = text.replace("\\\n", " ").replace(".venv/bin/", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if re.match(r" *(petdenoise|python|torchrun) ", line)]


def run_small(words):
    line = " ".join(words)
    words = words + " ".join(more for pattern, more in SMALL.items() if re.search(pattern, line)).split()
    if words[0] == "petdenoise":
        assert main(words[1:]) == 0, line
    else:
        fire.Fire(bundle, words[3:])


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_real_options_and_files(page):
    for words in commands(page):
        for path in re.findall(r"\b(?:configs|scripts)/[\w./]+", " ".join(words)):
            assert (BUNDLE_ROOT / path).exists(), words
        if words[0] == "petdenoise" and not {"--help", "--version"} & set(words):
            parser = argparse.ArgumentParser(prog=" ".join(words), allow_abbrev=False)
            importlib.import_module(f"petdenoise.cli.{words[1]}").add_arguments(parser)
            parser.parse_args(words[2:])


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_site_guides_config_is_one_that_the_node_accepts(tmp_path):
    (tmp_path / "node.yaml").write_text(*blocks("site.md", "yaml"))
    settings = load_settings(tmp_path / "node.yaml", {})
    settings.require_servable()
    assert settings.forward[0].title == "ARCHIVE"
    assert (
        next(rule for rule in settings.rules if rule.matches(Tracer("Florbetaben"), "Brain 20 min")).model == "amyloid"
    )
    assert not next(rule for rule in settings.rules if rule.matches(Tracer("FDG"), "PET WB Fast")).skip


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    assert (
        main(["simulate", str(folder / "cohort"), *["--count", "4", "--voxel", "8", "--lesions", "2", "--dicom"]]) == 0
    )
    assert (
        main(["simulate", str(folder / "nema"), *["--anatomy", "nema", "--count", "1", "--voxel", "4", "--dicom"]]) == 0
    )
    assert (
        main(["denoise", str(folder / "cohort/full/subject001"), str(folder / "returned"), "--model", "identity"]) == 0
    )
    for number, half in itertools.product(range(2), (1, 2)):
        toys.write(folder / "halves" / f"p{number}_half{half}.nii", toys.halves(number)[half])
    return folder / "cohort"


@pytest.mark.parametrize("page", INPUTS)
def test_a_pages_commands_run_in_order(page, examples, tmp_path, monkeypatch):
    for name, example in INPUTS[page].items():
        shutil.copytree(examples / ("full/subject001" if example == "series" else example), tmp_path / name)
    for name in ("configs", "models"):
        (tmp_path / name).symlink_to(BUNDLE_ROOT / name)
    (tmp_path / "limits.yaml").write_text(*blocks("qualification.md", "yaml"))
    monkeypatch.chdir(tmp_path)

    ours = [words for words in commands(page) if words[0] == "petdenoise" or words[:3] == BUNDLE]
    runnable = [words for words in ours if not NOT_RUN.search(" ".join(words))]
    assert runnable
    for words in runnable:
        run_small(words)
        # Separate examples use these same names.
        for name in ("results", "runs/compact"):
            shutil.rmtree(name, ignore_errors=True)


def test_the_api_reference_has_every_public_name():
    assert set(re.findall(r"^::: petdenoise\.(\w+)$", PAGES["api.md"].read_text(), re.M)) == set(petdenoise.__all__)
