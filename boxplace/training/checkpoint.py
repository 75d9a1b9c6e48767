"""All that a run needs to go on, in one safetensors file. accelerate's own checkpoints pickle the optimiser."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from boxplace.errors import BoxplaceError
from boxplace.files import staged
from boxplace.training.optimiser import Optimiser

CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass
class TrainingState:
    identity: str  # A digest of the data and the settings.
    weights: list[Tensor]
    averages: list[Tensor]
    optimiser: Optimiser
    step: int = 0
    trained_s: float = 0.0

    def save(self, path: Path) -> None:
        tensors: dict[str, Tensor] = {}
        for number, (weight, average) in enumerate(zip(self.weights, self.averages, strict=True)):
            parts = {"weight": weight, "average": average, **self.optimiser.moments(self.optimiser.slots[number])}
            tensors |= {f"{number}.{name}": tensor.detach().cpu().contiguous() for name, tensor in parts.items()}
        with staged(path) as draft:
            save_file(
                tensors, draft, {"identity": self.identity, "step": str(self.step), "trained_s": str(self.trained_s)}
            )

    @torch.no_grad()
    def restore(self, path: Path) -> None:
        try:
            with safe_open(path, "pt") as file:
                facts = file.metadata()
                if facts["identity"] != self.identity:
                    raise BoxplaceError(f"{path.parent}: was trained on other data or settings; name a new folder")
                for name in file.keys():  # noqa: SIM118 (it is no dict)
                    number, part = name.split(".")
                    weight, tensor = self.weights[int(number)], file.get_tensor(name)
                    if part in ("weight", "average"):
                        (weight if part == "weight" else self.averages[int(number)]).copy_(tensor)
                    else:
                        slot = self.optimiser.slots[int(number)]
                        # The fused optimiser needs its moments in their weight's memory layout.
                        moment = torch.empty_like(slot).copy_(tensor) if tensor.ndim else tensor.to(slot.device)
                        self.optimiser.moments(slot)[part] = moment
        except SafetensorError as error:
            raise BoxplaceError(f"{path}: damaged checkpoint ({error}); delete it to train from the start") from None
        self.step, self.trained_s = int(facts["step"]), float(facts["trained_s"])
