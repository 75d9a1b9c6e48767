"""Settles all that a run will do before any work starts, so that bad input is refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.edits.types import Shard, Slot
from boxplace.errors import BoxplaceError
from boxplace.files import digest, refuse_inside
from boxplace.generators.choice import GeneratorChoice, choose_generator
from boxplace.planning.plan_file import read_plan
from boxplace.planning.sizes import Fleet
from boxplace.planning.slots import into_shards, sample_slots
from boxplace.progress import log
from boxplace.settings import AugmentSettings
from boxplace.store.store import Provenance, Store
from boxplace.store.tables import Row, make_table


@dataclass(frozen=True)
class Job:
    """What every shard of a run shares. It is small enough to send with each."""

    settings: AugmentSettings
    dataset: Dataset
    generator: GeneratorChoice
    fleet: Fleet


def plan_job(settings: AugmentSettings) -> tuple[Job, list[Shard]]:
    dataset = open_dataset(settings.dataroot, settings.version)
    refuse_inside(settings.store, settings.dataroot)
    catalogue = dataset.catalogue
    slots = read_plan(settings.plan, catalogue) if settings.plan else []
    if slots:
        scenes = [catalogue.scenes[number] for number in sorted({number for number, _ in slots})]
    else:
        scenes = catalogue.select(settings.split, settings.scenes)
    scenes = _editable(scenes, dataset, all_needed=bool(slots))
    # Workers may have another working folder.
    absolute = settings.model_copy(update={"store": settings.store.resolve()})
    job = Job(absolute, dataset, choose_generator(settings, catalogue, scenes), Fleet(dataset, scenes))
    for _, slot in slots:
        _check_class(job, slot.vehicle_class, f"{settings.plan}, line {slot.line}")
        if slot.category and not job.fleet.specimens(slot.vehicle_class, slot.category):
            raise BoxplaceError(f"{settings.plan}, line {slot.line}: {dataset.dataroot} has no {slot.category}")
    for name in [*(settings.classes or ()), *(quota.category for quota in settings.quotas if quota.category)]:
        _check_class(job, name, "classes")
    return job, into_shards(slots or sample_slots(settings, scenes, _class_mix(job)))


def _editable(scenes: Sequence[SceneEntry], dataset: Dataset, all_needed: bool) -> list[SceneEntry]:
    lacking = [scene for scene in scenes if scene.lacks]
    if lacking:
        problem = f"{dataset.dataroot}: {lacking[0].name} lacks {lacking[0].lacks}"
        if all_needed or len(lacking) == len(scenes):
            raise BoxplaceError(problem)
        log.warning(f"{problem}; {len(lacking)} such scenes are skipped")
    if missing := {"vehicle.parked", "vehicle.stopped"} - set(dataset.catalogue.attributes):
        raise BoxplaceError(f"{dataset.dataroot / dataset.catalogue.version / 'attribute.json'}: lacks {min(missing)}")
    return [scene for scene in scenes if not scene.lacks]


def _check_class(job: Job, name: str, where: str) -> None:
    if name not in job.generator.classes:
        raise BoxplaceError(
            f"{where}: {job.generator.name} cannot make a {name} here, only {', '.join(job.generator.classes)}"
        )
    if name not in job.fleet.counts:
        raise BoxplaceError(f"{where}: {job.dataset.dataroot} has no {name} to take a size and a category from")


def _class_mix(job: Job) -> dict[str, float]:
    if job.settings.classes:
        return dict.fromkeys(job.settings.classes, 1)
    if mix := {name: float(job.fleet.counts[name]) for name in job.generator.classes if name in job.fleet.counts}:
        return mix
    raise BoxplaceError(
        f"{job.dataset.dataroot}: has no labelled {' or '.join(job.generator.classes)} to take sizes from"
    )


def open_store(job: Job, shards: Sequence[Shard]) -> Store:
    plan = _plan_table(job, shards)
    provenance = Provenance(
        dataroot=job.dataset.dataroot,
        version=job.dataset.catalogue.version,
        source_fingerprint=job.dataset.fingerprint,
        generator=job.generator.name,
        generator_digest=job.generator.digest,
        plan_digest=digest(plan.drop(columns="line").to_numpy().tolist()),
        settings=job.settings.identity(),
        shards=[shard.key for shard in shards],
    )
    return Store.open_for(job.settings.store, provenance, plan)


def _plan_table(job: Job, shards: Sequence[Shard]) -> pd.DataFrame:
    def row(slot: Slot, scene: SceneEntry) -> Row:
        sizes = dict(zip(("length_m", "width_m", "height_m"), slot.size_lwh_m, strict=True))
        ranges = dict(zip(("min_range_m", "max_range_m"), slot.range_m or (), strict=False))
        return vars(slot) | {"scene": scene.name} | sizes | ranges | (vars(slot.spot) if slot.spot else {})

    scenes = job.dataset.catalogue.scenes
    return make_table("plan", (row(slot, scenes[shard.scene_number]) for shard in shards for slot in shard.slots))
