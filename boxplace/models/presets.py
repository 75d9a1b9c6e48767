"""The two presets. They differ in how the model starts and in their numbers; training and sampling are shared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from diffusers import ControlNetModel, UNet2DConditionModel

from boxplace.conditioning.hints import HINT_CHANNELS
from boxplace.models.bases import small_base, stable_diffusion
from boxplace.models.card import ExemplarCard, ModelCard
from boxplace.models.eyes import pretrained
from boxplace.models.inpainter import Inpainter
from boxplace.settings import TrainSettings

HINT_WIDTHS = (16, 32, 96, 256)


@dataclass(frozen=True)
class Distilling:
    fast_steps: int
    first_timestep: int
    step_share: float  # Of the steps that the teacher has trained.
    learning_rate: float


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one stage of training runs."""

    steps: int
    batch: int
    learning_rate: float
    muon: bool
    warmup_steps: int
    decays: bool  # The learning rate falls to zero over the run.
    noise_exponent: float  # Under 1 favours heavy noise, where only the conditioning says what to paint.
    ema_decay: float | None
    max_gradient_norm: float | None
    saves_memory: bool  # By gradient checkpointing.
    saved_dtype: torch.dtype


@dataclass(frozen=True)
class Preset(Recipe):
    build: Callable[[tuple[str, ...], TrainSettings], Inpainter]
    prompt_dropout: float
    mirrors: bool
    outside_weight: float  # Of the loss outside the mask, whose pixels are never used.
    distilling: Distilling
    token_steps: Mapping[str, int] = field(default_factory=dict)  # By conditioning, where it trains for longer.


def _controlnet(unet: Any, conditioning: str, widths: tuple[int, ...]) -> Any:
    if conditioning not in HINT_CHANNELS:
        return None
    channels = HINT_CHANNELS[conditioning]
    return ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=widths, conditioning_channels=channels)


def _small(classes: tuple[str, ...], settings: TrainSettings) -> Inpainter:
    attention = "gated" if settings.conditioning == "corner-tokens" else "default"
    unet, codec, scheduler, prompts = small_base(settings.base, len(classes), is_inpainting=True, attention=attention)
    # Zero convolutions and shut gates protect a pretrained UNet. From scratch they, and torch's shrinking default
    # weights, only hold the pose back.
    if controlnet := _controlnet(unet, settings.conditioning, (8, 16, 32)):
        for layer in (*controlnet.controlnet_down_blocks, controlnet.controlnet_mid_block):
            layer.reset_parameters()
        for layer in controlnet.controlnet_cond_embedding.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
    for name, weight in unet.named_parameters():
        if ".fuser.alpha" in name:
            torch.nn.init.ones_(weight)
    # Fresh noise at each step lets a small net even out a vehicle's colour.
    card = ModelCard(
        preset="small",
        conditioning=settings.conditioning,
        exemplar=ExemplarCard(side_px=48, patch_px=8, width=64, has_dino=False) if settings.exemplar else None,
        side_px=96,
        patch_px=codec.patch_px,
        classes=classes,
        sampling_steps=20,
        guidance=1,
        eta=1,
    )
    return Inpainter(card, unet, controlnet, codec, scheduler, prompts)


def freeze_base(unet: Any, has_exemplar: bool) -> None:
    """Of Stable Diffusion's UNet, only the up-blocks and added layers train, unless an exemplar replaces the prompt."""
    for name, weight in unet.named_parameters():
        weight.requires_grad = has_exemplar or name.startswith(("up_blocks", "position_net")) or ".fuser." in name


def _sd2(classes: tuple[str, ...], settings: TrainSettings) -> Inpainter:
    from transformers import AutoModel  # Slow to import.

    unet, codec, scheduler, prompts = stable_diffusion(settings.base, [f"an image of a {name}" for name in classes])
    halvings = codec.patch_px.bit_length() - 1
    controlnet = _controlnet(unet, settings.conditioning, HINT_WIDTHS[: halvings + 1])
    if settings.conditioning == "corner-tokens":
        weights, unet = unet.state_dict(), UNet2DConditionModel.from_config(unet.config, attention_type="gated")
        unet.load_state_dict(weights, strict=False)
    freeze_base(unet, settings.exemplar)
    dino, exemplar = None, None
    if settings.exemplar:
        dino = pretrained(AutoModel, settings.exemplar_encoder)
        patch_px = dino.config.patch_size
        exemplar = ExemplarCard(side_px=28 * patch_px, patch_px=patch_px, width=768, has_dino=True)
    card = ModelCard(
        preset="sd2",
        conditioning=settings.conditioning,
        exemplar=exemplar,
        side_px=unet.config.sample_size << halvings,
        patch_px=None,
        classes=classes,
        sampling_steps=30,
        guidance=7.5,
    )
    return Inpainter(card, unet, controlnet, codec, scheduler, prompts, dino)


PRESETS = {
    "small": Preset(
        _small,
        steps=6000,
        batch=16,
        learning_rate=4e-3,
        muon=True,
        warmup_steps=30,
        decays=True,
        prompt_dropout=0,
        mirrors=True,
        noise_exponent=0.6,
        outside_weight=0.01,
        ema_decay=0.99,
        max_gradient_norm=1,
        saves_memory=False,
        saved_dtype=torch.float16,
        # Under heavier noise this net does not see its input.
        distilling=Distilling(fast_steps=1, first_timestep=499, step_share=0.5, learning_rate=3e-3),
    ),
    "sd2": Preset(
        _sd2,
        steps=300_000,
        batch=4,
        learning_rate=1e-5,
        muon=False,
        warmup_steps=500,
        decays=False,
        prompt_dropout=0.5,
        mirrors=False,
        noise_exponent=1,
        outside_weight=1,
        ema_decay=None,
        max_gradient_norm=None,
        saves_memory=True,
        saved_dtype=torch.float32,
        distilling=Distilling(fast_steps=4, first_timestep=999, step_share=0.2, learning_rate=1e-5),
        token_steps={"corner-tokens": 500_000, "pose-tokens": 400_000},
    ),
}
