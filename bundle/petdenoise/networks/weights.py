"""Reading a network's weights from a file."""

from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError

import torch
from torch import Tensor, nn

from petdenoise.errors import InputError


def read_weights(path: Path) -> dict[str, Tensor]:
    """A flat state dict, from a PyTorch or safetensors file. No code in the file is run."""
    if not path.is_file():
        raise InputError(path, "is not a file", "Give the path of a network's weights")
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (UnpicklingError, RuntimeError, EOFError, TypeError, ValueError) as error:
        raise InputError(path, "holds no weights that can be read", "Copy the file again") from error


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            source, "holds another network's weights", "Set network_def to the one that they are for"
        ) from error
