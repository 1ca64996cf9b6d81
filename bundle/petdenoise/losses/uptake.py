"""The default model's loss: voxel error as counts would weigh it, and the uptake of lesions and regions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_CELL = 4
_REGION_CELLS = 3
_FLOOR = 3e-4
"""Errors below this matter little, so that nearly clean patches do not rule the gradient."""
_NOISY_GAIN = 3.0
"""A noisy label makes the sum under the logarithm about this many times larger, and so its gradient smaller."""


class UptakeLoss(nn.Module):
    """The mean over patches of log(V + lesion_weight · L + region_weight · R + overshoot_weight · O).

    V is the mean squared error divided by the local mean, as for counts. L is the same for the mean error of
    each labelled lesion, and R for that of each cube of 12 voxels. O is the squared 4-norm of the positive error
    away from lesions, which minds a false peak and little else. The logarithm makes a decibel worth as much
    in a clean scan as in a noisy one.

    V, L and R are squares of the error's sums, so independent noise in the label adds only a constant to them.
    O and the local means are not. For such a label they take `estimate`, a denoised image, in its place.
    """

    def __init__(
        self, *, lesion_weight: float = 12.0, region_weight: float = 2.0, overshoot_weight: float = 0.0
    ) -> None:
        super().__init__()
        self.lesion_weight, self.region_weight = lesion_weight, region_weight
        self.overshoot_weight = overshoot_weight

    def forward(
        self,
        pred: Tensor,
        label: Tensor,
        lesions: Tensor | None = None,
        *,
        estimate: Tensor | None = None,
        steady: Tensor | float = 1.0,
        noise_share: Tensor | None = None,
    ) -> Tensor:
        """The keyword arguments go with a noisy label.

        Args:
            steady: 0 where the label does not show the input's uptake, as where an organ has moved.
            noise_share: For each patch, the input's share of the two's noise. It is 1 for an ordinary label.
        """
        error, label = (pred - label) * steady, label if estimate is None else estimate
        local = _pooled(label.abs(), _CELL)
        weights = 1 / (_smoothed(local) + 0.15 * local.mean(dim=(2, 3, 4), keepdim=True) + 0.02)
        voxels = (_pooled(error.square(), _CELL) * weights).mean(dim=(1, 2, 3, 4))
        regions = _pooled(_pooled(error, _CELL), _REGION_CELLS).square() / _pooled(1 / weights, _REGION_CELLS)
        total = voxels + self.region_weight * regions.mean(dim=(1, 2, 3, 4))
        if lesions is not None:
            total = total + self.lesion_weight * _lesion_errors(error, label, lesions)
        if self.overshoot_weight:
            total = total + self.overshoot_weight * _overshoot(pred - label, label, lesions)
        gains = 1.0 if noise_share is None else torch.where(noise_share < 1, _NOISY_GAIN, 1.0)
        return (gains * torch.log(total + _FLOOR)).mean()


def _overshoot(error: Tensor, label: Tensor, lesions: Tensor | None) -> Tensor:
    level = _pooled(label.abs(), 2)
    level = level + 0.3 * level.mean(dim=(2, 3, 4), keepdim=True) + 0.05
    excess = functional.relu(_pooled(error, 2)) / level**0.75
    if lesions is not None:
        excess = excess * (_smoothed(_pooled(lesions.float(), 2)) == 0)
    return (excess.square().square().mean(dim=(1, 2, 3, 4)) + 1e-12).sqrt()


def _lesion_errors(error: Tensor, label: Tensor, lesions: Tensor) -> Tensor:
    """For each patch, Σ (summed error)² / (summed uptake) over its lesions, for each voxel of the patch."""
    inside = torch.nonzero(lesions.flatten(1), as_tuple=True)
    owners = (inside[0], lesions.flatten(1)[inside].long())
    empty = error.new_zeros(len(error), int(lesions.max()) + 1)
    errors, uptakes = (empty.index_put(owners, volume.flatten(1)[inside], accumulate=True) for volume in (error, label))
    return (errors.square() / uptakes.clamp(min=0.01)).sum(dim=1) / error[0].numel()


def _pooled(volumes: Tensor, edge: int) -> Tensor:
    size = [min(edge, length) for length in volumes.shape[2:]]
    return functional.avg_pool3d(volumes, size, ceil_mode=True)


def _smoothed(volumes: Tensor) -> Tensor:
    return functional.avg_pool3d(functional.pad(volumes, [1] * 6, mode="replicate"), 3, stride=1)
