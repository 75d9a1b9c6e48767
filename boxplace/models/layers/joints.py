"""What follows each block of the frozen UNet: the adapter's features, then a look at the other layers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Gate(nn.Module):
    """At 1 its addition is skipped."""

    def __init__(self) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.full((1,), 0.5))

    def forward(self, values: Tensor, addition: Tensor) -> Tensor:
        return torch.addcmul(values, (1 - self.value.clamp(0, 1)).to(values.dtype), addition.to(values.dtype))


class Lateral(nn.Module):
    """A 3D convolution whose kernel spans all layers, and attention across them. Both work pixel by pixel."""

    def __init__(self, channels: int, width: int, layers: int) -> None:
        super().__init__()
        self.layers = layers
        self.narrow, self.widen = nn.Linear(channels, width), nn.Linear(width, channels)
        # With a kernel of layers x 1 x 1 and a filter for each layer, the convolution is this matrix.
        self.convolution = nn.Linear(layers * width, layers * width)
        self.ask = nn.Linear(width, 2 * width)
        nn.init.zeros_(self.widen.weight)
        nn.init.zeros_(self.widen.bias)

    def forward(self, values: Tensor) -> Tensor:
        narrow = functional.rms_norm(cells := self.narrow(values.movedim(1, 3)), cells.shape[3:])
        stacked = narrow.unflatten(0, (-1, self.layers)).movedim(1, 3).contiguous()
        mixed = functional.silu(self.convolution(stacked.flatten(3))).view_as(stacked)
        query, key = self.ask(mixed).float().chunk(2, 4)
        weights = (query @ key.mT * query.shape[4] ** -0.5).softmax(4)
        mixed = mixed + (weights @ stacked.to(weights.dtype)).to(mixed.dtype)
        change: Tensor = self.widen(mixed.movedim(3, 1).flatten(0, 1))
        return change.movedim(3, 1)


class Joint(nn.Module):
    def __init__(self, level: int, channels: int, adapter_width: int, lateral_width: int, layers: int) -> None:
        super().__init__()
        self.level = level
        self.adapt, self.adapter_gate = nn.Conv2d(adapter_width, channels, 1), Gate()
        self.lateral, self.lateral_gate = Lateral(channels, lateral_width, layers), Gate()

    def forward(self, values: Tensor, addition: Tensor, is_lateral: bool) -> Tensor:
        joined: Tensor = self.adapter_gate(values, addition)
        if is_lateral or self.training:  # With several processes, every weight must take part in every step.
            joined = self.lateral_gate(joined, self.lateral(joined) * is_lateral)
        return joined


def sites(unet: Any) -> Iterator[tuple[nn.Module, int]]:
    """Each spatial attention block with its level, from fine to coarse. A stage without one gives its last resnet."""
    last = len(unet.down_blocks) - 1
    ups = [(block, last - number) for number, block in enumerate(unet.up_blocks)]
    for block, level in [*((b, n) for n, b in enumerate(unet.down_blocks)), (unet.mid_block, last), *ups]:
        for module in getattr(block, "attentions", None) or block.resnets[-1:]:
            yield module, level
