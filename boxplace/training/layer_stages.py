"""The stages of a layer model: a base that paints single layers, the reader, and then all that joins them."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boxplace.arrays import Pixels
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.layer_settings import TrainLayersSettings
from boxplace.models.card import LayerCard, own_digest, read_layer_card
from boxplace.models.layers.model import LayerModel, load_layer_model, save_layer_model
from boxplace.models.layers.ordering import visible_parts
from boxplace.models.layers.presets import LAYER_PRESETS
from boxplace.models.presets import Recipe
from boxplace.models.sampler import as_pixels
from boxplace.store.stacks import StackStore
from boxplace.training.destination import check_model_destination, working_folder
from boxplace.training.layer_data import LayerBatch, LayerBatches, layer_batch
from boxplace.training.loop import Loop, Tracker, check_gpus
from boxplace.training.processes import run_stage

_BACKGROUND_WEIGHT = 0.2  # Most of it shows, and is copied from the picture in the end.
_COLOUR_WEIGHT = 20
_ALONE_EVERY = 10  # One step in so many goes without the lateral blocks, so that their worth can be measured.


class _Loss(torch.nn.Module):
    """Several processes share their gradients only through a module's `forward`."""

    def __init__(self, model: LayerModel, loss: Callable[[LayerBatch], Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, batch: LayerBatch) -> Tensor:
        return self.loss(batch)


class _Stage(Loop[LayerModel]):
    def __init__(self, settings: TrainLayersSettings, recipe: Recipe, steps: int | None) -> None:
        super().__init__(settings, replace(recipe, batch=settings.batch or recipe.batch), steps)
        self.settings, store = settings, StackStore(settings.store)
        self._examples = list(itertools.islice(store, max(settings.previews, 1)))
        height_px, width_px = self._examples[0].layers.shape[1:3]
        self.model = LAYER_PRESETS[settings.preset].build(settings, width_px, height_px)
        step_px = self.model.codec.patch_px << max(len(self.model.unet.down_blocks) - 1, 1)
        if width_px % step_px or height_px % step_px:
            raise BoxplaceError(f"{store.path}: this preset needs scenes whose sides are multiples of {step_px} px")
        origin = store.provenance.model_dump(include={"scenes", "held_out_scenes"})
        self.model.card = self.model.card.model_copy(update=origin)
        earlier = self._start()
        self.model.requires_grad_(False)
        for part in self._trained():
            part.requires_grad_(True)
        self.batches = LayerBatches(store.path, self.model.card.objects, settings.seed, self.recipe.batch, self.places)
        chosen = settings.model_dump(include={"preset", "base", "seed"})
        identity = digest(store.content_digest(), chosen, self.recipe.batch, earlier)
        self._prepare(identity, _Loss(self.model, self._measure), is_derived=bool(earlier))

    def _start(self) -> list[str]:
        """Takes over what earlier stages have learnt, and gives their digests."""
        return []

    @abstractmethod
    def _trained(self) -> list[torch.nn.Module]: ...

    @abstractmethod
    def _measure(self, batch: LayerBatch) -> Tensor: ...

    @abstractmethod
    def _shown(self, batch: LayerBatch) -> Tensor:
        """Pictures x layers x ..."""

    def _keys(self) -> Iterator[int]:
        return itertools.count(self.state.step)

    def _loss(self, batch: LayerBatch) -> Tensor:
        loss: Tensor = self.network(batch)
        return loss

    def _write(self) -> None:
        self.model.card = self.model.card.model_copy(update={"trained_steps": self.state.step})
        save_layer_model(self.model, self.folder, self.recipe.saved_dtype)

    @torch.no_grad()
    def _preview(self, count: int) -> Pixels:
        batch = layer_batch(self._examples[:count], self.model.card.objects).to(self.model.device)
        rows = torch.cat([batch.pictures()[:, None], self._shown(batch)], 1)
        return np.vstack([np.hstack(list(as_pixels(row))) for row in rows])

    def _noised(self, clean: Tensor, timesteps: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The noisy latents, their timesteps, and what the UNet should give."""
        generators = self._generators(self.state.step if timesteps is None else 0)
        cycled = itertools.islice(itertools.cycle(generators), len(clean))
        noise = torch.stack([torch.randn(clean.shape[1:], generator=one) for one in cycled]).to(clean.device)
        timesteps = self._timesteps(generators) if timesteps is None else timesteps.expand(len(clean))
        noisy = self.model.scheduler.add_noise(clean, noise, timesteps)
        return noisy, timesteps, self.model.target(clean, noise, timesteps)

    def _denoised(self, batch: LayerBatch, is_guided: bool) -> Tensor:
        """In one step, from the middle of sampling."""
        model = self.model
        middle = torch.tensor([model.card.timesteps[len(model.card.timesteps) // 2]], device=model.device)
        noisy, timesteps, _ = self._noised(model.encode(batch.layers()), middle)
        guide = model.guide(batch.pictures(), model.read(batch.pictures())) if is_guided else None
        return model.decode(model.clean_of(model.predict(noisy, timesteps, guide), noisy, timesteps))


class BaseStage(_Stage):
    label, subfolder = "Training the base", "base"

    def __init__(self, settings: TrainLayersSettings) -> None:
        recipe = LAYER_PRESETS[settings.preset].base
        assert recipe
        super().__init__(settings, recipe, settings.base_steps)

    def _trained(self) -> list[torch.nn.Module]:
        return [self.model.unet]

    def _measure(self, batch: LayerBatch) -> Tensor:
        turns = torch.tensor(self.places, device=self.model.device) + self.state.step
        chosen = batch.levels[torch.arange(len(turns)), turns % (self.model.card.objects + 1)]
        alone = batch._replace(levels=torch.stack([chosen, chosen], 1)).layers()
        noisy, timesteps, target = self._noised(self.model.encode(alone))
        return functional.mse_loss(self.model.predict(noisy, timesteps, None), target)

    def _shown(self, batch: LayerBatch) -> Tensor:
        return self._denoised(batch, is_guided=False)


class ReaderStage(_Stage):
    label, subfolder = "Training the reader", "reader"

    def __init__(self, settings: TrainLayersSettings) -> None:
        super().__init__(settings, LAYER_PRESETS[settings.preset].reader, settings.reader_steps)

    def _trained(self) -> list[torch.nn.Module]:
        return [self.model.added.reader]

    def _measure(self, batch: LayerBatch) -> Tensor:
        reading, alphas = self.model.added.reader(batch.pictures()), batch.alphas()
        nearness = functional.adaptive_avg_pool2d(batch.nearness, reading.nearness.shape[2:])
        return (
            _mask_loss(reading.sketches, torch.stack([alphas, visible_parts(alphas)], 2))
            + 0.05 * functional.cross_entropy(reading.counts, batch.counts)
            + 0.2 * functional.l1_loss(reading.nearness, nearness)
        )

    def _shown(self, batch: LayerBatch) -> Tensor:
        return 2 * self.model.read(batch.pictures()).sketches[:, :, :1].sigmoid().expand(-1, -1, 3, -1, -1) - 1


class LayerStage(_Stage):
    label = "Training the layers"

    def __init__(self, settings: TrainLayersSettings) -> None:
        super().__init__(settings, LAYER_PRESETS[settings.preset].layers, settings.steps)

    def _start(self) -> list[str]:
        folders = [working_folder(self.settings.model) / stage.subfolder for stage in stages(self.settings)[:-1]]
        self.model.unet.load_state_dict(load_layer_model(folders[0]).unet.state_dict())
        self.model.added.reader.load_state_dict(load_layer_model(folders[-1]).added.reader.state_dict())
        return [own_digest(folder) for folder in folders]

    def _trained(self) -> list[torch.nn.Module]:
        return [part for name, part in self.model.added.named_children() if name != "reader"]

    def _measure(self, batch: LayerBatch) -> Tensor:
        model = self.model
        with torch.no_grad():
            reading, clean = model.read(batch.pictures()), model.encode(batch.layers())
        noisy, timesteps, target = self._noised(clean)
        guide = model.guide(batch.pictures(), reading)
        output = model.predict(noisy, timesteps, guide._replace(is_lateral=self.state.step % _ALONE_EVERY > 0))
        errors = (output - target).square().mean((0, 2, 3, 4))
        colours = (errors[:-1].sum() + _BACKGROUND_WEIGHT * errors[-1]) / len(errors)
        # Under heavy noise, only a model that predicts the picture gives one that can be segmented.
        seen = output if model.scheduler.config.prediction_type == "sample" else clean
        return _COLOUR_WEIGHT * colours + _mask_loss(model.alpha_logits(seen, guide), batch.alphas())

    def _shown(self, batch: LayerBatch) -> Tensor:
        return self._denoised(batch, is_guided=True)


def stages(settings: TrainLayersSettings) -> list[type[BaseStage | ReaderStage | LayerStage]]:
    return [BaseStage, ReaderStage, LayerStage] if LAYER_PRESETS[settings.preset].base else [ReaderStage, LayerStage]


def check_layer_settings(settings: TrainLayersSettings) -> None:
    store, preset = StackStore(settings.store), LAYER_PRESETS[settings.preset]
    if store.provenance.is_split:
        raise BoxplaceError(f"{store.path}: holds a model's guesses; `boxplace layered-scenes` makes true layers")
    if not sum(store.counts()):
        raise BoxplaceError(f"{store.path}: holds no scene")
    check_model_destination(settings.model, store.path, [stage.subfolder for stage in stages(settings)])
    for recipe in filter(None, (preset.base, preset.reader, preset.layers)):
        check_gpus(settings.gpus, settings.batch or recipe.batch)


def train_layers(settings: TrainLayersSettings, tracker: Tracker) -> LayerCard:
    check_layer_settings(settings)
    for stage in stages(settings):
        run_stage(partial(stage, settings), settings, tracker)
    return read_layer_card(working_folder(settings.model))


def _mask_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy, and Dice, by which a small object counts as much as a large one."""
    shares = logits.sigmoid()
    entropy = (logits * (1 - masks) - shares.clamp(min=1e-30).log()).mean()  # Twice as fast as torch's, on a CPU.
    both, either = (shares * masks).sum((-2, -1)), (shares + masks).sum((-2, -1))
    slack = 0.002 * masks.shape[-2] * masks.shape[-1]
    return 4 * entropy + (1 - (2 * both + slack) / (either + slack)).mean()
