"""One frozen UNet for all layers, with an adapter for the picture and lateral blocks between the layers."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from boxplace.models.card import ADDED_FILE, LayerCard, read_layer_card
from boxplace.models.denoiser import Base, Denoiser
from boxplace.models.depth import inverse_depths
from boxplace.models.folder import load_base, loading, save_weights, saving
from boxplace.models.layers.joints import Joint, sites
from boxplace.models.layers.reader import Reader, Reading, Residual

_SEGMENTER_GAIN = 2


class Guide(NamedTuple):
    """What the picture tells each layer. Every tensor is pictures x layers x ..., and stays the same in all steps."""

    additions: list[Tensor]  # For each joint.
    sketches: Tensor  # Of the objects: logits of their whole outlines.
    is_lateral: bool = True


class Added(nn.Module):
    """All that the base model lacks."""

    def __init__(self, card: LayerCard, base: Base) -> None:
        super().__init__()
        width, area_px, channels = card.adapter_width, base.codec.patch_px**2, base.unet.config.block_out_channels
        self.reader = Reader(base.codec.patch_px, card.objects, width, card.reader_blocks)
        self.shared = nn.Conv2d(width + 3 * area_px + 1, width, 1)
        self.own = nn.Conv2d(8 * area_px + 1, width, 1)
        coarser = (nn.Sequential(nn.Conv2d(width, width, 2, 2), Residual(width)) for _ in channels[1:])
        self.levels = nn.ModuleList([Residual(width), *coarser])
        self.joints = nn.ModuleList(
            Joint(level, channels[level], width, card.lateral_width, card.objects + 1) for _, level in sites(base.unet)
        )
        self.segmenter = nn.Sequential(
            nn.Conv2d(base.unet.config.out_channels + area_px, width, 1),
            Residual(width),
            nn.Conv2d(width, area_px, 1),
        )


class LayerModel(Denoiser):
    """Objects stand on grey, which is 0."""

    def __init__(self, card: LayerCard, base: Base) -> None:
        super().__init__(base)
        self.card, self.added = card, Added(card, base)
        self._guide: Guide | None = None
        self._grey: Tensor | None = None
        for number, (module, _) in enumerate(sites(self.unet)):
            module.register_forward_hook(partial(self._join, number))

    def read(self, pictures: Tensor) -> Reading:
        reading: Reading = self.added.reader(pictures)
        if not self.card.depth_model:
            return reading
        depths = inverse_depths(pictures, self.card.depth_model)
        nearness = functional.adaptive_avg_pool2d(depths, (reading.features.shape[2], reading.features.shape[3]))
        return reading._replace(nearness=nearness / nearness.amax((2, 3), keepdim=True).clamp(min=1e-6))

    def guide(self, pictures: Tensor, reading: Reading) -> Guide:
        """The paper's adapter tells all layers the same. Here each is also told its own part of the sketch."""
        added, patch_px = self.added, self.codec.patch_px
        seen = [reading.features, functional.pixel_unshuffle(pictures, patch_px), reading.nearness]
        shared = added.shared(torch.cat([part.to(self.dtype) for part in seen], 1))
        shares = reading.sketches.sigmoid()
        rest = (1 - shares[:, :, 1:].sum(1, keepdim=True)).clamp(min=0)
        shares = torch.cat([shares, torch.cat([torch.ones_like(rest), rest], 2)], 1)
        shown = pictures[:, None] * shares[:, :, 1:]
        paint = shown.sum((3, 4), keepdim=True) / shares[:, :, 1:].sum((3, 4), keepdim=True).clamp(min=1)
        own = functional.pixel_unshuffle(torch.cat([shares, shown, paint * shares[:, :, :1]], 2), patch_px)
        is_background = torch.zeros_like(own[:, :, :1])
        is_background[:, -1] = 1
        own = torch.cat([own, is_background], 2).flatten(0, 1).to(self.dtype, memory_format=torch.channels_last)
        features, by_level = added.own(own) + shared.repeat_interleave(shares.shape[1], 0), []
        for level in added.levels:
            by_level.append(features := level(features))
        joints: Any = added.joints
        additions = [joint.adapt(by_level[joint.level]).unflatten(0, shares.shape[:2]) for joint in joints]
        return Guide(additions, reading.sketches[:, :, 0])

    def predict(self, noisy: Tensor, timesteps: Tensor, guide: Guide | None) -> Tensor:
        """For pictures x layers x ..., with a timestep for each picture. With no guide it is the base model."""
        self._guide = guide  # It stays, since gradient checkpointing runs the blocks again.
        if self.card.patch_px:
            noisy = noisy * self.shares(timesteps, noisy)[0]  # As the small inpainter does, and for its reason.
        inputs = noisy.flatten(0, 1)
        if self.unet.config.in_channels > inputs.shape[1]:  # With all of it masked, an inpainter paints it all.
            inputs = torch.cat([inputs, torch.ones_like(inputs[:, :1]), self.grey().expand_as(inputs)], 1)
        output = self.unet(
            inputs.to(self.dtype, memory_format=torch.channels_last),
            timesteps.expand(len(noisy)).repeat_interleave(noisy.shape[1]),
            self.prompt_table[:1].expand(len(inputs), -1, -1).to(self.dtype),
        )
        prediction: Tensor = output.sample.float().unflatten(0, noisy.shape[:2])
        return prediction

    def alpha_logits(self, clean: Tensor, guide: Guide) -> Tensor:
        """The segmenter reads each object's layer, with its sketch as the prompt: a grey car on grey has no edge."""
        prompts = guide.sketches.flatten(0, 1)[:, None]
        inputs = [clean[:, :-1].flatten(0, 1), functional.pixel_unshuffle(prompts.sigmoid(), self.codec.patch_px)]
        change = self.added.segmenter(torch.cat(inputs, 1).to(self.dtype, memory_format=torch.channels_last))
        logits = prompts + _SEGMENTER_GAIN * functional.pixel_shuffle(change, self.codec.patch_px).float()
        return logits.view(guide.sketches.shape)

    def encode(self, layers: Tensor) -> Tensor:
        return self.codec.encode(layers.flatten(0, 1)).unflatten(0, layers.shape[:2])  # type: ignore[no-any-return]

    def decode(self, latents: Tensor) -> Tensor:
        return self.codec.decode(latents.flatten(0, 1)).unflatten(0, latents.shape[:2])  # type: ignore[no-any-return]

    @torch.no_grad()
    def grey(self) -> Tensor:
        """The latents of an empty layer."""
        if self._grey is None:
            self._grey = self.codec.encode(torch.zeros(1, 3, self.card.height_px, self.card.width_px).to(self.device))
        return self._grey

    def _join(self, number: int, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        if self._guide is None:
            return output
        is_wrapped = isinstance(output, tuple)
        addition = self._guide.additions[number].flatten(0, 1)
        values = self.added.joints[number](output[0] if is_wrapped else output, addition, self._guide.is_lateral)
        return (values,) if is_wrapped else values


def save_layer_model(model: LayerModel, folder: Path, dtype: torch.dtype) -> None:
    with saving(model, model.card, folder, dtype):
        save_weights(model.added, folder / ADDED_FILE, dtype)


def load_layer_model(folder: Path) -> LayerModel:
    card = read_layer_card(folder)
    with loading(folder):
        model = LayerModel(card, load_base(folder, card.patch_px))
        model.added.load_state_dict(load_file(folder / ADDED_FILE))
    return model.placed()
