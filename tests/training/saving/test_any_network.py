"""MONAI's networks, and a user's own, as generators from config alone."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import yaml
from monai import bundle
from monai.networks.nets import BasicUNet, UNet
from torch import nn

from petdenoise.cli import main
from petdenoise.denoising import model as models
from petdenoise.denoising.model import load_model, load_network
from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.runtime import for_any_size
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.networks.generator import Generator
from petdenoise.resources import BUNDLE_ROOT, CONFIGS
from petdenoise.scans import read_scan
from petdenoise.training.engine.inferers import as_model
from petdenoise.training.run.generators import as_generator
from petdenoise.training.run.settings import read_config, run_config
from training.toys import AFFINE, pair, same, weights

ONE = {"in_channels": "$len(@channels)", "out_channels": 1}
UNET = {"_target_": "UNet", "spatial_dims": 3, "channels": [2, 4, 4], "strides": [2, 2], **ONE}
NETWORKS = {
    "UNet": UNET,
    "UNet in 2D": UNET | {"spatial_dims": 2, "norm": "batch"},
    "SegResNet": {"_target_": "monai.networks.nets.SegResNet", "blocks_down": [1, 1], "blocks_up": [1], **ONE},
    "DynUNet": {
        "_target_": "DynUNet",
        "spatial_dims": 3,
        "kernel_size": [3, 3, 3],
        "strides": [1, 2, 2],
        "upsample_kernel_size": [2, 2],
        "filters": [2, 4, 4],
        "deep_supervision": True,
        **ONE,
    },
    "SwinUNETR": {"_target_": "SwinUNETR", "feature_size": 12, "depths": [1, 1, 1, 1], **ONE},
}
SHORT = {"patch_size": [16, 16, 16], "batch_size": 1, "max_epochs": 1, "steps_per_epoch": 1, "device": "cpu"}
SHORT |= {"battery": False}
OWN_SOURCE = {
    "site_nets/__init__.py": "",
    "site_nets/unused.py": "",
    "site_nets/parts.py": "SHARE = 0.01\n",
    "site_nets/wrapper.py": """\
import torch
from . import parts

class Residual(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.gain = inner, torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, image):
        return image + parts.SHARE * self.gain * self.inner(image).view(image.shape)
""",
}


@pytest.fixture(autouse=True)
def import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    yield
    forget_own_code()


def forget_own_code():
    for name in [name for name in sys.modules if name.startswith("site_nets")]:
        del sys.modules[name]


def train(out, data, network, **settings):
    """With the default losses, augmentations and optimiser."""
    places = {"output_dir": str(out), "dataset_dir": str(data)}
    return run_config(read_config(), SHORT | places | {"network_def": network} | settings)


def pack(run, out):
    words = ["pack_bundle.py", "--model", str(run), "--name", "site", "--authors", "Ada", "--out", str(out)]
    with patch.object(sys, "argv", words):
        runpy.run_path(str(BUNDLE_ROOT / "scripts" / "pack_bundle.py"), run_name="__main__")
    (archive,) = out.glob("*.zip")
    with zipfile.ZipFile(archive) as contents:
        contents.extractall(out / "unzipped")
    return out / "unzipped" / "site"


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_of_monai_goes_from_training_to_a_packed_bundle(name, toy_cohort, tmp_path):
    run, source = tmp_path / "run", toy_cohort / "low" / "p0.nii.gz"
    parser = train(run, toy_cohort, NETWORKS[name], patch_size=[32, 32, 64] if name == "SwinUNETR" else [16, 32, 32])
    low, model = read_scan(source), load_model(run, "cpu")
    validated = as_model(parser.get_parsed_content("network"), ["pet"])
    expected = denoise_volume(low.voxels, low.affine, validated, 0.02, grain=0.18)
    assert not np.array_equal(expected, low.voxels)

    assert main(["denoise", str(source), str(tmp_path / "a.nii"), "--model", str(run), "--strength", "0.02"]) == 0
    assert_close(read_scan(tmp_path / "a.nii").voxels - low.voxels, expected - low.voxels)
    bundle.ConfigParser({"plain": model.description.network}).get_parsed_content("plain").load_state_dict(weights(run))

    root = pack(run, tmp_path / "dist")
    places = {"bundle_root": str(root), "dataset_dir": str(source), "output_dir": str(tmp_path / "b.nii")}
    inference = bundle.ConfigParser.load_config_file(root / "configs" / "inference.json")
    run_config(inference, places | {"strength": 0.02}, "inference")
    assert_close(read_scan(tmp_path / "b.nii").voxels - low.voxels, expected - low.voxels)


@pytest.mark.parametrize("name", ["UNet", "UNet in 2D"])
def test_monai_loads_and_scripts_a_packed_network(name, toy_cohort, tmp_path):
    train(tmp_path / "run", toy_cohort, NETWORKS[name])
    root, tile = pack(tmp_path / "run", tmp_path / "dist"), np.float32(pair(0)[1][None, :, :16, :16] / 2000)
    files = {"meta_file": str(root / "configs/metadata.json"), "config_file": str(root / "configs/inference.json")}
    bundle.ckpt_export("network_def", tmp_path / "model.ts", str(root / "models/model.pt"), **files)
    loaded = bundle.load("site", workflow_type="inference", bundle_dir=root.parent, device="cpu")
    expected = load_model(root, "cpu").predict(tile, (3.0, 4.0, 4.0))
    for network in (loaded, torch.jit.load(tmp_path / "model.ts")):
        with torch.no_grad():
            assert_close(network(torch.from_numpy(tile)[None], torch.tensor([[3.0, 4.0, 4.0]]))[0, 0], expected)


def test_a_run_resumes_to_the_same_weights(toy_cohort, tmp_path):
    train(tmp_path / "whole", toy_cohort, UNET, max_epochs=2, schedule=None)
    for epochs in (1, 2):
        train(tmp_path / "broken", toy_cohort, UNET, max_epochs=epochs, schedule=None)
    assert same(*(torch.load(tmp_path / run / "checkpoint.pt")["generator"] for run in ("whole", "broken")))


def test_a_network_that_an_expression_builds_can_be_built_again(toy_cohort, tmp_path):
    layer = {"_target_": "torch.nn.Conv3d", "kernel_size": 3, "padding": 1, **ONE}
    train(tmp_path, toy_cohort, "$torch.nn.Sequential(@layer, torch.nn.ReLU())", layer=layer)
    assert same(load_network(tmp_path / "models", trust_code=True).state_dict(), weights(tmp_path))


@pytest.fixture(scope="module")
def own_run(toy_cohort, tmp_path_factory):
    """Two folds of a user's wrapper around a network of MONAI. Its source can no longer be imported."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "work" / "site_nets").mkdir(parents=True)
    for name, text in OWN_SOURCE.items():
        (folder / "work" / name).write_text(text)
    network = {"_target_": "site_nets.wrapper.Residual", "inner": "@trunk"}
    (folder / "work" / "mine.yaml").write_text(yaml.safe_dump(SHORT | {"network_def": network, "trunk": UNET}))
    command = ["train", str(toy_cohort), "--out", str(folder / "run"), "--method", str(folder / "work" / "mine.yaml")]
    with patch.object(sys, "path", list(sys.path)), patch.object(models, "cuda_available", lambda: True):
        assert main([*command, "--cross-validate", "--folds", "2"]) == 0
    forget_own_code()
    return folder / "run"


def test_own_code_runs_only_when_it_is_trusted(own_run, toy_cohort, tmp_path, monkeypatch):
    assert len(list((own_run / "out_of_fold").glob("*.nii.gz"))) == 6
    folder, source = own_run / "fold_0" / "models", toy_cohort / "low" / "p0.nii.gz"
    low = read_scan(source)
    monkeypatch.setattr(models, "cuda_available", lambda: True)
    expected = denoise_volume(low.voxels, low.affine, load_model(folder))
    with pytest.raises(InputError, match=r"names code outside.*--trust-code"):
        load_model(folder, "cuda")
    places = {"model": str(folder), "dataset_dir": str(source), "output_dir": str(tmp_path / "a.nii")}
    run_config(bundle.ConfigParser.load_config_file(CONFIGS / "inference.json"), places, "inference")
    assert_close(read_scan(tmp_path / "a.nii").voxels - low.voxels, expected - low.voxels)
    assert "site_nets" not in sys.modules

    monkeypatch.setattr(nn.Module, "to", lambda network, device: network)
    assert main(["denoise", str(source), str(tmp_path / "b.nii"), "--model", str(folder), "--trust-code"]) == 0
    assert "site_nets" in sys.modules
    assert_close(read_scan(tmp_path / "b.nii").voxels - low.voxels, expected - low.voxels)


def test_a_packed_bundle_holds_the_code_that_its_network_needs(own_run, tmp_path):
    root = pack(own_run / "fold_0", tmp_path)
    assert sorted(path.name for path in (root / "site_nets").iterdir()) == ["__init__.py", "parts.py", "wrapper.py"]
    training = json.loads((root / "configs" / "train.json").read_bytes())
    assert (training["trunk"], training["fold"], training["dataset_dir"]) == (UNET, None, None)
    load = "from monai import bundle; bundle.load('site', workflow_type='inference', bundle_dir='..', device='cpu')"
    subprocess.run([sys.executable, "-c", load], cwd=root, check=True)


def test_a_bundle_of_a_model_without_its_run_trains_the_same_network(own_run, toy_cohort, tmp_path):
    run = own_run / "fold_0"
    root = pack(shutil.copytree(run / "models", tmp_path / "copy"), tmp_path / "dist")
    (line,) = (line for line in (root / "README.md").read_text().splitlines() if "run training" in line)
    words = [*line.split()[1:], "--dataset_dir", toy_cohort]
    words += ["--max_epochs", "1", "--steps_per_epoch", "1", "--battery", "false"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([sys.executable, *words], cwd=root, env=environment, check=True)
    (again,) = (root / "runs").glob("*/models/model.json")
    before, after = (json.loads(path.read_bytes()) for path in (run / "models" / "model.json", again))
    assert (after["network"], after["adapter"]) == (before["network"], before["adapter"])


def test_a_model_cannot_start_a_download(own_run, tmp_path):
    description = json.loads((own_run / "fold_0" / "models" / "model.json").read_bytes())
    description["network"] = {"_target_": "monai.networks.nets.FlexibleUNet", "pretrained": True}
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match="names code outside"):
        load_network(tmp_path)


class Function(nn.Module):
    """A convolution, and then a function of its result."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Conv3d(1, 1, (1, 3, 5), padding=(0, 1, 2)), function
        nn.init.zeros_(self.layer.weight)

    def forward(self, image):
        return self.function(self.layer(image))


def pooled(image):
    coarse = nn.functional.avg_pool3d(image, 2, ceil_mode=True)
    return nn.functional.interpolate(coarse, scale_factor=2.0)[
        ..., : image.shape[2], : image.shape[3], : image.shape[4]
    ]


def adapted(network, patch_size=(16, 16, 16), **tiling):
    return as_generator(network=network, channels=["pet"], patch_size=patch_size, tiling=tiling)


@pytest.mark.parametrize(
    ("function", "found"),
    [
        (torch.tanh, {"multiple": (1, 1, 1), "halo": (0, 1, 2), "window": None}),
        (pooled, {"multiple": (2, 2, 2), "halo": (0, 2, 2), "window": None}),
        (lambda image: nn.functional.pad(image[:, :, 2:-2], [0, 0, 0, 0, 2, 2]), {"least": (4, 1, 1)}),
        (lambda image: image - image.mean(), {"window": (16, 16, 16)}),
        (lambda image: image.reshape(1, 1, 16, 16, 16), {"window": (16, 16, 16)}),
        (lambda image: image.reshape([int(size) for size in image.shape]), {"window": (16, 16, 16)}),
    ],
    ids=["local", "strided", "least size", "global", "one size", "one size in its graph"],
)
def test_probing_finds_the_tiling(function, found):
    tiling = adapted(Function(function)).tiling
    assert {name: getattr(tiling, name) for name in found} == found


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_on_one_core_a_graph_that_fails_crashes_no_later_one():
    pin = "import os, sys, pytest; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); sys.exit(pytest.main())"
    done = subprocess.run([sys.executable, "-c", pin, __file__, "-q", "-k", "probing_finds"], capture_output=True)
    assert done.returncode == 0 and b"7 passed" in done.stdout


def test_the_config_overrides_what_probing_finds():
    tiling = adapted(Function(lambda image: image - image.mean()), halo=[4, 5, 6], multiple=[2, 2, 2], voxels=9).tiling
    assert tiling == Tiling(multiple=(2, 2, 2), halo=(4, 5, 6), voxels=9)
    assert adapted(Function(torch.tanh), window=[8, 8, 8]).tiling.window == (8, 8, 8)


@pytest.mark.parametrize(
    ("is_monais", "residual", "share"), [(True, None, 1), (True, False, 0), (False, None, 0), (False, True, 1)]
)
def test_by_default_only_a_network_of_monai_gives_the_change(is_monais, residual, share):
    network, image = UNet(3, 1, 1, (2, 2), (2,)) if is_monais else Function(torch.tanh), torch.rand(1, 1, 8, 8, 8)
    generator = as_generator(network=network, channels=["pet"], patch_size=(8, 8, 8), residual=residual)
    torch.testing.assert_close(generator(image), network(image) + share * image)


def test_a_subclass_keeps_the_tiling_that_it_declares():
    class Own(Function, Generator):
        tiling = Tiling(multiple=(2, 4, 4), halo=(3, 3, 3), voxels=10**5)

    assert adapted(Own(torch.tanh)).tiling == Own.tiling


def test_bfloat16_is_kept_from_a_convolution_with_too_few_slices():
    network = BasicUNet(out_channels=1, features=[2] * 6)
    assert [adapted(network, (slices, 32, 32)).thin for slices in (32, 48)] == [True, False]


@pytest.mark.parametrize("norm", ["batch", "instance"])
def test_the_result_does_not_depend_on_the_tiles(norm):
    network = adapted(UNet(3, 1, 1, (2, 4, 4), (2, 2), norm=norm))
    model, low = replace(as_model(network, ["pet"]), bare=True), np.tile(pair(0)[1], (3, 1, 1))
    small = replace(model, description=replace(model.description, tiling=replace(network.tiling, voxels=30_000)))
    assert_close(denoise_volume(low, AFFINE, small), denoise_volume(low, AFFINE, model))
    assert model.predict(np.ones((1, 1, 2, 3), np.float32), (2, 2, 2)).shape == (1, 2, 3)


def test_windows_leave_no_seam():
    tiling = Tiling(multiple=(1, 1, 1), halo=(0, 0, 0), voxels=1, window=(32, 4, 1))
    ramp = np.arange(101, dtype=np.float32)[None, :, None, None] * np.ones((1, 1, 7, 2), np.float32)
    assert_close(for_any_size(lambda tile, _: tile[0], tiling)(ramp, (2, 2, 2)), ramp[0])
    levels = for_any_size(lambda tile, _: np.full_like(tile[0], tile.mean()), tiling)(ramp, (2, 2, 2))
    assert np.abs(np.diff(levels, axis=0)).max() < 2  # Windows side by side would jump by 32.


@pytest.mark.parametrize(
    "function", [lambda image: torch.fft.fft(image).real, lambda image: image if image.std() > 0.5 else -image]
)
def test_a_network_that_cannot_be_exported_is_refused(function):
    with pytest.raises(InputError, match="network_def: cannot be exported"):
        adapted(Function(function))


@pytest.mark.parametrize(
    ("network", "settings", "message"),
    [
        (UNET | {"out_channels": 2}, {}, "gives 2 channels"),
        (UNET | {"in_channels": 3}, {}, "Check its input channels"),
        (UNET | {"strides": [2]}, {}, "network_def: cannot be built"),
        (UNET | {"stride": 2}, {}, "Write strides"),
        ({"_target_": "absent.Network"}, {}, "absent.Network is not found"),
        ({"_target_": "torch.nn.ReLU"}, {}, "not a network with weights"),
        (None, {}, "not a network with weights"),
        (UNET, {"patch_size": [14, 16, 16]}, r"patch_size: does not suit.*\[16, 16, 16\]"),
        (UNET, {"tiling": {"context": 3}}, "tiling: cannot be"),
        (UNET, {"residual": "yes"}, "residual: cannot be"),
        (UNET, {"tiling#halo": 3}, "tiling#halo: cannot be"),
        (UNET, {"tiling#window": [15, 15, 15]}, "cannot be exported"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(network, settings, message, toy_cohort, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", toy_cohort, network, **settings)
    assert not (tmp_path / "run").exists()
