"""Batched DDIM sampling. Each example has its own seed, so its noise does not depend on its batch."""

from collections.abc import Sequence

import torch
from diffusers import DDIMScheduler

from boxplace.arrays import Pixels
from boxplace.conditioning.example import Example
from boxplace.models.device import fast_precision
from boxplace.models.inpainter import EMPTY_PROMPT, Inpainter, collate


@torch.inference_mode()
def sample(model: Inpainter, examples: Sequence[Example], seeds: Sequence[int], steps: int | None = None) -> Pixels:
    """Whole crops; the caller keeps what is inside the mask."""
    batch, guidance = collate(examples, model.card.classes).to(model.device), model.card.guidance
    scheduler = DDIMScheduler.from_config(model.scheduler.config)
    scheduler.set_timesteps(steps or model.card.sampling_steps, device=model.device)
    with fast_precision(model.device):
        context = model.context(batch)
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        latents = model.noise(context, generators)
        for timestep in scheduler.timesteps:
            prediction = model(latents, timestep, context, batch.box_maps, batch.prompts)
            if guidance != 1:
                plain = model(latents, timestep, context, batch.box_maps, torch.full_like(batch.prompts, EMPTY_PROMPT))
                prediction = plain + guidance * (prediction - plain)
            latents = scheduler.step(prediction, timestep, latents, model.card.eta, generator=generators).prev_sample
        pictures = model.codec.decode(latents).float()
    return ((pictures + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
