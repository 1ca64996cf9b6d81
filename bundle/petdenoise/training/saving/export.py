"""From a trained network to a model folder, and back."""

import logging
import warnings
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import ignite.distributed as idist
import numpy as np
import torch
from torch import nn

from petdenoise.denoising.description import Description, Domain
from petdenoise.denoising.model import CODE, model_folder
from petdenoise.denoising.runtime import compiled_predictor, first_line, torch_predictor
from petdenoise.errors import InputError
from petdenoise.measures.noise import relative_noise
from petdenoise.networks.adapter import Adapter
from petdenoise.networks.gated import GATED_PARTS
from petdenoise.networks.generator import Generator
from petdenoise.networks.unet import CompactUNet
from petdenoise.networks.weights import load_weights, read_weights
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.staging import staged
from petdenoise.training.run.folder import discard
from petdenoise.training.saving.own_code import save_code

_SCANS_MEASURED = 32
_MARGIN = 1.25
_EXPORT_ERROR = 2e-3
"""The share of the largest value by which an exported graph may differ from its network."""

logger = logging.getLogger(__name__)


def export_model(
    *,
    network: Generator,
    declaration: dict[str, Any],
    folder: Path | str,
    name: str,
    domain: Domain,
    channels: Sequence[str] = ("pet",),
    **traits: Any,
) -> None:
    """Write `model.pt`, `model.onnx` and `model.json` to `folder`, which must be free. A user's own source goes along.

    Args:
        declaration: The network's `_target_` and arguments.
        traits: `coarse_pass`, `bfloat16` and `grain`, which `Description` explains.
    """
    description = Description(
        name=name,
        network=declaration,
        tiling=network.tiling,
        domain=domain,
        channels=list(channels),
        masked=network.masked,
        adapter={name: getattr(network, name) for name in ("slicewise", "residual")}
        if isinstance(network, Adapter)
        else None,
        **traits,
    )
    with staged(Path(folder)) as partial:
        partial.mkdir()
        torch.save(flat_weights(network), partial / "model.pt")
        save_onnx(network, len(channels), partial / "model.onnx")
        save_code(network, partial / CODE)
        description.save(partial / "model.json")
    logger.info("The model is ready: petdenoise denoise INPUT OUTPUT --model %s", folder)


def flat_weights(network: nn.Module) -> dict[str, torch.Tensor]:
    """The state dict, on the CPU and in the usual memory layout."""
    return {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}


def save_onnx(network: Generator, channels: int, path: Path) -> None:
    """Write the network's graph. For an adapted network, refuse a graph that does not give what PyTorch gives."""
    network, tiling = deepcopy(network).cpu().eval(), network.tiling
    least, shape = tiling.fitted(1), tiling.window or tiling.fitted(16)
    sizes = {} if tiling.window else {2: "slices", 3: "rows", 4: "columns"}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                network,
                (torch.ones(1, channels, *shape), torch.full((1, 3), 2.0)),
                path,
                input_names=["image", "spacing"],
                output_names=["pred"],
                dynamic_axes={"image": sizes, "pred": sizes},
                dynamo=False,
            )
        if isinstance(network, Adapter):
            larger = np.add(shape, np.multiply(tiling.multiple, (1, 2, 3)))
            _compare(network, path, [(channels, *size) for size in ([shape] if tiling.window else [least, larger])])
    except Exception as error:
        remedy = (
            "Use layers that ONNX and OpenVINO support, no branch on the image's values, and a tiling that suits it"
        )
        raise InputError("network_def", f"cannot be exported ({first_line(error)})", remedy) from error


def _compare(network: Generator, path: Path, shapes: Sequence[Sequence[int]]) -> None:
    predictors = compiled_predictor(path), torch_predictor(network)
    for shape in shapes:
        tile = np.random.default_rng(0).gamma(4, 0.5, shape).astype(np.float32)
        found, expected = (predict(tile.copy(), (3.0, 4.0, 4.0)) for predict in predictors)
        if (
            found.shape != expected.shape
            or not np.abs(found - expected).max() <= _EXPORT_ERROR * np.abs(expected).max()
        ):
            raise ValueError("the exported graph gives another result than the network")


def replace_model(*, run_dir: Path, started_from: Path | str | bool | None = None, **model: Any) -> None:
    """Export to the run's `models` folder, in place of what an earlier, shorter leg of the run left.

    Args:
        started_from: The model that was fine-tuned, whose knowledge of coarser voxels this one has.
    """
    if started_from:
        model.setdefault("coarse_pass", Description.load(_folder_of(started_from) / "model.json").coarse_pass)
    if idist.get_rank() == 0:
        discard(run_dir / "models")
        export_model(folder=run_dir / "models", **model)


def measure_domain(scans: Sequence[dict[str, Any]], anatomy: Literal["any", "brain"] = "any") -> Domain:
    """The voxel sizes and noise of an even sample of the training scans, with a quarter to spare."""
    sample = [scans[int(index)] for index in np.unique(np.linspace(0, len(scans) - 1, _SCANS_MEASURED).round())]
    spacings = np.array([np.asarray(scan["spacing"]) for scan in sample], dtype=float)
    noise = max(
        relative_noise(np.asarray(scan["image"][0], dtype=np.float32), axial_affine(tuple(spacing)))
        for scan, spacing in zip(sample, spacings, strict=True)
    )
    voxel_mm = round(spacings.min() / _MARGIN, 2), round(spacings.max() * _MARGIN, 2)
    return Domain(anatomy=anatomy, voxel_mm=voxel_mm, noise=round(float(noise) * _MARGIN, 3))


def start_from(network: nn.Module, model: Path | str | bool | None, channels: Sequence[str] = ()) -> nn.Module:
    """Give the network the weights of a model: a shipped one by name, a folder, or True for the default.

    Args:
        channels: The network's inputs. In a `CompactUNet` or `GatedUNet`, those that the model lacks start at zero.
    """
    if model:
        path = _folder_of(model) / "model.pt"
        weights = read_weights(path)
        if isinstance(network, CompactUNet):
            # A gated network is a plain one with more parts, so either can start from the other.
            own = network.state_dict()
            fresh = {name: tensor for name, tensor in own.items() if name.startswith(GATED_PARTS)}
            weights = fresh | {
                name: weights[name] for name in weights if name in own or not name.startswith(GATED_PARTS)
            }
            known = Description.load(path.with_name("model.json")).channels
            if "stem" in weights and set(known) <= set(channels):
                filters = dict(zip(known, weights["stem"].unbind(1), strict=True))
                unused = torch.zeros_like(filters[known[0]])
                weights["stem"] = torch.stack([filters.get(name, unused) for name in channels], dim=1)
        load_weights(network, weights, path)
    return network


def _folder_of(model: Path | str | bool) -> Path:
    return model_folder("default" if model is True else str(model))
