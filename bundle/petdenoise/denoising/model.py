"""Finding a model and making it ready to run."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Self

from petdenoise.denoising.model_info import Description, Domain, Tiling
from petdenoise.denoising.noise_map import estimator
from petdenoise.denoising.runtime import (
    Predict,
    compiled_predictor,
    cuda_available,
    first_line,
    for_any_size,
    has_bfloat16,
    torch_predictor,
)
from petdenoise.errors import InputError
from petdenoise.packages import require_package
from petdenoise.resources import MODELS
from petdenoise.targets import full_name

if TYPE_CHECKING:
    from torch import nn

SHIPPED = {"default": MODELS, "amyloid": MODELS / "amyloid"}
FILES = ("model.json", "model.pt", "model.onnx")
CODE = "code"
"""The subfolder in which a model with a user's own network keeps that network's source."""
PARENT = "parent"
"""The subfolder of a run, or of a bundle's `models`, with the model that was fine-tuned."""
_KNOWN_CODE = ("petdenoise.networks.", "monai.networks.", "torch.nn.")
_MOST_SEED, _MOST_SAMPLES = 2**63, 1000


@dataclass(frozen=True)
class Model:
    """A network that is ready to denoise.

    Attributes:
        sha256: The hash of `model.pt`, which identifies the weights in records and headers.
        folder: Where the model's files are, if it has any.
        predict_quickly: The same in lower precision. Only scans larger than one tile use it, as only they gain much.
        bare: The network alone, without the guard and its own grain. For research on networks, not for reading.
        seed, samples: For a model that samples: see `load_model`.
    """

    description: Description
    sha256: str
    predict: Predict
    folder: Path | None = None
    predict_quickly: Predict | None = None
    bare: bool = False
    seed: int = 0
    samples: int = 1

    def __post_init__(self) -> None:
        for name, value, least, most in (
            ("seed", self.seed, 0, _MOST_SEED),
            ("samples", self.samples, 1, _MOST_SAMPLES),
        ):
            if not (isinstance(value, Integral) and least <= value <= most):
                raise InputError(name, f"cannot be {value}", f"Give a whole number from {least} to {most:,}")
            if value != least and not self.description.sampled:
                cause = f"has no effect, as the model {self.description.name} always gives the same result"
                raise InputError(name, cause, "Leave it out, or give a diffusion model")

    @property
    def sampling(self) -> dict[str, int]:
        """The settings that a random sample depends on."""
        return {"seed": int(self.seed), "samples": int(self.samples)} if self.description.sampled else {}

    def grain(self, asked: float | None = None) -> float:
        """The grain that was asked for, or else the model's own."""
        own = 0.0 if self.bare else self.description.grain
        return float(own if asked is None else asked)

    def with_predictor(self, predict: Predict) -> Self:
        return replace(self, predict=predict, predict_quickly=None)


IDENTITY = Model(
    Description(
        name="identity",
        network={},
        tiling=Tiling(multiple=(1, 1, 1), halo=(0, 0, 0), voxels=2**23),
        domain=Domain(voxel_mm=(0.0, 1e3), noise=1e3, nuclides=None, youngest_years=0.0),
    ),
    sha256=hashlib.sha256().hexdigest(),
    predict=lambda tile, spacing: tile[0].copy(),
)


def model_folder(name_or_folder: str | Path) -> Path:
    """The folder with the files of a shipped model, a training run or a bundle."""
    given = SHIPPED.get(str(name_or_folder), Path(name_or_folder))
    for folder in (given, given / "models"):
        if all((folder / name).is_file() for name in FILES):
            return folder
    raise InputError(
        name_or_folder,
        "is not a model",
        f"Give {', '.join(SHIPPED)}, identity, or a folder that holds {', '.join(FILES)}",
    )


def load_network(folder: Path, trust_code: bool = False) -> "nn.Module":
    """The PyTorch generator in a model's folder.

    Args:
        trust_code: Run whatever Python code the model names or brings along. Otherwise it may name only
            the networks and layers of petdenoise, MONAI and PyTorch.
    """
    import torch
    from monai.bundle import ConfigParser

    path = folder / "model.json"
    declaration = Description.load(path).generator
    if trust_code:
        sys.path.append(str((folder / CODE).resolve()))
    elif not _is_safe(declaration):
        remedy = "Run it with --device cpu, or add --trust-code if you trust its authors"
        raise InputError(path, "names code outside petdenoise, MONAI and PyTorch", remedy)
    try:
        network: nn.Module = ConfigParser({"network": declaration}).get_parsed_content("network")
        network.load_state_dict(torch.load(folder / "model.pt", map_location="cpu", weights_only=True))
    except Exception as error:
        cause = f"names a network that cannot be loaded here ({first_line(error)})"
        raise InputError(path, cause, "Install what it needs, or run it with --device cpu") from error
    return network.eval()


def _is_safe(config: object) -> bool:
    """Whether building it runs only known networks' code, and downloads no pretrained weights."""
    from pydoc import locate

    from torch import nn

    if isinstance(config, list | tuple):
        return all(map(_is_safe, config))
    if not isinstance(config, dict):
        return not str(config).startswith(("$", "%"))
    if "_target_" in config:
        target = full_name(str(config["_target_"]))
        found = locate(target) if target.startswith(_KNOWN_CODE) else None
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            return False
        defaults = {name: parameter.default is True for name, parameter in inspect.signature(found).parameters.items()}
        if any(value for name, value in (defaults | config).items() if name.startswith(("pretrain", "download"))):
            return False
    return all(map(_is_safe, config.values()))


def load_model(
    name_or_folder: str | Path = "default",
    device: str = "auto",
    bare: bool = False,
    trust_code: bool = False,
    *,
    seed: int = 0,
    samples: int = 1,
) -> Model:
    """Load `default`, `amyloid`, `identity` (which changes nothing) or the model in a folder.

    Args:
        name_or_folder: A name, a training run's folder, or a packed bundle's.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one and the model can use it.
        bare: Leave out the guard and the grain, to study the network alone.
        trust_code: Let a model run its own Python code, which it needs only on a GPU.
        seed: Which sample a diffusion model gives.
        samples: With more than one, `denoise_scan` gives their mean and their spread.
    """
    if not re.fullmatch(r"auto|(cpu|cuda)(:(0|[1-9][0-9]?))?", device):
        raise InputError(device, "is not a device", "Use auto, cpu, cuda or cuda:N")
    if str(name_or_folder) == "identity":
        return replace(IDENTITY, seed=seed, samples=samples)
    folder = model_folder(name_or_folder)
    description = Description.load(folder / "model.json")
    estimator()  # Compiled now, while the command still reads its first scan.
    predict = quick = None
    if not device.startswith("cpu") and cuda_available():
        if ":" in device:
            _require_gpu(device)
        try:
            predict = torch_predictor(load_network(folder, trust_code).to("cuda" if device == "auto" else device))
        except InputError:
            if device != "auto" or trust_code:
                raise
    elif device.startswith("cuda"):
        require_package(device, "torch")
        raise InputError(device, "PyTorch finds no usable GPU", "Use the device cpu")
    if predict is None:
        predict = _exported(folder, description)
        if description.bfloat16 and has_bfloat16():
            quick = _on_first_use(partial(_exported, folder, description, bfloat16=True))
    weights = hashlib.sha256((folder / "model.pt").read_bytes()).hexdigest()
    return Model(description, weights, predict, folder, quick, bare, seed, samples)


def _require_gpu(device: str) -> None:
    import torch

    if int(device.partition(":")[2]) >= (count := torch.cuda.device_count()):
        raise InputError(device, "is not one of this computer's GPUs", f"Give a number from 0 to {count - 1}")


def _on_first_use(make: Callable[[], Predict]) -> Predict:
    made = cache(make)
    return lambda *inputs: made()(*inputs)


def _exported(folder: Path, description: Description, bfloat16: bool = False) -> Predict:
    try:
        predict = compiled_predictor(folder / "model.onnx", bfloat16=bfloat16)
    except RuntimeError as error:
        raise InputError(folder / "model.onnx", "cannot be loaded", "Copy or export the model again") from error
    if description.takes_noise:  # As in PyTorch, a tile that comes without a map gets its own.
        return lambda tile, spacing, *noise: predict(tile, spacing, *noise or [estimator()(tile[:1], spacing)])
    return predict if description.adapter is None else for_any_size(predict, description.tiling)
