"""Batched sampling. Each example has its own seed, so its noise does not depend on its batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import diffusers
import torch
from torch import Tensor

from boxplace.arrays import Pixels
from boxplace.conditioning.example import Example
from boxplace.models.card import ModelCard
from boxplace.models.inpainter import Batch, Inpainter, collate


@dataclass(frozen=True)
class Solver:
    """How a model that is not distilled is sampled."""

    steps: int
    guidance: float = 1
    eta: float = 0  # For DDIM: its share of fresh noise at each step.
    kind: str = "DDIMScheduler"
    config: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, card: ModelCard, steps: int | None = None) -> Solver:
        return cls(steps or card.sampling_steps, card.guidance, card.eta)

    def scheduler(self, config: Mapping[str, Any]) -> Any:
        return getattr(diffusers, self.kind).from_config(config, **self.config)

    def __str__(self) -> str:
        notes = [f"eta {self.eta:g}"] * bool(self.eta) + [f"guidance {self.guidance:g}"] * (self.guidance != 1)
        notes += [name for name, value in self.config.items() if value is True]
        return ", ".join([self.kind.removesuffix("Scheduler"), f"{self.steps} step{'s' * (self.steps > 1)}", *notes])


@torch.inference_mode()
def sample(model: Inpainter, examples: Sequence[Example], seeds: Sequence[int], solver: Solver | None = None) -> Pixels:
    """Whole crops, all of one size; the caller keeps what is inside the mask."""
    batch = collate(examples, model.card.classes, model.device)
    pictures = denoise(model, batch, [torch.Generator().manual_seed(seed) for seed in seeds], solver)
    return as_pixels(pictures)


def as_pixels(pictures: Tensor) -> Pixels:
    return ((pictures.float() + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


@torch.no_grad()
def denoise(model: Inpainter, batch: Batch, generators: list[torch.Generator], solver: Solver | None = None) -> Tensor:
    """Pictures in about [-1, 1]."""
    context, steering = model.context(batch), model.steering(batch)
    latents = model.start(generators, context, batch)
    if model.card.fast:
        return model.codec.decode(model.leaps(latents, context, steering)[-1])
    solver = solver or Solver.of(model.card)
    scheduler = solver.scheduler(model.scheduler.config)
    scheduler.set_timesteps(solver.steps)  # They stay on the CPU, where a step reads them without waiting for a GPU.
    unprompted = None if solver.guidance == 1 else model.steering(batch._replace(is_dropped=~batch.is_dropped))
    fresh = {"eta": solver.eta, "generator": generators} if solver.eta else {}
    for timestep, on_device in zip(scheduler.timesteps, scheduler.timesteps.to(model.device)[:, None], strict=True):
        prediction = model.predict(latents, on_device, context, steering)
        if unprompted:
            plain = model.predict(latents, on_device, context, unprompted)
            prediction = plain + solver.guidance * (prediction - plain)
        latents = scheduler.step(prediction, timestep, latents, **fresh).prev_sample
    return model.codec.decode(latents)
