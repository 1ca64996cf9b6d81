"""Ouyang's task-specific perceptual losses (section 3.C.2), and the classifier's own loss.

The authors' code scales both perceptual terms down from the paper's equations. `scale` chooses either.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from petdenoise.errors import InputError


def gram(features: Tensor) -> Tensor:
    """Equation 8: ψψᵀ / (h w c), for each image of a batch."""
    psi = features.flatten(2)
    return psi @ psi.mT / features[0].numel()


class _LayerLoss:
    def __init__(self, *, scale: str = "paper") -> None:
        if scale not in ("paper", "authors"):
            raise InputError("perceptual_scale", f"is '{scale}'", "Choose paper or authors")
        self.scale = scale

    def __call__(self, fake: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
        return torch.stack([self.layer(ours, theirs) for ours, theirs in zip(fake, real, strict=True)]).sum()

    def layer(self, fake: Tensor, real: Tensor) -> Tensor:
        raise NotImplementedError


class ContentLoss(_LayerLoss):
    """Equation 6: Σⱼ ‖Tⱼ(real) − Tⱼ(fake)‖² / (hⱼ wⱼ cⱼ), averaged over the batch.

    On the authors' scale a layer is divided by 2 (h w c)² instead, and the batch is summed.
    """

    def layer(self, fake: Tensor, real: Tensor) -> Tensor:
        return mse_loss(fake, real) * (1 if self.scale == "paper" else len(fake) / (2 * fake[0].numel()))


class StyleLoss(_LayerLoss):
    """Equation 9: Σⱼ ‖Gramⱼ(real) − Gramⱼ(fake)‖², averaged over the batch.

    On the authors' scale a layer is divided by 8 c², and the batch is summed.
    """

    def layer(self, fake: Tensor, real: Tensor) -> Tensor:
        batch, channels = fake.shape[:2]
        return mse_loss(gram(fake), gram(real), reduction="sum") / (batch if self.scale == "paper" else 8 * channels**2)


class StatusLoss:
    """The classifier's L2 loss: each slice's score against its scan's status of 0, 0.5 or 1."""

    def __call__(self, scores: Tensor, status: Tensor) -> Tensor:
        return mse_loss(scores, status.reshape(-1, 1).expand_as(scores))
