"""Random training patches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from numpy.typing import NDArray
from torch import Tensor

from petdenoise.scans.geometry.boxes import Box
from petdenoise.training.objective import NOISY_TARGET

_TRIES = 100
_TYPICAL_BECQUERELS = 2500.0


class RandomPatch(Randomizable, Transform):
    """Cut the same random box from every `(channels, slices, rows, columns)` value of a scan, and flip it.

    Only the box is read and copied, so a patch costs the same from a scan of any size, in memory or mapped
    from disk. A scan smaller than the box is mirrored, as the denoiser mirrors it.

    Args:
        size: Slices, rows and columns.
        flips: The axes, of 0, 1 and 2, that are each reversed half of the time.
        margin: Slices at each end of the scan on which no patch is centred; at most a quarter of the scan.
        thresholds: By key, a value that the patch's maximum must reach, or another is drawn. For `image` it
            is in Bq/mL; a scan in other units is taken to have a mean of 2500. A key that the scan lacks is
            passed over.
        lesion_share: The share of patches that are placed around a voxel of `lesions`.
        keys: The values to keep, if the scan has them. Those that go with a noisy target are always kept.
    """

    def __init__(
        self,
        *,
        size: Sequence[int],
        flips: Sequence[int] = (),
        margin: int = 0,
        thresholds: Mapping[str, float] | None = None,
        lesion_share: float = 0.0,
        keys: Sequence[str] = ("image", "label", "lesions", "spacing", "status"),
    ) -> None:
        self.size, self.flips, self.margin = np.array(size), flips, margin
        self.thresholds, self.lesion_share, self.keys = thresholds or {}, lesion_share, (*keys, *NOISY_TARGET)
        self.R = np.random.RandomState(0)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Tensor]:
        scan = {key: torch.as_tensor(data[key]) for key in {*self.keys, *self.thresholds} & data.keys()}
        thresholds = {key: value for key, value in self.thresholds.items() if key in scan}
        if "image" in thresholds:
            thresholds["image"] /= float(data.get("becquerels", _TYPICAL_BECQUERELS))
        for _ in range(_TRIES):
            corner = self._corner(scan)
            if all(scan[key][0][self._box(corner)].max() >= value for key, value in thresholds.items()):
                break
        flips = [axis + 1 for axis in self.flips if self.R.rand() < 0.5]
        return {
            key: self._cut(scan[key], corner).flip(flips) if scan[key].ndim == 4 else scan[key].float()
            for key in self.keys
            if key in scan
        }

    def _corner(self, scan: Mapping[str, Tensor]) -> NDArray[np.int64]:
        slack = np.array(scan["image"].shape[1:]) - self.size
        lowest, highest = np.minimum(slack, 0), np.maximum(slack, 0)
        margin = min(max(min(self.margin, scan["image"].shape[1] // 4) - self.size[0] // 2, 0), highest[0] // 2)
        lowest[0], highest[0] = lowest[0] + margin, highest[0] - margin
        if "lesions" in scan and self.R.rand() < self.lesion_share and (voxel := self._lesion_voxel(scan)) is not None:
            return np.asarray(np.clip(voxel - self.R.randint(self.size // 4, self.size * 3 // 4 + 1), lowest, highest))
        return np.asarray(self.R.randint(lowest, highest + 1))

    def _lesion_voxel(self, scan: Mapping[str, Tensor]) -> NDArray[np.int64] | None:
        lesions = scan["lesions"][0].numpy()
        voxels = np.flatnonzero(lesions.astype(bool, copy=False))
        return np.array(np.unravel_index(self.R.choice(voxels), lesions.shape)) if voxels.size else None

    def _box(self, corner: NDArray[np.int64]) -> Box:
        return tuple(slice(max(start, 0), start + size) for start, size in zip(corner, self.size, strict=True))

    def _cut(self, volume: Tensor, corner: NDArray[np.int64]) -> Tensor:
        inside = volume[:, *self._box(corner)].float()
        before = np.maximum(-corner, 0)
        after = self.size - before - inside.shape[1:]
        if not (before.any() or after.any()):
            return inside
        return torch.from_numpy(np.pad(inside.numpy(), [(0, 0), *zip(before, after, strict=True)], mode="reflect"))
