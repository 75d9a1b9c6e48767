"""All that a run needs to go on, in one safetensors file. accelerate's own checkpoints pickle the optimiser."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from boxplace.errors import BoxplaceError
from boxplace.models.folder import save_tensors
from boxplace.training.optimiser import Optimiser


@dataclass
class TrainingState:
    identity: str  # A digest of the data and the settings.
    weights: list[Tensor]
    averages: list[Tensor]  # Empty where the preset keeps none.
    optimiser: Optimiser
    step: int = 0
    trained_s: float = 0.0

    def save(self, path: Path) -> None:
        tensors: dict[str, Tensor] = {}
        for number, weight in enumerate(self.weights):
            parts = {"weight": weight, **self.optimiser.moments(self.optimiser.slots[number])}
            parts |= {"average": self.averages[number]} if self.averages else {}
            tensors |= {f"{number}.{name}": _as_stored(tensor.detach()).cpu() for name, tensor in parts.items()}
        save_tensors(
            tensors, path, {"identity": self.identity, "step": str(self.step), "trained_s": str(self.trained_s)}
        )

    @torch.no_grad()
    def restore(self, path: Path) -> bool:
        """False, with nothing changed, for the checkpoint of other data or settings."""
        try:
            with safe_open(path, "pt") as file:
                facts = file.metadata()
                if facts["identity"] != self.identity:
                    return False
                for name in file.keys():  # noqa: SIM118 (it is no dict)
                    number, part = name.split(".")
                    slot, tensor = self.optimiser.slots[int(number)], file.get_tensor(name)
                    if part in ("weight", "average"):
                        _as_stored((self.weights if part == "weight" else self.averages)[int(number)]).copy_(tensor)
                    elif part == "step":
                        self.optimiser.moments(slot)[part] = tensor.to(slot.device)
                    else:
                        # The fused optimiser needs its moments in their weight's memory layout.
                        moment = self.optimiser.moments(slot)[part] = torch.empty_like(slot)
                        _as_stored(moment).copy_(tensor)
        except SafetensorError as error:
            raise BoxplaceError(f"{path}: damaged checkpoint ({error}); delete it to train from the start") from None
        self.step, self.trained_s = int(facts["step"]), float(facts["trained_s"])
        return True


def _as_stored(tensor: Tensor) -> Tensor:
    """A convolution's weights lie channels-last. Putting them in order would take a second copy of them all."""
    return tensor.movedim(1, -1) if tensor.ndim == 4 else tensor
