"""The Model Zoo's checks, on the zips that scripts/pack_bundle.py builds."""

import ast
import json
import re
import runpy
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from monai import bundle
from monai.data import MetaTensor

from node.harness import write_series
from petdenoise import __version__, denoise_volume
from petdenoise.denoising.model import load_model
from petdenoise.denoising.model_info import Description
from petdenoise.jobs.batch import denoise_path
from petdenoise.resources import BUNDLE_ROOT, CONFIGS, MODELS
from petdenoise.scans import read_scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import reverse_axes
from petdenoise.training.saving.own_code import imports_of
from petdenoise.workflows.network import network_settings

METADATA = json.loads((CONFIGS / "metadata.json").read_bytes())


def pack(*words):
    with patch.object(sys, "argv", ["pack_bundle.py", *map(str, words)]):
        runpy.run_path(str(BUNDLE_ROOT / "scripts" / "pack_bundle.py"), run_name="__main__")


def downloaded(folder, name, *words):
    pack("--out", folder / "dist", *words)
    url = (folder / "dist" / f"{name}_v{__version__}.zip").as_uri()
    bundle.download(name=name, url=url, bundle_dir=folder / "hub", progress=False)
    return folder / "hub" / name


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    return downloaded(tmp_path_factory.mktemp("shipped"), "pet_denoising")


@pytest.fixture(scope="module")
def own(tmp_path_factory, own_model):
    return downloaded(
        tmp_path_factory.mktemp("own"), "site", "--model", own_model, "--name", "site", "--authors", "Ada"
    )


@pytest.fixture(params=["shipped", "own"])
def root(request):
    return request.getfixturevalue(request.param)


def files(root):
    return {"meta_file": str(root / "configs/metadata.json"), "config_file": str(root / "configs/inference.json")}


def test_the_metadata_follows_monais_schema(root, shared_data):
    with patch("monai.bundle.scripts.download_url"):
        bundle.verify_metadata(files(root)["meta_file"], filepath=shared_data / "meta_schema.json")
    assert __version__ in json.loads((root / "configs/metadata.json").read_bytes())["changelog"]


def test_the_loaded_and_the_exported_network_give_the_commands_result(root, own_model, tmp_path):
    bundle.verify_net_in_out("network_def", **files(root))
    weights = str(root / "models/model.pt")
    bundle.ckpt_export("network_def", tmp_path / "model.ts", weights, **files(root))
    loaded = bundle.load(root.name, workflow_type="inference", bundle_dir=root.parent, device="cpu")

    tile, spacing = np.random.default_rng(0).gamma(20, 0.05, (1, 16, 24, 32)).astype(np.float32), (3.0, 4.0, 4.0)
    expected = load_model(own_model if root.name == "site" else "default", "cpu").predict(tile, spacing)
    assert np.abs(expected - tile[0]).max() > 0.02
    for network in (loaded, torch.jit.load(tmp_path / "model.ts")):
        with torch.no_grad():
            result = network(torch.from_numpy(tile)[None], torch.tensor([spacing]))
        np.testing.assert_allclose(result[0, 0], expected, atol=1e-4)

    voxels, affine = 900 * tile[0, :13, :21, :30], axial_affine(spacing)
    expected = denoise_volume(voxels, affine, load_model(own_model if root.name == "site" else "default", "cpu"))
    result = loaded(MetaTensor(voxels.T[None, None], reverse_axes(affine)))
    np.testing.assert_allclose(result.detach()[0, 0].array.T, expected, rtol=0.005)


@pytest.mark.parametrize(("kind", "config"), [("train", "train.yaml"), ("inference", "inference.json")])
def test_the_workflows_have_monais_properties(shipped, tmp_path, kind, config):
    small = {"simulated_count": 1} if kind == "train" else {}
    places = {"config_file": shipped / "configs" / config, "bundle_root": shipped, "output_dir": tmp_path / "out"}
    workflow = bundle.create_workflow(workflow_type=kind, **{name: str(path) for name, path in places.items()}, **small)
    assert workflow.check_properties() == []


def test_the_declared_network_is_the_shipped_one():
    config = bundle.ConfigParser(bundle.ConfigParser.load_config_file(CONFIGS / "inference.json"))
    shipped = Description.load(MODELS / "model.json")
    assert config["network_def::generator"] == shipped.network
    assert network_settings(config.get_parsed_content("network_def").description) == network_settings(shipped)


def test_the_card_has_the_zoos_form_and_its_links_lead_somewhere(root):
    for card in (root / "docs/README.md", root / "README.md"):
        text = card.read_text()
        for heading in ("Authors", "Tags", "Model description", "Data", "Performance", "Limitations", "References"):
            assert f"# {heading}\n" in text
        assert [link for link in re.findall(r"\]\((?!\w+:)([^)#]+)", text) if not (card.parent / link).exists()] == []
    assert all((root / name).is_file() for name in ("LICENSE", "docs/data_license.txt", "models/model.onnx"))
    assert max(path.stat().st_size for path in root.rglob("*")) < 25e6


def test_a_users_bundle_claims_none_of_the_shipped_results(own, own_model, tmp_path):
    assert "stated no results" in (own / "docs/README.md").read_text()
    assert sorted(path.name for path in (own / "models").iterdir()) == ["model.json", "model.onnx", "model.pt", "noise"]
    with pytest.raises(SystemExit, match="Give --name and --authors"):
        pack("--out", tmp_path, "--model", own_model)


def test_a_bundle_leaves_out_the_node_and_what_only_that_needs(root):
    assert not {"node", "study", "qualification"} & {path.name for path in (root / "petdenoise").iterdir()}
    required = (root / "requirements.txt").read_text()
    assert "monai==" in required and "openvino==" in required and "pynetdicom" not in required
    for path in (root / "petdenoise").rglob("*.py"):
        for name in imports_of(path, ""):
            source = Path(*name.split(".")).with_suffix(".py")
            assert (root / source).is_file() == (BUNDLE_ROOT / "bundle" / source).is_file()
    assert (root / "configs" / "train.yaml").is_file() != (root / "configs" / "train.json").is_file()


def test_the_metadata_lists_every_package_that_is_imported():
    def normal(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    listed = {"monai", "torch", "numpy", *map(normal, METADATA["required_packages_version"])}
    project = tomllib.loads((BUNDLE_ROOT / "pyproject.toml").read_text())["project"]
    assert listed == set(map(normal, project["dependencies"]))

    imported = set()
    for path in (BUNDLE_ROOT / "bundle").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    third_party = imported - sys.stdlib_module_names - {"petdenoise", "bm4d"}  # Its licence keeps it optional.
    assert {module for module in third_party if not listed & set(map(normal, providers[module]))} == set()


def test_unzipped_elsewhere_it_denoises_a_series_with_its_own_code_and_model(own, own_model, tmp_path):
    write_series(tmp_path / "in")
    words = (
        f"run inference --config_file configs/inference.json --dataset_dir {tmp_path}/in --output_dir {tmp_path}/out"
    )
    subprocess.run([sys.executable, "-m", "monai.bundle", *words.split()], cwd=own, check=True)
    denoise_path(tmp_path / "in", tmp_path / "command", own_model)
    np.testing.assert_allclose(read_scan(tmp_path / "out").voxels, read_scan(tmp_path / "command").voxels, rtol=0.005)
    where = [sys.executable, "-c", "from petdenoise.resources import MODELS; print(MODELS)"]
    assert Path(subprocess.check_output(where, cwd=own, text=True).strip()) == own / "models"
