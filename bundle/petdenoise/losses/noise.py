"""The loss that trains the noise estimator."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.denoising.noise_map import FLOOR_SHARE, LEAST_NOISE, MILLILITRE_MM, WIDE_MM
from petdenoise.scans.geometry.smoothing import FWHM_PER_SIGMA

_BEYOND = 8
"""Voxels of nothing after each patch, so that a filter ends at its faces as it does at a scan's."""
_OUTLIER = 4.0
"""The logarithm of a squared deviation, in variances, above which the loss hardly grows."""


class NoiseLoss(nn.Module):
    """How unlikely the noise of a second scan is, in each band, under the map that was estimated from the first.

    The first scan's own noise would not do: the estimator sees it, and would learn where it happens to be high.
    """

    def forward(self, noise: Tensor, image: Tensor, repeat: Tensor, label: Tensor, spacing: Tensor) -> Tensor:
        """`noise` holds the maps of all of `image`, then those of all of `repeat`."""
        with torch.no_grad():
            scans, label = torch.cat([image[:, :1], repeat]), label.repeat(2, 1, 1, 1, 1)
            measured, errors = (scans != 0).float(), (scans - label).roll(len(image), 0)
            filters = _filters([length + _BEYOND for length in scans.shape[2:]], spacing)
            shares = _filtered(measured[: len(image)], filters).clamp(min=0.01).repeat(2, 1, 1, 1, 1)
            filters = filters.repeat(2, 1, 1, 1, 1)
            level = _filtered(scans, filters[:, :1]).abs() / shares[:, :1]
            steps = [(errors - errors.roll(1, axis)) * measured.roll(1, axis) / 2**0.5 for axis in (2, 4)]
            bands = torch.cat([_sampled(errors), _filtered(errors, filters) / shares, *map(_sampled, steps)], dim=1)
            squares = torch.log(bands.square() + (LEAST_NOISE * level).square() + 1e-12)
            uptake = _sampled(label.abs())
            weights = _sampled(measured) * (torch.sqrt(uptake / (uptake.mean((2, 3, 4), True) + 1e-6)) + 0.03)
        found = functional.interpolate(noise.contiguous(), size=level.shape[2:], mode="trilinear")
        relative, exponent, around = found[:, :-2], found[:, -2:-1], found[:, -1:]
        rise = torch.log((level * torch.exp(-around) + FLOOR_SHARE) / (1 + FLOOR_SHARE))
        excess = squares - 2 * (relative + around + exponent * rise)
        unlikely = torch.exp(excess.clamp(max=_OUTLIER)) * (1 + functional.relu(excess - _OUTLIER).log1p()) - excess
        return ((unlikely.mean(dim=1, keepdim=True) * weights).sum((2, 3, 4)) / (weights.sum((2, 3, 4)) + 1)).mean()


def _filters(shape: list[int], spacing: Tensor) -> Tensor:
    """The spectra of a sphere of 1 mL and of the wide Gaussian, for each patch."""
    z, y, x = (torch.fft.fftfreq(length, 1 / length, device=spacing.device) for length in shape)
    offsets = torch.stack(torch.meshgrid(z, y, x, indexing="ij"))
    mm = (offsets * spacing[:, :, None, None, None]).square().sum(dim=1, keepdim=True).sqrt()
    sphere = (0.5 + (MILLILITRE_MM / 2 - mm) / spacing.mean(dim=1)[:, None, None, None, None]).clamp(0, 1)
    kernels = torch.cat([sphere, torch.exp(-0.5 * (mm * FWHM_PER_SIGMA / WIDE_MM).square())], dim=1)
    return torch.fft.rfftn(kernels / kernels.sum((2, 3, 4), True), dim=(2, 3, 4)).real.contiguous()


def _filtered(volumes: Tensor, filters: Tensor) -> Tensor:
    spectra = torch.fft.rfftn(functional.pad(volumes, [0, _BEYOND] * 3), dim=(2, 3, 4))
    return _sampled(torch.fft.irfftn(spectra * filters, dim=(2, 3, 4))[..., :-_BEYOND, :-_BEYOND, :-_BEYOND])


def _sampled(volumes: Tensor) -> Tensor:
    """Neighbours in a slice tell little more."""
    return volumes[..., 2::4, 2::4].contiguous()
