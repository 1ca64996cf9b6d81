"""The diffusion overlay, from training to the command and the bundle."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.networks.schedulers import DDIMScheduler, DDPMScheduler

from petdenoise import Scan, denoise_scan, denoise_volume, find_scans, load_model, read_scan
from petdenoise.denoising.model import load_network
from petdenoise.errors import InputError
from petdenoise.networks.diffusion import ConditionalDiffusion
from petdenoise.resources import CONFIGS
from petdenoise.training.engine.inferers import as_model
from petdenoise.training.run.settings import run_config
from training.toys import AFFINE, halves, pair, train, write

SMALL = {"widths": [8, 8], "patch_size": [8, 16, 16], "max_epochs": 1, "steps_per_epoch": 12}
LOW = pair(0)[0]


@pytest.fixture(scope="module")
def run(toy_cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion")
    train(folder, toy_cohort, ["diffusion"], **SMALL, augmentations=[], learning_rate=0.02)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return load_model(run, "cpu", bare=True)


class Oracle(torch.nn.Module):
    """Answers as a perfect network would for one known residual, and notes the noise that it finds in its input."""

    def __init__(self, scheduler):
        super().__init__()
        self.schedule, self.residual, self.found = [scheduler], None, []

    def forward(self, inputs, times):
        if self.residual is None:
            return inputs[:, :9]
        (scheduler,), times = self.schedule, times.long()
        share = scheduler.alphas_cumprod[times]
        self.found.append(white := (inputs[:, :8] - share.sqrt() * self.residual) / (1 - share).sqrt())
        answers = {"sample": self.residual, "v_prediction": scheduler.get_velocity(self.residual, white, times)}
        return torch.cat([answers[scheduler.prediction_type], 0 * inputs[:, :1]], dim=1)


@pytest.mark.parametrize(("kind", "steps"), [("sample", 4), ("v_prediction", 3)])
def test_a_perfect_network_samples_the_label_and_each_step_is_at_its_own_time(kind, steps):
    truth, low, _ = (torch.from_numpy(each / 2000)[None, None] for each in halves(0, (8, 24, 24)))
    scheduler = DDIMScheduler(schedule="cosine", prediction_type="sample", clip_sample=False)
    network, spacing = ConditionalDiffusion(oracle := Oracle(scheduler), scheduler, steps), torch.ones(1, 3)
    oracle.residual, scheduler.prediction_type = network.training_pair(low, spacing, truth)[1], kind
    sample = network(torch.cat([low, torch.randn_like(low)], dim=1), spacing)
    assert torch.allclose(sample, truth, rtol=0.02)
    assert len(oracle.found) == steps
    assert all(torch.allclose(white, oracle.found[0], atol=1e-3) for white in oracle.found)


def test_a_scheduler_that_draws_noise_of_its_own_is_refused():
    with pytest.raises(InputError, match="DDIMScheduler"):
        ConditionalDiffusion(torch.nn.Identity(), DDPMScheduler())


def test_the_graph_gives_what_pytorch_gives(run, model):
    in_pytorch = replace(as_model(load_network(run / "models"), ["pet"]), bare=True)
    np.testing.assert_allclose(*(denoise_volume(LOW, AFFINE, each) for each in (model, in_pytorch)), rtol=1e-3)


def test_a_seed_gives_one_sample_in_any_tiles_units_and_padding(model):
    low = halves(1, (96, 24, 24))[1]
    whole = denoise_volume(low, AFFINE, model)
    np.testing.assert_array_equal(denoise_volume(low, AFFINE, model), whole)
    by_seed = np.abs(denoise_volume(low, AFFINE, replace(model, seed=1)) - whole).max()
    assert by_seed > 1

    tiling = replace(model.description.tiling, voxels=85_000)
    counted = replace(model, description=replace(model.description, tiling=tiling))
    tiled = denoise_volume(low, AFFINE, counted, progress=(shares := []).append)
    assert len(shares) > 1
    padded = denoise_volume(np.pad(low, 3), AFFINE, model)[3:-3, 3:-3, 3:-3]
    for other in (tiled, padded, denoise_volume(low / 700, AFFINE, model) * 700):
        assert np.abs(other - whole).max() < 0.05 * by_seed


def test_several_samples_give_their_mean_and_spread(model):
    low = LOW.copy()
    low[0, 0, 0] = np.nan
    result = denoise_scan(Scan(low, AFFINE), replace(model, seed=5, samples=3), strict=False)
    samples = [denoise_volume(low, AFFINE, replace(model, seed=seed)) for seed in (5, 6, 7)]
    np.testing.assert_allclose(result.scan.voxels, np.mean(samples, axis=0), rtol=1e-5)
    np.testing.assert_allclose(result.spread, np.nan_to_num(np.std(samples, axis=0, ddof=1)), atol=0.01)
    with pytest.raises(InputError, match="several frames"):
        denoise_scan(Scan(np.stack([LOW, pair(0)[1]]), AFFINE), replace(model, samples=2))


def test_the_command_needs_no_pytorch_and_the_bundle_agrees(run, tmp_path):
    write(tmp_path / "in", LOW, patient="A")
    words = ["denoise", *map(str, (tmp_path / "in", tmp_path / "a", "--model", run)), "--device", "cpu"]
    chosen = ["--seed", "3", "--samples", "2"]
    code = f"import sys; from petdenoise.cli import main; main({words + chosen}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split()[-1] == "False"
    settings = json.loads((tmp_path / "a" / "petdenoise-record.json").read_bytes())["settings"]
    assert (settings["seed"], settings["samples"]) == (3, 2)
    assert len(find_scans(tmp_path / "a").scans) == 1

    places = {"model": str(run), "dataset_dir": str(tmp_path / "in"), "output_dir": str(tmp_path / "b")}
    run_config(
        ConfigParser.load_config_file(CONFIGS / "inference.json"), places | {"seed": 3, "samples": 2}, "inference"
    )
    for name in ("", "petdenoise-spread.nii.gz"):
        ours, bundles = (read_scan(tmp_path / folder / name).voxels for folder in "ab")
        assert ours.max() > 0
        np.testing.assert_allclose(bundles, ours, atol=0.005 * ours.max())


@pytest.mark.parametrize(
    ("name", "setting", "words"),
    [
        ("identity", {"seed": 1}, "no effect"),
        ("default", {"samples": 2}, "no effect"),
        (None, {"samples": 0}, "from 1"),
    ],
)
def test_a_seed_or_a_count_that_cannot_be_used_is_refused(run, name, setting, words):
    with pytest.raises(InputError, match=words):
        load_model(name or run, "cpu", **setting)
