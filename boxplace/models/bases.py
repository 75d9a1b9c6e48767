"""Where a model starts: a small UNet with random weights, or Stable Diffusion 2 inpainting."""

from collections.abc import Sequence
from pathlib import Path

import torch
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel

from boxplace.errors import BoxplaceError
from boxplace.models.codecs import PatchCodec, VaeCodec
from boxplace.models.denoiser import Base

SD2_HUB_ID = "sd2-community/stable-diffusion-2-inpainting"
SD2_REVISION = "5f74973cbb64c8568780732c17f43eb269d63a0d"
_PATCH_PX, _TEXT_WIDTH = 4, 32


def small_base(source: str | None, classes: int, is_inpainting: bool, attention: str = "default") -> Base:
    if source:
        raise BoxplaceError("base: the preset small starts from random weights; use --preset sd2")
    channels = 3 * _PATCH_PX**2
    unet = UNet2DConditionModel(
        in_channels=2 * channels + 1 if is_inpainting else channels,
        out_channels=channels,
        block_out_channels=(48, 64, 96),
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        layers_per_block=1,
        norm_num_groups=8,
        resnet_time_scale_shift="scale_shift",
        cross_attention_dim=_TEXT_WIDTH,
        attention_head_dim=4,
        use_linear_projection=True,
        attention_type=attention,
    )
    # A net narrower than its patches cannot pass noise through, so it predicts the picture. In pixels a vehicle's
    # colour is settled under heavy noise, where the linear schedule spends a third of its steps.
    scheduler = DDIMScheduler(beta_schedule="linear", prediction_type="sample", timestep_spacing="trailing")
    return Base(unet, PatchCodec(_PATCH_PX), scheduler, torch.randn(1 + classes, 1, _TEXT_WIDTH))


def stable_diffusion(source: str | None, prompts: Sequence[str]) -> Base:
    from transformers import CLIPTextModel, CLIPTokenizer  # Slow to import, and needed only here.

    source = source or SD2_HUB_ID
    where = {"revision": SD2_REVISION} if source == SD2_HUB_ID else {}
    if source.startswith(("/", ".")) and not Path(source).is_dir():
        raise BoxplaceError(f"{source}: no such folder")
    try:
        unet = UNet2DConditionModel.from_pretrained(source, subfolder="unet", use_safetensors=True, **where)
        vae = AutoencoderKL.from_pretrained(source, subfolder="vae", use_safetensors=True, **where)
        encoder = CLIPTextModel.from_pretrained(source, subfolder="text_encoder", use_safetensors=True, **where)
        tokenizer = CLIPTokenizer.from_pretrained(source, subfolder="tokenizer", **where)
        scheduler = DDIMScheduler.from_pretrained(source, subfolder="scheduler", clip_sample=False, **where)
    except (OSError, ValueError) as error:
        raise BoxplaceError(f"{source}: cannot load Stable Diffusion ({str(error).strip().splitlines()[0]})") from None
    if unet.config.in_channels != 2 * vae.config.latent_channels + 1:
        raise BoxplaceError(f"{source}: not an inpainting model (its UNet takes {unet.config.in_channels} channels)")
    with torch.no_grad():
        words = tokenizer(["", *prompts], padding="max_length", return_tensors="pt").input_ids
        return Base(unet, VaeCodec(vae), scheduler, encoder(words).last_hidden_state.float())
