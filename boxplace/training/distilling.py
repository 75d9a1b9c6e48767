"""Teaches a copy of a trained model to paint in a few steps, without guidance and at smaller sizes.

The student takes its own steps from what it will start from in use, and learns to arrive at a given picture.

- A model with guidance paints those pictures itself, at full size, and its student starts from the same noise.
- One without has nothing to teach that the crops do not show better. Its student learns those, and starts from the
  vehicle's colour, or it would paint the mean of all colours.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderTiny
from torch import Tensor
from torch.nn import functional

from boxplace.errors import BoxplaceError
from boxplace.models.card import FAST_FOLDER, FastCard, ModelCard, own_digest, read_card
from boxplace.models.codecs import VaeCodec
from boxplace.models.folder import load_model
from boxplace.models.inpainter import Batch, Inpainter, collate
from boxplace.models.presets import PRESETS, Preset, freeze_base
from boxplace.models.sampler import Solver, denoise
from boxplace.settings import TrainSettings
from boxplace.training.data import training_example
from boxplace.training.destination import working_folder
from boxplace.training.inpainting import Trainer

SIDE_SHARES = (4 / 8, 5 / 8, 6 / 8, 1)
# The teacher is far slower than its student, so each of its batches is used several times, some steps apart.
_BLOCK_BATCHES, _USES = 32, 8
_PAINTS = 128  # Of each class.


def distil_steps(settings: TrainSettings) -> int:
    """For the model as it is now."""
    if settings.distil_steps is not None:
        return settings.distil_steps
    trained = read_card(working_folder(settings.model)).trained_steps
    steps = round(PRESETS[settings.preset].distilling.step_share * trained)
    return steps if steps >= _BLOCK_BATCHES * _USES else 0  # A model so young is not worth it.


def student_card(card: ModelCard, teacher: str, steps: int | None, **more: Any) -> ModelCard:
    plan = PRESETS[card.preset].distilling
    steps = steps or plan.fast_steps
    fast = FastCard(
        teacher=teacher,
        timesteps=tuple(plan.first_timestep * left // steps for left in range(steps, 0, -1)),
        sides_px=tuple(round(share * card.side_px) for share in SIDE_SHARES),
        **more,
    )
    return card.model_copy(update={"fast": fast, "sampling_steps": steps, "guidance": 1.0, "eta": 0.0})


def _tiny_codec(source: str, model: Inpainter) -> VaeCodec:
    try:
        codec = VaeCodec(AutoencoderTiny.from_pretrained(source, use_safetensors=True))
    except (OSError, ValueError) as error:
        raise BoxplaceError(f"{source}: cannot load a tiny VAE ({str(error).strip().splitlines()[0]})") from None
    if (codec.patch_px, codec.vae.config.latent_channels) != (model.codec.patch_px, model.unet.config.out_channels):
        raise BoxplaceError(f"{source}: its latents are not of this model's shape")
    return codec


def _paints(batch: Batch) -> Tensor:
    """Each vehicle's colour. The middle of its mask counts most, since the corners show what is behind it."""
    reach_px = batch.masks.shape[2] // 12
    weights = batch.masks * functional.avg_pool2d(batch.masks, 2 * reach_px + 1, 1, reach_px) ** 4
    return (batch.pictures * weights).sum((2, 3)) / weights.sum((2, 3))


class Distiller(Trainer):
    label, subfolder = "Distilling", FAST_FOLDER

    def _plan(self, preset: Preset) -> Preset:
        learning_rate = preset.distilling.learning_rate
        return replace(
            preset, steps=distil_steps(self.settings), learning_rate=learning_rate, prompt_dropout=0, decays=True
        )

    def _build(self) -> Inpainter:
        settings, student = self.settings, load_model(self.folder.parent)
        card = student.card
        if card.preset == "sd2":
            freeze_base(student.unet, bool(card.exemplar))
        self._teacher = load_model(self.folder.parent).for_painting() if card.guidance != 1 else None
        self._paintings: dict[int, Tensor] = {}
        paints = {} if self._teacher or card.exemplar else {name: self._palette(card, name) for name in card.classes}
        more = {"paints": paints, "tiny_vae": settings.fast_vae or ""}
        student.card = student_card(card, own_digest(self.folder.parent), settings.fast_steps, **more)
        if settings.fast_vae:
            student.codec = _tiny_codec(settings.fast_vae, student)
        return student

    def _palette(self, card: ModelCard, vehicle_class: str) -> tuple[str, ...]:
        rng = np.random.default_rng(self.settings.seed)
        is_of_class = self.crops.vehicle_class == vehicle_class
        numbers = rng.choice(np.flatnonzero(is_of_class | ~is_of_class.any()), _PAINTS)
        batch = collate([training_example(self.crops, int(number), card, rng) for number in numbers], card.classes)
        return tuple(bytes(paint).hex() for paint in ((_paints(batch) + 1) * 127.5).round().byte().tolist())

    @property
    def share_done(self) -> float:
        return self.state.step / self.preset.steps

    def _lesson(self, step: int) -> int:
        uses = _USES if self._teacher else 1
        return step // (_BLOCK_BATCHES * uses) * _BLOCK_BATCHES + step % _BLOCK_BATCHES

    def _keys(self) -> Iterator[tuple[int, int]]:
        assert self.model.card.fast
        sides_px = self.model.card.fast.sides_px
        for step in itertools.count(self.state.step):
            yield self._lesson(step), sides_px[(step + step // _BLOCK_BATCHES) % len(sides_px)]

    def _loss(self, batch: Batch) -> Tensor:
        model, lesson, pictures = self.model, self._lesson(self.state.step), batch.pictures
        assert model.card.fast
        if self._teacher:
            painted = self._painted(self._teacher, lesson)
            painted = functional.interpolate(painted, pictures.shape[2:], mode="bicubic", antialias=True)
            pictures = pictures.lerp(painted, batch.masks)
        with torch.no_grad(), self.accelerator.autocast():
            clean, context = model.codec.encode(pictures), model.context(batch)
        has_paints = bool(model.card.fast.paints)
        start = model.flat(_paints(batch), batch) if has_paints else model.noise(self._generators(lesson), context)
        return self._inside(self.network(start, None, context, batch) - clean, batch)

    def _painted(self, teacher: Inpainter, lesson: int) -> Tensor:
        if lesson not in self._paintings:
            self._paintings.pop(lesson - _BLOCK_BATCHES, None)
            batch = self.batches[lesson, teacher.card.side_px].to(self.model.device)
            # Without fresh noise, so that the first noise alone decides the picture.
            solver = replace(Solver.of(teacher.card), eta=0)
            self._paintings[lesson] = denoise(teacher, batch, self._generators(lesson), solver).clamp(-1, 1)
        return self._paintings[lesson]
