"""Settles all that a run will do before any work starts, so that bad input is refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from boxplace.checks.pose import PoseChecker, checker_for
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.destinations import refuse_inside
from boxplace.edits.types import Shard, Slot, Spot
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.generators.choice import GeneratorChoice, choose_generator
from boxplace.labels.habits import habit_files
from boxplace.locations import absolute
from boxplace.models.card import own_digest
from boxplace.planning.plan_file import place, read_plan, to_slots
from boxplace.planning.sizes import Fleet
from boxplace.planning.slots import into_shards, sample_slots
from boxplace.planning.targets import with_targets
from boxplace.preparing.scene_cache import Prepare, prepare_here
from boxplace.progress import log
from boxplace.settings import AugmentSettings
from boxplace.splitting.models import helping_model
from boxplace.store.store import Provenance, Store
from boxplace.store.tables import Row, make_table
from boxplace.town.layout import are_town


@dataclass(frozen=True)
class Job:
    """What every shard of a run shares. It is small enough to send with each."""

    settings: AugmentSettings
    dataset: Dataset
    generator: GeneratorChoice
    fleet: Fleet
    habits: tuple[Path, ...] = ()
    checker: PoseChecker | None = None
    revealer: Path | None = None  # A layer model.

    @property
    def class_mix(self) -> dict[str, float]:
        if self.settings.classes:
            return dict.fromkeys(self.settings.classes, 1)
        weights = {name: donors or self.fleet.counts.get(name, 0) for name, donors in self.generator.classes.items()}
        # Meshes of classes that the data lacks are there to be used.
        return {
            name: weight or 1
            for name, weight in weights.items()
            if weight or (self.settings.meshes and self.fleet.specimens(name))
        }


def plan_job(
    settings: AugmentSettings,
    prepare: Prepare = prepare_here,
    rows: Sequence[dict[str, str]] = (),
    dataset: Dataset | None = None,
) -> tuple[Job, list[Shard]]:
    """`rows` stand in for a plan file. `dataset` is the settings' own, if it is open already."""
    dataset = dataset or open_dataset(settings.dataroot, settings.version)
    if not rows:
        refuse_inside(settings.store, settings.dataroot)
    catalogue, source = dataset.catalogue, settings.plan or settings.dataroot
    slots = read_plan(settings.plan, catalogue) if settings.plan else []
    slots = to_slots(source, [(0, row) for row in rows], catalogue) if rows else slots
    slots = with_targets(slots, dataset, source)
    if slots:
        scenes = [catalogue.scenes[number] for number in sorted({number for number, _ in slots})]
    else:
        scenes = catalogue.select(settings.split, settings.scenes)
    scenes = _editable(scenes, dataset, all_needed=bool(slots))
    lasts = _wants_tracks(settings, dataset, scenes)
    # Workers may have another working folder.
    settled = settings.model_copy(update={"store": absolute(settings.store), "tracks": lasts})
    choice = choose_generator(settings, dataset, scenes, prepare)
    if not choice.follows_heading:
        raise BoxplaceError(f"{settings.model}: its conditioning cannot tell front from back, so it is for benchmarks")
    if lasts and not choice.keeps_look:
        cause = (
            "" if settings.tracks else ", which a source with sweeps gets by default; --no-tracks edits single frames"
        )
        raise BoxplaceError(f"{settings.dataroot}: {choice.name} cannot keep one look along a track{cause}")
    job = Job(settled, dataset, choice, Fleet(dataset, scenes))
    reveals = are_town(scenes) if settings.reveal is None else settings.reveal
    if settings.layer_model and not (reveals or settings.complete_donors):
        raise BoxplaceError("layer_model: say what it is for, with --reveal or --complete-donors")
    if reveals and any(slot.target for _, slot in slots):
        job = replace(job, revealer=helping_model(settings.layer_model, dataset, scenes, "reveal"))
    for _, slot in slots:
        if slot.speed_m_s is not None and not lasts:
            raise BoxplaceError(f"{place(source, slot.line)}: a speed needs --tracks")
        if slot.exemplar and not choice.takes_exemplars:
            raise BoxplaceError(f"{place(source, slot.line)}: an exemplar needs a model that was trained with them")
        if slot.action != "remove":
            _check_class(job, slot.vehicle_class, place(source, slot.line), slot.category)
    for name in [*(settings.classes or ()), *(quota.category for quota in settings.quotas if quota.category)]:
        _check_class(job, name, "classes")
    if not slots and not job.class_mix:
        raise BoxplaceError(f"{dataset.dataroot}: has no labelled {' or '.join(choice.classes)} to take sizes from")
    wishes = settled if choice.keeps_look else settled.model_copy(update={"two_camera_share": 0})
    slots = slots or sample_slots(wishes, scenes, job.class_mix, choice.barren_scenes)
    job = replace(job, habits=habit_files(dataset, scenes, prepare))
    if not choice.is_exact and any(slot.action != "remove" for _, slot in slots):
        job = replace(job, checker=checker_for(dataset, scenes, settings.bank_scenes, prepare))
        log.info(job.checker)
    return job, into_shards((number, replace(slot, lasts=lasts)) for number, slot in slots)


def _wants_tracks(settings: AugmentSettings, dataset: Dataset, scenes: Sequence[SceneEntry]) -> bool:
    """A stack of sweeps reaches the key frame before, so a vehicle of one frame would haunt the next one's."""
    if settings.tracks and not dataset.catalogue.has_sequences:
        raise BoxplaceError(f"{dataset.dataroot}: its frames stand alone, so it can hold no tracks")
    if settings.tracks is None and (found := any(map(dataset.has_sweeps, scenes))):
        log.info("The source has its sweeps, so each new vehicle stays through its scene.")
        return found
    return bool(settings.tracks)


def _editable(scenes: Sequence[SceneEntry], dataset: Dataset, all_needed: bool) -> list[SceneEntry]:
    lacking = [scene for scene in scenes if scene.lacks]
    if lacking:
        problem = f"{dataset.dataroot}: {lacking[0].name} lacks {lacking[0].lacks}"
        if all_needed or len(lacking) == len(scenes):
            raise BoxplaceError(problem)
        log.warning(f"{problem}; {len(lacking)} such scenes are skipped")
    if missing := {"vehicle.parked", "vehicle.stopped", "vehicle.moving"} - set(dataset.catalogue.attributes):
        raise BoxplaceError(f"{dataset.dataroot / dataset.catalogue.version / 'attribute.json'}: lacks {min(missing)}")
    return [scene for scene in scenes if not scene.lacks]


def _check_class(job: Job, name: str, where: str, category: str = "") -> None:
    if name not in job.generator.classes:
        raise BoxplaceError(
            f"{where}: {job.generator.name} cannot make a {name} here, only {', '.join(job.generator.classes)}"
        )
    if not job.fleet.specimens(name, category):
        raise BoxplaceError(f"{where}: {job.dataset.dataroot} has no category for a {category or name}")


def open_store(job: Job, shards: Sequence[Shard]) -> Store:
    plan = _plan_table(job, shards)
    exemplars = [(slot.edit_id, slot.exemplar) for shard in shards for slot in shard.slots if slot.exemplar]
    provenance = Provenance(
        dataroot=job.dataset.dataroot,
        version=job.dataset.catalogue.version,
        source_fingerprint=job.dataset.fingerprint,
        generator=job.generator.name,
        generator_digest=job.generator.digest,
        plan_digest=digest(plan.drop(columns="line").to_numpy().tolist(), *exemplars),
        settings=job.settings.identity() | ({"layer_model": own_digest(job.revealer)} if job.revealer else {}),
        checker=job.checker.figures if job.checker else {},
        shards=[shard.key for shard in shards],
    )
    return Store.open_for(job.settings.store, provenance, plan)


def _plan_table(job: Job, shards: Sequence[Shard]) -> pd.DataFrame:
    def row(slot: Slot, spot: Spot | None, scene: SceneEntry) -> Row:
        sizes = dict(zip(("length_m", "width_m", "height_m"), slot.size_lwh_m, strict=True))
        ranges = dict(zip(("min_range_m", "max_range_m"), slot.range_m or (), strict=False))
        return vars(slot) | {"scene": scene.name} | sizes | ranges | (vars(spot) if spot else {})

    scenes = job.dataset.catalogue.scenes
    slots = ((slot, scenes[shard.scene_number]) for shard in shards for slot in shard.slots)
    return make_table(
        "plan", (row(slot, spot, scene) for slot, scene in slots for spot in (slot.spot, *slot.waypoints))
    )
