"""The inference config's network, which is what `monai.bundle.load` returns."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.denoising.joint.frames import denoise_frames
from petdenoise.denoising.model import IDENTITY, Model, load_network
from petdenoise.denoising.model_info import Description, Tiling
from petdenoise.denoising.runtime import torch_predictor
from petdenoise.denoising.volume import denoise_volume, require_settings
from petdenoise.errors import InputError, plural
from petdenoise.networks.adapter import Adapter, keep_weight_names
from petdenoise.networks.generator import Generator
from petdenoise.networks.weights import load_weights, read_weights
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Affine
from petdenoise.training.engine.precision import use_channels_last
from petdenoise.workflows.tensors import affines_of, as_frames, as_image

logger = logging.getLogger(__name__)

_USUAL_MM = 2.5


class Denoiser(nn.Module):
    """A generator that takes MONAI's images: any size and units, as `(batch, frames, i, j, k)`.

    It starts in evaluation mode, where it gives the voxels of `petdenoise denoise`. In training mode and in
    TorchScript it is the generator alone, without the guard and the grain. Its state dict is the generator's.

    Args:
        generator: One of petdenoise's, or any module that `Adapter` takes.
        tiling, masked, coarse_pass, grain, channels: As in `model.json`. With further channels, such as CT, it
            takes those in place of frames, on the PET's grid, and gives the PET alone.
        voxel_mm: The voxel size along i, j and k of a tensor without an affine. Its axes are taken as RAS+.
    """

    __jit_ignored_attributes__ = ("description",)

    def __init__(
        self,
        generator: nn.Module,
        *,
        tiling: Mapping[str, Any],
        masked: bool = False,
        coarse_pass: bool = False,
        grain: float = 0.0,
        channels: Sequence[str] = ("pet",),
        voxel_mm: Sequence[float] = (_USUAL_MM,) * 3,
    ) -> None:
        super().__init__()
        require_settings(1.0, grain)
        if np.shape(voxel_mm) != (3,) or not min(voxel_mm) > 0:
            raise InputError("voxel_mm", f"is {voxel_mm}", "Give three sizes in millimetres")
        self.generator = generator if isinstance(generator, Generator) else Adapter(generator, tiling)
        self.masked, self.channels = masked, len(channels)
        self.voxel_mm = [float(size) for size in voxel_mm]
        tiles = Tiling(**tiling)
        self.multiple, self.least = list(tiles.multiple), list(tiles.least)
        self.description = replace(
            IDENTITY.description,
            tiling=tiles,
            masked=masked,
            takes_noise=self.generator.takes_noise,
            sampled=self.generator.sampled,
            coarse_pass=coarse_pass,
            grain=grain,
            channels=list(channels),
        )
        keep_weight_names(self, "generator")
        self.eval()

    def forward(
        self, image: Tensor, spacing: Tensor | None = None, affine: Tensor | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """Denoise a batch.

        Args:
            spacing: With it, the generator is called as it is, on a tile in axial order.
            affine: For windows of a `MetaTensor`, as MONAI's sliding window drops theirs.
            noise: The noise map under that tile, for a generator that takes one.
        """
        if spacing is not None:
            if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only this form)
                if noise is not None and self.generator.takes_noise:
                    return self.generator(image, spacing, noise)
            return self.generator(image, spacing)
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not torch.jit.is_tracing():
                return self._on_grid(image, affine)
        axial = image.permute(0, 1, 4, 3, 2).flip(3, 4)
        sizes = torch.tensor(self.voxel_mm[::-1]) if affine is None else affine[:3, :3].norm(2, 0).flip(0)
        return self._any_size(axial, sizes.to(image.device).float()).flip(3, 4).permute(0, 1, 4, 3, 2)

    def _any_size(self, axial: Tensor, spacing: Tensor) -> Tensor:
        """The generator alone, on volumes in axial order of any size and scale."""
        slices, rows, columns = axial.shape[2:]
        volumes = axial.reshape(-1, self.channels, slices, rows, columns).float()
        known = torch.where(volumes.abs() < float("inf"), volumes, torch.zeros_like(volumes))
        positive = (known > 0).float()
        mean = (known * positive).sum((2, 3, 4), keepdim=True) / positive.sum((2, 3, 4), keepdim=True).clamp(min=1)
        scale = mean.clamp(min=1e-30)
        margins: list[int] = []
        for axis in (2, 1, 0):
            missing = max(self.least[axis] - volumes.shape[axis + 2], 0)
            margins += [0, missing + -(volumes.shape[axis + 2] + missing) % self.multiple[axis]]
        tile = functional.pad(known / scale, margins, mode="constant" if self.masked else "replicate")
        change = (self._once(tile, spacing.expand(tile.shape[0], 3)) - tile[:, :1])[:, :, :slices, :rows, :columns]
        result = volumes[:, :1] + change * (scale * (known != 0))[:, :1]
        return result.reshape(len(axial), -1, slices, rows, columns)

    def _once(self, tile: Tensor, spacing: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            if isinstance(self.generator, Adapter):
                return self.generator.once(tile, spacing)  # Its `forward` has no gradients in evaluation mode.
            if self.generator.sampled:
                tile = torch.cat([tile, torch.randn_like(tile[:, :1])], dim=1)
        return self.generator(tile, spacing)

    @torch.jit.unused
    def _on_grid(self, image: Tensor, affine: Tensor | None) -> Tensor:
        if image.ndim != 5 or not image.numel():
            raise InputError("image", f"has the shape {tuple(image.shape)}", "Give (batch, channels, i, j, k)")
        if 1 < self.channels != image.shape[1]:
            remedy = f"Give {', '.join(self.description.channels)}, in this order and on one grid"
            raise InputError("image", f"has {plural(image.shape[1], 'channel')}", remedy)
        placed = image
        if affine is not None or not isinstance(image, MetaTensor):
            placed = MetaTensor([], torch.diag(torch.tensor([*self.voxel_mm, 1])) if affine is None else affine)
        items = zip(image.as_subclass(Tensor), affines_of(placed, len(image)), strict=True)  # type: ignore[arg-type]
        result = torch.stack([self._item(*item) for item in items])
        return MetaTensor(result).copy_meta_from(image) if isinstance(image, MetaTensor) else result

    def _item(self, image: Tensor, affine: Affine) -> Tensor:
        if self.training:
            return self._with_gradients(image, affine)
        model = Model(self.description, "", torch_predictor(self))
        volumes = np.array(as_frames(image), np.float32)
        frames, extras = np.split(volumes, [len(volumes) // self.channels])
        if len(frames) > 1:
            denoise_frames(frames, affine, model)
        else:
            denoise_volume(frames[0], affine, model, extras=list(extras), reuse_memory=True)
        result = as_image(frames).to(image.device)
        if not torch.is_grad_enabled():
            return result
        # The guard and the grain have no gradients, so the generator's stand for the whole.
        alone = self._with_gradients(image, affine).nan_to_num()
        return result + (alone - alone.detach())

    def _with_gradients(self, image: Tensor, affine: Affine) -> Tensor:
        # Reordering the voxels' numbers, rather than the voxels, leaves the axis order to `as_axial`.
        numbers, spacing = as_axial(np.arange(image[0].numel()).reshape(image.shape[1:]).T, affine)
        order, voxels = torch.from_numpy(numbers.copy()).to(image.device), image.flatten(1).float()
        result = self._any_size(voxels[:, order][None], voxels.new_tensor(spacing))[0]
        flat = result.flatten(1)
        return torch.zeros_like(flat).index_copy(1, order.flatten(), flat).reshape(-1, *image.shape[1:])


def network_definition(model: Description) -> dict[str, Any]:
    """A model's `network_def`. It repeats `model.json`, as `monai.bundle.load` does not say where the bundle lies."""
    usual_mm = round(math.sqrt(math.prod(model.domain.voxel_mm)), 2) or _USUAL_MM
    return {
        "_target_": "petdenoise.Denoiser",
        "generator": json.loads(json.dumps(model.generator)),
        **network_settings(model),
        "voxel_mm": [usual_mm] * 3,
    }


def network_settings(model: Description) -> dict[str, Any]:
    tiling = json.loads(json.dumps(asdict(model.tiling)))
    return {"tiling": tiling} | {name: getattr(model, name) for name in ("masked", "coarse_pass", "grain", "channels")}


class Compiled(nn.Identity):
    """Stands for a network that is not built in PyTorch. The inferer runs the model's own predictor instead."""


def trained_network(network: nn.Module, model: Model, is_own: bool, trust_code: bool = False) -> nn.Module:
    """The bundle's own network with its weights, or the network that another model's folder declares."""
    if model.folder is None:
        return Compiled()
    if is_own:
        load_weights(network, read_weights(model.folder / "model.pt"), model.folder / "model.pt")
    else:
        try:
            network = load_network(model.folder, trust_code)
        except InputError as error:
            if trust_code:
                raise
            logger.info("%s %s, so model.onnx runs in its place, on the CPU", error.subject, error.cause)
            return Compiled()
    use_channels_last(network)
    return network
