"""The tasks that run on Dask workers."""

from boxplace.augmenting import rehearsal, shard
from boxplace.augmenting.job import Job
from boxplace.datasets.index import Dataset
from boxplace.edits.types import Shard
from boxplace.layering import datasets, making
from boxplace.preparing.scene_cache import ScenePart, SceneStep
from boxplace.suites.scouting import Search, scout
from boxplace_tasks.cluster import reporter, step


@step
def prepare_scene(make: SceneStep, dataset: Dataset, scene_number: int, topic: str) -> ScenePart:
    return make(dataset, dataset.catalogue.scenes[scene_number], reporter(topic))


@step
def augment_shard(job: Job, part: Shard, digest: str, topic: str) -> None:
    shard.augment_shard(job, part, reporter(topic), digest)


@step
def rehearse_shard(job: Job, part: Shard, trial: bool, topic: str) -> rehearsal.Rehearsal:
    return rehearsal.rehearse_shard(job, part, trial, reporter(topic))


@step
def make_layered_shard(job: making.Layering, number: int, topic: str) -> None:
    making.make_shard(job, number, reporter(topic))


@step
def split_part(job: datasets.Splitting, part: datasets.Part, topic: str) -> list[str]:
    return datasets.split_part(job, part, reporter(topic))


@step
def scout_scene(job: Job, search: Search, topic: str) -> None:
    scout(job, search, reporter(topic))
