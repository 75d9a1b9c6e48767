"""Batched DDIM sampling. Each example has its own seed, so its noise does not depend on its batch."""

from collections.abc import Sequence

import torch
from diffusers import DDIMScheduler
from torch import Tensor

from boxplace.arrays import Pixels
from boxplace.conditioning.example import Example
from boxplace.models.device import fast_precision
from boxplace.models.inpainter import Batch, Inpainter, collate


@torch.inference_mode()
def sample(model: Inpainter, examples: Sequence[Example], seeds: Sequence[int], steps: int | None = None) -> Pixels:
    """Whole crops; the caller keeps what is inside the mask."""
    batch = collate(examples, model.card.classes).to(model.device)
    with fast_precision(model.device):
        pictures = denoise(model, batch, [torch.Generator().manual_seed(seed) for seed in seeds], steps)
    return ((pictures + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()


@torch.inference_mode()
def denoise(model: Inpainter, batch: Batch, generators: list[torch.Generator], steps: int | None = None) -> Tensor:
    """Pictures in about [-1, 1], in the precision that the caller has set."""
    card, scheduler = model.card, DDIMScheduler.from_config(model.scheduler.config)
    scheduler.set_timesteps(steps or card.sampling_steps, device=model.device)
    context, steering = model.context(batch), model.steering(batch)
    unprompted = None if card.guidance == 1 else model.steering(batch._replace(is_dropped=~batch.is_dropped))
    latents = model.noise(context, generators)
    for timestep in scheduler.timesteps:
        prediction = model.predict(latents, timestep, context, steering)
        if unprompted:
            plain = model.predict(latents, timestep, context, unprompted)
            prediction = plain + card.guidance * (prediction - plain)
        latents = scheduler.step(prediction, timestep, latents, card.eta, generator=generators).prev_sample
    return model.codec.decode(latents).float()
