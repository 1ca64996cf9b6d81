"""The fastest number type and layout of memory that a device has."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from petdenoise.errors import InputError
from petdenoise.networks.adapter import Adapter

_TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_WITHOUT_BFLOAT16 = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI"}
_NARROW = 16
"""Channels in the widest vector register."""
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def require_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise InputError("device", f"'{device}' cannot be used here", "Give cpu, or cuda if there is a GPU") from error


def choose_type(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware computes in it, else float16 on CUDA and float32 on a CPU."""
    if precision in _TYPES:
        return _TYPES[precision]
    if precision != "auto":
        raise InputError("precision", f"'{precision}' is unknown", f"Choose auto, {', '.join(_TYPES)}")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    native = torch.cpu.get_capabilities().get("avx512_bf16") and limit.upper() not in _WITHOUT_BFLOAT16
    return torch.bfloat16 if device.type == "cpu" and native else torch.float32


def mixed(function: Callable[..., Any], device: torch.device, dtype: torch.dtype) -> Callable[..., Any]:
    """`function` computed in `dtype`. Its tensor, or list or dict of tensors, comes back as float32, for the losses."""

    def call(*arguments: Any) -> Tensor | list[Tensor] | dict[str, Tensor]:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            result = function(*arguments)
        if isinstance(result, dict):
            return {name: part.float() for name, part in result.items()}
        return result.float() if isinstance(result, Tensor) else [part.float() for part in result]

    return call


def use_channels_last(network: nn.Module) -> None:
    """Store the kernels as convolution libraries want them. The activations follow."""
    if any(isinstance(layer, Adapter) for layer in network.modules()):
        return  # Other people's networks may call `view`, which needs the usual layout.
    for layer in network.modules():
        if _breaks_in_channels_last(layer):
            layer.register_forward_pre_hook(_channels_first)
            continue
        for parameter in layer.parameters(recurse=False):
            if parameter.ndim in _CHANNELS_LAST:
                parameter.data = parameter.data.to(memory_format=_CHANNELS_LAST[parameter.ndim])


def _breaks_in_channels_last(layer: nn.Module) -> bool:
    """With AVX2, PyTorch 2.13's backward pass of a narrow, strided 1 × 1 convolution corrupts the heap."""
    if not isinstance(layer, nn.Conv2d | nn.Conv3d):
        return False
    return max(layer.kernel_size) == 1 and max(layer.stride) > 1 and layer.in_channels < _NARROW * layer.groups


def _channels_first(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].clone(memory_format=torch.contiguous_format)
