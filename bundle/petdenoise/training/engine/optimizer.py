"""Muon for convolution kernels."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from petdenoise.training.engine.precision import choose_type

# The quintic Newton-Schulz iteration of Jordan et al. 2024, "Muon: an optimizer for hidden layers".
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


class KernelMuon(torch.optim.Optimizer):
    """Momentum whose step is orthogonalised, with each kernel taken as one matrix. `torch.optim.Muon` refuses kernels.

    Steps are scaled to the size of Adam's, so the same learning rates suit both.
    """

    def __init__(
        self, params: Iterable[Tensor], *, lr: float, momentum: float = 0.95, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels = [weights for weights in group["params"] if weights.grad is not None]
            if not kernels:
                continue
            for weights in kernels:
                if not self.state[weights]:
                    self.state[weights]["mean"] = torch.zeros_like(weights)
            gradients, means = [each.grad for each in kernels], [self.state[each]["mean"] for each in kernels]
            torch._foreach_lerp_(means, gradients, 1 - group["momentum"])
            ahead = map(torch.atleast_1d, torch._foreach_lerp(gradients, means, group["momentum"]))
            directions = _all_orthogonalised([each.reshape(len(each), -1) for each in ahead])
            torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
            for weights, direction in zip(kernels, directions, strict=True):
                weights.sub_(direction.reshape(weights.shape), alpha=0.2 * group["lr"] * max(direction.shape) ** 0.5)


def _all_orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Those of about one size go together, padded with zeros. One at a time, they would keep a GPU waiting."""
    wide = [each.T if each.shape[0] > each.shape[1] else each for each in matrices]
    alike: dict[int, list[int]] = {}
    for index, matrix in enumerate(wide):
        alike.setdefault((len(matrix) - 1).bit_length(), []).append(index)
    for indices in alike.values():
        rows, columns = (max(wide[index].shape[axis] for index in indices) for axis in (0, 1))
        stack = wide[indices[0]].new_zeros(len(indices), rows, columns)
        places = [(slice(len(wide[index])), slice(wide[index].shape[1])) for index in indices]
        for layer, place, index in zip(stack, places, indices, strict=True):
            layer[place] = wide[index]
        for layer, place, index in zip(orthogonalised(stack), places, indices, strict=True):
            wide[index] = layer[place]
    return [new if new.shape == old.shape else new.T for new, old in zip(wide, matrices, strict=True)]


def orthogonalised(matrices: Tensor) -> Tensor:
    """A stack of wide matrices with the same singular vectors, and singular values near 1."""
    a, b, c = _COEFFICIENTS
    matrices = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(_fast_type(matrices.device))
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


def _fast_type(device: torch.device) -> torch.dtype:
    """The iteration needs little precision, but more range than float16 has."""
    return torch.bfloat16 if choose_type("auto", device) == torch.bfloat16 else torch.float32
