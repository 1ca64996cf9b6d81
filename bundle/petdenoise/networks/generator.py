"""What the trainer, the exporter and the denoiser expect of a generator, and volumes as batches of slices."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.denoising.model_info import Tiling


class Generator(nn.Module):
    """Maps a low-dose volume to a denoised one on the same grid. `Adapter` makes one of any other module.

    Attributes:
        masked: It takes voxels of exactly zero as not measured.
        takes_noise: Its `forward` takes the scan's noise map as a third argument.
        sampled: Its result is a random sample. The white noise that it starts from is a last channel of `image`.
    """

    __jit_ignored_attributes__ = ("tiling",)
    tiling: Tiling
    masked = False
    takes_noise = False
    sampled = False

    def forward(self, image: Tensor, spacing: Tensor | None = None) -> Tensor:
        """Denoise a batch.

        Args:
            image: `(batch, channels, slices, rows, columns)` in axial order, each channel divided by its
                volume's mean over positive voxels. Sizes are multiples of `tiling.multiple`.
            spacing: `(batch, 3)` voxel size in millimetres. A generator may ignore it.

        Returns:
            `(batch, 1, slices, rows, columns)`, on the scale of the first channel.
        """
        raise NotImplementedError


def as_slices(volumes: Tensor) -> Tensor:
    """`(batch, channels, slices, rows, columns)` as `(batch × slices, channels, rows, columns)`."""
    return volumes.transpose(1, 2).flatten(0, 1)


def stack_neighbours(volumes: Tensor, count: int, *, pad: bool) -> Tensor:
    """Give each slice the `count` slices around it as channels.

    Args:
        pad: Repeat the end slices, so that none is lost. Otherwise `count - 1` are.
    """
    if count == 1:
        return volumes
    if pad:
        volumes = functional.pad(volumes, (0, 0, 0, 0, count // 2, count // 2), mode="replicate")
    return torch.cat([volumes[:, :, first : first + 1 - count or None] for first in range(count)], dim=1)
