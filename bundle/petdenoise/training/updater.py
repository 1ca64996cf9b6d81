"""One network's optimiser step, and learning-rate schedules.

A schedule maps the number of steps taken to a factor on the learning rate. It has no state to save.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

Schedule = Callable[[int], float]


@dataclass(frozen=True, kw_only=True)
class Cosine:
    """A linear rise over the share `warmup` of `steps`, times half a cosine down to zero."""

    steps: int
    warmup: float = 0.03

    def __call__(self, step: int) -> float:
        rise = min(1.0, (step + 1) / max(1.0, self.warmup * self.steps))
        return rise * (1 + math.cos(math.pi * step / self.steps)) / 2


@dataclass(frozen=True, kw_only=True)
class EpochDecay:
    """`1 / (epoch + 1) ** power`, counting from `start_epoch`. Until then the factor is `before`."""

    steps_per_epoch: int
    power: float
    start_epoch: int = 0
    before: float = 1.0

    def __call__(self, step: int) -> float:
        epoch = step // self.steps_per_epoch - self.start_epoch
        return self.before if epoch < 0 else float((epoch + 1) ** -self.power)


class Updater:
    """Turns a loss into one optimiser step of one network.

    Args:
        schedule: None keeps the learning rate constant.
        steps: How many times the trainer updates this network in each iteration.
        max_gradient_norm: Clip the gradient to this length.
    """

    def __init__(
        self,
        *,
        network: nn.Module,
        optimizer: Optimizer,
        schedule: Schedule | None = None,
        steps: int = 1,
        max_gradient_norm: float | None = None,
    ) -> None:
        self.network, self.optimizer, self.schedule = network, optimizer, schedule
        self.steps, self.max_gradient_norm = steps, max_gradient_norm
        self._rates = [group["lr"] for group in optimizer.param_groups]
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]

    def set_step(self, step: int) -> None:
        if self.schedule is not None:
            for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
                group["lr"] = rate * self.schedule(step)

    def update(self, loss: Tensor, scaler: GradScaler) -> None:
        """Descend on `loss`. No gradient is computed for any other network's weights."""
        self.optimizer.zero_grad()
        scaler.scale(loss).backward(inputs=self._parameters)
        if distributed.is_initialized():
            _average_over_processes([parameter.grad for parameter in self._parameters if parameter.grad is not None])
        if self.max_gradient_norm is not None:
            scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self._parameters, self.max_gradient_norm)
        scaler.step(self.optimizer)
        scaler.update()


def _average_over_processes(gradients: list[Tensor]) -> None:
    # DistributedDataParallel allows neither several passes for one update nor a gradient penalty.
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(flat)
    flat /= distributed.get_world_size()
    for gradient, mean in zip(gradients, flat.split([gradient.numel() for gradient in gradients]), strict=True):
        gradient.copy_(mean.view(gradient.shape))
