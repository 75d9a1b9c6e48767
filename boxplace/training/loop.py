"""The training loop of every model and stage, in one process or in each of several."""

import math
import multiprocessing
import os
import posixpath
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from diffusers.training_utils import EMAModel
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from boxplace.arrays import Pixels
from boxplace.errors import BoxplaceError, OutageError, explained
from boxplace.files import digest
from boxplace.models.card import CHECKPOINT_FILE
from boxplace.models.denoiser import Denoiser
from boxplace.models.device import best_device, has_fast_bfloat16
from boxplace.models.kernels import quicken_norms
from boxplace.models.presets import Recipe
from boxplace.progress import Progress, Stopwatch, log
from boxplace.settings import LoopSettings
from boxplace.training.checkpoint import TrainingState
from boxplace.training.destination import publish, working_folder
from boxplace.training.optimiser import Optimiser

LOG_STEPS = 50
OUTAGE_PATIENCE_S = 3600
_GPU_HELPERS = 8


class Tracker(Protocol):
    def metrics(self, values: dict[str, float], step: int = 0) -> None: ...

    def picture(self, name: str, pixels: Pixels) -> None: ...


def check_gpus(gpus: int, batch: int) -> None:
    if batch % gpus:
        raise BoxplaceError(f"gpus: {gpus} cannot share a batch of {batch}; give a multiple as --batch")
    if 0 < torch.cuda.device_count() < gpus:
        raise BoxplaceError(f"gpus: this machine has {torch.cuda.device_count()}, not {gpus}")


class Loop[M: Denoiser](ABC):
    """A stage sets `model` and `batches`, and calls `_prepare`."""

    label, subfolder = "Training", ""
    model: M
    batches: Dataset[Any]

    def __init__(self, settings: LoopSettings, recipe: Recipe, steps: int | None, minutes: float | None = None) -> None:
        self._settings, self.recipe, self.waiting = settings, recipe, Stopwatch()
        self._steps, self._minutes = steps or (math.inf if minutes else recipe.steps), minutes or math.inf
        self.folder = working_folder(settings.model) / self.subfolder
        self.name = posixpath.join(str(settings.model), self.subfolder).rstrip("/")
        self.checkpoint, self._published_s = self.folder / CHECKPOINT_FILE, -math.inf
        self.accelerator = Accelerator(
            mixed_precision="bf16" if has_fast_bfloat16(best_device()) else "no", cpu=best_device().type == "cpu"
        )
        self.places = range(self.accelerator.process_index, recipe.batch, self.accelerator.num_processes)
        torch.manual_seed(settings.seed)

    def _prepare(self, identity: str, network: torch.nn.Module, is_derived: bool) -> None:
        """`network` is what the loss calls. A stage that is derived from another starts again if that has changed."""
        quicken_norms(self.model)
        self.model.train().to(self.accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for name, part in self.model.named_children():
            if self.recipe.saves_memory and name in ("unet", "controlnet"):
                part.enable_gradient_checkpointing()  # type: ignore[operator]
        weights: list[Tensor] = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimiser, decay = Optimiser(weights, self.recipe.muon), self.recipe.ema_decay
        self.network = self.accelerator.prepare(network)
        self.ema = EMAModel(weights, decay=decay, foreach=True) if decay else None
        self.state = TrainingState(identity, weights, self.ema.shadow_params if self.ema else [], optimiser)
        if self.checkpoint.exists() and self.state.restore(self.checkpoint):
            if self.ema:
                self.ema.optimization_step = self.state.step
            log.info(f"Resuming {self.name} at step {self.state.step:,}")
        elif self.checkpoint.exists() and not is_derived:
            raise BoxplaceError(f"{self.name}: was trained on other data or settings; name a new folder")

    @abstractmethod
    def _keys(self) -> Iterator[Any]:
        """Of the batches to come."""

    @abstractmethod
    def _loss(self, batch: Any) -> Tensor: ...

    @abstractmethod
    def _write(self) -> None: ...

    @abstractmethod
    def _preview(self, count: int) -> Pixels: ...

    @property
    def share_done(self) -> float:
        return max(self.state.step / self._steps, self.state.trained_s / 60 / self._minutes)

    def run(self, tracker: Tracker) -> None:
        state, losses, saved_s = self.state, [], self.state.trained_s
        helpers, pinned = self._loading_processes(), self.model.device.type == "cuda"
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
            if state.trained_s - saved_s >= 60 * self._settings.checkpoint_minutes and self.share_done < 1:
                self._save(tracker)
                saved_s = state.trained_s
        self._save(tracker)

    def _loading_processes(self) -> int:
        if multiprocessing.current_process().daemon:  # As Dask's workers are, which may start none.
            return 0
        if self.model.device.type != "cuda":  # More would take cores from the model.
            return 1
        cores = (os.process_cpu_count() or 1) // self.accelerator.num_processes
        return min(max(cores - 1, 1), _GPU_HELPERS)

    def _agreed(self, value: float) -> float:
        """The mean over the processes, which must all stop and save at the same step."""
        return float(self.accelerator.reduce(torch.tensor(value, device=self.model.device), "mean"))

    def _step(self, batch: Any) -> float:
        recipe, step = self.recipe, self.state.step
        decay = (1 + math.cos(math.pi * self.share_done)) / 2 if recipe.decays else 1
        learning_rate = recipe.learning_rate * min((step + 1) / recipe.warmup_steps, 1) * decay
        loss = self._loss(batch)
        if not math.isfinite(mean := self._agreed(loss.item())):
            raise BoxplaceError(f"{self.name}: training diverged at step {step:,}; its last checkpoint is kept")
        self.accelerator.backward(loss)
        if recipe.max_gradient_norm:
            self.accelerator.clip_grad_norm_(self.state.weights, recipe.max_gradient_norm)
        self.state.optimiser.step(learning_rate)
        if self.ema:
            self.ema.step(self.state.weights)
        return mean

    def _generators(self, step: int) -> list[torch.Generator]:
        """By an example's place in the whole batch, so that the number of processes changes nothing."""
        seeds = (int(digest(self._settings.seed, step, place)[:15], 16) for place in self.places)
        return [torch.Generator().manual_seed(seed) for seed in seeds]

    def _timesteps(self, generators: Sequence[torch.Generator]) -> Tensor:
        levels = torch.stack([torch.rand((), generator=g) for g in generators]) ** self.recipe.noise_exponent
        count: int = self.model.scheduler.config.num_train_timesteps
        return (levels * count).long().clamp(max=count - 1).to(self.model.device)

    def _save(self, tracker: Tracker) -> None:
        """The folder holds a usable model, with the averaged weights, at every checkpoint."""
        if self.accelerator.is_main_process:
            self.state.save(self.checkpoint)
            if self.ema:
                self.ema.store(self.state.weights)
                self.ema.copy_to(self.state.weights)
            with explained(self.folder):
                self._write()
            self._publish()
            if self._settings.previews:
                with self.accelerator.autocast():
                    grid = self._preview(self._settings.previews)
                tracker.picture(posixpath.join(self.subfolder, f"samples/step-{self.state.step:06}.png"), grid)
            if self.ema:
                self.ema.restore(self.state.weights)
        self.accelerator.wait_for_everyone()

    def _publish(self) -> None:
        try:
            publish(self._settings.model, self.subfolder)
            self._published_s = time.monotonic()
        except OutageError as error:
            if self.share_done >= 1 or time.monotonic() - self._published_s > OUTAGE_PATIENCE_S:
                raise
            log.warning(f"{error}. Training goes on, and sends its next checkpoint.")
