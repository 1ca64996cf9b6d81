"""Frozen networks whose features the perceptual losses compare."""

from pathlib import Path
from typing import Self

from torch import Tensor, nn

from petdenoise.errors import InputError
from petdenoise.networks.generator import as_slices
from petdenoise.networks.weights import load_weights, read_weights

_WEIGHT_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors")
_VGG_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512))
_IMAGENET_MEAN, _IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_WHITE = 4.0  # Shown to VGG as white, in units of the scan's positive mean.


class Perception(nn.Module):
    """A trained network that stays as it is: no gradients, and no batch statistics.

    Args:
        network: Has a method `features` that takes a batch of slices.
    """

    def __init__(self, *, network: nn.Module) -> None:
        super().__init__()
        self.network = network.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, volumes: Tensor, image: Tensor | None = None) -> list[Tensor]:
        return self.network.features(as_slices(volumes))  # type: ignore[operator]


class VGG16(nn.Module):
    """The first four blocks of VGG16, whose last activations are the features of Johnson et al. 2016.

    Args:
        weights: A file with torchvision's layer names, or such a model's name on the Hugging Face hub,
            from where it is then downloaded.
    """

    def __init__(self, *, weights: Path | str) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        before = 3
        for block in _VGG_BLOCKS:
            for width in block:
                layers += [nn.Conv2d(before, width, 3, padding=1), nn.ReLU(inplace=True)]
                before = width
            layers.append(nn.MaxPool2d(2))
        self.layers = nn.Sequential(*layers[:-1])
        found = {name.removeprefix("features."): tensor for name, tensor in read_weights(_locate(weights)).items()}
        load_weights(self.layers, {name: found[name] for name in self.layers.state_dict() if name in found}, weights)

    def features(self, planes: Tensor) -> list[Tensor]:
        mean, deviation = (planes.new_tensor(values).view(3, 1, 1) for values in (_IMAGENET_MEAN, _IMAGENET_SD))
        current, found = (planes / _WHITE - mean) / deviation, []
        for layer in self.layers:
            if isinstance(layer, nn.MaxPool2d):
                found.append(current)
            current = layer(current)
        return [*found, current]


def _locate(weights: Path | str) -> Path:
    path = Path(str(weights))
    if path.exists() or len(path.parts) != 2 or path.is_absolute() or path.suffix.lower() in _WEIGHT_SUFFIXES:
        return path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(str(weights), "model.safetensors"))
    except (OSError, ValueError) as error:
        raise InputError(weights, "could not be fetched from the hub", "Check the name, or give a file") from error
