"""Finding out, by running a module, which sizes it takes and how far it looks."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn

from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.runtime import first_line
from petdenoise.errors import InputError
from petdenoise.networks.adapter import Adapter

_TILES = Tiling(multiple=(1, 1, 1), halo=(0, 0, 0), voxels=2**21)
_MOST_HALO = 32
"""With more context than this, tiles repeat more work than windows do."""
_ROUND_SIZES = (8, 16, 32, 64)
_SAME = 1e-5
"""A difference below this share of the output's range is rounding."""


class Probe:
    """A copy of a module on which sizes are tried.

    Attributes:
        adapter: The copy. It has new random weights, as zeros and small ones would hide parts of the network.
    """

    def __init__(self, network: nn.Module, channels: int, patch: Sequence[int]) -> None:
        self.channels, self.patch = channels, _triple(patch)
        self.adapter = Adapter(deepcopy(network).cpu(), _TILES).eval()
        for weights in self.adapter.parameters():
            if weights.ndim > 1 and weights.numel():
                nn.init.kaiming_normal_(weights, nonlinearity="linear")
            elif not weights.any():
                nn.init.normal_(weights, std=0.1)
        self._require_patch()
        self.adapter.thin = self._is_thin()

    def tiling(self) -> Tiling:
        """Tiles with a halo, if they give what one pass over the whole scan would. Otherwise windows."""
        multiple = _triple([self._multiple(axis) for axis in range(3)])
        least: Sequence[int] = self.patch
        for axis, step in enumerate(multiple):
            smaller = (_with(least, axis, size) for size in range(step, least[axis], step))
            least = next(filter(self._takes, smaller), least)
        contexts = []
        for axis, step in enumerate(multiple):
            if (context := self._context(least, axis, step)) is None:
                return replace(_TILES, multiple=multiple, least=_triple(least), window=self.patch)
            contexts.append(context)
        strides, halos = zip(*contexts, strict=True)
        return replace(_TILES, multiple=_triple(strides), halo=_triple(halos), least=_triple(least))

    def _require_patch(self) -> None:
        """Find out whether the module is two-dimensional. Refuse it if it does not take the patch either way."""
        rounded = [tuple(math.ceil(size / step) * step for size in self.patch) for step in _ROUND_SIZES]
        is_flat = any(isinstance(layer, nn.Conv2d) for layer in self.adapter.modules())
        failure = None
        for shape in dict.fromkeys([self.patch, *rounded]):
            for self.adapter.slicewise in (False, True) if is_flat else (False,):
                try:
                    output = self._run(self._image(shape))
                except Exception as error:
                    failure = failure or first_line(error)
                    continue
                if output.shape[2:] != shape:
                    failure = failure or f"its output has the shape {list(output.shape)}"
                elif output.shape[1] != 1:
                    raise InputError("network_def", f"gives {output.shape[1]} channels", "Set its output channels to 1")
                elif shape != self.patch:
                    raise InputError("patch_size", "does not suit the network", f"Give a size such as {list(shape)}")
                else:
                    return
        raise InputError(
            "network_def",
            f"does not map an image of {[1, self.channels, *self.patch]} to one of its size ({failure})",
            "Check its input channels, its dimensions and patch_size",
        )

    def _is_thin(self) -> bool:
        thin = []

        def note(layer: nn.Conv3d | nn.ConvTranspose3d, inputs: tuple[Tensor, ...]) -> None:
            thin.append(inputs[0].shape[2] < layer.kernel_size[0])

        with ExitStack() as hooks:
            for layer in self.adapter.modules():
                if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
                    hooks.enter_context(layer.register_forward_pre_hook(note))
            self._run(self._image(self.patch))
        return any(thin)

    def _multiple(self, axis: int) -> int:
        size = self.patch[axis]
        steps = (step for step in range(1, size) if size % step == 0)
        return next((step for step in steps if self._takes(_with(self.patch, axis, size + step))), size)

    def _context(self, least: Sequence[int], axis: int, step: int) -> tuple[int, int] | None:
        """The stride and the halo along an axis. None if the result depends on more than the nearby voxels.

        A network may take any size and still have a stride: the least shift of the image that only shifts the result.
        """
        size = self.patch[axis]
        for stride in (stride for stride in range(step, size + 1, step) if size % stride == 0):
            side = math.ceil(max(2 * _MOST_HALO, least[axis]) / stride) * stride
            shape = _with(least, axis, 2 * side + stride)
            if not self._takes(shape):
                return None
            image = self._image(shape)
            brighter = image.clone()
            brighter.narrow(axis + 2, side, stride).mul_(100)
            result = self._run(image)
            reached = torch.nonzero(self._run(brighter) != result)[:, axis + 2].unique().tolist()
            halo = max([0, *(max(side - plane, plane + 1 - side - stride) for plane in reached)])
            if halo > _MOST_HALO:
                return None
            shifted = self._run(image.narrow(axis + 2, stride, 2 * side)).narrow(axis + 2, side - stride, stride)
            if (shifted - result.narrow(axis + 2, side, stride)).abs().max() <= _SAME * result.abs().max():
                return stride, halo
        return None

    def _takes(self, shape: Sequence[int]) -> bool:
        try:
            return self._run(self._image(shape)).shape[2:] == tuple(shape)
        except Exception:  # Networks refuse a size with errors of every kind.
            return False

    def _image(self, shape: Sequence[int]) -> Tensor:
        return 2 * torch.rand(1, self.channels, *shape)

    @torch.no_grad()
    def _run(self, image: Tensor) -> Tensor:
        return self.adapter.once(image.clone(memory_format=torch.contiguous_format), torch.full((1, 3), 2.0))


def _with(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _triple(sizes: Sequence[int]) -> tuple[int, int, int]:
    slices, rows, columns = sizes
    return slices, rows, columns
