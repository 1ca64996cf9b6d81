"""How the trainer and the validator call a network on a batch."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from petdenoise.denoising.model import IDENTITY, Model
from petdenoise.denoising.runtime import torch_predictor
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.networks.adapter import Adapter
from petdenoise.networks.classifier import AmyloidClassifier, middle_slices
from petdenoise.networks.diffusion import ConditionalDiffusion
from petdenoise.networks.generator import Generator
from petdenoise.networks.noise_aware import NoiseAwareUNet
from petdenoise.scans.geometry.orientation import axial_affine


class Forward:
    """One pass of the network over the batch's `keys`.

    A `NoiseAwareUNet` is run on a batch's `repeat` too, if it has one. It also gives `noise` and `logits`.
    A `ConditionalDiffusion` takes one step from a random time, and that step's target takes the place of `label`.

    Args:
        noise_error: The spread of the random error that its maps get, as their logarithm's. The estimator errs more
            on real scans than on the simulated ones that it learnt from.
    """

    def __init__(self, keys: Sequence[str] = ("image", "spacing"), noise_error: float = 0.07) -> None:
        self.keys, self.noise_error = keys, noise_error

    def __call__(self, batch: Mapping[str, Tensor], network: nn.Module) -> Tensor | dict[str, Tensor]:
        image, inputs = batch["image"], [batch[key] for key in self.keys]
        multiple = network.tiling.multiple if isinstance(network, Generator) else (1, 1, 1)
        if np.remainder(image.shape[2:], multiple).any():
            raise InputError("patch_size", "does not suit the network", f"Give multiples of {multiple}")
        # On a CPU, a bfloat16 convolution gets wrong gradients from fewer slices than its kernel has.
        thin = network.thin if isinstance(network, Adapter) else multiple[0] > 1 and image.shape[2] < 3 * multiple[0]
        with torch.autocast("cpu", enabled=False) if thin and image.is_cpu else nullcontext():
            if isinstance(network, ConditionalDiffusion):
                output, target = network.training_pair(image, batch["spacing"], batch["label"])
                return {"pred": output, "label": target}
            return self._noise_aware(batch, network) if isinstance(network, NoiseAwareUNet) else network(*inputs)

    def _noise_aware(self, batch: Mapping[str, Tensor], network: NoiseAwareUNet) -> dict[str, Tensor]:
        image, spacing = batch["image"], batch["spacing"]
        if "repeat" in batch:
            image, spacing = torch.cat([image, torch.cat([batch["repeat"], image[:, 1:]], dim=1)]), spacing.repeat(2, 1)
        noise = network.estimator(image[:, :1], spacing)
        # One error for the level, and a smaller one for each band. Both scans of a patch get the same.
        draws = torch.randn(len(batch["image"]), 1 + network.bands, 1, 1, 1, device=image.device)
        errors = self.noise_error * (draws[:, :1] + draws[:, 1:] / 2).repeat(len(image) // len(draws), 1, 1, 1, 1)
        told = noise.detach().clone()
        told[:, : network.bands] += errors
        results, logits = network.with_logits(image, spacing, told)
        predictions = dict(zip(("pred", "repeated"), results.split(len(draws)), strict=False))
        return {"noise": noise, "logits": logits, **predictions}


class WholeScan:
    """Denoises one scan as `petdenoise denoise` would: cropped to the body and in tiles."""

    def __init__(self, channels: Sequence[str] = ("pet",)) -> None:
        self.channels = channels

    def __call__(self, batch: Mapping[str, Tensor], network: Generator) -> Tensor:
        image, (spacing,) = batch["image"], batch["spacing"].tolist()
        pet, *extras = image[0].float().cpu().numpy()
        denoised = denoise_volume(pet, axial_affine(spacing), as_model(network, self.channels), extras=extras)
        return torch.from_numpy(denoised)[None, None].to(image.device)


def as_model(network: Generator, channels: Sequence[str]) -> Model:
    """A network in memory, as the denoiser takes it."""
    description = replace(
        IDENTITY.description,
        name="in training",
        tiling=network.tiling,
        channels=list(channels),
        masked=network.masked,
        takes_noise=network.takes_noise,
        sampled=network.sampled,
    )
    return Model(description, sha256="", predict=torch_predictor(network))


def voting_scores(batch: Mapping[str, Tensor], classifier: AmyloidClassifier) -> Tensor:
    """The classifier's scores for the middle slices of a full-dose scan."""
    return classifier(middle_slices(batch["label"]))
