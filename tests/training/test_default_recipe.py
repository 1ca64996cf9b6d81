import math

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from torch.nn import functional

from petdenoise.denoising.model import model_folder
from petdenoise.errors import InputError
from petdenoise.losses.noise import NoiseLoss
from petdenoise.losses.saturation import SaturationLoss
from petdenoise.losses.uptake import UptakeLoss
from petdenoise.networks.carry_over import carried_over
from petdenoise.networks.gated import GatedUNet
from petdenoise.networks.noise_aware import NoiseAwareUNet
from petdenoise.networks.unet import CompactUNet
from petdenoise.networks.weights import read_weights
from petdenoise.resources import NOISE_ESTIMATOR
from petdenoise.simulation.shapes import RandomStrands
from petdenoise.training.augment import KeepGrain, MaskPatch, Reprocess, VaryNoise
from petdenoise.training.data.synthetic import SimulatedScans
from petdenoise.training.engine.inferers import Forward
from petdenoise.training.engine.optimizer import KernelMuon
from petdenoise.training.objective import Values
from petdenoise.training.run.settings import read_config
from petdenoise.training.saving.export import start_from
from petdenoise.training.uptake import InsertCrowd, InsertLesions, InsertTexture


def even_patch(noise):
    label = torch.ones(1, 24, 24, 24)
    image = label + noise * torch.randn(label.shape, generator=torch.Generator().manual_seed(0))
    return {"image": image, "label": label, "spacing": torch.full((3,), 4.0), "noise_free": torch.tensor(1.0)}


@pytest.mark.parametrize("kind", [CompactUNet, GatedUNet, NoiseAwareUNet])
def test_the_network_is_homogeneous(kind):
    torch.manual_seed(0)
    network = kind(widths=(8, 8, 8))
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.1)
    image = torch.rand(1, 1, 16, 16, 16)
    torch.testing.assert_close(network(1e4 * image) / 1e4, network(image), rtol=1e-3, atol=1e-5)


def test_the_network_adds_its_head_to_a_trilinear_blur():
    """As PyTorch's own layers compute it, which stored weights rely on."""
    torch.manual_seed(0)
    network, image, seen = CompactUNet(widths=(8, 8, 8)), torch.rand(2, 1, 8, 16, 24) + 1, []
    torch.nn.init.normal_(network.head.weight)
    network.after.register_forward_hook(lambda _, __, features: seen.append(features))
    result = network(image)
    level = functional.avg_pool3d(functional.pad(functional.avg_pool3d(image, 2), [1] * 6, mode="replicate"), 3, 1)
    root = functional.interpolate(level.sqrt(), scale_factor=2, mode="trilinear") + 0.15 * network.head(seen[0])
    torch.testing.assert_close(result, (root * root.abs()).lerp(image, 1 / (1 + math.e)))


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
    kernels = [torch.zeros(shape, requires_grad=True) for shape in ((6, 2, 3, 3), (5, 30), (40, 7, 1), (20, 20))]
    matrices = [each.detach().flatten(1).clone().requires_grad_() for each in kernels]
    ours = KernelMuon(kernels, lr=0.1, weight_decay=0.1)
    theirs = torch.optim.Muon(matrices, lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            matrix.grad = torch.randn(matrix.shape)
            kernel.grad = matrix.grad.reshape(kernel.shape).clone()
        ours.step(), theirs.step()
    for kernel, matrix in zip(kernels, matrices, strict=True):
        assert (kernel.flatten(1) - matrix).norm() < 0.05 * matrix.norm()


@pytest.mark.parametrize(("noise", "kept"), [(0.002, 0.002), (0.5, 0.025)])
def test_grain_keeps_faint_noise_and_caps_strong_noise(noise, kept):
    assert float(KeepGrain(grain=0.025)(even_patch(noise))["label"].std()) == pytest.approx(kept, rel=0.02)


def test_inserted_lesions_are_on_both_sides_at_the_asked_signal_to_noise_ratio():
    patch, ratios = even_patch(0.3), []
    insert = InsertLesions(per_litre=0, snr=(8, 8), diameter_mm=(10, 10), strands=0, intense=0, cold=0)
    for _ in range(40):
        result = insert(patch)
        signal = (result["label"] - patch["label"]).numpy()
        if result["lesions"].max() == 1:
            ratios.append(np.linalg.norm(signal) / 0.3)
            assert (result["image"] - patch["image"])[result["lesions"] > 0].mean() > 0.3 * signal.max()
    assert np.median(ratios) == pytest.approx(8, rel=0.15)


def test_a_strand_is_long_thin_and_about_one_along_its_middle():
    rng, spacing = np.random.default_rng(0), (2.0, 2.0, 2.0)
    strands = [RandomStrands().tubes(rng, (64, 64, 64), spacing, 1, (8.0, 8.0, 8.0)) for _ in range(10)]
    cores = [np.argwhere(strand > 0.5) * spacing for strand in strands]
    lengths = np.array([np.linalg.norm(np.ptp(core, axis=0)) for core in cores])
    assert np.median([strand.max() for strand in strands]) == pytest.approx(1, rel=0.35)
    assert np.median(lengths) > 60
    assert np.median([8 * len(core) for core in cores] / lengths) == pytest.approx(np.pi * 4**2, rel=0.3)


def test_strands_are_on_both_sides_and_are_no_foci():
    patch, insert = even_patch(0.0), InsertLesions(per_litre=0, diameter_mm=(6, 6), strands=10)
    results = [insert(patch) for _ in range(6)]
    for result in results:
        torch.testing.assert_close(result["image"], result["label"])
    most = max(results, key=lambda result: result["label"].sum())
    raised = most["label"] > 1 + 0.5 * (most["label"].quantile(0.99) - 1)
    assert raised.sum() > 200 and (most["lesions"][raised] > 0).float().mean() < 0.1


def test_a_cold_lesion_is_labelled_and_loses_no_more_than_its_depth():
    insert = InsertLesions(cold=1, cold_mm=25, cold_depth=0.6, per_litre=0, strands=0)
    result = next(each for each in (insert(even_patch(0)) for _ in range(20)) if each["lesions"].max() == 1)
    assert float(result["label"].min()) == pytest.approx(0.4, abs=0.02)
    assert result["label"][result["lesions"] > 0].mean() < 0.6 and result["label"].max() == 1


def test_a_crowd_has_its_density_and_its_signal_to_noise_ratio():
    patch, litres = even_patch(0.3), (24 * 4) ** 3 / 1e6
    crowd = InsertCrowd(chance=1, per_litre=40, reach_mm=1000, snr=8, diameter_mm=8, spread=0)
    results = [crowd(patch) for _ in range(10)]
    counts = [len(result["lesions"].unique()) - 1 for result in results]
    assert np.mean(counts) == pytest.approx(40 * litres, rel=0.2)
    signals = [np.linalg.norm(result["label"] - patch["label"]) for result in results]
    assert np.median(np.divide(signals, np.sqrt(counts))) / 0.3 == pytest.approx(8, rel=0.25)


def test_texture_follows_the_noise_and_adds_no_activity():
    texture = {"chance": 1, "size_mm": 8, "strength": 1, "region_level": -10}
    weak, strong = (InsertTexture(**texture)(even_patch(noise))["label"] for noise in (0.1, 0.4))
    assert float(strong.std() / weak.std()) == pytest.approx(4, rel=0.1)
    assert float(strong.mean()) == pytest.approx(1, abs=0.02)


def test_a_repeated_scan_gets_the_same_changes_and_keeps_its_own_noise():
    patch = even_patch(0.2)
    patch["repeat"] = 2 - patch["image"]
    for step in (
        VaryNoise(factor=0.5),
        InsertLesions(cold=0),
        InsertTexture(chance=1),
        InsertCrowd(chance=1),
        MaskPatch(padded=1),
    ):
        patch = step(patch)
    torch.testing.assert_close((patch["image"] + patch["repeat"]) / 2, patch["label"], atol=1e-4, rtol=1e-4)
    assert (patch["image"] - patch["repeat"]).std() > 0.1


def test_a_doubled_patch_keeps_its_shape_and_halves_its_pixels():
    patch = even_patch(0.3)
    result = Reprocess(filtered=0, doubled=1, repeated=1)(patch)
    assert result["image"].shape == patch["image"].shape and result["spacing"][1:].tolist() == [2, 2]
    assert float((result["image"].diff(dim=3) == 0).float().mean()) == pytest.approx(0.5, abs=0.03)
    assert Reprocess(filtered=1, doubled=0, filter_mm=12)(patch)["image"].std() < 0.25 * patch["image"].std()


def test_zero_means_masked_and_nothing_else():
    patch = even_patch(0.3)
    patch["image"][0, 12, 12, 12] = 0
    assert MaskPatch(padded=0, masked=0)(patch)["image"].all()
    results = [MaskPatch(padded=1, masked=1).set_random_state(seed)(patch) for seed in range(5)]
    assert all(torch.equal(result["image"] == 0, result["label"] == 0) for result in results)
    assert not all(result["image"].all() for result in results)


def test_overshoot_minds_a_false_peak_but_no_dip_and_no_lesion():
    label, lesions = torch.ones(1, 1, 16, 16, 16), torch.zeros(1, 1, 16, 16, 16)
    bump = torch.zeros_like(label)
    bump[..., 6:8, 6:8, 6:8] = 2

    def added(pred, lesions):
        losses = (UptakeLoss(overshoot_weight=weight)(pred, label, lesions).exp() for weight in (1, 0))
        return float(next(losses) - next(losses))

    # Means of 2 × 2 × 2 voxels hold all of the bump once, half of it 6 times, a quarter 12 times and an eighth 8 times.
    errors, counts = np.array([2, 1, 0.5, 0.25]) / 1.12**0.5, np.array([1, 6, 12, 8])
    visible = max(0.1 * 1.12**0.5, 2.5 * np.sqrt(counts @ errors**2 / 15**3))
    assert added(label + bump, lesions) == pytest.approx(50 * counts @ (errors - visible) ** 2 / 15**3, rel=1e-3)
    assert added(label + 0.1 * bump / 2, lesions) == pytest.approx(0, abs=1e-5)
    assert added(label - bump, lesions) == pytest.approx(0, abs=1e-5)
    assert added(label + bump, bump / 2) == pytest.approx(0, abs=1e-5)


def test_results_that_differ_between_two_scans_cost_more_than_the_same_error_twice():
    label, lesions = torch.full((1, 1, 12, 12, 12), 2.0), torch.zeros(1, 1, 12, 12, 12)
    lesions[..., :2, :2, :2] = 1
    loss = UptakeLoss(repeat_weight=3, repeat_voxel_weight=2)
    same, apart = (loss(label + lesions, label, lesions, repeated=label + sign * lesions).exp() for sign in (1, -1))
    assert float(same) == pytest.approx(float(loss(label + lesions, label, lesions).exp()))
    assert float(apart - same) == pytest.approx((3 + 2) * (8 * 2) ** 2 / 2 / (8 * 2) / 12**3, rel=1e-4)


def test_padding_can_follow_the_last_slice_of_a_scan():
    patch = even_patch(0.0)
    patch["image"][:, -1] = 5
    ends = [MaskPatch(padded=1, masked=0).set_random_state(seed)(patch)["image"][0, :, 12, 12] for seed in range(30)]
    followed = [end for end in ends if 5 in end[:-1]]
    assert followed and all(not end[end.argmax() + 1 :].any() for end in followed)


def test_the_noise_loss_is_least_at_the_true_noise_of_each_band():
    torch.manual_seed(0)
    label, spacing = torch.full((2, 1, 32, 64, 64), 3.0), torch.full((2, 3), 2.0)
    image, repeat = (label + 0.6 * torch.randn(label.shape) for _ in range(2))
    bands = torch.full((2, 5, 1, 1, 1), -2.0, requires_grad=True)
    optimizer = torch.optim.LBFGS([bands], max_iter=40, line_search_fn="strong_wolfe")
    inner = torch.nn.functional.pad(torch.ones(12, 6, 6, dtype=bool), (1, 1, 1, 1, 2, 2))

    def loss():
        optimizer.zero_grad()
        rest = torch.tensor([0, math.log(3)]).reshape(2, 1, 1, 1).expand(2, 16, 8, 8)
        noise = torch.cat([torch.where(inner, *bands), rest]).expand(4, 7, 16, 8, 8)
        found = NoiseLoss()(noise, image, repeat, label, spacing)
        found.backward()
        return found

    optimizer.step(loss)
    # White noise falls with the root of the voxels in a mean: 125 in 1 mL, and (2 √π σ)³ under a Gaussian.
    # The sphere's soft edge adds 17%.
    voxels = np.array([1, 125 * 1.17, (2 * math.pi**0.5 * 13 / 2.355 / 2) ** 3, 1, 1])
    inside, at_faces = bands.detach().exp().flatten(1)
    np.testing.assert_allclose(inside, 0.2 / np.sqrt(voxels), rtol=0.15)
    assert at_faces[2] > 1.15 * inside[2]  # There a mean has fewer voxels.


def test_only_a_loss_on_the_noise_trains_the_estimator():
    network, patch = NoiseAwareUNet(widths=(8, 8, 8)), even_patch(0.2)
    outputs = Forward()({key: value[None] for key, value in patch.items()} | {"repeat": patch["label"][None]}, network)
    assert [len(outputs[key]) for key in ("pred", "repeated", "noise")] == [1, 1, 2]
    (outputs["pred"] + outputs["repeated"]).square().sum().backward()
    assert network.head.weight.grad.any() and all(each.grad is None for each in network.estimator.parameters())


def test_the_saturation_loss_minds_only_logits_that_change_nothing():
    assert float(SaturationLoss(8)(torch.tensor([-8.0, 0.0, 7.9]))) == 0
    assert float(SaturationLoss(8)(torch.tensor([-11.0, 8.5, 0.0]))) == pytest.approx((2.5 + 0.5**2 / 2) / 3)


def test_a_network_that_keeps_all_of_its_input_still_learns_to_keep_less():
    network, patch = NoiseAwareUNet(widths=(8, 8, 8)), even_patch(0.03) | {"lesions": torch.zeros(1, 24, 24, 24)}
    torch.nn.init.constant_(network.head.bias[8:], 300)
    values = Values({key: value[None] for key, value in patch.items()}, {})
    values.set_prediction(Forward()(values, network))
    torch.testing.assert_close(values["pred"], values["image"])
    sum(ConfigParser(read_config([])).get_parsed_content("objective")(values).values()).backward()
    assert (network.head.bias.grad[8:] > 1e-4).all()


def test_a_new_network_gets_the_estimator_that_every_map_comes_from():
    shipped, default = read_weights(NOISE_ESTIMATOR / "noise.pt"), read_weights(model_folder("default") / "model.pt")
    fresh = start_from(NoiseAwareUNet(), False).estimator.state_dict()
    assert all(
        torch.equal(fresh[name], each) and torch.equal(default[f"estimator.{name}"], each)
        for name, each in shipped.items()
    )
    with pytest.raises(InputError, match="another network's weights"):
        start_from(GatedUNet(), "default")


def test_a_network_without_biases_carries_its_result_over():
    torch.manual_seed(0)
    old, new = CompactUNet(widths=(8, 8, 8)).eval(), NoiseAwareUNet(widths=(8, 8, 8))
    for name, weights in old.named_parameters():
        torch.nn.init.normal_(weights, std=0 if name == "gate.weight" else 0.1)
    new.load_state_dict(carried_over(old.state_dict(), new))
    image, spacing = torch.rand(1, 1, 16, 16, 16) + 1, torch.tensor([[2.0, 3.0, 3.0]])
    even = torch.tensor([-2.0] * 5 + [0.5, 0.3]).reshape(1, 7, 1, 1, 1).expand(1, 7, 8, 2, 2)
    torch.testing.assert_close(new(image, spacing, even), old(image, spacing), atol=1e-4, rtol=1e-4)
    assert (old(image, spacing) - CompactUNet(widths=(8, 8, 8))(image, spacing)).std() > 0.005


def test_a_scan_that_is_made_twice_has_independent_noise():
    pair = SimulatedScans(1, 3, twice=True, usual=1, usual_noise=0.2)[0]
    errors = [(pair[key].float() - pair["label"]).flatten().numpy() for key in ("image", "repeat")]
    assert abs(np.corrcoef(errors)[0, 1]) < 0.1 and errors[0].std() == pytest.approx(errors[1].std(), rel=0.1)


def test_simulated_pairs_repeat_by_seed_and_keep_their_total():
    first, again, other = SimulatedScans(2, 0)[1], SimulatedScans(5, 0)[1], SimulatedScans(2, 1)[1]
    assert torch.equal(first["image"], again["image"]) and not torch.equal(first["spacing"], other["spacing"])
    assert float(first["label"].float().sum()) == pytest.approx(float(first["image"].float().sum()), rel=1e-3)
