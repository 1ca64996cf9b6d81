"""Volumes as batches of slices, for two-dimensional networks."""

import torch
from torch import Tensor
from torch.nn import functional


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
