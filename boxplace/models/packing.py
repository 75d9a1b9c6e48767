"""Weights in under 7 bits each, so that the shipped model and its student stay under 10 MB together."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters

_BLOCK, _LEVELS = 64, 50  # So many weights share a step, and the largest of them takes so many.


def _weights(network: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [weight for _, weight in sorted(network.named_parameters())]


@torch.no_grad()
def pack(network: torch.nn.Module, path: Path) -> None:
    values = parameters_to_vector(weight.contiguous() for weight in _weights(network)).cpu()
    blocks = functional.pad(values, (0, -len(values) % _BLOCK)).view(-1, _BLOCK)
    steps = (blocks.abs().amax(1, keepdim=True) / _LEVELS).clamp(min=1e-4).half()
    np.savez_compressed(path, levels=(blocks / steps).round().char().numpy(), steps=steps.numpy())


def unpack(network: torch.nn.Module, path: Path) -> None:
    with np.load(path) as packed:
        vector_to_parameters(
            torch.from_numpy(packed["levels"] * packed["steps"].astype(np.float32)).ravel(), _weights(network)
        )
