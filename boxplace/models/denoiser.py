"""What the inpainter and the layer model share: a UNet, the space that it works in, and its noise schedule."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from boxplace.models.codecs import PatchCodec, VaeCodec
from boxplace.models.device import best_device


class Base(NamedTuple):
    unet: Any
    codec: PatchCodec | VaeCodec
    scheduler: Any
    prompts: Tensor  # The empty prompt's embedding, then each class's: no text encoder is needed after set-up.


class Denoiser(torch.nn.Module):
    prompt_table: Tensor
    signals: Tensor  # By timestep: how much of the picture the noisy latents hold.

    def __init__(self, base: Base) -> None:
        super().__init__()
        self.unet, self.codec, self.scheduler = base.unet, base.codec, base.scheduler
        self.register_buffer("prompt_table", base.prompts)
        self.register_buffer("signals", base.scheduler.alphas_cumprod.sqrt())

    @property
    def device(self) -> torch.device:
        return self.prompt_table.device

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.unet.conv_in.weight.dtype
        return dtype

    def placed(self) -> Self:
        self.float().eval().to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self

    def shares(self, timesteps: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        """Of the picture and of the noise, shaped to multiply with."""
        signal = self.signals[timesteps].view(-1, *[1] * (like.ndim - 1))
        return signal, (1 - signal**2).sqrt()

    def clean_of(self, output: Tensor, noisy: Tensor, timesteps: Tensor) -> Tensor:
        """The clean latents that the UNet's output stands for."""
        signal, spread = self.shares(timesteps, noisy)
        match self.scheduler.config.prediction_type:
            case "epsilon":
                return (noisy - spread * output) / signal
            case "v_prediction":
                return signal * noisy - spread * output
        return output

    def target(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """What the UNet learns to give."""
        velocity: Tensor = self.scheduler.get_velocity(clean, noise, timesteps)
        return {"epsilon": noise, "sample": clean, "v_prediction": velocity}[self.scheduler.config.prediction_type]
