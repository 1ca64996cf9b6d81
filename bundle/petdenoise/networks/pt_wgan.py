"""The parameter-transferred Wasserstein GAN that Loft et al. 2023 trained, and the U-Nets set against it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from monai.networks.nets import UNet
from torch import Tensor, nn

from petdenoise.denoising.model_info import Tiling
from petdenoise.errors import InputError
from petdenoise.networks.generator import Generator

_CUBE, _SQUARE = (3, 3, 3), (1, 3, 3)
_LEAK = 0.2


def _glorot(network: nn.Module) -> None:
    for parameter in network.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)


class HybridGenerator(Generator):
    """Five convolutions and five transposed ones, 3D at both ends and 2D between, with three additive skips.

    Args:
        channels: Input images: PET, then any MR or CT.
    """

    tiling = Tiling(multiple=(1, 1, 1), halo=(4, 10, 10), voxels=2**21)

    def __init__(self, *, channels: int = 1, width: int = 32) -> None:
        super().__init__()
        widths = [channels, *[width] * 9, 1]
        kinds = [*[nn.Conv3d] * 5, *[nn.ConvTranspose3d] * 5]
        kernels = [*[_CUBE] * 2, *[_SQUARE] * 6, *[_CUBE] * 2]
        self.layers = nn.ModuleList(
            kind(before, after, kernel, padding=(kernel[0] // 2, 1, 1), bias=False)
            for kind, kernel, (before, after) in zip(kinds, kernels, itertools.pairwise(widths), strict=True)
        )
        _glorot(self)

    def forward(self, image: Tensor, spacing: Tensor | None = None) -> Tensor:
        skips = {10: image[:, :1]}
        features = image
        for number, layer in enumerate(self.layers, start=1):
            features = layer(features)
            features = (features + skips.pop(number) if number in skips else features).relu_()
            if number in (2, 4):
                skips[10 - number] = features
        return features


class _LeakyRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        result = nn.functional.leaky_relu(features, _LEAK)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return torch.ops.aten.leaky_relu_backward(gradients[0], ctx.saved_tensors[0].detach(), _LEAK, True)


class PenalisedLeakyReLU(nn.LeakyReLU):
    """A leaky ReLU that knows its second derivative is zero, which spares the gradient penalty a pass of zeros."""

    def __init__(self) -> None:
        super().__init__(_LEAK)

    def forward(self, input: Tensor) -> Tensor:
        return _LeakyRelu.apply(input)


class Critic(nn.Module):
    """Scores a patch without seeing the low-dose input.

    Args:
        size: The slices, rows and columns of the patches that it will score.
        widths: Channels of the unpadded convolutions, each of which halves rows and columns.
    """

    def __init__(
        self, *, size: Sequence[int] = (9, 64, 64), widths: Sequence[int] = (64, 128, 256, 512), hidden: int = 1024
    ) -> None:
        super().__init__()
        left = list(size)
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise([1, *widths]):
            layers += [nn.Conv3d(before, after, 3, stride=(1, 2, 2)), PenalisedLeakyReLU()]
            left = [left[0] - 2, (left[1] - 1) // 2, (left[2] - 1) // 2]
        if min(left) < 1:
            raise InputError("patch_size", f"{list(size)} is too small for the critic", "Enlarge it, or drop a layer")
        self.convolutions = nn.Sequential(*layers)
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(widths[-1] * math.prod(left), hidden), PenalisedLeakyReLU(), nn.Linear(hidden, 1)
        )
        _glorot(self)

    def forward(self, volumes: Tensor, image: Tensor | None = None) -> list[Tensor]:
        """The last convolution's features, then the score."""
        features = self.convolutions(volumes)
        return [features, self.head(features)]


class VolumeUNet(Generator):
    """MONAI's 3D U-Net. It halves rows and columns only, as a patch has nine slices.

    It has no normalisation layers, so a voxel's value does not depend on its tile or batch.

    Args:
        residual: Use residual units, and predict the change to the input.
        channels: Input images: PET, then any MR or CT.
    """

    def __init__(
        self, *, residual: bool = False, channels: int = 1, widths: Sequence[int] = (32, 64, 128, 256)
    ) -> None:
        super().__init__()
        self.residual = residual
        halvings = len(widths) - 2
        side, reach = 2**halvings, 3 if residual else 2
        self.tiling = Tiling(
            multiple=(1, side, side), halo=(reach * 2 * len(widths), reach * 3 * side, reach * 3 * side), voxels=2**21
        )
        strides = [1, *[(1, 2, 2)] * halvings]
        self.unet = UNet(3, channels, 1, widths, strides, num_res_units=2 if residual else 0, norm=None)  # type: ignore[arg-type]

    def forward(self, image: Tensor, spacing: Tensor | None = None) -> Tensor:
        output: Tensor = self.unet(image)
        return output + image[:, :1] if self.residual else output
