"""The training loop, for both presets."""

import itertools
import math
import time
from collections.abc import Sequence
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
from boxplace.datasets.catalogue import SceneEntry
from boxplace.errors import BoxplaceError
from boxplace.files import digest, refuse_inside, refuse_occupied
from boxplace.models.card import ModelCard
from boxplace.models.device import best_device, has_fast_bfloat16
from boxplace.models.folder import save_model
from boxplace.models.inpainter import Batch, Inpainter
from boxplace.models.presets import PRESETS
from boxplace.models.sampler import sample
from boxplace.progress import Progress, log
from boxplace.settings import TrainSettings
from boxplace.training.checkpoint import CHECKPOINT_FILE, TrainingState
from boxplace.training.data import Batches, Crops
from boxplace.training.optimiser import Optimiser

CHECKPOINT_INTERVAL_S = 300.0
LOG_STEPS = 50
GRID_EXAMPLES = 8


class Tracker(Protocol):
    def metrics(self, values: dict[str, float], step: int = 0) -> None: ...

    def picture(self, name: str, pixels: Pixels) -> None: ...


def check_destination(settings: TrainSettings) -> None:
    refuse_inside(settings.model, settings.dataroot)
    if not (settings.model / CHECKPOINT_FILE).exists():
        refuse_occupied(settings.model, "model")


class Trainer:
    def __init__(self, settings: TrainSettings, crop_files: Sequence[Path], scenes: Sequence[SceneEntry]) -> None:
        check_destination(settings)
        self.settings, self.preset, self.crops = settings, PRESETS[settings.preset], Crops(crop_files)
        if not self.crops:
            raise BoxplaceError(f"{settings.dataroot}: these scenes show no clear car, truck or bus to train on")
        torch.manual_seed(settings.seed)
        self.model = self.preset.build(self.crops.classes, settings.base)
        origin = {
            "scenes": tuple(s.name for s in scenes),
            "held_out_scenes": tuple(s.name for s in scenes if s.held_out),
        }
        self.model.card = self.model.card.model_copy(update=origin)
        self.accelerator = Accelerator(
            mixed_precision="bf16" if has_fast_bfloat16(best_device()) else "no", cpu=best_device().type == "cpu"
        )
        self.model.to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        weights: list[Tensor] = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimiser = Optimiser(weights, self.preset.muon)
        self.network = self.accelerator.prepare(self.model)
        self.ema = EMAModel(weights, decay=self.preset.ema_decay, foreach=True)
        identity = digest([file.name for file in crop_files], settings.preset, settings.base, settings.seed)
        self.state = TrainingState(identity, weights, self.ema.shadow_params, optimiser)
        self.checkpoint = settings.model / CHECKPOINT_FILE
        if self.checkpoint.exists():
            self.state.restore(self.checkpoint)
            self.ema.optimization_step = self.state.step
            log.info(f"Resuming {settings.model} at step {self.state.step:,}")

    @property
    def share_done(self) -> float:
        minutes, steps = self.settings.minutes, self.settings.steps
        steps = steps or (None if minutes else self.preset.steps)
        return max(self.state.step / (steps or math.inf), self.state.trained_s / 60 / (minutes or math.inf))

    def run(self, tracker: Tracker) -> ModelCard:
        state, losses, saved_s = self.state, [], self.state.trained_s
        batches = Batches(self.crops, self.model.card, self.preset, self.settings.seed)
        # On a CPU, loader processes would only take cores from the model.
        helpers = 0 if self.model.device.type == "cpu" else 4
        loader = iter(DataLoader(batches, batch_size=None, sampler=itertools.count(state.step), num_workers=helpers))
        progress = Progress("Training", 100, "%", done=100 * self.share_done)
        while self.share_done < 1:
            started_s = time.monotonic()
            losses.append(self._step(next(loader).to(self.model.device)))
            state.step += 1
            state.trained_s += time.monotonic() - started_s
            progress.advance(
                100 * self.share_done - progress.done, f" (step {state.step:,}, loss {np.mean(losses):.4f})"
            )
            if state.step % LOG_STEPS == 0 or self.share_done >= 1:
                tracker.metrics(
                    {"loss": float(np.mean(losses)), "steps_per_second": state.step / state.trained_s}, state.step
                )
                losses = []
            if state.trained_s - saved_s >= CHECKPOINT_INTERVAL_S and self.share_done < 1:
                self._save(tracker)
                saved_s = state.trained_s
        self._save(tracker)
        return self.model.card

    def _step(self, batch: Batch) -> float:
        preset, step = self.preset, self.state.step
        decay = (1 + math.cos(math.pi * self.share_done)) / 2 if preset.decays else 1
        learning_rate = preset.learning_rate * min((step + 1) / preset.warmup_steps, 1) * decay
        noise = torch.Generator().manual_seed(int(digest(self.settings.seed, step)[:15], 16))
        loss = self._loss(batch, noise)
        if not loss.isfinite():
            raise BoxplaceError(
                f"{self.settings.model}: training diverged at step {step:,}; its last checkpoint is kept"
            )
        self.accelerator.backward(loss)
        self.accelerator.clip_grad_norm_(self.state.weights, 1.0)
        self.state.optimiser.step(learning_rate)
        self.ema.step(self.state.weights)
        return loss.item()

    def _loss(self, batch: Batch, generator: torch.Generator) -> Tensor:
        model, scheduler = self.model, self.model.scheduler
        with torch.no_grad():
            clean, context = model.codec.encode(batch.pictures), model.context(batch)
        noise = model.noise(context, [generator] * len(clean))
        levels = torch.rand(len(clean), generator=generator) ** self.preset.noise_exponent
        count = scheduler.config.num_train_timesteps
        timesteps = (levels * count).long().clamp(max=count - 1).to(model.device)
        velocity = scheduler.get_velocity(clean, noise, timesteps)
        target = {"epsilon": noise, "sample": clean, "v_prediction": velocity}[scheduler.config.prediction_type]
        prediction = self.network(
            scheduler.add_noise(clean, noise, timesteps), timesteps, context, batch.box_maps, batch.prompts
        )
        inside = functional.adaptive_max_pool2d(batch.masks, clean.shape[2:])
        loss: Tensor = ((prediction - target).square() * inside.clamp(min=self.preset.outside_weight)).mean()
        return loss

    def _save(self, tracker: Tracker) -> None:
        """The folder holds a usable model, with the averaged weights, at every checkpoint."""
        self.state.save(self.checkpoint)
        self.model.card = self.model.card.model_copy(update={"trained_steps": self.state.step})
        self.ema.store(self.state.weights)
        self.ema.copy_to(self.state.weights)
        save_model(self.model, self.settings.model, self.preset.saved_dtype)
        tracker.picture(f"samples/step-{self.state.step:06}.png", sample_grid(self.model, self.crops))
        self.ema.restore(self.state.weights)


def sample_grid(model: Inpainter, crops: Crops) -> Pixels:
    """Rows: the real crop, its box map, and what the model paints into its mask."""
    numbers = np.linspace(0, len(crops) - 1, GRID_EXAMPLES).astype(int).tolist()
    examples = [crops.example(number, model.card.side_px) for number in numbers]
    return np.hstack(
        [
            np.vstack([example.picture, example.box_map, np.where(example.mask[..., None], painted, example.picture)])
            for example, painted in zip(examples, sample(model, examples, numbers), strict=True)
        ]
    )
