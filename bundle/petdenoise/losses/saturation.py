"""The loss that keeps the default network able to learn on quiet scans."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class SaturationLoss(nn.Module):
    """How far the logits of the input's share lie beyond `limit`, where they no longer change the result.

    In a quiet scan the input beats an untrained estimate, so its share soon rises to 1 everywhere. No other loss has a
    gradient there. The network would never learn to denoise, and its features would grow until they overflow.
    """

    def __init__(self, limit: float = 8.0) -> None:
        super().__init__()
        self.limit = limit

    def forward(self, logits: Tensor) -> Tensor:
        excess = functional.relu(logits.abs() - self.limit)
        return functional.smooth_l1_loss(excess, torch.zeros_like(excess))
