"""From the config's network to a generator that is known to train and to export."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from petdenoise.denoising.model_info import Tiling
from petdenoise.denoising.runtime import first_line
from petdenoise.errors import InputError, cause_behind
from petdenoise.networks.adapter import Adapter
from petdenoise.networks.gated import GatedUNet
from petdenoise.networks.generator import Generator
from petdenoise.networks.noise_aware import NoiseAwareUNet
from petdenoise.networks.probing import Probe
from petdenoise.networks.unet import CompactUNet
from petdenoise.targets import full_name
from petdenoise.training.run.settings import running_config
from petdenoise.training.saving.export import save_onnx

logger = logging.getLogger(__name__)


def try_network() -> None:
    """Build a network that is not petdenoise's now, so that nothing is written if it cannot be trained or exported."""
    parser = running_config()
    written = parser["network_def"]
    if isinstance(written, dict) and full_name(str(written.get("_target_"))).startswith("petdenoise.networks."):
        return
    try:
        parser.get_parsed_content("network")
    except (RuntimeError, ImportError) as error:
        mistake = InputError("network_def", f"cannot be built ({first_line(error)})", "Correct its arguments")
        raise cause_behind(error, InputError) or mistake from None


def as_generator(
    *,
    network: nn.Module,
    channels: Sequence[str],
    patch_size: Sequence[int],
    tiling: Mapping[str, Any] | None = None,
    residual: bool | None = None,
) -> Generator:
    """One of petdenoise's generators as it is. Any other module is probed, tried in export, and given an adapter.

    Args:
        tiling: Fields of `Tiling`, in place of what the network declares or probing finds.
        residual: Add the module's output to the PET. By default, this holds for MONAI's networks: most of them
            normalise their features, so they cannot tell the image's level.
    """
    if not isinstance(network, nn.Module) or not any(weights.requires_grad for weights in network.parameters()):
        raise InputError("network_def", "is not a network with weights to train", "Declare a torch.nn.Module")
    if not _is_triple(patch_size, 1):
        raise InputError("patch_size", f"cannot be {patch_size!r}", "Give slices, rows and columns, as in [32, 48, 48]")
    if residual not in (None, True, False):
        raise InputError("residual", f"cannot be {residual!r}", "Give true, false or null")
    if isinstance(network, CompactUNet | NoiseAwareUNet) and network.in_channels != len(channels):
        raise InputError(
            "network_def", "has other inputs than channels", f"Set network_def#in_channels={len(channels)}"
        )
    chosen = _checked(tiling or {})
    is_ours = type(network).__module__.startswith("petdenoise.") and not isinstance(network, Adapter)
    if isinstance(network, Generator) and (is_ours or isinstance(network, GatedUNet | NoiseAwareUNet)):
        if residual or chosen.keys() & {"least", "window"}:
            raise InputError("network_def", "has no use for residual, tiling#least or tiling#window", "Leave them out")
        network.tiling = replace(network.tiling, **chosen)
        return network

    if "halo" in chosen:
        chosen.setdefault("window", None)
    declared = getattr(network, "tiling", None)
    with torch.random.fork_rng(devices=[]), TemporaryDirectory() as scratch:
        torch.manual_seed(0)
        probe = Probe(network, len(channels), patch_size)
        trial, found = probe.adapter, probe.tiling()
        if isinstance(declared, Tiling) and not found.window:
            found = replace(declared, least=tuple(np.maximum(declared.least, found.least).tolist()))
        trial.tiling = replace(found, **chosen)
        try:
            save_onnx(trial, len(channels), Path(scratch) / "model.onnx")
        except InputError:
            if trial.tiling.window or "window" in chosen:
                raise
            # Its graph may be right only at the size at which it was traced.
            trial.tiling = replace(trial.tiling, window=probe.patch)
            save_onnx(trial, len(channels), Path(scratch) / "model.onnx")
    logger.info("The network's tiling: %s", asdict(trial.tiling))
    if residual is None:
        residual = type(network).__module__.startswith("monai.")
    return Adapter(network, trial.tiling, trial.slicewise, residual, trial.thin)


def _checked(tiling: object) -> dict[str, Any]:
    names = [field.name for field in fields(Tiling)]
    if not isinstance(tiling, Mapping) or tiling.keys() - names:
        raise InputError("tiling", f"cannot be {tiling!r}", f"Give any of {', '.join(names)}, each with its value")
    for name, value in tiling.items():
        if name == "voxels":
            if not (isinstance(value, int) and value > 0):
                raise InputError("tiling#voxels", f"cannot be {value!r}", "Give a count, such as 2000000")
        elif not (_is_triple(value, 0 if name == "halo" else 1) or (name, value) == ("window", None)):
            raise InputError(f"tiling#{name}", f"cannot be {value!r}", "Give slices, rows and columns, as in [8, 8, 8]")
    return {name: tuple(value) if isinstance(value, list) else value for name, value in tiling.items()}


def _is_triple(sizes: object, lowest: int) -> bool:
    return (
        isinstance(sizes, list | tuple) and [isinstance(size, int) and size >= lowest for size in sizes] == [True] * 3
    )
