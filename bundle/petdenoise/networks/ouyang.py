"""The generator and discriminator of Ouyang et al. 2019 (section 2.B)."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from petdenoise.denoising.model_info import Tiling
from petdenoise.errors import InputError
from petdenoise.networks.generator import Generator, as_slices, stack_neighbours


class UpConvolution(nn.ConvTranspose2d):
    """A 4 × 4 transposed convolution of stride 2.

    Near the bottleneck the CPU's convolution spends its time reordering weights, so there training takes the
    same sum as one matrix product.
    """

    def __init__(self, before: int, after: int) -> None:
        super().__init__(before, after, 4, stride=2, padding=1)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        batch, _, rows, columns = input.shape
        if not (self.training and input.is_cpu and batch * rows * columns <= 512):
            return super().forward(input)
        stamps = input.flatten(2).mT @ self.weight.permute(0, 2, 3, 1).flatten(1)
        stamps = stamps.unflatten(2, (16, -1)).permute(0, 3, 2, 1).flatten(1, 2)
        summed = nn.functional.fold(stamps, (2 * rows, 2 * columns), 4, stride=2, padding=1)
        return (summed + self.bias[:, None, None]).to(stamps.dtype, memory_format=torch.channels_last)  # type: ignore[index]


def _stage(convolution: nn.Conv2d | nn.ConvTranspose2d, norm_last: bool, *, normalise: bool = True) -> nn.Sequential:
    norm = nn.BatchNorm2d(convolution.out_channels) if normalise else nn.Identity()
    activation = nn.LeakyReLU(0.2, inplace=True)
    return nn.Sequential(convolution, *((activation, norm) if norm_last else (norm, activation)))


def _require_odd(slices: int) -> None:
    if slices < 1 or slices % 2 == 0:
        raise InputError("slices", f"is {slices}", "Give an odd number, such as 1, 5 or 9")


class SliceUNet(Generator):
    """A 2D U-Net that predicts each slice from a stack of its neighbours.

    In training it predicts only the slices whose neighbours are all in the patch: one from nine. In
    evaluation it predicts every slice, and uses stored batch statistics, so no slice depends on its batch.

    Args:
        slices: The height of the stack.
        channels: Input images: PET, then any MR or CT.
        widths: Channels after each halving.
        norm_last: Batch norm follows the leaky ReLU, as in the paper. The authors' code has it before.
    """

    def __init__(
        self,
        *,
        slices: int = 9,
        channels: int = 1,
        widths: Sequence[int] = (64, 128, 256, 512, 512, 512, 512, 512),
        norm_last: bool = False,
    ) -> None:
        super().__init__()
        _require_odd(slices)
        self.slices = slices
        side = 2 ** len(widths)
        self.tiling = Tiling(multiple=(1, side, side), halo=(slices // 2, 3 * side, 3 * side), voxels=2**22)
        self.encoder = nn.ModuleList(
            _stage(nn.Conv2d(before, after, 4, stride=2, padding=1), norm_last, normalise=level > 0)
            for level, (before, after) in enumerate(itertools.pairwise([slices * channels, *widths]))
        )
        self.decoder = nn.ModuleList(
            _stage(UpConvolution(before * (2 if level else 1), after), norm_last)
            for level, (before, after) in enumerate(itertools.pairwise(widths[::-1]))
        )
        self.head = UpConvolution(2 * widths[0], 1)

    def forward(self, image: Tensor, spacing: Tensor | None = None) -> Tensor:
        features = as_slices(stack_neighbours(image, self.slices, pad=not self.training))
        skips = []
        for stage in self.encoder:
            features = stage(features)
            skips.append(features)
        for stage, skip in zip(self.decoder, skips[-2::-1], strict=True):
            features = torch.cat([stage(features), skip], dim=1)
        planes = nn.functional.softplus(self.head(features).float())
        return planes.reshape(image.shape[0], 1, -1, image.shape[3], image.shape[4])


class SliceDiscriminator(nn.Module):
    """Judges patches of a slice, given the stack of low-dose slices around it.

    Args:
        slices: The height of that stack.
        channels: The generator's input images.
        widths: Channels of the four stages.
        norm_last: As in `SliceUNet`.
    """

    def __init__(
        self,
        *,
        slices: int = 9,
        channels: int = 1,
        widths: Sequence[int] = (64, 128, 256, 512),
        norm_last: bool = False,
    ) -> None:
        super().__init__()
        _require_odd(slices)
        self.slices = slices
        self.stages = nn.ModuleList(
            _stage(nn.Conv2d(before, after, 4, stride=2 if level < 3 else 1, padding=1), norm_last, normalise=level > 0)
            for level, (before, after) in enumerate(itertools.pairwise([slices * channels + 1, *widths]))
        )
        self.head = nn.Conv2d(widths[-1], 1, 4, padding=1)

    def forward(self, volumes: Tensor, image: Tensor) -> list[Tensor]:
        """The layers that feature matching uses: stages two to four, then the map of logits."""
        count = volumes.shape[2]
        condition = stack_neighbours(image, self.slices, pad=image.shape[2] < count + self.slices - 1)
        condition = condition.narrow(2, (condition.shape[2] - count) // 2, count)
        layers = [as_slices(torch.cat([condition, volumes], dim=1))]
        for stage in self.stages:
            layers.append(stage(layers[-1]))
        return [*layers[2:], self.head(layers[-1])]
