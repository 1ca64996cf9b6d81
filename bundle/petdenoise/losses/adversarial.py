"""Adversarial losses. A discriminator gives a list of layers, of which the last is its score."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import mse_loss, softplus

Score = Callable[[Tensor], Tensor]


class DiscriminatorLoss:
    """Ouyang's equation 2, negated: −E[log D(real)] − E[log(1 − D(fake))], from logits."""

    def __call__(self, score: Score, real: Tensor, fake: Tensor) -> Tensor:
        return softplus(-score(real)).mean() + softplus(score(fake)).mean()


class AdversarialLoss:
    """The generator's side of equation 2, in the form that does not saturate: −E[log D(fake)]."""

    def __call__(self, fake: Sequence[Tensor]) -> Tensor:
        return softplus(-fake[-1]).mean()


class FeatureMatchingLoss:
    """Ouyang's equation 5: Σ λᵢ ‖E[Dᵢ(real)] − E[Dᵢ(fake)]‖² / (hᵢ wᵢ cᵢ), with E over the batch.

    Args:
        paired: Match each image with its own target instead, at half the mean squared error, as the authors'
            code does.
        layer_weights: λ of the discriminator's last layers.
    """

    def __init__(self, *, paired: bool = False, layer_weights: Sequence[float] = (1, 1, 1, 0.1)) -> None:
        self.paired, self.layer_weights = paired, layer_weights

    def __call__(self, fake: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
        layers = zip(self.layer_weights[::-1], fake[::-1], real[::-1], strict=False)
        return torch.stack([weight * self._distance(ours, theirs) for weight, ours, theirs in layers]).sum()

    def _distance(self, fake: Tensor, real: Tensor) -> Tensor:
        return mse_loss(fake, real) / 2 if self.paired else mse_loss(fake.mean(dim=0), real.mean(dim=0))


class CriticLoss:
    """E[D(fake)] − E[D(real)] + λ E[(‖∇D(mix)‖ − 1)²], where mix is a random point between the two.

    Args:
        penalty: λ.
    """

    def __init__(self, *, penalty: float = 10.0) -> None:
        self.penalty = penalty

    def __call__(self, score: Score, real: Tensor, fake: Tensor) -> Tensor:
        share = torch.rand(len(real), *[1] * (real.ndim - 1), device=real.device)
        mix = torch.lerp(fake, real, share).requires_grad_()
        (gradient,) = torch.autograd.grad(score(mix).sum(), mix, create_graph=True)
        slope: Tensor = gradient.flatten(1).norm(dim=1)
        return score(fake).mean() - score(real).mean() + self.penalty * (slope - 1).square().mean()


class WassersteinLoss:
    """The generator's side of the Wasserstein distance: −E[D(fake)]."""

    def __call__(self, fake: Sequence[Tensor]) -> Tensor:
        return -fake[-1].mean()
