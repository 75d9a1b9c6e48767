"""The flow `augment-nuscenes`."""

import time
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from boxplace.augmenting.job import Job, open_store, plan_job
from boxplace.augmenting.rehearsal import forecast
from boxplace.augmenting.resuming import pending_shards, scene_digest
from boxplace.augmenting.validation import validate_store
from boxplace.bank.sheet import contact_sheet
from boxplace.datasets.opening import open_dataset
from boxplace.edits.types import Shard
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import check_destination, export_variants
from boxplace.imports import quick_imports
from boxplace.models.card import CARD_FILE, read_card, read_layer_card
from boxplace.preparing.scene_cache import read_rows
from boxplace.progress import Progress, clock, log
from boxplace.report.examples import examples, sheet
from boxplace.report.outcome import Outcome
from boxplace.settings import AugmentSettings, make_settings
from boxplace.store.shard import lidar_ms_per_sweep
from boxplace.store.store import Store
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_dataset, with_output
from boxplace_flows.prepare import prepare_on, require_meshes, require_source
from boxplace_tasks.cluster import Later, Workers
from boxplace_tasks.steps import augment_shard, rehearse_shard
from boxplace_tasks.tracking import Run, tracked


@settings_flow("augment-nuscenes", AugmentSettings)
def augment_nuscenes(values: dict[str, Any], config: Path | None) -> str:
    """Puts vehicles into a dataset's frames and stores them, with their labels, behind the gate."""
    values = with_output(with_dataset(values, config, model="BOXPLACE_MODEL"), config, "store")
    settings = make_settings(AugmentSettings, values, config)
    dataset = open_dataset(settings.dataroot, settings.version)
    if settings.export:
        check_destination(settings.export, settings.dataroot)
    with Workers(settings) as workers:
        require_source(workers, dataset, dataset.catalogue.scenes)
        if isinstance(settings.model, Path):
            read_card(settings.model)
            workers.require(settings.model / CARD_FILE, "the model")
        if isinstance(settings.layer_model, Path):
            read_layer_card(settings.layer_model)
            workers.require(settings.layer_model / CARD_FILE, "the layer model")
        require_meshes(workers, settings.meshes)
        job, shards = plan_job(settings, partial(prepare_on, workers), dataset=dataset)
        # Or each worker would read a whole map.
        job.dataset.cut_roads(job.dataset.catalogue.scenes[shard.scene_number] for shard in shards)
        if settings.dry_run:
            _rehearse(job, shards, workers)
            return ""
        with tracked("augment", settings) as run:
            store = open_store(job, shards)
            fill_store(job, store, shards, workers, run)
            workers.close()
            _account(job, store, run)
            log.info(f"Validated {validate_store(store.path):,} edits. The store is in {settings.store}")
    if settings.export:
        export_variants(store, settings.export)
    return str(settings.store)


def fill_store(job: Job, store: Store, shards: list[Shard], workers: Workers, run: Run) -> None:
    # The largest go first, so that no worker is left alone with one at the end.
    if pending := sorted(pending_shards(store, job.dataset, shards), key=lambda shard: -len(shard.slots)):
        workers.require(store.path / "zarr.json", "the store")
        _fill(job, store, pending, workers, run)
    store.prune()


def _calls(job: Job, shards: list[Shard]) -> dict[str, dict[str, Any]]:
    scenes = job.dataset.catalogue.scenes
    return {f"shard {s.key} ({scenes[s.scene_number].name})": {"job": job, "part": s} for s in shards}


def _fill(job: Job, store: Store, pending: list[Shard], workers: Workers, run: Run) -> None:
    started_s = time.monotonic()
    progress = Progress("Augmenting", sum(len(shard.slots) for shard in pending), "edits")
    calls = {
        name: call
        | {"digest": Later(scene_digest, job.dataset, job.dataset.catalogue.scenes[call["part"].scene_number])}
        for name, call in _calls(job, pending).items()
    }
    workers.map(augment_shard, calls, progress, _load_gate)
    made = sum(len(store.table(shard.key, "edits")) for shard in pending)
    summaries = [store.summary(shard.key) for shard in pending]
    run.metrics(
        {
            "edits_per_second": made / (time.monotonic() - started_s),
            "worker_seconds": sum(summary.working_s for summary in summaries),
            "segmenting_seconds": sum(summary.segmenting_s for summary in summaries),
            "lidar_ms_per_sweep": lidar_ms_per_sweep(summaries),
            "worker_peak_memory_bytes": max(summary.peak_memory_bytes for summary in summaries),
        }
    )


def _load_gate() -> None:
    """It takes seconds, in which this process would only wait for the workers."""
    with quick_imports():
        import_module("boxplace.checks.gate")


def _account(job: Job, store: Store, run: Run) -> None:
    outcome = Outcome.of_store(store)
    run.parameters({"source_fingerprint": job.dataset.fingerprint, "generator_digest": job.generator.digest})
    run.metrics(outcome.counts() | {f"rejected/{reason}": draws for reason, draws in outcome.reasons.items()})
    run.metrics({f"checker/{name}": value for name, value in store.provenance.checker.items()})
    _tell(job, outcome, "Made")
    run.picture("before-and-after.png", sheet(examples(store, job.dataset, outcome.edits, 4)))
    if job.generator.name == "transplant":
        run.picture("bank.png", contact_sheet(read_rows(job.generator.files)))


def _rehearse(job: Job, shards: list[Shard], workers: Workers) -> None:
    count = workers.count(len(shards))
    calls = {name: call | {"trial": n < count} for n, (name, call) in enumerate(_calls(job, shards).items())}
    parts = workers.map(rehearse_shard, calls, Progress("Planning", sum(len(shard.slots) for shard in shards), "edits"))
    _tell(job, Outcome.of_parts([(part.edits, part.rejects, part.summary) for part in parts]), "Would make")
    seconds, store_bytes, picture_bytes = forecast(parts, count)
    log.info(
        f"Expect about {clock(seconds)} of work on {count} workers, {decimal(round(store_bytes))} for the store "
        f"and {decimal(round(picture_bytes))} for the export's edited pictures. Nothing was stored."
    )


def _tell(job: Job, outcome: Outcome, verb: str) -> None:
    for line in outcome.problems(job.settings.plan):
        log.warning(line)
    counts = outcome.counts()
    if not counts["edits"]:
        cause = outcome.bad_frames[0] if outcome.bad_frames else f"most often: {next(iter(outcome.reasons))}"
        raise BoxplaceError(f"{job.settings.plan or job.settings.dataroot}: no edit could be made ({cause})")
    log.info(
        f"{verb} {counts['edits']:,} of {counts['edits'] + counts['shortfall']:,} edits, with "
        f"{counts['annotations']:,} new annotations; {counts['skipped_frames']:,} frames skipped, "
        f"{counts['rejected_draws']:,} draws declined."
    )
    for line in outcome.coverage():
        log.info(f"  {line}")
