"""The flow `train-model`."""

from pathlib import Path
from typing import Any

from boxplace.datasets.opening import open_dataset
from boxplace.progress import log
from boxplace.settings import TrainSettings, make_settings
from boxplace.training.loop import check_settings
from boxplace.training.processes import train
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_dataset, with_output
from boxplace_flows.prepare import cut_crops
from boxplace_tasks.cluster import Workers
from boxplace_tasks.registry import register
from boxplace_tasks.tracking import tracked


@settings_flow("train-model", TrainSettings)
def train_model(values: dict[str, Any], config: Path | None) -> str:
    """Prepares a dataset and trains the box-conditioned inpainting model on it."""
    settings = make_settings(TrainSettings, with_output(with_dataset(values, config), config, "model"), config)
    dataset = open_dataset(settings.dataroot, settings.version)
    scenes = dataset.catalogue.select(settings.split, settings.scenes)
    check_settings(settings)
    with tracked("train", settings) as run:
        with Workers(settings) as workers:
            crop_files = cut_crops(workers, dataset, scenes, settings.conditioning)
        card = train(settings, crop_files, scenes, run)
        uri = register(run, settings.model)
    log.info(f"Trained {card.trained_steps:,} steps on {', '.join(card.classes)}. The model is in {settings.model}")
    log.info(f"MLflow's registry has it as {uri}")
    return str(settings.model)
