"""The flow `prepare-nuscenes`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from boxplace.bank.cutting import donor_files
from boxplace.checks.pose import pose_files
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.labels.habits import habit_files
from boxplace.preparing.crops import crops_for
from boxplace.preparing.scene_cache import SceneStep, if_prepared
from boxplace.progress import Progress, log
from boxplace.report.outcome import skipped_frames
from boxplace.settings import PrepareSettings, make_settings
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_dataset
from boxplace_tasks.cluster import Workers
from boxplace_tasks.steps import prepare_scene


@settings_flow("prepare-nuscenes", PrepareSettings)
def prepare_nuscenes(values: dict[str, Any], config: Path | None) -> None:
    """Indexes a dataset and prepares all that augment and train take from it."""
    settings = make_settings(PrepareSettings, with_dataset(values, config), config)
    dataset = open_dataset(settings.dataroot, settings.version)
    scenes = dataset.catalogue.select(settings.split, settings.scenes)
    dataset.cut_roads(scenes)
    with Workers(settings) as workers:
        prepare = partial(prepare_on, workers)
        donor_files(dataset, scenes, settings.bank_scenes, prepare)
        pose_files(dataset, scenes, settings.bank_scenes, prepare)
        habit_files(dataset, scenes, prepare)
        cut_crops(workers, dataset, scenes)


def cut_crops(
    workers: Workers, dataset: Dataset, scenes: Sequence[SceneEntry], conditioning: str = "box-map"
) -> list[Path]:
    return prepare_on(workers, crops_for(conditioning), dataset, scenes, "training crops")


def prepare_on(
    workers: Workers, step: SceneStep, dataset: Dataset, scenes: Sequence[SceneEntry], what: str
) -> list[Path]:
    frames = sum(len(scene.samples) for scene in scenes)
    require_source(workers, dataset, scenes)
    known = [if_prepared(step, dataset, scene) for scene in scenes]
    left = [scene for scene, part in zip(scenes, known, strict=True) if not part]
    calls = {call_name(s): {"make": step, "dataset": dataset, "scene_number": s.number} for s in left}
    progress = Progress(f"Preparing {what}", sum(len(scene.samples) for scene in left), "frames")
    made = iter(workers.map(prepare_scene, calls, progress))
    parts = [part or next(made) for part in known]
    skipped = [cause for part in parts for cause in part.bad_frames]
    for line in skipped_frames(skipped):
        log.warning(line)
    log.info(f"{sum(part.count for part in parts):,} {what} from {frames:,} frames, {len(skipped):,} skipped.")
    return [part.path for part in parts]


def call_name(scene: SceneEntry) -> str:
    """Calls are keyed by it, and two scenes may share a name."""
    return f"{scene.name} ({scene.number})"


def require_meshes(workers: Workers, folder: Path | None) -> None:
    """One that this machine lacks too is a typing error, which the generator names."""
    if folder and folder.is_dir():
        workers.require(folder, "the meshes")


def require_source(workers: Workers, dataset: Dataset, scenes: Sequence[SceneEntry]) -> None:
    """A picture, since a folder may be a mount point with nothing mounted."""
    pictures = (picture.path for scene in scenes for frame in dataset.frames(scene) for picture in frame.pictures)
    workers.require(next(filter(Path.is_file, pictures), dataset.dataroot), "the source")
    if workers.is_remote:  # A worker is sent the index once, and would have to read whole maps for what it lacks.
        dataset.cut_roads(dataset.catalogue.scenes)
