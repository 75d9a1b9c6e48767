"""The flow `prepare-nuscenes`."""

from pathlib import Path
from typing import Any

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.opening import open_dataset
from boxplace.progress import Progress, log
from boxplace.report.outcome import skipped_frames
from boxplace.settings import PrepareSettings, make_settings
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_dataset
from boxplace_tasks.cluster import dask_workers
from boxplace_tasks.steps import prepare_scene


@settings_flow("prepare-nuscenes", PrepareSettings)
def prepare_nuscenes(values: dict[str, Any], config: Path | None) -> None:
    """Indexes a dataset and cuts its training crops."""
    prepare(make_settings(PrepareSettings, with_dataset(values, config), config))


def prepare(settings: PrepareSettings) -> tuple[list[SceneEntry], list[Path]]:
    dataset = open_dataset(settings.dataroot, settings.version)
    scenes = dataset.catalogue.select(settings.split, settings.scenes)
    frames = sum(len(scene.samples) for scene in scenes)
    with dask_workers(settings, len(scenes)) as workers:
        calls = [{"dataset": dataset, "scene_number": scene.number} for scene in scenes]
        crops = workers.map(prepare_scene, calls, Progress("Preparing", frames, "frames"))
    skipped = [cause for scene in crops for cause in scene.bad_frames]
    for line in skipped_frames(skipped):
        log.warning(line)
    count = sum(scene.count for scene in crops)
    log.info(
        f"Prepared {len(scenes):,} scenes: {count:,} training crops from {frames:,} frames, {len(skipped):,} skipped."
    )
    return scenes, [scene.path for scene in crops]
