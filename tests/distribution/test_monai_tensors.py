"""The inferer and the loaded network, in a program that reads and tiles with MONAI."""

import nibabel
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor, list_data_collate
from monai.inferers import SlidingWindowInferer
from monai.transforms import DivisiblePad, LoadImage, Orientation

from petdenoise import InputError, denoise_volume, load_model
from petdenoise.denoising.model_info import Description, Domain, Tiling
from petdenoise.denoising.series import denoise_scan
from petdenoise.evaluation.metrics.fidelity import psnr
from petdenoise.resources import BUNDLE_ROOT, CONFIGS, MODELS
from petdenoise.scans import Scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import LPS_TO_RAS, reverse_axes
from petdenoise.simulation import Scanner, body_phantom
from petdenoise.workflows.network import network_definition

SPACING = (3.0, 5.0, 5.0)
AFFINE = reverse_axes(axial_affine(SPACING))


@pytest.fixture(scope="module")
def config():
    return ConfigParser(ConfigParser.load_config_file(CONFIGS / "inference.json") | {"bundle_root": str(BUNDLE_ROOT)})


@pytest.fixture
def network(config):
    return config.get_parsed_content("network").eval()


@pytest.fixture(scope="module")
def scan():
    """In MONAI's order: a low-dose scan, the command's result, and a function that scores a result in dB."""
    rng = np.random.default_rng(7)
    phantom = body_phantom(rng, shape=(35, 54, 75), spacing=SPACING)
    acquired = Scanner(counts=50_000).acquire(phantom, rng)
    low, truth = acquired.reconstruct(0.25), acquired.noise_free()
    command = denoise_volume(low, axial_affine(SPACING), load_model(device="cpu"))
    return low.T.copy(), command.T, lambda image: psnr(truth, np.asarray(image).squeeze().T, phantom.regions > 0)


def assert_close(result, expected):
    np.testing.assert_allclose(np.asarray(result.detach()), expected, rtol=0.005, atol=1e-4 * np.nanmax(expected))


@pytest.mark.parametrize("frames", [None, 2])
@pytest.mark.parametrize("channel_first", [False, True])
def test_the_inferer_takes_what_loadimage_gives(config, network, scan, tmp_path, frames, channel_first):
    low, command, _ = scan
    if frames:
        low = np.stack([low, 2 * low], -1)
        command = denoise_scan(Scan(low.T, axial_affine(SPACING)), load_model(device="cpu")).scan.voxels.T
    nibabel.save(nibabel.Nifti1Image(low, AFFINE), tmp_path / "scan.nii")
    image = LoadImage(ensure_channel_first=channel_first)(tmp_path / "scan.nii")
    result = config.get_parsed_content("inferer")(image, network)
    assert result.shape == image.shape
    np.testing.assert_allclose(result.affine, AFFINE)
    assert_close(result.movedim(0, -1).squeeze() if channel_first else result, command)


def test_the_inferer_takes_a_batch_in_itks_coordinates_and_refuses_a_tensor_without_any(config, network, scan):
    low, command, _ = scan
    image = MetaTensor(low[None], LPS_TO_RAS @ AFFINE, meta={"space": "LPS"})
    inferer = config.get_parsed_content("inferer")
    assert_close(inferer(list_data_collate([image, image * 3]), network)[:, 0], np.stack([command, 3 * command]))
    with pytest.raises(InputError, match="no affine"):
        inferer(image.as_tensor(), network)


@torch.no_grad()
def test_the_network_gives_the_commands_voxels_in_any_axis_order_and_with_padding(network, scan):
    low, command, _ = scan
    for step in (Orientation("SRA", labels=None), DivisiblePad(16)):
        image = step(MetaTensor(low[None], AFFINE))
        result = network(image[None])[0]
        np.testing.assert_allclose(result.affine, image.affine)
        assert_close(step.inverse(result)[0], command)


@torch.no_grad()
def test_without_an_affine_and_in_sliding_windows_it_is_within_half_a_decibel(network, scan):
    low, command, score = scan
    image, windows = MetaTensor(low[None, None], AFFINE), SlidingWindowInferer(48, sw_batch_size=2)
    assert score(command) > score(low) + 3
    for result in (network(image.as_tensor()), windows(image, network), windows(image, network, affine=image.affine)):
        assert score(result) > score(command) - 0.5


@pytest.mark.parametrize("training", [False, True])
def test_nothing_and_nan_stay_as_they_are(network, training):
    empty, tiny = torch.zeros(1, 1, 9, 9, 9), torch.tensor([torch.nan, 5, 5]).reshape(1, 1, 3, 1, 1)
    assert torch.equal(network.train(training)(empty), empty)
    assert torch.equal(network(tiny).isfinite(), tiny.isfinite())
    with pytest.raises(InputError, match="batch, channels"):
        network(empty[0])


def test_it_has_gradients_in_both_modes_and_scripts_as_it_trains(network, scan):
    low, command, score = scan
    image = MetaTensor(low[None, None], AFFINE)
    for training in (False, True):
        network.train(training).zero_grad()
        result = network(image)
        result.square().mean().backward()
        assert 0 < network.generator.stem.weight.grad.abs().sum() < torch.inf
        assert score(result.detach()) > score(command) - 0.5
    as_ras = Orientation("RAS", labels=None)
    image = as_ras(image[0])[None]
    assert_close(torch.jit.script(network)(image.as_tensor(), affine=image.affine), network(image).detach().array)
    assert network.state_dict().keys() == torch.load(MODELS / "model.pt").keys()


def test_one_of_monais_networks_keeps_its_weights_names_and_takes_any_size():
    sizes = {"spatial_dims": 3, "in_channels": 1, "out_channels": 1, "channels": [4, 4, 4], "strides": [2, 2]}
    unet = {"_target_": "monai.networks.nets.UNet", **sizes}
    tiling = Tiling(multiple=(4, 4, 4), halo=(8, 8, 8), voxels=2**20, least=(8, 8, 8))
    model = Description(name="unet", network=unet, tiling=tiling, domain=Domain(voxel_mm=(2, 8), noise=1), adapter={})
    plain, network = (ConfigParser({"it": each}).get_parsed_content("it") for each in (unet, network_definition(model)))
    network.load_state_dict(plain.state_dict())
    assert network.state_dict().keys() == plain.state_dict().keys()
    assert network.voxel_mm == [4, 4, 4]

    image = torch.rand(2, 1, 13, 10, 3)
    network(image).sum().backward()
    assert next(network.parameters()).grad.any()
    assert_close(torch.jit.script(network)(image), network.train()(image).detach().numpy())
