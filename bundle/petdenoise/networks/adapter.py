"""Any image-to-image module as a generator."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any, Final

import numpy as np
import torch
from torch import Tensor, nn

from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.runtime import for_any_size
from petdenoise.networks.generator import Generator, as_slices
from petdenoise.scans.scan import Spacing, Volume


class Adapter(Generator):
    """Lets a module, such as one of MONAI's networks, be trained and run. The weights keep the module's own names.

    In evaluation mode it takes a volume of any size.

    Args:
        network: Maps an image to one channel of the same size. Of several outputs, the first counts. It is
            given the voxel size if its `forward` has an argument named `spacing`.
        tiling: A `Tiling`, or its fields.
        slicewise: The module is two-dimensional, and is given each axial slice alone.
        residual: The module gives the change, which is added to the PET.
        thin: On a training patch, one of its convolutions gets fewer slices than its kernel has.
    """

    __jit_ignored_attributes__ = ("tiling",)
    takes_spacing: Final[bool]

    def __init__(
        self,
        network: nn.Module,
        tiling: Tiling | Mapping[str, Any],
        slicewise: bool = False,
        residual: bool = False,
        thin: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.slicewise, self.residual, self.thin = network, slicewise, residual, thin
        self.tiling = tiling if isinstance(tiling, Tiling) else Tiling(**tiling)
        self.masked = isinstance(network, Generator) and network.masked
        self.takes_spacing = "spacing" in inspect.signature(network.forward).parameters
        keep_weight_names(self, "network")

    def forward(self, image: Tensor, spacing: Tensor | None = None) -> Tensor:
        """See `Generator`. Without `spacing`, voxels count as 2.5 mm."""
        sizes = image.new_full((image.shape[0], 3), 2.5) if spacing is None else spacing
        if self.training or torch.jit.is_tracing() or torch.jit.is_scripting():
            return self.once(image, sizes)
        return self._any_size(image, sizes)

    def once(self, image: Tensor, spacing: Tensor) -> Tensor:
        """One pass of the module, on a size that it takes."""
        given, slices = image, image.shape[2]
        if self.slicewise:
            given, spacing = as_slices(image), spacing[:, None].expand(-1, slices, -1).flatten(0, 1)
        output = self.network(given, spacing=spacing) if self.takes_spacing else self.network(given)
        if not torch.jit.is_scripting():
            while isinstance(output, list | tuple | dict):
                output = next(iter(output.values() if isinstance(output, dict) else output))
        if output.dim() > given.dim():  # DynUNet stacks the outputs of its deep supervision.
            output = output[:, 0]
        if self.slicewise:
            output = output.reshape(-1, slices, output.shape[1], output.shape[2], output.shape[3]).transpose(1, 2)
        return output + image[:, :1] if self.residual else output

    @torch.jit.unused
    def _any_size(self, image: Tensor, spacing: Tensor) -> Tensor:
        @torch.no_grad()
        def predict(tile: Volume, size: Spacing) -> Volume:
            output = self.once(torch.from_numpy(tile)[None].to(image.device), image.new_tensor([size]))
            return np.asarray(output[0, 0].float().cpu().numpy())

        pairs = zip(image.detach().float().cpu().numpy(), spacing.expand(len(image), 3).tolist(), strict=True)
        results = [for_any_size(predict, self.tiling)(volume.copy(), size) for volume, size in pairs]
        return torch.from_numpy(np.stack(results))[:, None].to(image.device)


def keep_weight_names(wrapper: nn.Module, attribute: str) -> None:
    """Make a wrapper's state dict that of the module in `attribute`, so that one file of weights suits both."""
    wrapper.register_state_dict_post_hook(partial(_rename, f"{attribute}.", ""))
    wrapper.register_load_state_dict_pre_hook(partial(_rename, "", f"{attribute}."))


def _rename(old: str, new: str, module: nn.Module, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    names = [name for name in weights if name.startswith(prefix + old)]
    weights.update({prefix + new + name.removeprefix(prefix + old): weights.pop(name) for name in names})
