"""Faster kernels for the stock networks. Their weights and results stay the same."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

_COMPILED_VARIANTS = 64


class _Float32GroupNorm(torch.nn.GroupNorm):
    """On a CPU, torch's bfloat16 kernel takes five times as long on channels-last pictures."""

    def forward(self, values: Tensor) -> Tensor:
        if values.device.type != "cpu":
            return super().forward(values)
        normed = functional.group_norm(
            values.float(), self.num_groups, self.weight.float(), self.bias.float(), self.eps
        )
        return normed.to(values.dtype)


def quicken_norms(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is torch.nn.GroupNorm:
            layer.__class__ = _Float32GroupNorm


def compile_networks(networks: Iterable[torch.nn.Module]) -> None:
    """All of diffusers' networks enter through one function, which torch stops compiling after 8 variants."""
    torch.compiler.reset()
    torch._dynamo.config.recompile_limit = _COMPILED_VARIANTS
    for network in networks:
        network.compile()
