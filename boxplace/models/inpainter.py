"""The paper's model: an inpainting UNet, steered by a ControlNet that reads a picture of the box, or by tokens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boxplace.arrays import Pixels
from boxplace.conditioning.example import Example
from boxplace.models.card import ModelCard
from boxplace.models.codecs import PatchCodec, VaeCodec
from boxplace.models.tokens import token_encoders

EMPTY_PROMPT = 0


class Batch(NamedTuple):
    pictures: Tensor  # In [-1, 1].
    masks: Tensor
    hints: Tensor  # In [0, 1].
    corners: Tensor
    exemplars: Tensor  # In levels.
    prompts: Tensor  # Rows of the model's prompt table.
    is_dropped: Tensor  # The prompt or the exemplar. The pose is never dropped.

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


class Steering(NamedTuple):
    """What stays the same through all steps of sampling."""

    text: Tensor
    hints: Tensor
    attention: dict[str, Any] | None


def collate(examples: Sequence[Example], classes: Sequence[str]) -> Batch:
    def stacked(arrays: list[Pixels]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2).float()

    return Batch(
        stacked([example.picture for example in examples]) / 127.5 - 1,
        stacked([example.mask[..., None] for example in examples]),
        stacked([example.hint for example in examples]) / 255,
        torch.from_numpy(np.stack([example.corners for example in examples])).float(),
        stacked([example.exemplar for example in examples]),
        torch.tensor([1 + classes.index(example.vehicle_class) for example in examples]),
        torch.zeros(len(examples), dtype=torch.bool),
    )


class Inpainter(torch.nn.Module):
    prompt_table: Tensor  # The empty prompt's embedding, then each class's: no text encoder is needed after set-up.

    def __init__(
        self,
        card: ModelCard,
        unet: Any,
        controlnet: Any,
        codec: PatchCodec | VaeCodec,
        scheduler: Any,
        prompts: Tensor,
        dino: Any = None,
    ) -> None:
        super().__init__()
        self.card, self.unet, self.controlnet, self.codec, self.scheduler = card, unet, controlnet, codec, scheduler
        self.register_buffer("prompt_table", prompts)
        self.tokens = token_encoders(card, prompts.shape[2], dino)

    @property
    def device(self) -> torch.device:
        return self.prompt_table.device

    def context(self, batch: Batch) -> Tensor:
        """The channels that follow the noisy latents: the mask, and the picture outside it."""
        outside = self.codec.encode(batch.pictures * (1 - batch.masks))
        return torch.cat([functional.interpolate(batch.masks, outside.shape[2:]), outside], 1)

    def noise(self, context: Tensor, generators: Sequence[torch.Generator]) -> Tensor:
        """Drawn on the CPU, one generator per example, so that neither the device nor the batch changes it."""
        shape = (self.unet.config.out_channels, *context.shape[2:])
        return torch.stack([torch.randn(shape, generator=generator) for generator in generators]).to(self.device)

    def steering(self, batch: Batch) -> Steering:
        if "exemplar" in self.tokens:
            text = self.tokens["exemplar"](batch.exemplars, batch.is_dropped)
        else:
            text = self.prompt_table[batch.prompts.masked_fill(batch.is_dropped, EMPTY_PROMPT)]
        if "pose" in self.tokens:
            text = torch.cat([text, self.tokens["pose"](batch.corners)], 1)
        gated = {"gligen": self.tokens["corners"](batch.corners, batch.prompts)} if "corners" in self.tokens else None
        return Steering(text, batch.hints, gated)

    def forward(self, noisy: Tensor, timesteps: Tensor, context: Tensor, batch: Batch) -> Tensor:
        return self.predict(noisy, timesteps, context, self.steering(batch))

    def predict(self, noisy: Tensor, timesteps: Tensor, context: Tensor, steering: Steering) -> Tensor:
        if self.card.patch_px:
            # A small net takes long to learn to ignore noise, so it sees its input only as far as that holds signal.
            signal = self.scheduler.alphas_cumprod.to(self.device)[timesteps].sqrt().view(-1, 1, 1, 1)
            noisy = noisy * signal * functional.max_pool2d(context[:, :1], 3, 1, 1)
        inputs = torch.cat([noisy, context], 1).contiguous(memory_format=torch.channels_last)
        down = middle = None
        if self.controlnet:
            down, middle = self.controlnet(inputs, timesteps, steering.text, steering.hints, return_dict=False)
        output = self.unet(
            inputs,
            timesteps,
            steering.text,
            cross_attention_kwargs=steering.attention,
            down_block_additional_residuals=down,
            mid_block_additional_residual=middle,
        )
        prediction: Tensor = output.sample.float()
        return prediction
