"""A conditional diffusion model, around one of MONAI's networks and its scheduler."""

import math
from typing import NamedTuple

import torch
from monai.networks.blocks import SpatialAttentionBlock
from monai.networks.schedulers import DDIMScheduler
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.noise_map import BANDS, LEAST_NOISE
from petdenoise.errors import InputError
from petdenoise.networks.generator import Generator
from petdenoise.networks.noise_estimator import NoiseEstimator
from petdenoise.networks.unet import balanced, local_mean, padded, precise_conv, signed_root, unpacked

_CUBE = 8
_MOST_DETAIL = 6.0
"""In units of the noise. Detail is cut off softly here, so the residual stays small even at an intense focus."""
_LEAST_UNIT = 0.02
"""Added to the noise of the root, so that air and clean scans do not rule the loss."""


class Condition(NamedTuple):
    """What every step is told of the low-dose scan, at half the resolution.

    Attributes:
        channels: The network's inputs, but for the sample.
        base: The smoothed root of the image, to which the residual is added.
        detail: What the smoothing took, in units of the noise.
        unit: The noise of the root.
        measured: 0 in padding and outside a mask.
    """

    channels: Tensor
    base: Tensor
    detail: Tensor
    unit: Tensor
    measured: Tensor


class ConditionalDiffusion(Generator):
    """Samples what a smoothed copy of the image lacks, on the square root and in units of the scan's noise.

    That residual has about the same size in any scan, so a few steps are enough. The network runs at half the
    resolution, with each cube's eight voxels as channels. Its group normalisation and self-attention are taken out:
    they would make a voxel depend on its whole tile, which leaves seams.

    Args:
        network: Takes a volume and the timesteps, as `DiffusionModelUNet` does. It has 26 input channels and 8 more
            for each further image. Of its 9 outputs, the last is a factor on the scan's own detail.
        scheduler: Its `prediction_type` is what the network learns to give.
        steps: How many times the network runs for one sample.
    """

    masked = takes_noise = sampled = True

    def __init__(self, network: nn.Module, scheduler: DDIMScheduler, steps: int = 2) -> None:
        super().__init__()
        if not isinstance(scheduler, DDIMScheduler):
            raise InputError("network_def#scheduler", "must take steps that add no noise", "Declare a DDIMScheduler")
        if not (isinstance(steps, int) and 1 <= steps <= scheduler.num_train_timesteps):
            raise InputError("sampling_steps", f"cannot be {steps!r}", "Give a count, such as 4")
        self.network, self.scheduler, self.steps = _made_local(network), scheduler, steps
        scheduler.set_timesteps(steps)
        self.estimator = NoiseEstimator().requires_grad_(False)
        self.tiling = Tiling(multiple=(8, 8, 8), halo=(24, 24, 24), voxels=3_000_000)
        self.cubes = nn.Buffer(_cube_kernels([0.0, 1.0, 0.0]), persistent=False)
        self.smoothing = nn.Buffer(_cube_kernels([0.25, 0.5, 0.25]), persistent=False)

    def forward(self, image: Tensor, spacing: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
        """One sample. See `Generator`. The last channel of `image` is the white noise that the sample starts from."""
        pet, condition = image[:, :1], self._condition(image[:, :-1], spacing, noise)
        sample, count = self._packed(image[:, -1:]), self.scheduler.num_train_timesteps
        # These are the times that `step` goes to. The scheduler's own list differs from them where steps are few.
        for time in range(count - 1, -1, -(count // self.steps))[: self.steps]:
            output = self._output(sample, image.new_full((1,), time), condition)
            sample, residual = self.scheduler.step(output, time, sample)
        root = (condition.base + condition.unit * residual) * condition.measured
        return balanced(unpacked(root * root.abs()).reshape(pet.shape), pet)

    def training_pair(self, image: Tensor, spacing: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """At a random time for each patch: the network's output, and what it should be."""
        condition, scheduler = self._condition(image, spacing), self.scheduler
        residual = (self._packed(signed_root(label)) - condition.base) / condition.unit * condition.measured
        times = torch.randint(scheduler.num_train_timesteps, (len(image),), device=image.device)
        white = torch.randn_like(residual)
        target = {"sample": residual, "epsilon": white, "v_prediction": scheduler.get_velocity(residual, white, times)}
        output = self._output(scheduler.add_noise(residual, white, times), times, condition)
        return output, target[scheduler.prediction_type]

    def _output(self, sample: Tensor, times: Tensor, condition: Condition) -> Tensor:
        output: Tensor = self.network(torch.cat([sample, condition.channels], dim=1), times).float()
        return output[:, :_CUBE] + output[:, _CUBE:] * condition.detail

    def _condition(self, image: Tensor, spacing: Tensor | None, noise: Tensor | None = None) -> Condition:
        pet, sizes = image[:, :1], image.new_full((1, 3), 2.5) if spacing is None else spacing
        noise = self.estimator(pet, sizes) if noise is None else noise
        noise = functional.interpolate(noise, scale_factor=[1.0, 4.0, 4.0], mode="trilinear").float()
        bands = noise[:, : len(BANDS)].clamp(min=math.log(LEAST_NOISE))
        size = bands[:, :1]
        unit = torch.exp(size + noise[:, -1:] / 2) / 2 + _LEAST_UNIT

        missing = (pet == 0).float()
        level = signed_root(local_mean(pet) / (1.000001 - local_mean(missing)))
        root = signed_root(pet) + missing * functional.interpolate(level, scale_factor=2.0)
        cubes, measured = self._packed(root), 1 - self._packed(missing)
        detail = _limited((cubes - precise_conv(root, self.smoothing, 2)) / unit)
        means = cubes.mean(dim=1, keepdim=True)
        channels = [
            detail,
            _limited((means - functional.avg_pool3d(padded(means), 3, stride=1)) / unit),
            size + 2,
            2 * (bands[:, 1:] - size) + 1,
            2 * torch.log(sizes / 2.5)[:, :, None, None, None] + torch.zeros_like(size),
            1 - measured.mean(dim=1, keepdim=True),
            *(self._packed(signed_root(image[:, n : n + 1])) for n in range(1, image.shape[1])),
        ]
        return Condition(torch.cat(channels, dim=1), cubes - unit * detail, detail, unit, measured)

    def _packed(self, volumes: Tensor) -> Tensor:
        return precise_conv(volumes, self.cubes, 2)


def _cube_kernels(taps: list[float]) -> Tensor:
    """At a stride of 2 they filter a volume along each axis, and give each cube's eight voxels as channels."""
    halves = torch.tensor([[*taps, 0.0], [0.0, *taps]])
    return torch.einsum("az,by,cx->abczyx", halves, halves, halves).reshape(_CUBE, 1, 4, 4, 4)


def _limited(detail: Tensor) -> Tensor:
    return _MOST_DETAIL * torch.tanh(detail / _MOST_DETAIL)


def _made_local(network: nn.Module) -> nn.Module:
    if isinstance(network, nn.GroupNorm | SpatialAttentionBlock):
        return nn.Identity()
    for name, layer in network.named_children():
        network.add_module(name, _made_local(layer))
    return network
