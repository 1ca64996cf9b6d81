"""The papers' networks: their sizes, and the properties that the denoiser relies on."""

import pytest
import torch
from torch.nn import functional

from petdenoise.errors import InputError
from petdenoise.losses.adversarial import CriticLoss
from petdenoise.measures.brain import vote
from petdenoise.networks.classifier import AmyloidClassifier, middle_slices
from petdenoise.networks.ouyang import SliceDiscriminator, SliceUNet, UpConvolution
from petdenoise.networks.perception import VGG16, Perception
from petdenoise.networks.pt_wgan import Critic, HybridGenerator, PenalisedLeakyReLU, VolumeUNet


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_full_size_networks_have_the_published_shapes():
    with torch.device("meta"):
        assert count(SliceUNet()) == 54_422_529
        assert count(HybridGenerator()) == 112_320
        assert Critic().head[1].in_features == 4608
        # torchvision's ResNet-18, with one input channel for three and one output for a thousand.
        assert count(AmyloidClassifier()) == 11_689_512 - 2 * 64 * 49 - 999 * 513
        layers = SliceDiscriminator()(torch.ones(4, 1, 1, 256, 256), torch.ones(4, 1, 9, 256, 256))
        assert [tuple(layer.shape[1:3]) for layer in layers] == [(128, 64), (256, 32), (512, 31), (1, 30)]
        layers = AmyloidClassifier().features(torch.ones(4, 1, 256, 256))
        assert [tuple(layer.shape[1:3]) for layer in layers] == [(64, 64), (64, 64), (128, 32), (256, 16), (512, 8)]


@pytest.mark.parametrize("slices", [1, 5, 9])
def test_a_slice_depends_on_its_stack_and_not_on_its_batch(slices):
    network, image = SliceUNet(slices=slices, channels=2, widths=[4, 8]), torch.rand(2, 2, 13, 8, 8)
    assert network(image[:, :, :slices]).shape == (2, 1, 1, 8, 8)
    whole = network.eval()(image)
    alone = network(image[1:, :, 6 - slices // 2 : 7 + slices // 2])
    assert whole.shape == (2, 1, 13, 8, 8)
    torch.testing.assert_close(whole[1, 0, 6], alone[0, 0, slices // 2])


@pytest.mark.parametrize("norm_last", [False, True])
def test_only_the_papers_layer_order_gives_features_of_zero_mean(norm_last):
    image = torch.rand(4, 1, 1, 32, 32)
    judged = SliceDiscriminator(slices=1, widths=[4, 4, 4, 4], norm_last=norm_last)(image, image)[0]
    encoded = torch.nn.Sequential(*SliceUNet(slices=1, widths=[4, 4], norm_last=norm_last).encoder)(image[:, 0])
    assert [bool(abs(features.mean()) < 1e-4) for features in (judged, encoded)] == [norm_last] * 2


def test_the_matrix_product_is_the_transposed_convolution():
    layer, x = UpConvolution(5, 3), torch.rand(2, 5, 3, 4)
    torch.testing.assert_close(layer(x), functional.conv_transpose2d(x, layer.weight, layer.bias, 2, 1))


def test_the_critic_has_the_gradients_of_one_with_pytorchs_leaky_relu(monkeypatch):
    critic, (real, fake) = Critic(size=(5, 8, 8), widths=[3, 4], hidden=5), torch.rand(2, 3, 1, 5, 8, 8)

    def gradients():
        torch.manual_seed(1)
        return torch.autograd.grad(CriticLoss()(lambda x: critic(x)[-1], real, fake), list(critic.parameters()))

    ours = gradients()
    monkeypatch.setattr(PenalisedLeakyReLU, "forward", torch.nn.LeakyReLU.forward)
    torch.testing.assert_close(ours, gradients())


def test_the_discriminator_sees_the_same_stack_under_any_generator():
    judge, image = SliceDiscriminator(slices=3, widths=[2, 2, 2, 2]).eval(), torch.rand(1, 1, 5, 32, 32)
    volume = torch.rand(1, 1, 5, 32, 32)
    torch.testing.assert_close(judge(volume, image)[-1][2], judge(volume[:, :, 2:3], image)[-1][0])


def test_the_hybrid_generator_is_the_published_chain_of_layers():
    network, x = HybridGenerator(width=3), torch.rand(2, 1, 5, 12, 12)

    def layer(number, features, skip=0):
        weight = network.layers[number - 1].weight
        convolve = functional.conv3d if number <= 5 else functional.conv_transpose3d
        return torch.relu(convolve(features, weight, padding=(1 if number in (1, 2, 9, 10) else 0, 1, 1)) + skip)

    second = layer(2, layer(1, x))
    fourth = layer(4, layer(3, second))
    eighth = layer(8, layer(7, layer(6, layer(5, fourth), fourth)), second)
    torch.testing.assert_close(network(x), layer(10, layer(9, eighth), x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: SliceUNet(widths=[4, 4, 4]),
        lambda: HybridGenerator(width=8),
        lambda: VolumeUNet(widths=[2, 2, 2, 2]),
        lambda: VolumeUNet(widths=[2, 2, 2, 2], residual=True),
    ],
)
def test_the_halo_covers_all_that_a_voxel_depends_on(make):
    network = make().eval()
    halo, multiple = network.tiling.halo, network.tiling.multiple
    image = torch.rand(1, 1, *(2 * h + 3 * m for h, m in zip(halo, multiple, strict=True)), requires_grad=True)
    kept = [slice(h + m, h + 2 * m) for h, m in zip(halo, multiple, strict=True)]
    network(image)[0, 0, *kept].sum().backward()
    reached = image.grad[0, 0].nonzero()
    assert (reached.amin(dim=0) >= torch.tensor(multiple)).all()
    assert (reached.amax(dim=0) < torch.tensor(image.shape[2:]) - torch.tensor(multiple)).all()


def test_the_middle_twenty_slices_vote_by_majority():
    assert middle_slices(torch.arange(89).reshape(1, 1, 89, 1, 1)).flatten().tolist() == list(range(34, 54))
    scores = torch.tensor([[0.51] * 11 + [0.0] * 9, [1.0] * 9 + [0.49] * 11, [0.9] * 10 + [0.4] * 10])
    assert [vote(each) for each in scores.numpy()] == [True, False, True]


@pytest.fixture(scope="module")
def vgg16_weights():
    """Random weights under torchvision's names."""
    widths = {0: 64, 2: 64, 5: 128, 7: 128, 10: 256, 12: 256, 14: 256, 17: 512, 19: 512, 21: 512}
    weights, before = {"classifier.0.bias": torch.zeros(2)}, 3
    for index, width in widths.items():
        weights[f"features.{index}.weight"] = torch.randn(width, before, 3, 3) / (3 * before**0.5)
        weights[f"features.{index}.bias"] = torch.zeros(width)
        before = width
    return weights


def test_vgg16_loads_a_file(vgg16_weights, tmp_path):
    torch.save(vgg16_weights, tmp_path / "vgg16.pth")
    network = VGG16(weights=tmp_path / "vgg16.pth")
    assert torch.equal(network.layers[21].weight, vgg16_weights["features.21.weight"])
    layers = Perception(network=network)(torch.rand(1, 1, 1, 16, 16))
    assert [tuple(layer.shape[1:3]) for layer in layers] == [(64, 16), (128, 8), (256, 4), (512, 2)]


def test_vgg16_asks_the_hub_only_for_a_name(vgg16_weights, tmp_path, monkeypatch):
    from safetensors.torch import save_file

    save_file(vgg16_weights, tmp_path / "model.safetensors")
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: asked.append(name) or tmp_path / file)
    with pytest.raises(InputError, match="is not a file"):
        VGG16(weights="weights/vgg16.pth")
    network = VGG16(weights="timm/vgg16.tv_in1k")
    assert asked == ["timm/vgg16.tv_in1k"]
    assert torch.equal(network.layers[0].weight, vgg16_weights["features.0.weight"])


def test_other_weights_are_refused(tmp_path):
    torch.save({"features.0.weight": torch.zeros(1)}, tmp_path / "other.pt")
    (tmp_path / "text.pt").write_text("not weights")
    for name, cause in [("other.pt", "another network"), ("text.pt", "no weights")]:
        with pytest.raises(InputError, match=cause):
            VGG16(weights=tmp_path / name)
