"""The flows `make-layered-scenes` and `split-layers`."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from boxplace.errors import BoxplaceError
from boxplace.layer_settings import LayeredSettings, SplitSettings
from boxplace.layering.datasets import open_splitting
from boxplace.layering.making import open_layering
from boxplace.models.card import CARD_FILE
from boxplace.progress import Progress, log
from boxplace.report.outcome import skipped_frames
from boxplace.settings import make_settings
from boxplace.splitting.sheet import stack_sheet
from boxplace.store.stacks import StackStore
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_dataset, with_output, with_registry_model
from boxplace_flows.prepare import prepare_on, require_meshes, require_source
from boxplace_tasks.cluster import Workers
from boxplace_tasks.steps import make_layered_shard, split_part
from boxplace_tasks.tracking import Run, tracked

_SHOWN = 8


@settings_flow("make-layered-scenes", LayeredSettings)
def make_layered_scenes(values: dict[str, Any], config: Path | None) -> str:
    """Makes scenes as a background and whole vehicles, for a layer model to learn from."""
    settings = make_settings(LayeredSettings, with_output(values, config, "store"), config)
    with Workers(settings) as workers:
        require_meshes(workers, settings.meshes)
        job, store = open_layering(settings, partial(prepare_on, workers))
        if job.recording:
            require_source(workers, job.recording.dataset, job.recording.scenes)
            job.recording.dataset.cut_roads(job.recording.scenes)
        with tracked("layered-scenes", settings) as run:
            missing = store.missing()
            workers.require(store.path / "zarr.json", "the store")
            calls = {f"shard {number}": {"job": job, "number": number} for number in missing}
            workers.map(make_layered_shard, calls, Progress("Layering", sum(map(job.size_of, missing)), "scenes"))
            if not (count := _account(store, run)):
                raise BoxplaceError(f"{settings.dataroot}: shows no open road that is clear of other vehicles")
    log.info(f"Made {count:,} of {settings.count:,} layered scenes. The store is in {settings.store}")
    return str(settings.store)


@settings_flow("split-layers", SplitSettings)
def split_layers(values: dict[str, Any], config: Path | None) -> str:
    """Splits each group of overlapping vehicles in a dataset's key frames into layers."""
    values = with_registry_model(with_output(with_dataset(values, config), config, "store"), config)
    job, parts, store = open_splitting(settings := make_settings(SplitSettings, values, config))
    with Workers(settings) as workers, tracked("split", settings) as run:
        missing, scenes = [parts[number] for number in store.missing()], job.dataset.catalogue.scenes
        require_source(workers, job.dataset, [scenes[part.scene_number] for part in parts])
        workers.require(store.path / "zarr.json", "the store")
        if settings.model:
            workers.require(job.model / CARD_FILE, "the model")
        calls = {f"shard {p.number} ({scenes[p.scene_number].name})": {"job": job, "part": p} for p in missing}
        progress = Progress("Splitting", sum(part.frames for part in missing), "frames")
        for line in skipped_frames([cause for causes in workers.map(split_part, calls, progress) for cause in causes]):
            log.warning(line)
        count, crowded = _account(store, run), store.crowded()
        run.metrics({"crowded": len(crowded)})
    if crowded:
        log.warning(
            f"{len(crowded):,} groups seem to show more objects than the model has layers, such as {crowded[0]}"
        )
    log.info(f"Split {count:,} groups of vehicles. The store is in {settings.store}")
    return str(settings.store)


def _account(store: StackStore, run: Run) -> int:
    store.prune()
    run.metrics({"stacks": (count := sum(store.counts()))})
    if count:
        run.picture("layers.png", np.asarray(stack_sheet(list(islice(store, _SHOWN)))))
    return count
