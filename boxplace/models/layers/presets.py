"""The layer model's two presets, each with a recipe for each stage of its training."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from boxplace.layer_settings import TrainLayersSettings
from boxplace.models.bases import small_base, stable_diffusion
from boxplace.models.card import LayerCard, depth_source
from boxplace.models.layers.model import LayerModel
from boxplace.models.presets import Recipe


@dataclass(frozen=True)
class LayerPreset:
    build: Callable[[TrainLayersSettings, int, int], LayerModel]  # For scenes of this width and height.
    base: Recipe | None  # None for a base that comes trained.
    reader: Recipe
    layers: Recipe


def _small(settings: TrainLayersSettings, width_px: int, height_px: int) -> LayerModel:
    base = small_base(settings.base, 0, is_inpainting=False)
    card = LayerCard(
        preset="small",
        width_px=width_px,
        height_px=height_px,
        patch_px=base.codec.patch_px,
        objects=4,
        adapter_width=64,
        reader_blocks=4,
        lateral_width=16,
        timesteps=(599, 499, 399, 299, 199),  # The sketch has settled all that heavier noise would.
    )
    return LayerModel(card, base)


def _sd2(settings: TrainLayersSettings, width_px: int, height_px: int) -> LayerModel:
    base = stable_diffusion(settings.base, [])
    width = base.unet.config.block_out_channels[0]
    card = LayerCard(
        preset="sd2",
        width_px=width_px,
        height_px=height_px,
        patch_px=None,
        objects=6,
        adapter_width=width,
        reader_blocks=6,
        lateral_width=width,
        depth_model=depth_source(),
        timesteps=tuple(range(958, 0, -33)),
    )
    return LayerModel(card, base)


_FROM_SCRATCH = Recipe(
    steps=7000,
    batch=32,
    learning_rate=4e-3,
    muon=True,
    warmup_steps=30,
    decays=True,
    noise_exponent=0.6,
    ema_decay=0.99,
    max_gradient_norm=1,
    saves_memory=False,
    saved_dtype=torch.float16,
)
_LARGE = replace(_FROM_SCRATCH, learning_rate=5e-4, warmup_steps=500, noise_exponent=1, saved_dtype=torch.float32)
LAYER_PRESETS = {
    "small": LayerPreset(
        _small,
        base=replace(_FROM_SCRATCH, steps=600),
        reader=_FROM_SCRATCH,
        layers=replace(_FROM_SCRATCH, steps=3000, batch=8),
    ),
    "sd2": LayerPreset(
        _sd2,
        base=None,
        reader=replace(_LARGE, steps=50_000),
        layers=replace(_LARGE, steps=50_000, batch=2, learning_rate=1e-4, muon=False, saves_memory=True),
    ),
}
