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
_VISIBLE, _BEYOND_ERRORS, _PEAK_GAIN = 0.1, 2.5, 50.0
"""A false peak counts from this share of the uptake up, or this many typical errors, and then this much."""


class UptakeLoss(nn.Module):
    """The mean over patches of log(V + lesion_weight · L + region_weight · R + overshoot_weight · O + S).

    V is the mean squared error divided by the local mean, as for counts. L is the same for the mean error of
    each labelled lesion, and R for that of each cube of 12 voxels. O is V for the tops of false peaks alone: errors
    away from lesions that are high enough to catch the eye. The logarithm makes a decibel worth as much in a
    clean scan as in a noisy one.

    Where a patch was scanned twice, each term is the mean of both results, and S minds how their lesions differ:
    L of the difference times `repeat_weight`, and its V inside lesions times `repeat_voxel_weight`.

    V, L and R are squares of the error's sums, so independent noise in the label adds only a constant to them.
    O and the local means are not. For such a label they take `estimate`, a denoised image, in its place.
    """

    def __init__(
        self,
        *,
        lesion_weight: float = 12.0,
        region_weight: float = 2.0,
        overshoot_weight: float = 0.0,
        repeat_weight: float = 0.0,
        repeat_voxel_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.lesion_weight, self.region_weight = lesion_weight, region_weight
        self.overshoot_weight = overshoot_weight
        self.repeat_weight, self.repeat_voxel_weight = repeat_weight, repeat_voxel_weight

    def forward(
        self,
        pred: Tensor,
        label: Tensor,
        lesions: Tensor | None = None,
        *,
        repeated: Tensor | None = None,
        estimate: Tensor | None = None,
        steady: Tensor | float = 1.0,
        noise_share: Tensor | None = None,
    ) -> Tensor:
        """The last three arguments go with a noisy label.

        Args:
            repeated: The result for a second scan of each patch.
            steady: 0 where the label does not show the input's uptake, as where an organ has moved.
            noise_share: For each patch, the input's share of the two's noise. It is 1 for an ordinary label.
        """
        results = pred if repeated is None else torch.cat([pred, repeated], dim=1)
        error, label = (results - label) * steady, label if estimate is None else estimate
        local = _pooled(label.abs(), _CELL)
        weights = 1 / (_smoothed(local) + 0.15 * local.mean(dim=(2, 3, 4), keepdim=True) + 0.02)
        voxels = (_pooled(error.square(), _CELL) * weights).mean(dim=(1, 2, 3, 4))
        regions = _pooled(_pooled(error, _CELL), _REGION_CELLS).square() / _pooled(1 / weights, _REGION_CELLS)
        total = voxels + self.region_weight * regions.mean(dim=(1, 2, 3, 4))
        if lesions is not None:
            total = total + self._in_lesions(error, label, lesions)
        total = total + self.overshoot_weight * _false_peaks(results - label, label, lesions)
        gains = 1.0 if noise_share is None else torch.where(noise_share < 1, _NOISY_GAIN, 1.0)
        return (gains * torch.log(total + _FLOOR)).mean()

    def _in_lesions(self, errors: Tensor, label: Tensor, lesions: Tensor) -> Tensor:
        """L and S. L is Σ (summed error)² / (summed uptake) over a patch's lesions, for each voxel of the patch."""
        patches, voxels = torch.nonzero(lesions.flatten(1), as_tuple=True)
        count = int(lesions.max()) + 1
        owners = patches * count + lesions.flatten(1)[patches, voxels].long()
        errors, uptake = (volumes.flatten(2)[patches, :, voxels] for volumes in (errors, label))
        squares = (errors[:, :1] - errors[:, -1:]).square() / 2
        values = torch.cat([errors, squares, uptake, torch.ones_like(uptake)], dim=1)
        sums = values.new_zeros(len(label) * count, values.shape[1]).index_add(0, owners, values)
        *summed, squares, uptake, sizes = sums.reshape(len(label), count, -1).unbind(2)
        terms = self.lesion_weight * torch.stack(summed).square().mean(dim=0)
        terms = terms + self.repeat_weight * (summed[0] - summed[-1]).square() / 2
        terms = terms + self.repeat_voxel_weight * squares * sizes
        return (terms / uptake.clamp(min=0.01)).sum(dim=1) / label[0].numel()


def _false_peaks(errors: Tensor, label: Tensor, lesions: Tensor | None) -> Tensor:
    errors, level = _between(errors), _between(label.abs())
    level = level + 0.1 * level.mean(dim=(2, 3, 4), keepdim=True) + 0.02
    errors = errors * level.rsqrt()
    if lesions is not None:
        errors = errors * (_between(lesions.float()) == 0)
    typical = errors.detach().square().mean(dim=(1, 2, 3, 4), keepdim=True).sqrt()
    tops = functional.relu(errors - torch.maximum(_VISIBLE * level.sqrt(), _BEYOND_ERRORS * typical))
    return _PEAK_GAIN * tops.square().mean(dim=(1, 2, 3, 4))


def _between(volumes: Tensor) -> Tensor:
    """The mean of every 2 × 2 × 2 voxels, as far as each axis has two."""
    for axis, length in enumerate(volumes.shape[2:], start=2):
        if length > 1:
            volumes = volumes.narrow(axis, 1, length - 1).lerp(volumes.narrow(axis, 0, length - 1), 0.5)
    return volumes


def _pooled(volumes: Tensor, edge: int) -> Tensor:
    size = [min(edge, length) for length in volumes.shape[2:]]
    return functional.avg_pool3d(volumes, size, ceil_mode=True)


def _smoothed(volumes: Tensor) -> Tensor:
    return functional.avg_pool3d(functional.pad(volumes, [1] * 6, mode="replicate"), 3, stride=1)
