"""The peers: stock diffusers, as the paper runs it and with its own options tuned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from diffusers import ControlNetModel, DDIMScheduler, StableDiffusionControlNetInpaintPipeline, UNet2DConditionModel

from boxplace.arrays import Pixels
from boxplace.benchmarking.quality import Paint
from boxplace.conditioning.example import Example
from boxplace.models.device import best_device, painting_dtype
from boxplace.models.folder import load_model
from boxplace.models.inpainter import collate
from boxplace.models.kernels import compile_networks
from boxplace.models.presets import HINT_WIDTHS
from boxplace.models.sampler import Solver, as_pixels, sample
from boxplace.preparing.crops import TRAINED_CLASSES
from boxplace.progress import log

RECIPE = Solver(steps=30, guidance=7.5)

Stock = Callable[[Solver], Paint]


@dataclass(frozen=True)
class Options:
    """Those that change the speed alone. The defaults are the recipe's."""

    half: bool = True  # Where the device has it.
    channels_last: bool = False
    batch: int = 1
    compiled: bool = False

    @property
    def dtype(self) -> torch.dtype:
        return painting_dtype(best_device()) if self.half else torch.float32

    def apply(self, *networks: Any) -> None:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        for network in networks:
            torch.nn.Module.to(network, best_device(), self.dtype, memory_format=layout)  # type: ignore[call-overload]
        if self.compiled:
            compile_networks(networks)

    def in_batches(self, paint: Paint) -> Paint:
        def batched(examples: Sequence[Example], seeds: Sequence[int]) -> list[Pixels]:
            parts = (slice(start, start + self.batch) for start in range(0, len(examples), self.batch))
            return [painting for part in parts for painting in paint(examples[part], seeds[part])]

        return batched

    def __str__(self) -> str:
        flags = ["channels-last"] * self.channels_last + ["compiled"] * self.compiled
        return ", ".join([str(self.dtype).removeprefix("torch."), f"batches of {self.batch}", *flags])


def stock_networks(folder: Path, options: Options) -> Stock:
    """No stock pipeline takes a model without a VAE, so our loop calls the stock networks and solvers."""
    model = load_model(folder)
    options.apply(model.unet, model.controlnet)
    return lambda solver: options.in_batches(lambda examples, seeds: list(sample(model, examples, seeds, solver)))


def stock_pipeline(base: Path, options: Options) -> Stock:
    """The prompts are encoded once, as its options allow."""
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
    unet = UNet2DConditionModel.from_pretrained(base, subfolder="unet", dtype=options.dtype)
    config = DDIMScheduler.from_pretrained(base, subfolder="scheduler", clip_sample=False).config
    # It gives its ControlNet the noisy latents alone.
    with torch.device("meta"):
        narrow = UNet2DConditionModel.from_config(unet.config, in_channels=unet.config.out_channels)
    widths = HINT_WIDTHS[: len(unet.config.block_out_channels)]
    controlnet = ControlNetModel.from_unet(
        narrow, conditioning_embedding_out_channels=widths, load_weights_from_unet=False
    )
    pipeline = StableDiffusionControlNetInpaintPipeline.from_pretrained(
        base, unet=unet, controlnet=controlnet.eval(), dtype=options.dtype
    ).to(best_device())
    pipeline.set_progress_bar_config(disable=True)
    options.apply(unet, controlnet, pipeline.vae.encoder, pipeline.vae.decoder)
    with torch.no_grad():
        texts = ["", *(f"an image of a {name}" for name in TRAINED_CLASSES)]
        prompts = pipeline.encode_prompt(texts, best_device(), 1, False)[0]

    def paint(solver: Solver, examples: Sequence[Example], seeds: Sequence[int]) -> list[Pixels]:
        pipeline.scheduler, batch = solver.scheduler(config), collate(examples, TRAINED_CLASSES, best_device())
        pictures = pipeline(
            image=(batch.pictures + 1) / 2,
            mask_image=batch.masks,
            control_image=batch.hints,
            height=batch.pictures.shape[2],
            width=batch.pictures.shape[3],
            prompt_embeds=prompts[batch.prompts],
            negative_prompt_embeds=prompts[np.zeros(len(examples), int)],
            num_inference_steps=solver.steps,
            guidance_scale=solver.guidance,
            eta=solver.eta,
            controlnet_conditioning_scale=1.0,
            generator=[torch.Generator().manual_seed(seed) for seed in seeds],
            output_type="pt",
        ).images
        return list(as_pixels(2 * pictures - 1))

    return lambda solver: options.in_batches(partial(paint, solver))


def fastest_options(seconds: Callable[[Options], float], batches: Sequence[int], may_compile: bool) -> Options:
    """Each option is tried in turn, and stays if it gains."""
    changes: list[dict[str, Any]] = [{"batch": batch} for batch in batches]
    changes += [{"half": False}, {"channels_last": True}] + [{"compiled": True}] * may_compile
    best = Options()
    best_s = seconds(best)
    for change in changes:
        try:
            spent_s = seconds(tried := replace(best, **change))
        except torch.OutOfMemoryError:
            continue
        log.info(f"Stock with {tried}: {1000 * spent_s:,.1f} ms, against {1000 * best_s:,.1f}")
        if spent_s < best_s:
            best, best_s = tried, spent_s
    return best
