"""Chooses the device and its precision."""

import os
from functools import cache

import torch

CPU = torch.device("cpu")


def best_device() -> torch.device:
    # torch goes on seeing a GPU that was hidden after its first look, which importing diffusers already takes.
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    return torch.device("cuda" if torch.cuda.is_available() and not is_hidden else "cpu")


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Without the instructions, torch emulates bfloat16 and is slower than in float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(has for name, has in torch.cpu.get_capabilities().items() if name.endswith("bf16"))


def painting_dtype(device: torch.device) -> torch.dtype:
    """A GPU without bfloat16 has float16, in which Stable Diffusion 2 samples well but does not train."""
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float16 if device.type == "cuda" else torch.float32


def fast_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


def describe_device() -> str:
    """What speeds can be compared on."""
    if best_device().type == "cuda":
        return f"cuda ({torch.cuda.get_device_name()})"
    return f"cpu ({torch.cpu.get_capabilities().get('cpu_name', 'unnamed')}, {torch.get_num_threads()} threads)"
