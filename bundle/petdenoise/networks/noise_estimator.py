"""The network that finds a scan's noise from the scan alone. `denoising.noise_map` explains what it gives."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.denoising.noise_map import BANDS, BLOCK, LEAST_NOISE
from petdenoise.networks.unet import ResidualBlock, padded, precise_conv, signed_root

_DIFFERENCES = ((1, 3, 3, 1), (1, 1, -1, -1), (1, -1, -1, 1), (1, -3, 3, -1))
"""Filters of the orders 0 to 3. Each cancels the polynomials of a lower order, and so more of the anatomy."""
_ORDERS = "100 010 001 200 020 002 300 030 003 011 012 021 022 033 111 120 102 210 201 122 311 222 322 333"
"""The orders of the products that are used, along slices, rows and columns. They sample the whole spectrum."""


class ScanWide(nn.Module):
    """Tells each place what the rest of the scan shows, by a mean that favours the places where noise shows best."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.trust, self.found = nn.Conv3d(width, 1, 1), nn.Conv3d(width, width, 1)
        self.told = nn.Conv3d(width, width, 1)
        nn.init.zeros_(self.told.weight)

    def forward(self, features: Tensor, tissue: Tensor) -> Tensor:
        weights = torch.sigmoid(self.trust(features)).square() * tissue + 1e-6
        sums = (weights * functional.relu(self.found(features))).mean(dim=(2, 3, 4), keepdim=True)
        return features + self.told(sums / weights.mean(dim=(2, 3, 4), keepdim=True))


class NoiseEstimator(nn.Module):
    """Fixed filters measure the detail in each block, and learnt layers judge how much of it is noise.

    Anatomy raises the coarse scales where it lies, and hardly the finest. The noise's spectrum comes from the
    reconstruction, so it is much the same throughout a scan. Thus plain tissue anywhere gives away a crowd of lesions.
    All that the judging layers see are ratios, so the result does not depend on the units.
    """

    def __init__(self, width: int = 32, context: int = 48) -> None:
        super().__init__()
        self.block, self.bands, self.least = list(BLOCK), len(BANDS), LEAST_NOISE
        taps = functional.normalize(torch.tensor(_DIFFERENCES, dtype=torch.float32))
        filters = [torch.einsum("z,y,x->zyx", *taps[[*map(int, orders)]]) for orders in _ORDERS.split()]
        self.filters = nn.Buffer(torch.stack(filters)[:, None], persistent=False)
        self.entry, self.voxel_size = nn.Conv3d(4 * len(filters) + 5, width, 1), nn.Linear(3, width)
        self.before, self.after = (ResidualBlock(width, bias=True) for _ in range(2))
        self.down = nn.Conv3d(width, context, (4, 1, 1), (4, 1, 1))
        self.near = nn.ModuleList(
            nn.Sequential(*(ResidualBlock(context, bias=True) for _ in range(count))) for count in (1, 2, 2)
        )
        self.far = nn.ModuleList(ScanWide(context) for _ in range(3))
        self.up = nn.ConvTranspose3d(context, width, (4, 1, 1), (4, 1, 1))
        self.head = nn.Conv3d(width, self.bands + 1, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, pet: Tensor, spacing: Tensor) -> Tensor:
        """The channels of a `NoiseMap`, for a batch in which zero means not measured."""
        measured = (pet != 0).float()
        share, own = functional.avg_pool3d(measured, self.block), functional.avg_pool3d(pet.abs(), self.block)
        level = _around(own) / (_around(share) + 1e-6) + 1e-6
        wide = _around(_around(level))
        filled = pet.detach() + (1 - measured) * functional.interpolate(
            level, scale_factor=[float(n) for n in self.block]
        )
        # How far the mean root falls short and the mean square exceeds tells a long tail, as of sparse counts.
        roots, squares = (functional.avg_pool3d(each, self.block) for each in (filled.abs().sqrt(), filled.square()))
        ratios = [own / level, level / wide, roots.square() / level, squares.sqrt() / level]
        strengths = torch.log(self._strengths(filled) * torch.rsqrt(level) + self.least / 4) / 2 + 1.5
        features = self.entry(torch.cat([strengths, torch.log(torch.cat(ratios, dim=1) + 0.01), share], dim=1))
        features = self.before(features + self.voxel_size(2 * torch.log(spacing / 2.5))[:, :, None, None, None])
        tissue = functional.avg_pool3d(own, [4, 1, 1])
        tissue = torch.tanh(tissue / (tissue.mean(dim=(2, 3, 4), keepdim=True) + 1e-6))
        context = self.down(features)
        for near, far in zip(self.near, self.far):  # noqa: B905 (TorchScript has no `strict`)
            context = far(near(context), tissue)
        found = self.head(self.after(features + self.up(context))).float()
        bands = 5 * torch.tanh(found[:, :-1] / 5) - 2  # From a thousandth of the uptake to 20 times it.
        if (
            not self.training
        ):  # On a scan unlike any that it has seen, it must not find more noise than there is detail.
            spread = (
                (_around(squares) - _around(functional.avg_pool3d(filled, self.block)).square()).clamp(min=0).sqrt()
            )
            bands = torch.minimum(bands, torch.log(2 * spread / level + self.least))
        return torch.cat([bands, 1.2 * torch.sigmoid(found[:, -1:]), torch.log(level)], dim=1)

    def _strengths(self, pet: Tensor) -> Tensor:
        """In each block, the mean size of each filter's response to the root of the image, at three scales."""
        halved = functional.avg_pool3d(pet, 2)
        fine = precise_conv(signed_root(pet), self.filters, 2).abs()
        middle = precise_conv(signed_root(halved), self.filters, 2).abs()
        coarse = precise_conv(signed_root(functional.avg_pool3d(halved, 2)), self.filters, 2).abs()
        strengths = [
            functional.avg_pool3d(fine, [1, 4, 4]),
            functional.avg_pool3d(fine.sqrt(), [1, 4, 4]).square(),  # An edge moves this mean less.
            functional.interpolate(functional.avg_pool3d(middle, [1, 2, 2]), scale_factor=[2.0, 1.0, 1.0]),
            functional.interpolate(coarse, scale_factor=[4.0, 1.0, 1.0]),
        ]
        return torch.cat(strengths, dim=1)


def _around(blocks: Tensor) -> Tensor:
    return functional.avg_pool3d(padded(blocks), 3, stride=1)
