"""The paper's AdamW, or Muon for the weight matrices, with which a net from scratch learns far faster."""

from collections.abc import Sequence

import torch
from torch import Tensor

_WEIGHT_DECAY = 0.01


class Optimiser:
    def __init__(self, weights: Sequence[Tensor], muon: bool) -> None:
        self._weights = weights
        # Muon takes only matrices, so a convolution stands in as a flat view of its own memory.
        self.slots = [_flat(weight.detach()) if muon and weight.ndim > 1 else weight for weight in weights]
        matrices = [slot for slot, weight in zip(self.slots, weights, strict=True) if slot is not weight]
        rest = [slot for slot, weight in zip(self.slots, weights, strict=True) if slot is weight]
        self._parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(rest, weight_decay=_WEIGHT_DECAY, fused=True)]
        if matrices:
            self._parts.append(torch.optim.Muon(matrices, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"))

    def step(self, learning_rate: float) -> None:
        """Uses up the weights' gradients."""
        for slot, weight in zip(self.slots, self._weights, strict=True):
            if slot is not weight:
                slot.grad, weight.grad = None if weight.grad is None else _flat(weight.grad), None
        for part in self._parts:
            part.param_groups[0]["lr"] = learning_rate
            part.step()
            part.zero_grad()

    def moments(self, slot: Tensor) -> dict[str, Tensor]:
        """The live state of one of `slots`."""
        owner = next(part for part in self._parts if any(slot is own for own in part.param_groups[0]["params"]))
        state: dict[str, Tensor] = owner.state[slot]
        return state


def _flat(weight: Tensor) -> Tensor:
    """For weights in channels-last layout; `view` raises rather than copy."""
    return weight.movedim(1, -1).view(len(weight), -1)
