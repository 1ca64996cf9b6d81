"""MONAI's interface to `denoise_scan`."""

from dataclasses import replace

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import nn

from petdenoise.denoising.model import Model
from petdenoise.denoising.record import Frames
from petdenoise.denoising.runtime import torch_predictor
from petdenoise.denoising.sampling import with_start
from petdenoise.denoising.series import denoise_scan, require_frames_setting
from petdenoise.denoising.volume import require_settings
from petdenoise.errors import InputError
from petdenoise.scans import Scan
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.notes import location
from petdenoise.scans.protocol import traits_of
from petdenoise.scans.scan import Volume
from petdenoise.workflows.network import Compiled
from petdenoise.workflows.tensors import affines_of, as_frames
from petdenoise.workflows.transforms import Origin

_TRIAL_EDGE, _TRIAL_MM = 32, (3.0, 3.0, 3.0)


class ScanInferer(Inferer):
    """Crops, scales and tiles each scan, runs the network on each tile, and checks the result.

    It takes a `MetaTensor` as `LoadImage` gives it, or with a channel for each frame, or a batch of those. The
    result has the same shape and affine.

    Args:
        model: Gives the tiling, the range of scans that the network knows, and the hash for the record.
        strength: The share of the network's change that is applied, from 0 to 1.
        grain: How much of the removed noise is put back, from 0 to 1. By default the model's own.
        frames: Whether the frames or gates of a scan are denoised `together`, or each `alone`.
    """

    def __init__(
        self, model: Model, strength: float = 1.0, grain: float | None = None, frames: Frames = "together"
    ) -> None:
        require_settings(strength, grain)
        require_frames_setting(frames)
        self.model, self.strength, self.grain, self.frames = model, strength, grain, frames

    def __call__(self, inputs: MetaTensor, network: nn.Module) -> MetaTensor:  # type: ignore[override]
        if not isinstance(inputs, MetaTensor):
            raise InputError("image", "has no affine, so its voxel size is unknown", "Give a MetaTensor")
        if not 3 <= inputs.ndim <= 5 or not inputs.numel():
            raise InputError("image", f"has the shape {tuple(inputs.shape)}", "Give a three-dimensional scan")
        if _has_frames_last(inputs):
            return self(inputs.movedim(-1, -4), network).movedim(-4, -1)  # type: ignore[arg-type, return-value]
        model = self.model if _is_exported(network, self.model) else self.model.with_predictor(torch_predictor(network))
        batch = inputs.as_tensor()[(None,) * (5 - inputs.ndim)]
        results = [
            self._denoise(Scan(as_frames(image), affine), model, Origin.of(inputs))
            for image, affine in zip(batch, affines_of(inputs, len(batch)), strict=True)
        ]
        # A copy, as later steps may work in place. It keeps the scans' layout, so that none has to be transposed.
        stacked = torch.from_numpy(np.stack(results)).permute(0, 1, 4, 3, 2)
        return MetaTensor(stacked.reshape(inputs.shape)).copy_meta_from(inputs)

    def _denoise(self, scan: Scan, model: Model, origin: Origin | None) -> Volume:
        if origin is None:
            return denoise_scan(scan, model, self.strength, grain=self.grain, frames=self.frames).scan.frames
        origin.seen = replace(scan, derivation=origin.source.derivation, traits=traits_of(origin.source.source))
        try:
            origin.denoised = denoise_scan(
                origin.seen, model, self.strength, grain=self.grain, frames=self.frames, extras=origin.extras
            )
        except InputError as error:
            if error.subject != location(scan):
                raise
            raise InputError(location(origin.source), error.cause, error.remedy) from None
        return origin.denoised.scan.frames


def _is_exported(network: nn.Module, model: Model) -> bool:
    """Whether the model's graph can stand in for the network, which on a CPU it does at twice the speed.

    A user may have replaced `model.pt`, wrapped the network or trained it since. So both are tried on one small tile.
    """
    if isinstance(network, Compiled):
        return True
    if model.folder is None or not next(network.parameters()).is_cpu:
        return False
    tiling, rng = model.description.tiling, np.random.default_rng(0)
    shape = tiling.window or tiling.fitted(_TRIAL_EDGE)
    # Noise with a long tail holds foci of every height, so any changed layer shows.
    tile = blur(rng.lognormal(0, 1.5, (len(model.description.channels), *shape)).astype(np.float32), 1, (0, 2, 2, 2))
    predictors = (with_start(predict, model, (0, 0, 0)) for predict in (model.predict, torch_predictor(network)))
    exported, given = (predict(tile.copy(), _TRIAL_MM) for predict in predictors)
    return np.allclose(exported, given, rtol=1e-4, atol=1e-4)


def _has_frames_last(image: MetaTensor) -> bool:
    """`LoadImage` leaves a dynamic scan so, until `EnsureChannelFirst` is applied."""
    size = tuple(torch.as_tensor(image.meta.get("spatial_shape", ())).flatten().tolist()[:3])
    return image.shape[-4:-1] == size != image.shape[-3:] and not any(image.applied_operations)
