"""The factor on each network's loss that keeps its gradients within float16's range."""

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.amp import GradScaler

_SCALES = [2.0**power for power in range(16, -33, -4)]
"""From PyTorch's own first scale down to one for a loss of about 1e14."""
_HEADROOM = 16
"""Later batches may have larger gradients than the first."""


class LossScales:
    """One `GradScaler` for each network, which starts at a scale that fits that network's first loss.

    PyTorch starts at 65536, and skips a step each time that it halves the scale. That suits a loss near 1, but
    PT-WGAN weighs its squared error by 7.6e5. A shared scale would then also be far too small for the critic.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._needed = device.type, dtype == torch.float16
        self._scalers: dict[str, GradScaler] = {}

    def scaler(self, name: str, loss: Tensor, network: nn.Module) -> GradScaler:
        """The scaler with which `network` is to descend on `loss`. It does nothing in other number types."""
        if not self._needed:
            return GradScaler(self._device, enabled=False)
        if name not in self._scalers:
            fitting = next((scale for scale in _SCALES if _fits(loss * scale, network)), _SCALES[-1])
            self._scalers[name] = GradScaler(self._device, init_scale=fitting / _HEADROOM)
        return self._scalers[name]

    def state_dict(self) -> dict[str, Any]:
        return {"networks": {name: scaler.state_dict() for name, scaler in self._scalers.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A checkpoint of release 0.2 has one scale for all networks. Theirs are then found anew."""
        for name, saved in state.get("networks", {}).items():
            self._scalers[name] = GradScaler(self._device, enabled=self._needed)
            self._scalers[name].load_state_dict(saved)


def _fits(loss: Tensor, network: nn.Module) -> bool:
    """Whether all gradients are finite, in every process."""
    weights = [parameter for parameter in network.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
    overflows = torch.stack([~gradient.isfinite().all() for gradient in gradients]).sum()
    if distributed.is_initialized():
        distributed.all_reduce(overflows)
    return not overflows
