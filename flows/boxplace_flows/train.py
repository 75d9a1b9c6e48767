"""The flows `train-model` and `train-layer-model`."""

from functools import partial
from pathlib import Path
from typing import Any

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError, OutageError
from boxplace.layer_settings import TrainLayersSettings
from boxplace.models.card import FAST_FOLDER
from boxplace.progress import log
from boxplace.settings import TrainSettings, make_settings
from boxplace.training.destination import publish, training_at, working_folder
from boxplace.training.distilling import Distiller, distil_steps
from boxplace.training.inpainting import check_settings, train
from boxplace.training.layer_stages import check_layer_settings, train_layers
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_dataset, with_output
from boxplace_flows.prepare import cut_crops, prepare_on
from boxplace_tasks.cluster import Workers
from boxplace_tasks.registry import register
from boxplace_tasks.tracking import Run, tracked


@settings_flow("train-model", TrainSettings)
def train_model(values: dict[str, Any], config: Path | None) -> str:
    """Prepares a dataset and trains the box-conditioned inpainting model on it."""
    settings = make_settings(TrainSettings, with_output(with_dataset(values, config), config, "model"), config)
    dataset = open_dataset(settings.dataroot, settings.version)
    scenes = dataset.catalogue.select(settings.split, settings.scenes)
    check_settings(settings)
    with training_at(settings.model) as folder, tracked("train", settings) as run:
        with Workers(settings) as workers:
            crop_files = cut_crops(workers, dataset, scenes, settings.conditioning)
        card = train(settings, crop_files, scenes, run)
        _distil(settings, dataset, crop_files, scenes, run)
        uri = register(run, folder)
    log.info(f"Trained {card.trained_steps:,} steps on {', '.join(card.classes)}. The model is in {settings.model}")
    log.info(_registered(uri))
    return str(settings.model)


@settings_flow("train-layer-model", TrainLayersSettings)
def train_layer_model(values: dict[str, Any], config: Path | None) -> str:
    """Trains a model that splits pictures into layers, on layered scenes."""
    settings = make_settings(TrainLayersSettings, with_output(values, config, "model"), config)
    check_layer_settings(settings)
    with training_at(settings.model) as folder, tracked("train-layers", settings) as run:
        train_layers(settings, run)
        uri = register(run, folder)
    log.info(f"The layer model is in {settings.model}")
    log.info(_registered(uri))
    return str(settings.model)


def _registered(uri: str | None) -> str:
    return f"MLflow's registry has it as {uri}" if uri else "The same command again will put it in MLflow's registry."


def _distil(
    settings: TrainSettings, dataset: Dataset, crop_files: list[Path], scenes: list[SceneEntry], run: Run
) -> None:
    if not distil_steps(settings):
        return
    from boxplace.benchmarking.vouching import trial_for, vouch  # Slow to import.

    folder = working_folder(settings.model)
    try:
        with Workers(settings) as workers:
            trial = trial_for(folder, dataset, settings.bank_scenes, partial(prepare_on, workers))
    except OutageError:
        raise
    except BoxplaceError as error:
        log.warning(f"A fast sampler cannot be checked here, so the full one stays the default ({error}).")
        trial = None
    if trial or settings.distil_steps:
        train(settings, crop_files, scenes, run, Distiller)
    if trial:
        card = vouch(folder, trial)
        publish(settings.model, FAST_FOLDER)
        assert card.fast
        run.text("fast/check.txt", text := "\n".join(card.fast.check))
        run.metrics({"fast/passed": card.has_passed})
        verdict = (
            "is now the default" if card.has_passed else "has failed; more --distil-steps or --fast-steps may help"
        )
        log.info(f"{text}\nThe fast sampler {verdict}.")
