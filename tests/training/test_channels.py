"""Adding CT or MR to a trained model."""

import json

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser

from petdenoise.cli import main
from petdenoise.denoising.model import SHIPPED
from petdenoise.errors import InputError, cause_behind
from petdenoise.networks.noise_aware import NoiseAwareUNet
from petdenoise.scans import read_scan
from petdenoise.training.run.settings import read_config, run_config
from petdenoise.training.saving.export import start_from
from petdenoise.training.uptake import InsertLesions
from training import toys

SPACING = torch.tensor([3.0, 4.0, 4.0])


def ct(shape):
    """Air, tissue and bone, in Hounsfield units."""
    return np.random.default_rng(0).choice(np.float32([-1000, 40, 700]), shape)


@pytest.mark.parametrize("model", SHIPPED)
def test_new_channels_change_nothing_at_first(model):
    pet = torch.from_numpy(toys.pair(0)[0][None, None, :, :16, :16] / 2000)
    further = torch.from_numpy(ct((1, 2, 16, 16, 16)) / 100)
    torch.manual_seed(0)
    wider = start_from(NoiseAwareUNet(in_channels=3), model, ["pet", "ct", "t1"]).eval()
    with torch.no_grad():
        found, expected = (
            wider(torch.cat([pet, further], 1), SPACING[None]),
            start_from(NoiseAwareUNet(), model).eval()(pet, SPACING[None]),
        )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_lesions_go_into_the_pet_as_if_it_were_alone():
    low, full = (torch.from_numpy(volume[None] / 2000) for volume in toys.pair(0))
    further = torch.from_numpy(ct(low.shape) / 100)
    alone, both = (
        InsertLesions()({"image": image, "label": full, "spacing": SPACING})
        for image in (low, torch.cat([low, further]))
    )
    assert both["lesions"].any()
    assert toys.same(both, alone | {"image": torch.cat([alone["image"], further])})


def test_the_shipped_model_is_fine_tuned_with_ct_and_denoises_a_batch(tmp_path):
    for number in range(2):
        for kind, voxels in zip(("low", "full", "ct"), (*toys.pair(number), ct(toys.SHAPE)), strict=True):
            toys.write(tmp_path / "data" / kind / f"p{number}.nii", voxels)
    settings = {"dataset_dir": str(tmp_path / "data"), "output_dir": str(tmp_path / "run"), "channels": ["pet", "ct"]}
    short = {"max_epochs": 1, "steps_per_epoch": 1, "batch_size": 1, "patch_size": [16, 24, 24], "device": "cpu"}
    run_config(read_config(), settings | short | {"finetune": True, "simulated_count": 1})
    assert 0 < toys.weights(tmp_path / "run")["further.weight"].abs().max() < 0.005
    card = (tmp_path / "run" / "models" / "card.md").read_text()
    missed = [line for line in card.splitlines() if "| missed |" in line]
    assert "**Result: " in card and all("False foci" in line or "The same: worst" in line for line in missed)

    options = [f"--model={tmp_path / 'run'}", f"--with=ct={tmp_path / 'data'}"]
    assert main(["denoise", str(tmp_path / "data" / "low"), str(tmp_path / "out"), *options]) == 0
    (low, full), result = toys.pair(1), read_scan(tmp_path / "out" / "p1.nii").voxels
    assert np.std(result - full) < 0.8 * np.std(low - full)


def test_further_channels_need_scans_that_have_them(tmp_path):
    with pytest.raises(InputError, match="simulated scans lack"):
        run_config(read_config(), {"channels": ["pet", "ct"], "output_dir": str(tmp_path / "run")})
    assert not (tmp_path / "run").exists()


def test_a_run_from_before_lesions_went_with_channels_reopens_if_it_is_the_same(tmp_path):
    def reopened(channels):
        now, before = (read_config() | {"channels": channels, "output_dir": str(tmp_path)} for _ in range(2))
        before["augmentations"][1]["_disabled_"] = "$len(@channels) > 1"
        (tmp_path / "run.json").write_text(json.dumps({"format": 1, "config": before}))
        (tmp_path / "checkpoint.pt").touch()
        return ConfigParser(now).get_parsed_content("run_dir")

    assert reopened(["pet"]) == tmp_path
    with pytest.raises(RuntimeError) as caught:
        reopened(["pet", "ct"])
    assert "another augmentations" in str(cause_behind(caught.value, InputError))
