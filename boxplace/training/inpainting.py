"""Trains the box-conditioned inpainter, for both presets."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boxplace.arrays import Pixels
from boxplace.conditioning.box_map import draw_box_map
from boxplace.datasets.catalogue import SceneEntry
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.models.card import ModelCard, read_card
from boxplace.models.folder import save_model
from boxplace.models.inpainter import Batch, Inpainter
from boxplace.models.presets import PRESETS, Preset
from boxplace.models.sampler import sample
from boxplace.preparing.crops import Crops
from boxplace.settings import TrainSettings
from boxplace.training.data import Batches, training_example
from boxplace.training.destination import check_model_destination, working_folder
from boxplace.training.loop import Loop, Tracker, check_gpus
from boxplace.training.processes import run_stage


def check_settings(settings: TrainSettings) -> None:
    check_model_destination(settings.model, settings.dataroot)
    check_gpus(settings.gpus, settings.batch or PRESETS[settings.preset].batch)
    if settings.fast_vae and settings.preset != "sd2":
        raise BoxplaceError(f"fast_vae: the preset {settings.preset} has no VAE")


class Trainer(Loop[Inpainter]):
    batches: Batches

    def __init__(self, settings: TrainSettings, crop_files: Sequence[Path], scenes: Sequence[SceneEntry]) -> None:
        self.settings, self.crops = settings, Crops(crop_files)
        preset = PRESETS[settings.preset]
        preset = self.preset = self._plan(replace(preset, batch=settings.batch or preset.batch))
        if not self.crops:
            raise BoxplaceError(f"{settings.dataroot}: these scenes show no clear car, truck or bus to train on")
        super().__init__(settings, preset, settings.steps, settings.minutes)
        self.model = self._build()
        card, names = self.model.card, {scene.name: scene.held_out for scene in scenes}
        origin = {
            "scenes": tuple(dict.fromkeys([*card.scenes, *names])),
            "held_out_scenes": tuple(dict.fromkeys([*card.held_out_scenes, *filter(names.get, names)])),
        }
        self.model.card = card.model_copy(update=origin)
        self.batches = Batches(self.crops, self.model.card, preset, settings.seed, self.places)
        chosen = settings.model_dump(include={"preset", "base", "seed", "conditioning", "exemplar", "exemplar_encoder"})
        identity = digest(
            [file.name for file in crop_files], chosen, preset.batch, *[card.fast.model_dump()] if card.fast else []
        )
        self._prepare(identity, self.model, is_derived=bool(card.fast))

    def _plan(self, preset: Preset) -> Preset:
        return replace(preset, steps=preset.token_steps.get(self.settings.conditioning, preset.steps))

    def _build(self) -> Inpainter:
        return self.preset.build(self.crops.classes, self.settings)

    def _keys(self) -> Iterator[tuple[int, int]]:
        return zip(itertools.count(self.state.step), itertools.repeat(self.model.card.side_px))

    def _loss(self, batch: Batch) -> Tensor:
        model, generators = self.model, self._generators(self.state.step)
        with torch.no_grad(), self.accelerator.autocast():
            clean, context = model.codec.encode(batch.pictures).float(), model.context(batch).float()
        noise, timesteps = model.noise(generators, context), self._timesteps(generators)
        prediction = self.network(model.scheduler.add_noise(clean, noise, timesteps), timesteps, context, batch)
        return self._inside(prediction - model.target(clean, noise, timesteps), batch)

    def _inside(self, errors: Tensor, batch: Batch) -> Tensor:
        """Their mean square, in which those outside the mask may count for less."""
        inside: Tensor = functional.adaptive_max_pool2d(batch.masks, errors.shape[-2:])
        return (errors.square() * inside.clamp(min=self.preset.outside_weight)).mean()

    def _write(self) -> None:
        self.model.card = self.model.card.model_copy(update={"trained_steps": self.state.step})
        save_model(self.model, self.folder, self.preset.saved_dtype)

    def _preview(self, count: int) -> Pixels:
        """Rows: the real crop, its box map, and what the model paints into its mask."""
        numbers, rng = np.linspace(0, len(self.crops) - 1, count).astype(int).tolist(), np.random.default_rng(0)
        examples = [training_example(self.crops, number, self.model.card, rng) for number in numbers]
        columns = (
            [one.picture, draw_box_map(one.corners, len(painted)), np.where(one.mask[..., None], painted, one.picture)]
            for one, painted in zip(examples, sample(self.model, examples, numbers), strict=True)
        )
        return np.hstack([np.vstack(column) for column in columns])


def train(
    settings: TrainSettings,
    crop_files: Sequence[Path],
    scenes: Sequence[SceneEntry],
    tracker: Tracker,
    stage: type[Trainer] = Trainer,
) -> ModelCard:
    check_settings(settings)
    run_stage(partial(stage, settings, crop_files, scenes), settings, tracker)
    return read_card(working_folder(settings.model) / stage.subfolder)
