"""Ways to run a network on one tile: compiled for the CPU, or through PyTorch."""

import ctypes
import inspect
import itertools
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np

from petdenoise.denoising.model_info import Tiling
from petdenoise.scans.scan import Spacing, Volume

if TYPE_CHECKING:
    from torch import nn

Predict = Callable[..., Volume]
"""Takes `(channels, slices, rows, columns)`, the voxel size and, for a network that takes it, the noise map under the
tile. Gives a new `(slices, rows, columns)` array, or one with channels first if the network has several."""

MEASURED_ZERO = 1e-6
"""What stands for a voxel without counts, for a network that takes zero as not measured."""

_FEWEST_FEATURES = 16
_COMPILED: WeakSet[Any] = WeakSet()


def import_openvino() -> ModuleType:
    """OpenVINO without its model converter, which reports usage to its maker as soon as it is imported."""
    for unwanted in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(unwanted, None)  # type: ignore[arg-type]
    import openvino

    return openvino


@cache
def _core() -> Any:
    return import_openvino().Core()


def has_bfloat16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compiled_predictor(onnx_file: Path, *, bfloat16: bool = False, on_trial: bool = False) -> Predict:
    """Run an exported network on the CPU, in single precision or with its inner layers in bfloat16.

    Args:
        on_trial: The graph may well raise, so it runs on OpenVINO's own thread, which a forked process lacks. On one
            core, a plain call that raises leaves a dead task behind, and a later call crashes on it.
    """
    openvino, core = import_openvino(), _core()
    graph, precision = core.read_model(onnx_file), openvino.Type.f32
    if bfloat16:
        _narrow_inner_layers(graph)
        precision = openvino.Type.dynamic  # As the graph says.
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": precision, "ENABLE_HYPER_THREADING": True})
    _COMPILED.add(compiled)
    names = {name for port in compiled.inputs for name in port.names}

    def predict(tile: Volume, spacing: Spacing, *noise: Volume) -> Volume:
        given = zip(("image", "spacing", "noise"), (tile, spacing, *noise), strict=False)
        inputs = {name: np.ascontiguousarray(value, np.float32)[np.newaxis] for name, value in given if name in names}
        request = compiled.create_infer_request()
        if on_trial:
            request.start_async(inputs, share_inputs=True)
            request.wait()
        else:
            request.infer(inputs, share_inputs=True, share_outputs=True)
        output = request.get_output_tensor(0).data[0]
        return np.asarray(output[0] if len(output) == 1 else output)

    return predict


def in_turn(predict: Predict) -> Predict:
    """The same for one thread at a time, as each call takes all cores and memory of its own."""
    lock = Lock()

    def locked(*inputs: object) -> Volume:
        with lock:
            return predict(*inputs)

    return locked


def release_memory() -> None:
    """Give back the working memory of the compiled networks. Their next tile takes it again."""
    for compiled in list(_COMPILED):
        with suppress(RuntimeError):  # Another thread is using this one.
            compiled.release_memory()


def _narrow_inner_layers(graph: Any) -> None:
    """Convert the inputs of each layer from features to features. Those that touch the image keep their precision."""

    def holds_features(port: Any) -> bool:
        shape = port.get_partial_shape()
        return bool(shape.rank.is_static and len(shape) == 5 and shape[1].get_min_length() >= _FEWEST_FEATURES)

    openvino = import_openvino()
    single, half = openvino.Type.f32, openvino.Type.bf16
    for layer in graph.get_ordered_ops():
        is_inner = all(map(holds_features, [*layer.inputs()[:1], layer.output(0)]))
        wanted, other = (half, single) if is_inner else (single, half)
        for port in layer.inputs():
            if port.get_element_type() == other:
                port.replace_source_output(openvino.opset13.convert(port.get_source_output(), wanted).output(0))
        layer.validate_and_infer_types()


def torch_predictor(network: "nn.Module") -> Predict:
    """Run a generator on the device that holds its weights, in evaluation mode and full single precision."""
    import torch

    # A module of the user's around a generator may pass no map on. The generator then estimates one for each tile.
    names = [*inspect.signature(network.forward).parameters.keys() & {"noise"}]

    def predict(tile: Volume, spacing: Spacing, *noise: Volume) -> Volume:
        device = next(network.parameters()).device
        was_training = network.training
        network.eval()
        try:
            with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                image, *maps = (torch.from_numpy(each)[None].to(device) for each in (tile, *noise))
                output = network(image, image.new_tensor([spacing]), **dict(zip(names, maps, strict=False)))
        finally:
            network.train(was_training)
        return np.asarray(output[0, 0].float().cpu().numpy())

    return predict


def for_any_size(predict: Predict, tiling: Tiling) -> Predict:
    """Let a network take any tile: mirrored up to a size that suits it, and in blended windows if it needs them."""

    def fitted(tile: Volume, spacing: Spacing) -> Volume:
        shape = tile.shape[1:]
        sizes = np.maximum(shape, tiling.window) if tiling.window else tiling.fitted(shape)
        if (sizes > shape).any():
            tile = np.pad(tile, [(0, 0), *((0, more) for more in sizes - shape)], mode="reflect")
        result = _blended(predict, tile, spacing, tiling.window) if tiling.window else predict(tile, spacing)
        return result[tuple(map(slice, shape))]

    return fitted


def _blended(predict: Predict, tile: Volume, spacing: Spacing, window: tuple[int, int, int]) -> Volume:
    """Each window's weight falls smoothly to nearly nothing at its faces, so that none of them shows."""
    axes = [_windows(length, size) for length, size in zip(tile.shape[1:], window, strict=True)]
    result = np.zeros(tile.shape[1:], np.float32)
    for parts in itertools.product(*axes):
        box, weights = zip(*parts, strict=True)
        result[box] += math.prod(np.ix_(*weights)) * predict(tile[:, *box].copy(), spacing)
    return result


def _windows(length: int, size: int) -> list[tuple[slice, Volume]]:
    """Places along one axis that overlap by at least half, with weights that add up to 1 at each voxel."""
    starts = np.linspace(0, length - size, math.ceil((length - size) / max(size // 2, 1)) + 1).round().astype(int)
    places = [slice(start, start + size) for start in starts]
    bell, total = np.hanning(size + 2)[1:-1].astype(np.float32), np.zeros(length, np.float32)
    for place in places:
        total[place] += bell
    return [(place, bell / total[place]) for place in places]


def first_line(error: BaseException) -> str:
    """What a network or its runtime said, short enough for a message."""
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")


def cuda_available() -> bool:
    """Whether PyTorch can use a GPU. The driver is asked first, which spares most machines the import."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if find_spec("torch") is None or driver.cuInit(0) != 0:  # The light install has no PyTorch.
        return False
    import torch

    try:
        # A GPU that this PyTorch has no kernels for is listed all the same.
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add_(1).item())
    except (RuntimeError, AssertionError):
        return False
