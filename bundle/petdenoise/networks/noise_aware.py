"""The default generator."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.noise_map import BANDS, LEAST_NOISE
from petdenoise.networks.generator import Generator
from petdenoise.networks.noise_estimator import NoiseEstimator
from petdenoise.networks.unet import (
    ResidualBlock,
    balanced,
    edge_filters,
    local_mean,
    precise_conv,
    signed_root,
    unpacked,
)

_TRAITS = 16


class EdgeFilters(nn.Module):
    """Learnt filters of 4 × 4 × 4 voxels that all but ignore an even level, at half the resolution."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, in_channels, 4, 4, 4) / 8)

    def forward(self, volumes: Tensor) -> Tensor:
        return precise_conv(volumes, edge_filters(self.weight), 2)


class Stage(nn.Module):
    """The layers at one resolution. Each channel's gain, on the way down and up, depends on the noise and the grid."""

    def __init__(self, width: int, blocks: tuple[int, int]) -> None:
        super().__init__()
        self.gain_in, self.gain_out = (nn.Conv3d(_TRAITS, width, 1, bias=False) for _ in range(2))
        self.before, self.after = (
            nn.Sequential(*(ResidualBlock(width, bias=True) for _ in range(count))) for count in blocks
        )
        nn.init.zeros_(self.gain_in.weight)
        nn.init.zeros_(self.gain_out.weight)

    def down(self, features: Tensor, traits: Tensor) -> Tensor:
        return self.before(features * (2 * torch.sigmoid(self.gain_in(traits))))

    def up(self, features: Tensor, traits: Tensor) -> Tensor:
        return self.after(features) * (2 * torch.sigmoid(self.gain_out(traits)))


class NoiseAwareUNet(Generator):
    """A 3D U-Net that is told the scan's noise, so that it need not take a crowd of lesions or a texture for noise.

    It sees the detail of the image's square root in units of that noise, and so needs no units of its own. It adds
    detail to a blurred copy of the image, and says how much of the input to keep at each place. Its layers run at
    a half, a quarter and an eighth of the resolution. Outside training, each region of 24 voxels keeps its activity.

    A voxel of exactly zero counts as not measured, as in padding or outside a mask. It stays zero, and its
    neighbours are denoised as if the image went on.

    Args:
        in_channels: PET, then any others.
        widths: Channels at the three resolutions.
        blocks: For each resolution, the residual blocks on the way down and on the way up.

    Attributes:
        estimator: Finds the noise of a patch, where no map of the whole scan is given. It is not trained with the
            other layers, unless a loss takes `noise`.
    """

    masked = True
    takes_noise = True

    def __init__(
        self,
        in_channels: int = 1,
        widths: tuple[int, int, int] = (32, 64, 96),
        blocks: tuple[tuple[int, int], tuple[int, int], tuple[int, int]] = ((1, 1), (2, 2), (2, 1)),
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.tiling = Tiling(multiple=(8, 8, 8), halo=(24, 24, 24), voxels=6_000_000)
        self.bands, self.least = len(BANDS), math.log(LEAST_NOISE)
        self.estimator = NoiseEstimator()
        self.traits = nn.Sequential(nn.Conv3d(self.bands + 5, 32, 1), nn.ReLU(), nn.Conv3d(32, _TRAITS - 3, 1))
        self.stem, self.rim = EdgeFilters(1, widths[0]), nn.Conv3d(1, widths[0], 2, 2, bias=False)
        self.further = EdgeFilters(in_channels - 1, widths[0]) if in_channels > 1 else None
        self.halves, self.quarters, self.eighths = map(Stage, widths, blocks)
        self.to_quarters, self.to_eighths = (nn.Conv3d(widths[n], widths[n + 1], 2, 2, bias=False) for n in (0, 1))
        self.from_quarters, self.from_eighths = (
            nn.ConvTranspose3d(widths[n + 1], widths[n], 2, 2, bias=False) for n in (0, 1)
        )
        # For each voxel of a cube: its detail, and how much of the input to keep.
        self.head = nn.Conv3d(widths[0], 16, 2, padding=1)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)
        shares = torch.tensor([[0.75, 0.25], [0.25, 0.75]])
        self.trilinear = nn.Buffer(
            torch.einsum("az,by,cx->abczyx", shares, shares, shares).reshape(8, 1, 2, 2, 2), persistent=False
        )

    def forward(self, image: Tensor, spacing: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
        """See `Generator`. Without `spacing`, voxels count as 2.5 mm.

        Args:
            noise: The channels of the scan's `NoiseMap` under this tile.
        """
        return self.with_logits(image, spacing, noise)[0]

    def with_logits(self, image: Tensor, spacing: Tensor | None, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """The result, and for each voxel the logit of the input's share in it."""
        pet = image[:, :1]
        sizes = image.new_full((1, 3), 2.5) if spacing is None else spacing
        traits, unit = self._read(self.estimator(pet, sizes).detach() if noise is None else noise, sizes)
        missing = (pet == 0).float()
        level = signed_root(local_mean(pet) / (1.000001 - local_mean(missing)))
        # Runtimes are several times as quick on flat arrays as on volumes of one channel.
        flat, measured = pet.flatten(1), 1 - missing.flatten(1)
        root = (signed_root(flat) + (1 - measured) * _doubled(level)).reshape(pet.shape)
        # Where nothing was measured there is no noise to divide by, and no detail.
        scale = (functional.avg_pool3d(missing, 2) < 1) / unit
        features = self.stem(root).to(traits.dtype) * scale.to(traits.dtype) + self.rim(missing)
        if self.further is not None:
            features = features + self.further(signed_root(image[:, 1:])).to(traits.dtype)
        # Each cube of the result lies between eight of the features', and draws on all. So the grid shows less.
        cubes = self.head(self._features(features, traits))
        detail, opening = cubes.float().flatten(2).chunk(2, dim=1)
        step = precise_conv(unit, torch.full_like(self.trilinear, 0.15 / 8))
        smooth = precise_conv(level, self.trilinear).flatten(2) + step.flatten(2) * detail
        estimate, logits = _voxels(smooth * smooth.abs(), cubes), _voxels(opening, cubes) / 2 - 1
        result = ((estimate + torch.sigmoid(logits) * (flat - estimate)) * measured).reshape(pet.shape)
        # Where the noise is larger than the uptake, the layers alone lose up to a fifth of it.
        return result if self.training else balanced(result, pet, most_gain=1.3), logits

    def _read(self, noise: Tensor, spacing: Tensor) -> tuple[Tensor, Tensor]:
        """At half the resolution: the traits of the grid and the noise, and its size on the root of the image."""
        bands = noise[:, : self.bands].clamp(min=self.least)
        size = bands[:, :2].mean(dim=1, keepdim=True)
        voxel = 2 * torch.log(spacing / 2.5)[:, :, None, None, None] + torch.zeros_like(size)
        traits = self.traits(torch.cat([size + 2, 2 * (bands - size), 2 * noise[:, -2:-1] - 1, voxel], dim=1))
        return _at_half(torch.cat([voxel.to(traits.dtype), traits], dim=1)), _at_half(
            torch.exp(size + noise[:, -1:] / 2)
        )

    def _features(self, features: Tensor, traits: Tensor) -> Tensor:
        middle = functional.avg_pool3d(traits, 2)
        coarse = functional.avg_pool3d(middle, 2)
        halves = self.halves.down(features, traits)
        quarters = self.quarters.down(self.to_quarters(halves), middle)
        eighths = self.eighths.up(self.eighths.down(self.to_eighths(quarters), coarse), coarse)
        quarters = self.quarters.up(quarters + self.from_eighths(eighths), middle)
        return self.halves.up(halves + self.from_quarters(quarters), traits)


def _voxels(values: Tensor, cubes: Tensor) -> Tensor:
    """Libraries are slow on layers that yield one channel, so each cube's eight voxels are channels to the last."""
    _, _, slices, rows, columns = cubes.shape
    voxels = unpacked(values.reshape(-1, 8, slices, rows, columns)).reshape(-1, 2 * slices, 2 * rows, 2 * columns)
    return voxels[:, 1:-1, 1:-1, 1:-1].flatten(1)


def _doubled(volumes: Tensor) -> Tensor:
    return functional.interpolate(volumes, scale_factor=2.0).flatten(1)


def _at_half(blocks: Tensor) -> Tensor:
    return functional.interpolate(blocks, scale_factor=[1.0, 4.0, 4.0], mode="trilinear").to(blocks.dtype)
