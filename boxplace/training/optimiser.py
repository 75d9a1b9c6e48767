"""The paper's AdamW, or Muon for the weight matrices, with which a net from scratch learns far faster."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boxplace.models.device import has_fast_bfloat16

_WEIGHT_DECAY, _MOMENTUM = 0.01, 0.95
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAMW_RMS = 0.2


class _Muon(torch.optim.Optimizer):
    """torch's own always works in bfloat16, which a processor without it emulates at a fifteenth of the speed."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            if "momentum_buffer" not in (state := self.state[weight]):
                state["momentum_buffer"] = torch.zeros_like(weight)
            momentum = state["momentum_buffer"].lerp_(weight.grad, 1 - _MOMENTUM)
            update, scale = _orthogonal(weight.grad.lerp(momentum, _MOMENTUM)), _ADAMW_RMS * max(weight.shape) ** 0.5
            weight.mul_(1 - group["lr"] * _WEIGHT_DECAY).add_(update, alpha=-scale * group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    """By Newton-Schulz steps, which take each singular value to about 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    wide: Tensor = (matrix / matrix.norm().clamp(min=1e-7)).to(
        torch.bfloat16 if has_fast_bfloat16(matrix.device) else matrix.dtype
    )
    for _ in range(_ITERATIONS):
        square = wide @ wide.T
        wide = wide.addmm(square.addmm(square, square, beta=_QUINTIC[1], alpha=_QUINTIC[2]), wide, beta=_QUINTIC[0])
    return wide


class Optimiser:
    def __init__(self, weights: Sequence[Tensor], muon: bool) -> None:
        self._weights = weights
        # Muon takes only matrices, so a convolution stands in as a flat view of its own memory.
        self.slots = [_flat(weight.detach()) if muon and weight.ndim > 1 else weight for weight in weights]
        matrices = [slot for slot, weight in zip(self.slots, weights, strict=True) if slot is not weight]
        rest = [slot for slot, weight in zip(self.slots, weights, strict=True) if slot is weight]
        self._parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(rest, weight_decay=_WEIGHT_DECAY, fused=True)]
        if matrices:
            self._parts.append(_Muon(matrices, {}))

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
