"""The flow `build-robustness-suite`."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from boxplace.augmenting.job import open_store
from boxplace.augmenting.validation import validate_store
from boxplace.progress import Progress, log
from boxplace.report.examples import examples, sheet
from boxplace.report.outcome import Outcome, skipped_frames
from boxplace.settings import make_settings
from boxplace.suites.building import Build, finish_suite, start_suite
from boxplace.suites.manifest import VARIANTS, Manifest
from boxplace.suites.settings import SuiteSettings
from boxplace_flows.augment import fill_store
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_dataset, with_output
from boxplace_flows.prepare import call_name, prepare_on, require_meshes
from boxplace_tasks.cluster import Workers
from boxplace_tasks.steps import scout_scene
from boxplace_tasks.tracking import Run, tracked

_SHOWN_CASES = 8


@settings_flow("build-robustness-suite", SuiteSettings)
def build_robustness_suite(values: dict[str, Any], config: Path | None) -> str:
    """Builds a control and one dataroot for each level of a factor, to test a detector on."""
    settings = make_settings(SuiteSettings, with_output(with_dataset(values, config), config, "dir"), config)
    with Workers(settings) as workers:
        require_meshes(workers, settings.meshes)
        build = start_suite(settings, partial(prepare_on, workers))
        build.job.dataset.cut_roads(build.job.dataset.catalogue.scenes[s.scene_number] for s in build.searches)
        with tracked("suite", settings) as run:
            _scout(build, workers)
            shards = build.shards()
            store = open_store(build.job, shards)
            fill_store(build.job, store, shards, workers, run)
            workers.close()
            validate_store(store.path)
            manifest = finish_suite(build, store)
            edits = Outcome.of_store(store).edits
            first = edits[edits["edit_id"] == manifest.cases[0].group]
            run.picture("one-group.png", sheet(examples(store, build.job.dataset, first, _SHOWN_CASES)))
            _account(manifest, settings.dir, run)
    return str(settings.dir)


def _scout(build: Build, workers: Workers) -> None:
    if pending := [search for search in build.searches if not search.file.exists()]:
        progress = Progress("Looking for spots", sum(len(search.groups) for search in pending), "groups")
        workers.require(build.folder, "the suite's folder")
        scenes = build.job.dataset.catalogue.scenes
        calls = {call_name(scenes[search.scene_number]): {"job": build.job, "search": search} for search in pending}
        workers.map(scout_scene, calls, progress)
    for line in skipped_frames([cause for findings in build.findings() for cause in findings.bad_frames]):
        log.warning(line)


def _account(manifest: Manifest, folder: Path, run: Run) -> None:
    run.parameters(manifest.model_dump(include={"digest", "source_fingerprint", "generator_digest"}))
    run.metrics({"groups": manifest.groups, "cases": len(manifest.cases), "shortfall": len(manifest.shortfall)})
    for (range_m, reason), count in Counter((short.range_m, short.reason) for short in manifest.shortfall).items():
        band = " at {:g} to {:g} m".format(*range_m) if range_m else ""
        log.warning(f"Groups that count at no level{band}: {count:,} ({reason})")
    log.info(
        f"Suite {manifest.digest}: {manifest.groups:,} of {manifest.spec.groups:,} groups at {len(manifest.levels)} "
        f"levels, in {sum(map(len, manifest.samples.values())):,} key frames.\n"
        f"Run your detector on each dataroot in {folder / VARIANTS}, save its results as RESULTS/<variant>.json, "
        f"then run: boxplace score {folder} RESULTS"
    )
