"""The lists of packages, their licences, and the commands without those that the light install leaves out."""

import json
import re
import runpy
import subprocess
import sys
import tomllib
from importlib.metadata import PathDistribution, packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from petdenoise.cli import COMMANDS
from petdenoise.packages import TO_INSTALL
from petdenoise.resources import BUNDLE_ROOT, CONFIGS

PROJECT = tomllib.loads((BUNDLE_ROOT / "pyproject.toml").read_text())["project"]
SITE = re.findall(r"^\w.*", (BUNDLE_ROOT / "requirements-site.txt").read_text(), re.M)
PINS = dict(re.findall(r"^([\w-]+)==(\S+)", (BUNDLE_ROOT / "constraints.txt").read_text(), re.M))
LICENCES = runpy.run_path(str(BUNDLE_ROOT / "scripts" / "check_licences.py"))

# Runs commands as if only some modules were installed, on a machine that has an NVIDIA driver.
WITHOUT = """
import ctypes, json, sys
from importlib.machinery import PathFinder
from unittest.mock import Mock
absent, lines = json.loads(sys.argv[1])
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in absent else find(name, *more)
library = ctypes.CDLL
ctypes.CDLL = lambda name, *more, **named: Mock(cuInit=int) if name == "libcuda.so.1" else library(name, *more, **named)
from petdenoise.cli import main
for line in lines:
    try:
        status = main(line.split())
    except SystemExit as end:
        status = end.code
    print("status", status)
"""


def run_light(lines, folder):
    """The exit statuses and the errors."""
    # pylibjpeg imports each of its plugins that is installed, also one that an earlier release left behind.
    light = LICENCES["installed_tree"](SITE).keys() | {"petdenoise", "pylibjpeg-libjpeg"}
    providers = packages_distributions().items()
    absent = [module for module, names in providers if not light & set(map(canonicalize_name, names))]
    assert {"torch", "SimpleITK"} <= set(absent)
    command = [sys.executable, "-c", WITHOUT, json.dumps([absent, lines])]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [int(status) for status in re.findall(r"^status (\d+)", done.stdout, re.M)], done.stderr


def test_the_lists_of_packages_agree():
    assert set(SITE) <= set(PROJECT["dependencies"])
    left_out = {Requirement(line).name for line in PROJECT["dependencies"] if line not in SITE or ";" in line}
    providers = packages_distributions()
    assert left_out == {canonicalize_name(providers[module][0]) for module in TO_INSTALL}

    for requirement in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]):
        assert PINS[requirement.name] in requirement.specifier
    metadata = json.loads((CONFIGS / "metadata.json").read_bytes())
    stated = {name: metadata[f"{key}_version"] for name, key in [("monai",) * 2, ("numpy",) * 2, ("torch", "pytorch")]}
    assert (stated | metadata["required_packages_version"]).items() <= PINS.items()


def test_the_light_install_works_and_says_what_it_lacks(tmp_path):
    working = [
        *(f"{name} --help" for name in COMMANDS),
        "simulate c --count 1 --voxel 8 --lesions 1 --dicom",
        "inspect c/low",
        "convert c/low/subject001 low.nii",
        "denoise c/low out --report",
        "evaluate c/full out --out results",
        "simulate d --series dynamic --count 1 --voxel 8 --schedule 3x600",
        "denoise d/low frames --report --harmonise 6",
    ]
    (tmp_path / "scan.nrrd").write_text("NRRD0004\n")
    lacking = {
        # These come to their own checks, so they have imported all that they need.
        "evaluate c/full out --independent --out scores": "c/full: holds no halves",
        "qualify patients d/full --out doses": "is one of several frames",
        "qualify phantom c/full --ratio 10 --out earl": "shows no NEMA",
        "train": "train: needs the package (monai|torch), .* `pip install -c constraints.txt .`",
        "denoise low.nii gpu.nii --device cuda": "cuda: needs the package torch",
        "convert low.nii low.mha": "low.mha: needs the package SimpleITK, .* simpleitk`",
        "convert scan.nrrd scan.nii": "scan.nrrd: needs the package SimpleITK",
    }
    statuses, errors = run_light([*working, *lacking], tmp_path)
    assert statuses == [0] * len(working) + [1] * len(lacking), errors
    assert all(re.search(message, errors) for message in lacking.values()), errors
    assert not (tmp_path / "low.mha").exists()


@pytest.mark.parametrize(
    ("fields", "allowed"),
    [
        ("License-Expression: MPL-2.0 AND MIT", True),
        ("License-Expression: MIT AND GPL-3.0-only", False),
        ("License-Expression: MIT AND BUSL-1.1", False),
        ("Classifier: License :: OSI Approved :: GNU General Public License v3 (GPLv3)\nLicense: MIT", False),
        ("Classifier: License :: OSI Approved :: BSD License", True),
        ("License: Use is not permitted", False),
        ("Summary: Says nothing", False),
    ],
)
def test_only_known_licences_without_copyleft_pass(fields, allowed, tmp_path):
    (tmp_path / "METADATA").write_text(f"Name: example\n{fields}\n")
    assert LICENCES["is_allowed"](PathDistribution(tmp_path)) == allowed


def test_the_licence_check_follows_requirements_but_not_extras_that_nobody_asked_for():
    tree = LICENCES["installed_tree"](["matplotlib", "pylibjpeg[rle]", "absent; python_version < '3'"])
    assert {"python-dateutil", "pylibjpeg-rle"} <= tree.keys()
    assert "pylibjpeg-openjpeg" not in tree
