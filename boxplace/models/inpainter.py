"""The paper's model: an inpainting UNet, steered by a ControlNet that reads the box map."""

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

EMPTY_PROMPT = 0


class Batch(NamedTuple):
    pictures: Tensor  # In [-1, 1].
    masks: Tensor
    box_maps: Tensor  # In [0, 1].
    prompts: Tensor  # Rows of the model's prompt table.

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


def collate(examples: Sequence[Example], classes: Sequence[str]) -> Batch:
    def stacked(arrays: list[Pixels]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2).float()

    return Batch(
        stacked([example.picture for example in examples]) / 127.5 - 1,
        stacked([example.mask[..., None] for example in examples]),
        stacked([example.box_map for example in examples]) / 255,
        torch.tensor([1 + classes.index(example.vehicle_class) for example in examples]),
    )


class Inpainter(torch.nn.Module):
    prompt_table: Tensor  # The empty prompt's embedding, then each class's: no text encoder is needed after set-up.

    def __init__(
        self, card: ModelCard, unet: Any, controlnet: Any, codec: PatchCodec | VaeCodec, scheduler: Any, prompts: Tensor
    ) -> None:
        super().__init__()
        self.card, self.unet, self.controlnet, self.codec, self.scheduler = card, unet, controlnet, codec, scheduler
        self.register_buffer("prompt_table", prompts)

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

    def forward(self, noisy: Tensor, timesteps: Tensor, context: Tensor, box_maps: Tensor, prompts: Tensor) -> Tensor:
        if self.card.patch_px:
            # A small net takes long to learn to ignore noise, so it sees its input only as far as that holds signal.
            signal = self.scheduler.alphas_cumprod.to(self.device)[timesteps].sqrt().view(-1, 1, 1, 1)
            noisy = noisy * signal * functional.max_pool2d(context[:, :1], 3, 1, 1)
        inputs = torch.cat([noisy, context], 1).contiguous(memory_format=torch.channels_last)
        text = self.prompt_table[prompts]
        down, middle = self.controlnet(inputs, timesteps, text, box_maps, return_dict=False)
        output = self.unet(
            inputs, timesteps, text, down_block_additional_residuals=down, mid_block_additional_residual=middle
        )
        prediction: Tensor = output.sample.float()
        return prediction
