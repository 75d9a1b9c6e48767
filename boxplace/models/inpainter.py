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
from boxplace.models.denoiser import Base, Denoiser
from boxplace.models.device import CPU, painting_dtype
from boxplace.models.kernels import compile_networks, quicken_norms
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
    classes: Sequence[str]

    def to(self, device: torch.device) -> Batch:
        tensors = {name: part for name, part in self._asdict().items() if isinstance(part, Tensor)}
        moved: dict[str, Any] = {name: part.to(device, non_blocking=True) for name, part in tensors.items()}
        return self._replace(**moved)


class Steering(NamedTuple):
    """What stays the same through all steps of sampling."""

    text: Tensor
    hints: Tensor
    attention: dict[str, Any] | None


def collate(examples: Sequence[Example], classes: Sequence[str], device: torch.device = CPU) -> Batch:
    def stacked(arrays: list[Pixels]) -> Tensor:  # As bytes they reach a GPU sooner than as floats.
        return torch.from_numpy(np.stack(arrays)).to(device).permute(0, 3, 1, 2).float()

    return Batch(
        stacked([example.picture for example in examples]) / 127.5 - 1,
        stacked([example.mask[..., None] for example in examples]),
        stacked([example.hint for example in examples]) / 255,
        torch.from_numpy(np.stack([example.corners for example in examples])).float(),
        stacked([example.exemplar for example in examples]),
        torch.tensor([1 + classes.index(example.vehicle_class) for example in examples]),
        torch.zeros(len(examples), dtype=torch.bool),
        [example.vehicle_class for example in examples],
    ).to(device)


class Inpainter(Denoiser):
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
        super().__init__(Base(unet, codec, scheduler, prompts))
        self.card, self.controlnet = card, controlnet
        self.tokens = token_encoders(card, prompts.shape[2], dino)

    def for_painting(self, compiled: bool = False) -> Inpainter:
        """In half precision where that is fast. Autocast would convert the weights again for each batch."""
        for network in filter(None, (self.unet, self.controlnet, self.codec)):
            torch.nn.Module.to(network, painting_dtype(self.device))  # The override in diffusers only warns.
        quicken_norms(self)
        if compiled:
            halves = (self.codec.vae.encoder, self.codec.vae.decoder) if isinstance(self.codec, VaeCodec) else ()
            compile_networks(filter(None, (self.unet, self.controlnet, *halves)))
        return self.requires_grad_(False).eval()

    def context(self, batch: Batch) -> Tensor:
        """The channels that follow the noisy latents: the mask, and the picture outside it."""
        outside = self.codec.encode(batch.pictures * (1 - batch.masks))
        return torch.cat([functional.interpolate(batch.masks, outside.shape[2:]), outside], 1)

    def noise(self, generators: Sequence[torch.Generator], context: Tensor) -> Tensor:
        """Drawn on the CPU, one generator per example, so that neither the device nor the batch changes it.

        For a smaller picture it is the full one's, shrunk: a seed then stands for one look at every size.
        """
        shape = (self.unet.config.out_channels, *(self.card.side_px // self.codec.patch_px,) * 2)
        noise = torch.stack([torch.randn(shape, generator=generator) for generator in generators])
        if shape[1:] != context.shape[2:]:
            noise = functional.adaptive_avg_pool2d(noise, (context.shape[2], context.shape[3]))
            noise /= noise.std((1, 2, 3), keepdim=True)
        return noise.to(self.device)

    def start(self, generators: Sequence[torch.Generator], context: Tensor, batch: Batch) -> Tensor:
        """What sampling starts from: noise, or for some distilled models a drawn colour."""
        if not (self.card.fast and self.card.fast.paints):
            return self.noise(generators, context)
        choices = (self.card.fast.paints[name] for name in batch.classes)
        drawn = [own[torch.randint(len(own), (), generator=g)] for own, g in zip(choices, generators, strict=True)]
        return self.flat(
            torch.tensor([list(bytes.fromhex(paint)) for paint in drawn]).to(self.device) / 127.5 - 1, batch
        )

    def flat(self, colours: Tensor, batch: Batch) -> Tensor:
        return self.codec.encode(colours[..., None, None].expand_as(batch.pictures))

    def steering(self, batch: Batch) -> Steering:
        if "exemplar" in self.tokens:
            text = self.tokens["exemplar"](batch.exemplars, batch.is_dropped)
        else:
            text = self.prompt_table[batch.prompts.masked_fill(batch.is_dropped, EMPTY_PROMPT)]
        if "pose" in self.tokens:
            text = torch.cat([text, self.tokens["pose"](batch.corners)], 1)
        gated = None
        if "corners" in self.tokens:
            parts = self.tokens["corners"](batch.corners, batch.prompts)
            gated = {"gligen": {name: part.to(self.dtype) for name, part in parts.items()}}
        return Steering(text.to(self.dtype), batch.hints.to(self.dtype), gated)

    def forward(self, noisy: Tensor, timesteps: Tensor | None, context: Tensor, batch: Batch) -> Tensor:
        """What training asks for. A distilled model has its own timesteps, and gives its picture after each."""
        if timesteps is None:
            return torch.stack(self.leaps(noisy, context, self.steering(batch)))
        return self.predict(noisy, timesteps, context, self.steering(batch))

    def predict(self, noisy: Tensor, timesteps: Tensor, context: Tensor, steering: Steering) -> Tensor:
        inputs = self._inputs(noisy, timesteps, context)
        return self._unet(inputs, timesteps, steering, self._control(inputs, timesteps, steering))

    def leaps(self, start: Tensor, context: Tensor, steering: Steering) -> list[Tensor]:
        """A distilled model's clean latents after each step. The ControlNet runs once, for all of them."""
        assert self.card.fast
        estimates, control = list[Tensor](), None
        for number in self.card.fast.timesteps:
            timestep = torch.full((1,), number, device=self.device)
            signal, spread = self.shares(timestep, start)
            noisy = signal * estimates[-1].detach() + spread * start if estimates else start
            inputs = self._inputs(noisy, timestep, context)
            control = control or self._control(inputs, timestep, steering)
            output = self._unet(inputs, timestep, steering, control)
            estimates.append(self.clean_of(output, noisy, timestep))
        return estimates

    def _inputs(self, noisy: Tensor, timesteps: Tensor, context: Tensor) -> Tensor:
        if self.card.patch_px:
            # A small net takes long to learn to ignore noise, so it sees its input only as far as that holds signal.
            noisy = noisy * self.signals[timesteps].view(-1, 1, 1, 1) * functional.max_pool2d(context[:, :1], 3, 1, 1)
        return torch.cat([noisy.to(self.dtype), context.to(self.dtype)], 1)

    def _control(self, inputs: Tensor, timesteps: Tensor, steering: Steering) -> tuple[Any, Any]:
        if self.controlnet is None:
            return None, None
        down, middle = self.controlnet(inputs, timesteps, steering.text, steering.hints, return_dict=False)
        return down, middle

    def _unet(self, inputs: Tensor, timesteps: Tensor, steering: Steering, control: tuple[Any, Any]) -> Tensor:
        output = self.unet(
            inputs,
            timesteps,
            steering.text,
            cross_attention_kwargs=steering.attention,
            down_block_additional_residuals=control[0],
            mid_block_additional_residual=control[1],
        )
        prediction: Tensor = output.sample.float()
        return prediction
