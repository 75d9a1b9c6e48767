"""The training loop, for both presets, in one process or in each of several."""

import itertools
import math
import multiprocessing
import posixpath
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from accelerate import Accelerator
from diffusers.training_utils import EMAModel
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

from boxplace.arrays import Pixels
from boxplace.conditioning.box_map import draw_box_map
from boxplace.datasets.catalogue import SceneEntry
from boxplace.errors import BoxplaceError, OutageError, explained
from boxplace.files import digest
from boxplace.models.card import CHECKPOINT_FILE, ModelCard
from boxplace.models.device import best_device, has_fast_bfloat16
from boxplace.models.folder import save_model
from boxplace.models.inpainter import Batch, Inpainter
from boxplace.models.kernels import quicken_norms
from boxplace.models.presets import PRESETS, Preset
from boxplace.models.sampler import sample
from boxplace.preparing.crops import Crops
from boxplace.progress import Progress, Stopwatch, log
from boxplace.settings import TrainSettings
from boxplace.training.checkpoint import TrainingState
from boxplace.training.data import Batches, training_example
from boxplace.training.destination import check_model_destination, publish, working_folder
from boxplace.training.optimiser import Optimiser

LOG_STEPS = 50
OUTAGE_PATIENCE_S = 3600


class Tracker(Protocol):
    def metrics(self, values: dict[str, float], step: int = 0) -> None: ...

    def picture(self, name: str, pixels: Pixels) -> None: ...


def check_settings(settings: TrainSettings) -> None:
    check_model_destination(settings.model, settings.dataroot)
    if (batch := settings.batch or PRESETS[settings.preset].batch) % settings.gpus:
        raise BoxplaceError(f"gpus: {settings.gpus} cannot share a batch of {batch}; give a multiple as --batch")
    if settings.fast_vae and settings.preset != "sd2":
        raise BoxplaceError(f"fast_vae: the preset {settings.preset} has no VAE")
    if 0 < torch.cuda.device_count() < settings.gpus:
        raise BoxplaceError(f"gpus: this machine has {torch.cuda.device_count()}, not {settings.gpus}")


class Trainer:
    label, subfolder = "Training", ""

    def __init__(self, settings: TrainSettings, crop_files: Sequence[Path], scenes: Sequence[SceneEntry]) -> None:
        self.settings, self.crops = settings, Crops(crop_files)
        self.folder = working_folder(settings.model) / self.subfolder
        self._published_s = -math.inf
        self.name = posixpath.join(str(settings.model), self.subfolder).rstrip("/")
        preset = PRESETS[settings.preset]
        preset = self.preset = self._plan(replace(preset, batch=settings.batch or preset.batch))
        if not self.crops:
            raise BoxplaceError(f"{settings.dataroot}: these scenes show no clear car, truck or bus to train on")
        torch.manual_seed(settings.seed)
        self.model, self.waiting = self._build(), Stopwatch()
        card, names = self.model.card, {scene.name: scene.held_out for scene in scenes}
        origin = {
            "scenes": tuple(dict.fromkeys([*card.scenes, *names])),
            "held_out_scenes": tuple(dict.fromkeys([*card.held_out_scenes, *filter(names.get, names)])),
        }
        self.model.card = card.model_copy(update=origin)
        quicken_norms(self.model)
        self.accelerator = Accelerator(
            mixed_precision="bf16" if has_fast_bfloat16(best_device()) else "no", cpu=best_device().type == "cpu"
        )
        self.model.train().to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for network in filter(None, (self.model.unet, self.model.controlnet)) if preset.saves_memory else ():
            network.enable_gradient_checkpointing()
        weights: list[Tensor] = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimiser = Optimiser(weights, self.preset.muon)
        self.network = self.accelerator.prepare(self.model)
        self.ema = EMAModel(weights, decay=preset.ema_decay, foreach=True) if preset.ema_decay else None
        chosen = settings.model_dump(include={"preset", "base", "seed", "conditioning", "exemplar", "exemplar_encoder"})
        identity = digest(
            [file.name for file in crop_files], chosen, preset.batch, *[card.fast.model_dump()] if card.fast else []
        )
        self.state = TrainingState(identity, weights, self.ema.shadow_params if self.ema else [], optimiser)
        own = range(self.accelerator.process_index, preset.batch, self.accelerator.num_processes)
        self.batches = Batches(self.crops, self.model.card, preset, settings.seed, own)
        self.checkpoint = self.folder / CHECKPOINT_FILE
        if self.checkpoint.exists() and self.state.restore(self.checkpoint):
            if self.ema:
                self.ema.optimization_step = self.state.step
            log.info(f"Resuming {self.name} at step {self.state.step:,}")
        elif self.checkpoint.exists() and not card.fast:  # A student of an earlier teacher is simply replaced.
            raise BoxplaceError(f"{self.name}: was trained on other data or settings; name a new folder")

    def _plan(self, preset: Preset) -> Preset:
        return replace(preset, steps=preset.token_steps.get(self.settings.conditioning, preset.steps))

    def _build(self) -> Inpainter:
        return self.preset.build(self.crops.classes, self.settings)

    def _keys(self) -> Iterator[tuple[int, int]]:
        """Of the batches to come."""
        return zip(itertools.count(self.state.step), itertools.repeat(self.model.card.side_px))

    @property
    def share_done(self) -> float:
        minutes, steps = self.settings.minutes, self.settings.steps
        steps = steps or (None if minutes else self.preset.steps)
        return max(self.state.step / (steps or math.inf), self.state.trained_s / 60 / (minutes or math.inf))

    def run(self, tracker: Tracker) -> ModelCard:
        state, losses, saved_s = self.state, [], self.state.trained_s
        # Dask's workers may start no processes. On a CPU one is enough, and more would take cores from the model.
        helpers = 0 if multiprocessing.current_process().daemon else 1 if self.model.device.type == "cpu" else 4
        pinned = self.model.device.type == "cuda"
        loader = iter(DataLoader(self.batches, None, sampler=self._keys(), num_workers=helpers, pin_memory=pinned))
        progress, first_s = Progress(self.label, 100, "%", done=100 * self.share_done), state.trained_s
        while self.share_done < 1:
            started_s = time.monotonic()
            with self.waiting:
                batch = next(loader).to(self.model.device)
            losses.append(self._step(batch))
            state.step += 1
            state.trained_s += self._agreed(time.monotonic() - started_s)
            progress.advance(
                100 * self.share_done - progress.done, f" (step {state.step:,}, loss {np.mean(losses):.4f})"
            )
            if state.step % LOG_STEPS == 0 or self.share_done >= 1:
                figures = {"loss": float(np.mean(losses)), "steps_per_second": state.step / state.trained_s}
                figures["data_wait_share"] = self.waiting.elapsed_s / (state.trained_s - first_s)
                tracker.metrics(
                    {posixpath.join(self.subfolder, name): value for name, value in figures.items()}, state.step
                )
                losses = []
            if state.trained_s - saved_s >= 60 * self.settings.checkpoint_minutes and self.share_done < 1:
                self._save(tracker)
                saved_s = state.trained_s
        self._save(tracker)
        return self.model.card

    def _agreed(self, value: float) -> float:
        """The mean over the processes, which must all stop and save at the same step."""
        return float(self.accelerator.reduce(torch.tensor(value, device=self.model.device), "mean"))

    def _step(self, batch: Batch) -> float:
        preset, step = self.preset, self.state.step
        decay = (1 + math.cos(math.pi * self.share_done)) / 2 if preset.decays else 1
        learning_rate = preset.learning_rate * min((step + 1) / preset.warmup_steps, 1) * decay
        loss = self._loss(batch)
        if not math.isfinite(mean := self._agreed(loss.item())):
            raise BoxplaceError(f"{self.name}: training diverged at step {step:,}; its last checkpoint is kept")
        self.accelerator.backward(loss)
        if preset.max_gradient_norm:
            self.accelerator.clip_grad_norm_(self.state.weights, preset.max_gradient_norm)
        self.state.optimiser.step(learning_rate)
        if self.ema:
            self.ema.step(self.state.weights)
        return mean

    def _generators(self, step: int) -> list[torch.Generator]:
        """By an example's place in the whole batch, so that the number of processes changes nothing."""
        seeds = (int(digest(self.settings.seed, step, place)[:15], 16) for place in self.batches.places)
        return [torch.Generator().manual_seed(seed) for seed in seeds]

    def _loss(self, batch: Batch) -> Tensor:
        model, scheduler, generators = self.model, self.model.scheduler, self._generators(self.state.step)
        with torch.no_grad(), self.accelerator.autocast():
            clean, context = model.codec.encode(batch.pictures).float(), model.context(batch).float()
        noise = model.noise(generators, context)
        levels = (
            torch.stack([torch.rand((), generator=generator) for generator in generators]) ** self.preset.noise_exponent
        )
        count = scheduler.config.num_train_timesteps
        timesteps = (levels * count).long().clamp(max=count - 1).to(model.device)
        velocity = scheduler.get_velocity(clean, noise, timesteps)
        target = {"epsilon": noise, "sample": clean, "v_prediction": velocity}[scheduler.config.prediction_type]
        prediction = self.network(scheduler.add_noise(clean, noise, timesteps), timesteps, context, batch)
        return self._inside(prediction - target, batch)

    def _inside(self, errors: Tensor, batch: Batch) -> Tensor:
        """Their mean square, in which those outside the mask may count for less."""
        inside: Tensor = functional.adaptive_max_pool2d(batch.masks, errors.shape[-2:])
        return (errors.square() * inside.clamp(min=self.preset.outside_weight)).mean()

    def _save(self, tracker: Tracker) -> None:
        """The folder holds a usable model, with the averaged weights, at every checkpoint."""
        self.model.card = self.model.card.model_copy(update={"trained_steps": self.state.step})
        if self.accelerator.is_main_process:
            self.state.save(self.checkpoint)
            if self.ema:
                self.ema.store(self.state.weights)
                self.ema.copy_to(self.state.weights)
            with explained(self.folder):
                save_model(self.model, self.folder, self.preset.saved_dtype)
            self._publish()
            if self.settings.previews:
                with self.accelerator.autocast():
                    grid = sample_grid(self.model, self.crops, self.settings.previews)
                tracker.picture(posixpath.join(self.subfolder, f"samples/step-{self.state.step:06}.png"), grid)
            if self.ema:
                self.ema.restore(self.state.weights)
        self.accelerator.wait_for_everyone()

    def _publish(self) -> None:
        try:
            publish(self.settings.model, self.subfolder)
            self._published_s = time.monotonic()
        except OutageError as error:
            if self.share_done >= 1 or time.monotonic() - self._published_s > OUTAGE_PATIENCE_S:
                raise
            log.warning(f"{error}. Training goes on, and sends its next checkpoint.")


def sample_grid(model: Inpainter, crops: Crops, count: int) -> Pixels:
    """Rows: the real crop, its box map, and what the model paints into its mask."""
    numbers, rng = np.linspace(0, len(crops) - 1, count).astype(int).tolist(), np.random.default_rng(0)
    examples = [training_example(crops, number, model.card, rng) for number in numbers]
    columns = (
        [one.picture, draw_box_map(one.corners, len(painted)), np.where(one.mask[..., None], painted, one.picture)]
        for one, painted in zip(examples, sample(model, examples, numbers), strict=True)
    )
    return np.hstack([np.vstack(column) for column in columns])
