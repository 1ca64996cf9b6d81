"""From a trained network to a model folder, and back."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import ignite.distributed as idist
import numpy as np
import torch
from torch import nn

from petdenoise.cohorts.case import CaseFiles
from petdenoise.denoising.domain import widened
from petdenoise.denoising.model import CODE, model_folder
from petdenoise.denoising.model_info import Description, Domain
from petdenoise.denoising.preprocess import estimate_noise
from petdenoise.denoising.runtime import compiled_predictor, first_line, torch_predictor
from petdenoise.errors import InputError
from petdenoise.networks.adapter import Adapter
from petdenoise.networks.carry_over import carried_over
from petdenoise.networks.diffusion import ConditionalDiffusion
from petdenoise.networks.generator import Generator
from petdenoise.networks.noise_aware import NoiseAwareUNet
from petdenoise.networks.weights import load_weights, read_weights
from petdenoise.resources import NOISE_ESTIMATOR
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.protocol import traits_of
from petdenoise.staging import staged
from petdenoise.training.engine.handlers import CHECKPOINT
from petdenoise.training.run.folder import discard
from petdenoise.training.run.settings import running_config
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
        traits: `coarse_pass`, `bfloat16`, `grain` and `origin`, which `Description` explains.
    """
    description = Description(
        name=name,
        network=declaration,
        tiling=network.tiling,
        domain=domain,
        channels=list(channels),
        masked=network.masked,
        takes_noise=network.takes_noise,
        sampled=network.sampled,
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
    inputs = {"image": torch.ones(1, channels + network.sampled, *shape), "spacing": torch.full((1, 3), 2.0)}
    if isinstance(network, NoiseAwareUNet | ConditionalDiffusion):
        inputs["noise"] = network.estimator(inputs["image"][:, :1], inputs["spacing"]).detach()
    try:
        _trace(network, inputs, path, any_size=not tiling.window)
        if isinstance(network, Adapter):
            larger = np.add(shape, np.multiply(tiling.multiple, (1, 2, 3)))
            _compare(network, path, [(channels, *size) for size in ([shape] if tiling.window else [least, larger])])
    except Exception as error:
        remedy = (
            "Use layers that ONNX and OpenVINO support, no branch on the image's values, and a tiling that suits it"
        )
        raise InputError("network_def", f"cannot be exported ({first_line(error)})", remedy) from error


def save_estimator(*, network: NoiseAwareUNet, run_dir: Path) -> None:
    """Write the noise estimator that was trained with a network to `models/noise`, as the package ships it."""
    estimator = deepcopy(network.estimator).cpu().eval()
    if idist.get_rank() == 0:
        with staged(run_dir / "models" / NOISE_ESTIMATOR.name) as partial:
            partial.mkdir()
            torch.save(flat_weights(estimator), partial / "noise.pt")
            inputs = {"image": torch.ones(1, 1, 16, 16, 16), "spacing": torch.full((1, 3), 2.0)}
            _trace(estimator, inputs, partial / "noise.onnx", any_size=True)


def _trace(network: nn.Module, inputs: dict[str, torch.Tensor], path: Path, any_size: bool) -> None:
    volumes = [name for name in (*inputs, "pred") if name != "spacing" and any_size]
    sizes = {name: {axis: f"{name}_{axis}" for axis in (2, 3, 4)} for name in volumes}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network,
            (*inputs.values(),),
            path,
            input_names=[*inputs],
            output_names=["pred"],
            dynamic_axes=sizes,
            dynamo=False,
        )


def _compare(network: Generator, path: Path, shapes: Sequence[Sequence[int]]) -> None:
    predictors = compiled_predictor(path, on_trial=True), torch_predictor(network)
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
        model.setdefault("coarse_pass", Description.load(parent_folder(started_from) / "model.json").coarse_pass)
    if idist.get_rank() == 0:
        discard(run_dir / "models")
        export_model(folder=run_dir / "models", **model)


def measure_domain(
    scans: Sequence[dict[str, Any]], anatomy: Literal["any", "brain"] = "any", cases: Sequence[CaseFiles] | None = None
) -> Domain:
    """The voxel sizes and noise of an even sample of the training scans, with a quarter to spare.

    The nuclides and ages of a site's `cases` are added to the default ones.
    """
    sample = [scans[int(index)] for index in np.unique(np.linspace(0, len(scans) - 1, _SCANS_MEASURED).round())]
    spacings = np.array([np.asarray(scan["spacing"]) for scan in sample], dtype=float)
    noise = max(
        estimate_noise(np.asarray(scan["image"][0], dtype=np.float32), axial_affine(tuple(spacing))).typical()
        for scan, spacing in zip(sample, spacings, strict=True)
    )
    voxel_mm = round(spacings.min() / _MARGIN, 2), round(spacings.max() * _MARGIN, 2)
    domain = Domain(anatomy=anatomy, voxel_mm=voxel_mm, noise=round(float(noise) * _MARGIN, 3))
    return widened(domain, [traits_of(case.full.source) for case in cases or ()])


def start_from(
    network: nn.Module, model: Path | str | bool | None, channels: Sequence[str] = (), shipped_estimator: bool = True
) -> nn.Module:
    """Give the network the weights of a model: a shipped one by name, a folder, or True for the default.

    Args:
        channels: The network's inputs. In a `NoiseAwareUNet`, those that the model lacks start at zero.
        shipped_estimator: A network that takes the noise map gets the estimator that every scan's map comes from.
    """
    if model and not _resumes():
        path = parent_folder(model) / "model.pt"
        weights = read_weights(path)
        if isinstance(network, NoiseAwareUNet) and "stem" in weights:
            with suppress(KeyError, RuntimeError):  # One of another size is refused below.
                weights = carried_over(weights, network)
        if isinstance(network, NoiseAwareUNet) and network.further is not None:
            known = Description.load(path.with_name("model.json")).channels[1:]
            if set(known) <= set(channels):
                unused = torch.zeros_like(network.further.weight[:, 0])
                filters = {name: weights["further.weight"][:, number] for number, name in enumerate(known)}
                weights["further.weight"] = torch.stack([filters.get(name, unused) for name in channels[1:]], dim=1)
        load_weights(network, weights, path)
    if shipped_estimator and isinstance(network, NoiseAwareUNet | ConditionalDiffusion):
        load_weights(network.estimator, read_weights(NOISE_ESTIMATOR / "noise.pt"), NOISE_ESTIMATOR / "noise.pt")
    return network


def _resumes() -> bool:
    """Whether a checkpoint will replace the weights. The model that its run started from may have changed since."""
    with suppress(InputError):
        return Path(str(running_config().get_parsed_content("output_dir")), CHECKPOINT).is_file()
    return False


def parent_folder(model: Path | str | bool) -> Path:
    return model_folder("default" if model is True else str(model))
