"""Between pictures in [-1, 1] and the space that the UNet works in."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class PatchCodec(torch.nn.Module):
    """Folds each square of pixels into channels. It loses nothing and needs no training."""

    def __init__(self, patch_px: int) -> None:
        super().__init__()
        self.patch_px = patch_px

    def encode(self, pictures: Tensor) -> Tensor:
        return functional.pixel_unshuffle(pictures, self.patch_px)

    def decode(self, latents: Tensor) -> Tensor:
        return functional.pixel_shuffle(latents, self.patch_px)


class VaeCodec(torch.nn.Module):
    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.vae = vae.requires_grad_(False)
        self.patch_px: int = 2 ** (len(vae.config.block_out_channels) - 1)  # What one latent stands for.

    def encode(self, pictures: Tensor) -> Tensor:
        encoded = self.vae.encode(pictures.to(self.vae.dtype))
        latents: Tensor = encoded.latents if "latents" in encoded else encoded.latent_dist.mode()  # Tiny, or full.
        return latents.float() * float(self.vae.config.scaling_factor)

    def decode(self, latents: Tensor) -> Tensor:
        pictures: Tensor = self.vae.decode((latents / self.vae.config.scaling_factor).to(self.vae.dtype)).sample
        return pictures.float()
