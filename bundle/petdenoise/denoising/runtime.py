"""Ways to run a network on one tile: compiled for the CPU, or through PyTorch."""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from petdenoise.scans.scan import Volume

if TYPE_CHECKING:
    from torch import nn

Predict = Callable[[Volume, tuple[float, float, float]], Volume]
"""Takes `(channels, slices, rows, columns)` and the voxel size; gives a new `(slices, rows, columns)` array."""


def import_openvino() -> ModuleType:
    """OpenVINO without its model converter, which reports usage to its maker as soon as it is imported."""
    for unwanted in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(unwanted, None)  # type: ignore[arg-type]
    import openvino

    return openvino


def compiled_predictor(onnx_file: Path) -> Predict:
    """Run an exported network on the CPU, in single precision so that results do not depend on the processor."""
    compiled = (
        import_openvino()
        .Core()
        .compile_model(onnx_file, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_HYPER_THREADING": True})
    )
    names = {name for port in compiled.inputs for name in port.names}

    def predict(tile: Volume, spacing: tuple[float, float, float]) -> Volume:
        inputs = {"image": tile[np.newaxis], "spacing": np.array([spacing], np.float32)}
        request = compiled.create_infer_request()
        outputs = request.infer(
            {name: inputs[name] for name in names & {*inputs}}, share_inputs=True, share_outputs=True
        )
        return np.asarray(outputs[0][0, 0])

    return predict


def torch_predictor(network: "nn.Module") -> Predict:
    """Run a generator on the device that holds its weights, in evaluation mode and full single precision."""
    import torch

    def predict(tile: Volume, spacing: tuple[float, float, float]) -> Volume:
        device = next(network.parameters()).device
        was_training = network.training
        network.eval()
        try:
            with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                output = network(torch.from_numpy(tile)[None].to(device), torch.tensor([spacing], device=device))
        finally:
            network.train(was_training)
        return np.asarray(output[0, 0].float().cpu().numpy())

    return predict


def cuda_available() -> bool:
    """Whether PyTorch can use a GPU. The driver is asked first, which spares most machines the import."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if driver.cuInit(0) != 0:
        return False
    import torch

    return torch.cuda.is_available()
