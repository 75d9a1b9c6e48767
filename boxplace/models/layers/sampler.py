"""Draws the layers of one picture, for several seeds at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor

from boxplace.models.device import fast_precision
from boxplace.models.layers.model import Guide, LayerModel
from boxplace.models.layers.ordering import best_order, composite, is_empty

MOVE_EVERY = 5
_SHIFTS_PX = ((0, 0), (0, 0), (2, 2), (-2, -2), (-1, 1), (1, -1), (1, 1), (-1, -1))
_ABSENT = -12.0  # The logit of an erased layer's sketch.


class Draws(NamedTuple):
    layers: Tensor  # seeds x layers x RGB x rows x columns
    logits: Tensor  # seeds x objects x rows x columns: above 0 is the object.


@dataclass(frozen=True)
class LayerSampler:
    model: LayerModel
    is_lateral: bool = True
    composite_weight: float = 0.15
    prior_weight: float = 0.02
    moves: bool = True  # Permute, erase and sort.

    @property
    def batch(self) -> int:
        """Of seeds. Guidance through a VAE keeps gigabytes for each layer."""
        return 8 if self.model.card.patch_px else 1

    def draw(self, picture: Tensor, seeds: Sequence[int]) -> Draws:
        """For a batch of one picture."""
        layers, logits = list[Tensor](), list[Tensor]()
        for some in batched(seeds, self.batch, strict=False):
            drawn = self._draw(torch.cat([_viewed(picture, seed) for seed in some]), some)
            layers += map(_restored, drawn.layers, some, strict=True)
            logits += map(_restored, drawn.logits, some, strict=True)
        return Draws(torch.stack(layers), torch.stack(logits))

    @torch.no_grad()
    def _draw(self, picture: Tensor, seeds: Sequence[int]) -> Draws:
        """With a picture for each seed. Noise is drawn on the CPU, so that neither device nor batch changes it."""
        model, generators = self.model, [torch.Generator().manual_seed(seed) for seed in seeds]
        with fast_precision(model.device):
            guide = model.guide(picture, model.read(picture))._replace(is_lateral=self.is_lateral)
            shape = (
                model.unet.config.out_channels,
                *(side_px // model.codec.patch_px for side_px in picture.shape[2:]),
            )
            clean = torch.zeros(len(seeds), model.card.objects + 1, *shape, device=model.device)
            for step, timestep in enumerate(torch.tensor(model.card.timesteps, device=model.device)[:, None], 1):
                noise = torch.stack([torch.randn(clean.shape[1:], generator=one) for one in generators])
                signal, spread = model.shares(timestep, clean)
                clean = self._denoised(signal * clean + spread * noise.to(model.device), timestep, guide, picture)
                if self.moves and (step % MOVE_EVERY == 0 or step == len(model.card.timesteps)):
                    clean, guide = self._moved(clean, guide, picture)
            return Draws(model.decode(clean).clamp(-1, 1), model.alpha_logits(clean, guide))

    def _denoised(self, noisy: Tensor, timestep: Tensor, guide: Guide, picture: Tensor) -> Tensor:
        """Both guidances move the clean estimate itself, which spares a pass back through the UNet."""
        model = self.model
        clean = model.clean_of(model.predict(noisy, timestep, guide), noisy, timestep)
        if self.prior_weight:  # Two scores differ as their clean estimates do.
            clean = clean.lerp(model.clean_of(model.predict(noisy, timestep, None), noisy, timestep), self.prior_weight)
        if not self.composite_weight:
            return clean
        with torch.enable_grad():
            (slope,) = torch.autograd.grad(self.composite_error(clean.requires_grad_(), guide, picture), clean)
        return clean.detach() - self.composite_weight * slope

    def composite_error(self, clean: Tensor, guide: Guide, picture: Tensor) -> Tensor:
        alphas = self.model.alpha_logits(clean, guide).sigmoid()
        return (composite(self.model.decode(clean), alphas) - picture).square().sum()

    def _order(self, layers: Tensor, masks: Tensor, picture: Tensor) -> Tensor:
        return best_order(layers, masks, picture)

    def _moved(self, clean: Tensor, guide: Guide, picture: Tensor) -> tuple[Tensor, Guide]:
        """What the adapter tells a layer moves with it."""
        masks, rows = self.model.alpha_logits(clean, guide) > 0, torch.arange(len(clean), device=clean.device)[:, None]
        order = self._order(self.model.decode(clean), masks, picture)
        empty, places = is_empty(masks[rows, order]).byte().sort(dim=1, stable=True)
        order = order.gather(1, places)
        sketches = guide.sketches[rows, order].masked_fill(empty.bool()[..., None, None], _ABSENT)
        order = torch.cat([order, torch.full_like(rows, masks.shape[1])], 1)
        clean = clean[rows, order]
        clean[:, :-1][empty.bool()] = self.model.grey()
        return clean, Guide([part[rows, order] for part in guide.additions], sketches, guide.is_lateral)


def _viewed(picture: Tensor, seed: int) -> Tensor:
    """Noise alone hardly changes a split, so a seed also shifts the picture within its patches, and may mirror it."""
    moved = _shifted(picture, *_SHIFTS_PX[seed % len(_SHIFTS_PX)])
    return moved.flip(-1) if seed % 2 else moved


def _restored(values: Tensor, seed: int) -> Tensor:
    return _shifted(values.flip(-1) if seed % 2 else values, *(-px for px in _SHIFTS_PX[seed % len(_SHIFTS_PX)]))


def _shifted(values: Tensor, across_px: int, down_px: int) -> Tensor:
    rows, columns = (
        (torch.arange(size, device=values.device) + px).clamp(0, size - 1)
        for size, px in zip(values.shape[-2:], (down_px, across_px), strict=True)
    )
    return values[..., rows, :][..., columns]


def agreement(masks: Tensor) -> Tensor:
    """For each seed: how well the others' objects match its own, and its own theirs.

    The composite cannot choose, since a wrong split composites back as well as the right one. But seeds that go wrong
    do so in different ways.
    """
    flat = masks.flatten(2).float()
    areas = flat.sum(2)
    both = torch.einsum("aip,bjp->abij", flat, flat)
    overlaps = both / (areas[:, None, :, None] + areas[None, :, None] - both).clamp(min=1)
    found = overlaps.amax(3).sum(2) / (areas > 0).sum(1, keepdim=True).clamp(min=1)
    return (found + found.T).mean(1) / 2
