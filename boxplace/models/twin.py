"""Stable Diffusion 2 inpainting with random weights, in the hub's folder layout: `python -m boxplace.models.twin DIR`.

It shows what the real model costs, and that the code path runs. It paints noise.
"""

import sys
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import torch
from diffusers import (
    AutoencoderKL,
    AutoencoderTiny,
    PNDMScheduler,
    StableDiffusionInpaintPipeline,
    UNet2DConditionModel,
)
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from boxplace.destinations import refuse_occupied
from boxplace.drafts import staged

_FULL: dict[str, Any] = {
    "unet": {"sample_size": 64, "block_out_channels": (320, 640, 1280, 1280), "attention_head_dim": (5, 10, 20, 20)},
    "vae": {"sample_size": 512, "block_out_channels": (128, 256, 512, 512)},
    "blocks": {"norm_num_groups": 32, "layers_per_block": 2},
    "text": {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 23, "num_attention_heads": 16},
}
_TINY: dict[str, Any] = {
    "unet": {"sample_size": 16, "block_out_channels": (16, 32), "attention_head_dim": (2, 4)},
    "vae": {"sample_size": 32, "block_out_channels": (16, 32)},
    "blocks": {"norm_num_groups": 8, "layers_per_block": 1},
    "text": {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
}


def write_twin(folder: Path, tiny: bool = False, in_channels: int = 9) -> Path:
    refuse_occupied(folder, "twin")
    torch.manual_seed(0)
    sizes = _TINY if tiny else _FULL
    levels = len(sizes["vae"]["block_out_channels"])
    unet = UNet2DConditionModel(
        in_channels=in_channels,
        down_block_types=("CrossAttnDownBlock2D",) * (levels - 1) + ("DownBlock2D",),
        up_block_types=("UpBlock2D",) + ("CrossAttnUpBlock2D",) * (levels - 1),
        cross_attention_dim=sizes["text"]["hidden_size"],
        use_linear_projection=True,
        **sizes["unet"],
        **sizes["blocks"],
    )
    types = {"down_block_types": ("DownEncoderBlock2D",) * levels, "up_block_types": ("UpDecoderBlock2D",) * levels}
    vae = AutoencoderKL(**types, **sizes["vae"], **sizes["blocks"])
    scheduler = PNDMScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1, skip_prk_steps=True
    )
    words = ["<|startoftext|>", "<|endoftext|>", *ascii_lowercase, *(f"{letter}</w>" for letter in ascii_lowercase)]
    tokenizer = CLIPTokenizer({word: number for number, word in enumerate(words)}, [], model_max_length=77)
    encoder = CLIPTextModel(CLIPTextConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=1, **sizes["text"]))
    pipeline = StableDiffusionInpaintPipeline(vae, encoder, tokenizer, unet, scheduler, None, None, None, False)
    with staged(folder.resolve()) as draft:
        pipeline.save_pretrained(draft)
    return folder


def tiny_vae_like(vae: Any) -> Any:
    """TAESD's architecture with random weights, for the latents of this VAE."""
    levels = len(vae.config.block_out_channels)
    widths = dict.fromkeys(("encoder_block_out_channels", "decoder_block_out_channels"), (64,) * levels)
    return AutoencoderTiny(
        **widths, num_encoder_blocks=(1, 3, 3, 3)[:levels], num_decoder_blocks=(3, 3, 3, 1)[-levels:]
    )


if __name__ == "__main__":
    write_twin(Path(sys.argv[1]))
