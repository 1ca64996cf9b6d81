import math

import numpy as np
import pytest
import torch

from petdenoise.losses.uptake import UptakeLoss
from petdenoise.networks.unet import CompactUNet
from petdenoise.training.augment import InsertLesions, KeepGrain
from petdenoise.training.optimizer import KernelMuon
from petdenoise.training.synthetic import SimulatedScans


def even_patch(noise):
    label = torch.ones(1, 24, 24, 24)
    image = label + noise * torch.randn(label.shape, generator=torch.Generator().manual_seed(0))
    return {"image": image, "label": label, "spacing": torch.full((3,), 4.0), "noise_free": torch.tensor(1.0)}


def test_the_network_is_homogeneous():
    torch.manual_seed(0)
    network = CompactUNet(widths=(8, 8, 8))
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.1)
    image = torch.rand(1, 1, 16, 16, 16)
    torch.testing.assert_close(network(1e4 * image) / 1e4, network(image), rtol=1e-3, atol=1e-5)


def test_uptake_loss_equals_its_formula():
    label, lesions = torch.full((1, 1, 12, 12, 12), 2.0), torch.zeros(1, 1, 12, 12, 12)
    lesions[..., :2, :2, :2] = 3
    pred = label - 0.5 * (lesions > 0)
    local = 2 + 0.15 * 2 + 0.02
    voxels = 8 * 0.5**2 / 12**3 / local
    lesion = (8 * 0.5) ** 2 / (8 * 2) / 12**3
    region = (8 * 0.5 / 12**3) ** 2 / local
    loss = UptakeLoss(lesion_weight=10, region_weight=100)(pred, label, lesions)
    assert float(loss) == pytest.approx(math.log(voxels + 10 * lesion + 100 * region + 3e-4), rel=1e-5)


def test_muon_agrees_with_pytorch_on_a_matrix():
    torch.manual_seed(0)
    kernel, matrix = torch.zeros(6, 2, 3, 3, requires_grad=True), torch.zeros(6, 18, requires_grad=True)
    ours = KernelMuon([kernel], lr=0.1, weight_decay=0.1)
    theirs = torch.optim.Muon([matrix], lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        matrix.grad = torch.randn(6, 18)
        kernel.grad = matrix.grad.reshape(kernel.shape).clone()
        ours.step(), theirs.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * matrix.norm()


@pytest.mark.parametrize(("noise", "kept"), [(0.002, 0.002), (0.5, 0.025)])
def test_grain_keeps_faint_noise_and_caps_strong_noise(noise, kept):
    assert float(KeepGrain(grain=0.025)(even_patch(noise))["label"].std()) == pytest.approx(kept, rel=0.02)


def test_inserted_lesions_are_on_both_sides_at_the_asked_signal_to_noise_ratio():
    patch, ratios = even_patch(0.3), []
    insert = InsertLesions(per_litre=0, snr=(8, 8), diameter_mm=(10, 10))
    for _ in range(12):
        result = insert(patch)
        signal = (result["label"] - patch["label"]).numpy()
        if result["lesions"].max() == 1:
            ratios.append(np.linalg.norm(signal) / 0.3)
            assert (result["image"] - patch["image"])[result["lesions"] > 0].mean() > 0.3 * signal.max()
    assert np.median(ratios) == pytest.approx(8, rel=0.15)


def test_simulated_pairs_repeat_by_seed_and_keep_their_total():
    first, again, other = SimulatedScans(2, 0)[1], SimulatedScans(5, 0)[1], SimulatedScans(2, 1)[1]
    assert torch.equal(first["image"], again["image"]) and not torch.equal(first["spacing"], other["spacing"])
    assert float(first["label"].float().sum()) == pytest.approx(float(first["image"].float().sum()), rel=1e-3)
