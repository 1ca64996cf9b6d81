"""A fine-tuned model that takes CT, packed and used away from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from monai import bundle
from monai.data import MetaTensor

from distribution.test_zoo import downloaded, files
from petdenoise import InputError, denoise_volume, load_model, read_scan
from petdenoise.scans.scan import reverse_axes
from training import toys

NETWORK = {"_target_": "petdenoise.CompactUNet", "in_channels": 2, "widths": [4, 4, 4]}
SETTINGS = {"network_def": NETWORK, "channels": ["pet", "ct"], "max_epochs": 1, "learning_rate": 0.03}
CT = np.random.default_rng(0).normal(40, 100, toys.SHAPE).astype(np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The parent is gone by the time that its child is packed."""
    folder = tmp_path_factory.mktemp("guided")
    for number in range(4):
        for kind, voxels in zip(("low", "full", "ct"), (*toys.pair(number), CT), strict=True):
            toys.write(folder / "scans" / kind / f"p{number}.nii", voxels)
    toys.train(folder / "first", folder / "scans", name="first", **SETTINGS)
    toys.train(folder / "run", folder / "scans", finetune=str(folder / "first"), seed=1, **SETTINGS)
    shutil.move(folder / "first", folder / "moved")
    downloaded(folder, "site", "--model", folder / "run", "--name", "site", "--authors", "Ada")
    return folder


def test_it_says_what_it_was_made_from(folder):
    root, parent = folder / "hub" / "site", load_model(folder / "moved", "cpu").sha256
    origin = f"fine-tuned from the model first (SHA-256 {parent[:16]}), on 3 scans of 3 patients."
    assert origin in (root / "README.md").read_text()
    assert origin in json.loads((root / "configs" / "metadata.json").read_bytes())["data_source"]
    assert not [path for path in root.rglob("*.*") if str(folder).encode() in path.read_bytes()]


def test_the_cards_commands_denoise_and_train_the_same_weights_again(folder):
    root, scans = folder / "hub" / "site", folder / "scans"
    given = {"IN": scans / "low" / "p0.nii", "OUT": folder / "out.nii", "CT": scans / "ct", "SCANS": scans}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for line in (root / "README.md").read_text().splitlines():
        if "run inference" in line or "run training" in line:
            words = [str(given.get(word, word.strip('"'))) for word in line.split()[1:]]
            subprocess.run([sys.executable, *words], cwd=root, env=environment, check=True)
    expected = denoise_volume(toys.pair(0)[0], toys.AFFINE, load_model(folder / "run", "cpu"), extras=[CT])
    np.testing.assert_allclose(read_scan(folder / "out.nii").voxels, expected, rtol=0.005)
    torch.testing.assert_close(toys.weights(root / "runs" / "compact"), toys.weights(folder / "run"), rtol=0, atol=2e-3)


def test_the_loaded_network_takes_pet_and_ct_as_channels(folder):
    bundle.verify_net_in_out("network_def", **files(folder / "hub" / "site"))
    network = bundle.load("site", workflow_type="inference", bundle_dir=folder / "hub", device="cpu")
    low, model = toys.pair(0)[0], load_model(folder / "run", "cpu")
    expected, other = (denoise_volume(low, toys.AFFINE, model, extras=[each]) for each in (CT, CT[::-1]))
    image = MetaTensor(np.stack([low.T, CT.T])[None], reverse_axes(toys.AFFINE))
    result = network(image)
    assert result.shape == (1, 1, *low.T.shape)
    assert np.abs(result.detach()[0, 0].array.T - expected).max() < 0.05 * np.abs(other - expected).max()
    with pytest.raises(InputError, match="Give pet, ct"):
        network(image[:, :1])
