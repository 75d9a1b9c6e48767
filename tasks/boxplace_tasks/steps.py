"""The tasks that run on Dask workers."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from boxplace.augmenting import rehearsal, shard
from boxplace.augmenting.job import Job
from boxplace.bank.cutting import cut_donors
from boxplace.datasets.index import Dataset
from boxplace.edits.types import Shard
from boxplace.preparing.crops import prepare_crops
from boxplace.preparing.scene_cache import ScenePart
from boxplace_tasks.cluster import reporter
from boxplace_tasks.failures import failing_plainly

# The library caches by content and resumes by itself; Prefect's own cache would go stale beside it.
step = task(cache_policy=NO_CACHE, persist_result=False)


@step
@failing_plainly
def prepare_scene(dataset: Dataset, scene_number: int, topic: str) -> ScenePart:
    return prepare_crops(dataset, dataset.catalogue.scenes[scene_number], reporter(topic))


@step
@failing_plainly
def cut_scene(dataset: Dataset, scene_number: int, topic: str) -> ScenePart:
    return cut_donors(dataset, dataset.catalogue.scenes[scene_number], reporter(topic))


@step
@failing_plainly
def augment_shard(job: Job, part: Shard, topic: str) -> None:
    shard.augment_shard(job, part, reporter(topic))


@step
@failing_plainly
def rehearse_shard(job: Job, part: Shard, trial: bool, topic: str) -> rehearsal.Rehearsal:
    return rehearsal.rehearse_shard(job, part, trial, reporter(topic))
