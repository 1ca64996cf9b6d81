"""A small, fast 3D U-Net that is not told the noise, and the parts that the default generator shares with it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.denoising.model_info import Tiling
from petdenoise.networks.generator import Generator


class ResidualBlock(nn.Module):
    """An in-plane and an axial convolution with a ReLU between them. It starts as the identity."""

    def __init__(self, width: int, bias: bool = False) -> None:
        super().__init__()
        self.in_plane = nn.Conv3d(width, width, (1, 3, 3), padding=(0, 1, 1), bias=bias)
        self.axial = nn.Conv3d(width, width, (3, 1, 1), padding=(1, 0, 0), bias=False)
        nn.init.kaiming_normal_(self.in_plane.weight)
        nn.init.zeros_(self.axial.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.axial(functional.relu(self.in_plane(features), inplace=True))


class VoxelSizeGain(nn.Module):
    """A gain for each channel, learnt as a function of the voxel size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(3, width, bias=False)
        nn.init.zeros_(self.linear.weight)

    def forward(self, features: Tensor, log_size: Tensor) -> Tensor:
        return features * (2 * torch.sigmoid(self.linear(log_size)))[:, :, None, None, None]


class Level(nn.Module):
    """Halves the resolution, works there with the help of `coarser`, and adds the result to its input."""

    def __init__(self, outer: int, width: int, blocks: tuple[int, int], coarser: "Level | None") -> None:
        super().__init__()
        self.down = nn.Conv3d(outer, width, 2, stride=2, bias=False)
        self.gain_in, self.gain_out = VoxelSizeGain(width), VoxelSizeGain(width)
        self.before, self.after = (nn.Sequential(*(ResidualBlock(width) for _ in range(count))) for count in blocks)
        self.coarser = coarser
        self.up = nn.ConvTranspose3d(width, outer, 2, stride=2, bias=False)

    def forward(self, features: Tensor, log_size: Tensor) -> Tensor:
        inner = self.before(self.gain_in(self.down(features), log_size))
        if self.coarser is not None:
            inner = self.coarser(inner, log_size)
        return features + self.up(self.gain_out(self.after(inner), log_size))


class CompactUNet(Generator):
    """A 3D U-Net that works on the square root of the image, where PET's noise is nearly even.

    It adds detail to a blurred copy of the image, and gives a gate that says how much of the input to keep at
    each place.

    It has no biases and no normalisation, so f(a·x) = a·f(x) for a > 0 and it needs no units. Its layers run
    at a half, a quarter and an eighth of the resolution; the first packs the full detail into channels.

    Args:
        in_channels: PET, then any others.
        widths: Channels at the three resolutions.
        blocks: For each resolution, the residual blocks on the way down and on the way up.
    """

    def __init__(
        self,
        in_channels: int = 1,
        widths: tuple[int, int, int] = (32, 64, 96),
        blocks: tuple[tuple[int, int], tuple[int, int], tuple[int, int]] = ((1, 1), (2, 2), (2, 1)),
    ) -> None:
        super().__init__()
        half, quarter, eighth = widths
        self.in_channels = in_channels
        self.tiling = Tiling(multiple=(8, 8, 8), halo=(24, 24, 24), voxels=6_000_000)
        self.stem = nn.Parameter(torch.randn(half, in_channels, 4, 4, 4) / 8)
        self.before, self.after = (nn.Sequential(*(ResidualBlock(half) for _ in range(count))) for count in blocks[0])
        self.coarser = Level(half, quarter, blocks[1], Level(quarter, eighth, blocks[2], None))
        self.head = nn.ConvTranspose3d(half, 1, 2, stride=2, bias=False)
        self.gate = nn.Conv3d(half, 1, 1, bias=False)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.gate.weight)
        self.trilinear = nn.Buffer(trilinear_kernels(), persistent=False)

    def forward(self, image: Tensor, spacing: Tensor | None = None) -> Tensor:
        """See `Generator`. Without `spacing`, voxels count as 2.5 mm."""
        pet = image[:, :1]
        features = self._features(
            functional.conv3d(padded(signed_root(image)), edge_filters(self.stem), stride=2), spacing
        )
        return self._image(pet, signed_root(local_mean(pet)), self._detail(features), self.gate(features).float())

    def _features(self, filtered: Tensor, spacing: Tensor | None) -> Tensor:
        log_size = self.stem.new_zeros(1, 3) if spacing is None else 2 * torch.log(spacing / 2.5)
        return self.after(self.coarser(self.before(filtered), log_size))

    def _detail(self, features: Tensor) -> Tensor:
        # Libraries are slow on layers that yield one channel, so each cube's eight voxels are channels to the last.
        return functional.conv3d(features, 0.15 * self.head.weight.flatten(1).T[:, :, None, None, None]).float()

    def _image(self, pet: Tensor, level: Tensor, detail: Tensor, opening: Tensor, own: Tensor | None = None) -> Tensor:
        """The blurred root `level` with its detail, squared, and mixed with the input as far as `opening` says.

        Args:
            own: A share of the result that is the input itself, whatever the opening.
        """
        kept = torch.sigmoid(8 * opening / (level.abs() + opening.abs() + 1e-20) - 1)
        if own is not None:
            kept = kept + own * (1 - kept)
        root = unpacked(functional.conv3d(padded(level), self.trilinear) + detail)
        estimate = root * root.abs()
        kept = functional.interpolate(kept, scale_factor=2.0).flatten(1)
        return (estimate + kept * (pet.flatten(1) - estimate)).reshape(pet.shape)


def edge_filters(weights: Tensor) -> Tensor:
    # Noise is small beside the image's level, so the filters all but ignore that level. Zero padding would
    # make every face of the volume a far stronger edge than any inside it.
    return weights - 0.98 * weights.mean(dim=(2, 3, 4), keepdim=True)


def trilinear_kernels() -> Tensor:
    """They interpolate a volume to twice its size, with each cube's eight voxels as channels."""
    halves = torch.tensor([[0.25, 0.75, 0.0], [0.0, 0.75, 0.25]])
    return torch.einsum("az,by,cx->abczyx", halves, halves, halves).reshape(8, 1, 3, 3, 3)


def balanced(estimate: Tensor, pet: Tensor, most_gain: float = 1.1) -> Tensor:
    """The estimate with each region's activity restored. It errs low, as training minds a peak more than a dip."""
    gains = torch.clamp(_regional_mean(pet) / (_regional_mean(estimate).abs() + 1e-20), 0.9, most_gain)
    gains = functional.interpolate(gains, scale_factor=4.0, mode="trilinear")
    return (estimate.flatten(1) * functional.interpolate(gains, scale_factor=2.0).flatten(1)).reshape(pet.shape)


def _regional_mean(volumes: Tensor) -> Tensor:
    """The mean of 24 × 24 × 24 voxels, at an eighth of the resolution."""
    return functional.avg_pool3d(padded(functional.avg_pool3d(volumes, 8)), 3, stride=1)


def local_mean(volumes: Tensor) -> Tensor:
    """The mean of 6 × 6 × 6 voxels, at half the resolution."""
    return functional.avg_pool3d(padded(functional.avg_pool3d(volumes, 2)), 3, stride=1)


def signed_root(volumes: Tensor) -> Tensor:
    return volumes * torch.rsqrt(volumes.abs() + 1e-30)


def precise_conv(volumes: Tensor, filters: Tensor, stride: int = 1) -> Tensor:
    """In single precision, with the faces repeated. Half precision would round away noise of a hundredth."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only this form)
        if not torch.jit.is_tracing():
            with torch.autocast(volumes.device.type, enabled=False):
                return functional.conv3d(padded(volumes), filters, stride=stride)
    return functional.conv3d(padded(volumes), filters, stride=stride)


def padded(volumes: Tensor) -> Tensor:
    return functional.pad(volumes, [1] * 6, mode="replicate")


def unpacked(cubes: Tensor) -> Tensor:
    """Eight channels as the voxels of a volume of twice the size, flattened: runtimes then keep its layout."""
    _, _, slices, rows, columns = cubes.shape
    return cubes.reshape(-1, 2, 2, 2, slices, rows, columns).permute(0, 4, 1, 5, 2, 6, 3).flatten(1)
