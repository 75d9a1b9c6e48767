"""The flow `prepare-nuscenes`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prefect import Task

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.progress import Progress, log
from boxplace.report.outcome import skipped_frames
from boxplace.settings import PrepareSettings, make_settings
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_dataset
from boxplace_tasks.cluster import Workers
from boxplace_tasks.steps import cut_scene, prepare_scene


@settings_flow("prepare-nuscenes", PrepareSettings)
def prepare_nuscenes(values: dict[str, Any], config: Path | None) -> None:
    """Indexes a dataset and cuts its donors and training crops."""
    settings = make_settings(PrepareSettings, with_dataset(values, config), config)
    dataset = open_dataset(settings.dataroot, settings.version)
    scenes = dataset.catalogue.select(settings.split, settings.scenes)
    with Workers(settings) as workers:
        cut_bank(workers, dataset, dataset.catalogue.donors_for(scenes, settings.bank_scenes))
        cut_crops(workers, dataset, scenes)


def cut_bank(workers: Workers, dataset: Dataset, scenes: Sequence[SceneEntry]) -> list[Path]:
    return _for_each_scene(workers, cut_scene, dataset, scenes, "donors")


def cut_crops(workers: Workers, dataset: Dataset, scenes: Sequence[SceneEntry]) -> list[Path]:
    return _for_each_scene(workers, prepare_scene, dataset, scenes, "training crops")


def _for_each_scene(
    workers: Workers, task: Task[..., Any], dataset: Dataset, scenes: Sequence[SceneEntry], what: str
) -> list[Path]:
    frames = sum(len(scene.samples) for scene in scenes)
    calls = [{"dataset": dataset, "scene_number": scene.number} for scene in scenes]
    parts = workers.map(task, calls, Progress(f"Cutting {what}", frames, "frames"))
    skipped = [cause for part in parts for cause in part.bad_frames]
    for line in skipped_frames(skipped):
        log.warning(line)
    log.info(f"{sum(part.count for part in parts):,} {what} from {frames:,} frames, {len(skipped):,} skipped.")
    return [part.path for part in parts]
