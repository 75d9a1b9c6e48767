"""One shard from start to end."""

import resource
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from boxplace.augmenting.filling import Filler
from boxplace.augmenting.job import Job
from boxplace.augmenting.packing import pack
from boxplace.augmenting.resuming import scene_digest
from boxplace.augmenting.studio import Studio
from boxplace.blending.sun import Daylight
from boxplace.checks.verify import Verifier
from boxplace.datasets.timeline import Timeline
from boxplace.edits.protocol import Generator
from boxplace.edits.types import Declined, Shard, Slot
from boxplace.erasing.eraser import Erasure, erase
from boxplace.errors import BoxplaceError
from boxplace.labels.habits import open_habits
from boxplace.labels.sensing import Sensing
from boxplace.planning.planner import Planner
from boxplace.progress import Stopwatch
from boxplace.store.shard import ShardData, ShardSummary
from boxplace.store.store import Store
from boxplace.store.tables import Row

Advance = Callable[[int], None]


def augment_shard(job: Job, shard: Shard, advance: Advance = lambda _: None, expected_digest: str = "") -> None:
    """Does nothing if the store has it. `expected_digest` is of the scene's files as another machine sees them."""
    store, scene = Store(job.settings.store), job.dataset.catalogue.scenes[shard.scene_number]
    if store.has(shard.key):
        return advance(len(shard.slots))
    before = scene_digest(job.dataset, scene)
    if expected_digest not in ("", before):
        raise BoxplaceError(f"{job.dataset.dataroot}: a worker sees other files of {scene.name} than the flow does")
    data = fill_shard(job, shard, advance)
    # Files that a lost mount took away would pass for bad frames.
    if scene_digest(job.dataset, scene) != before:
        raise BoxplaceError(f"{job.dataset.dataroot}: the files of {scene.name} changed while it was being edited")
    data.summary.scene_digest = before
    return store.commit(shard.key, data)


def load_generator(job: Job, daylight: Daylight) -> Generator:
    return job.generator.load(job.settings, daylight)


@dataclass(frozen=True, eq=False)
class Stage:
    """A scene with the shard's actions done, ready for its inserts."""

    source: Timeline
    cleared: Timeline
    erasures: list[Erasure]
    filler: Filler
    failed: list[Row]  # The actions' rejects.


def set_stage(job: Job, shard: Shard, verifier: Verifier | None = None) -> Stage:
    """All targets go before anything is painted. If an action then fails, its target must stay: so start again."""
    scene = job.dataset.catalogue.scenes[shard.scene_number]
    source = job.dataset.timeline(scene)
    daylight = Daylight(source.keys, scene.location)
    generator, verifier = (
        load_generator(job, daylight),
        verifier or Verifier(job.checker, job.settings.min_visible_share),
    )
    actions, failed = [slot for slot in shard.slots if slot.target], list[Row]()
    done: list[tuple[Timeline, Erasure]] = []
    while True:
        for slot in actions[len(done) :]:
            try:
                before, is_drive = done[-1][0] if done else source, job.dataset.catalogue.has_sequences
                done.append(erase(slot, before, daylight, is_drive, job.revealer))
            except Declined as declined:
                failed.append(_reject(slot, declined))
        cleared, erasures = done[-1][0] if done else source, [erasure for _, erasure in done]
        targets = {erasure.slot.target: erasure.annotations for erasure in erasures}
        planner = Planner(job.dataset, scene, cleared, targets, job.fleet, job.settings)
        planner.screen(shard.slots)
        filler = Filler(planner, Studio(generator, verifier, Sensing(cleared, open_habits(job.habits))), job.class_mix)
        filler.fill([erasure.slot for erasure in erasures if erasure.slot.action != "remove"])
        rejects = [row for row in filler.rejects() if row["gave_up"]] + _uncovered(erasures, filler)
        if not rejects:
            return Stage(source, cleared, erasures, filler, failed)
        failed += rejects
        is_kept = [erasure.slot.edit_id not in {row["edit_id"] for row in rejects} for erasure in erasures]
        actions = [erasure.slot for erasure, kept in zip(erasures, is_kept, strict=True) if kept]
        done = done[: is_kept.index(False)]


def _uncovered(erasures: Sequence[Erasure], filler: Filler) -> list[Row]:
    rejects = []
    for erasure in erasures:
        try:
            if erasure.slot.edit_id not in filler.given_up:
                erasure.check(filler.studio.kept)
        except Declined as declined:
            rejects.append(_reject(erasure.slot, declined))
    return rejects


def _reject(slot: Slot, declined: Declined) -> Row:
    row = {"edit_id": slot.edit_id, "line": slot.line, "reason": str(declined), "draws": 1, "gave_up": True}
    return row | vars(slot.spot)


def fill_shard(job: Job, shard: Shard, advance: Advance = lambda _: None) -> ShardData:
    with Stopwatch() as watch:
        stage = set_stage(job, shard)
        inserts, studio = [slot for slot in shard.slots if not slot.target], stage.filler.studio
        advance(len(shard.slots) - len(inserts))
        stage.filler.fill(inserts, advance)
        data = pack(job, stage.source, stage.cleared, stage.erasures, studio, stage.failed + stage.filler.rejects())
    summary = ShardSummary(
        bad_frames=list(stage.filler.planner.bad_frames.values()),
        working_s=watch.elapsed_s,
        segmenting_s=watch.parts_s["segmenter"],
        scanning_s=watch.parts_s["lidar"],
        parts_s=watch.parts_s,
        lidar_sweeps=studio.sensing.sweeps,
        peak_memory_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024),
    )
    return replace(data, summary=summary)
