"""A suite from its settings to its folder. Each step leaves whole files, so the same command again resumes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from boxplace.augmenting.job import Job, plan_job
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.destinations import refuse_inside, refuse_occupied
from boxplace.drafts import staged
from boxplace.edits.types import Shard, Slot
from boxplace.errors import BoxplaceError
from boxplace.export.excerpt import write_excerpt
from boxplace.export.nuscenes import update_nuscenes
from boxplace.export.source import Edited, scene_number
from boxplace.planning.slots import apportion, into_shards
from boxplace.preparing.scene_cache import Prepare, prepare_here
from boxplace.progress import Progress, log
from boxplace.settings import AugmentSettings
from boxplace.store.store import Store
from boxplace.suites.factors import OCCLUDER
from boxplace.suites.manifest import CONTROL, MANIFEST, STORE, VARIANTS, Case, Manifest, Recipe, Shortfall
from boxplace.suites.scouting import Findings, Search
from boxplace.suites.settings import SuiteSettings
from boxplace.suites.spec import Spec, read_spec

_RECIPE, _SCOUTED = "recipe.json", "scouted"
_MIN_OCCLUDED_VISIBLE_SHARE = 0.1


@dataclass(frozen=True)
class Build:
    folder: Path
    name: str
    job: Job
    recipe: Recipe
    spec: Spec  # The recipe's, with the levels that can be made.
    searches: list[Search]

    def findings(self) -> list[Findings]:
        return [Findings.model_validate_json(search.file.read_bytes()) for search in self.searches]

    def shards(self) -> list[Shard]:
        """Once every search is done."""
        found = list(zip(self.searches, self.findings(), strict=True))
        if not any(findings.slots for _, findings in found):
            raise self.failure([short for _, findings in found for short in findings.shortfall])
        return into_shards((search.scene_number, slot) for search, findings in found for slot in findings.slots)

    def failure(self, shortfall: Sequence[Shortfall]) -> BoxplaceError:
        reason = Counter(short.reason for short in shortfall).most_common(1)[0][0]
        return BoxplaceError(
            f"{self.job.dataset.dataroot}: no vehicle of {self.name} fits at every level (most often: {reason}); "
            "try other scenes, ranges or levels, in a new folder"
        )


def start_suite(settings: SuiteSettings, prepare: Prepare = prepare_here) -> Build:
    spec, folder = read_spec(settings.spec), settings.dir.resolve()
    spec = spec.model_copy(update={"groups": settings.groups or spec.groups})
    dataset = open_dataset(settings.dataroot, settings.version)
    refuse_inside(settings.dir, settings.dataroot)
    if not (folder / _RECIPE).exists():
        refuse_occupied(settings.dir, "suite")
    scenes = _long_scenes(dataset, settings, spec)
    values = settings.model_dump(include={"dataroot", "version", "seed", "meshes"}) | {
        "store": folder / STORE,
        "scenes": [scene.name for scene in scenes],
        "generator": "render",  # It alone shows one vehicle from every side.
        "tracks": False,
        "edits": 1,
        "classes": None if spec.factor == "class" else [*spec.classes, *["car"] * (spec.factor == "occlusion")],
        "min_visible_share": _MIN_OCCLUDED_VISIBLE_SHARE if spec.factor == "occlusion" else spec.min_visible_share,
    }
    job, _ = plan_job(AugmentSettings.model_validate(values), prepare)
    scenes, usable = [scene for scene in scenes if not scene.lacks], _with_usable_levels(spec, job)
    recipe = Recipe(
        spec=spec,
        seed=settings.seed,
        version=dataset.catalogue.version,
        source_fingerprint=dataset.fingerprint,
        generator_digest=job.generator.digest,
        scenes=[scene.name for scene in scenes],
    )
    _claim(folder, recipe)
    return Build(folder, Path(settings.spec).stem, job, recipe, usable, _searches(usable, job, scenes, folder))


def _long_scenes(dataset: Dataset, settings: SuiteSettings, spec: Spec) -> list[SceneEntry]:
    if not dataset.catalogue.has_sequences:
        raise BoxplaceError(f"{settings.dataroot}: its frames stand alone, and a suite needs nuScenes drives")
    scenes = dataset.catalogue.select(settings.split, settings.scenes, for_testing=True)
    if not (long := [scene for scene in scenes if len(scene.samples) > spec.history]):
        raise BoxplaceError(
            f"{settings.dataroot}: no scene to test on has the {spec.history + 1} key frames of a case and its history"
        )
    return long


def _with_usable_levels(spec: Spec, job: Job) -> Spec:
    if spec.factor != "class":
        return spec
    usable = tuple(
        name for name in map(str, spec.levels) if name in job.generator.classes and job.fleet.specimens(name)
    )
    if lacking := ", ".join(str(level) for level in spec.levels if level not in usable):
        problem = f"{lacking} need a mesh (see --meshes) and a category in the source"
        if len(usable) < 2:
            raise BoxplaceError(f"{job.dataset.dataroot}: fewer than two classes to compare: {problem}")
        log.warning(f"Classes are left out: {problem}.")
    return spec.model_copy(update={"levels": usable})


def _claim(folder: Path, recipe: Recipe) -> None:
    if not (folder / _RECIPE).exists():
        with staged(folder) as draft:
            draft.mkdir()
            (draft / _RECIPE).write_text(recipe.model_dump_json(indent=1))
    try:
        old = Recipe.model_validate_json((folder / _RECIPE).read_bytes())
    except ValueError:
        raise BoxplaceError(f"{folder / _RECIPE}: not a suite that this release can resume") from None
    for before, now in ((old.spec, recipe.spec), (old, recipe)):
        if name := next((name for name, value in now if getattr(before, name) != value), None):
            raise BoxplaceError(f"{folder}: was made with another {name.replace('_', ' ')} setting; name a new folder")


def _searches(spec: Spec, job: Job, scenes: Sequence[SceneEntry], folder: Path) -> list[Search]:
    """Clips never overlap. With sweeps a spare frame parts them, since its stack still shows the vehicles before."""
    spacing = spec.history + 1 + any(map(job.dataset.has_sweeps, scenes))
    ends = [scene.samples[: spec.history - 1 : -1] for scene in scenes]
    homes = apportion(spec.groups, (len(own[::spacing]) for own in ends), np.random.default_rng(job.settings.seed))
    groups, bands_m = defaultdict(list), spec.bands_m
    for number, home in enumerate(homes.tolist()):
        turn, place = divmod(number, len(spec.classes))
        name, band_m = spec.classes[place], bands_m[(turn + place) % len(bands_m)]
        slot = Slot(f"group-{number:04}", name, history=spec.history, speed_m_s=spec.speed_m_s, range_m=band_m)
        groups[home].append(slot)
    return [
        Search(spec, scenes[home].number, ends[home], spacing, tuple(own), folder / _SCOUTED / f"{home}.json")
        for home, own in sorted(groups.items())
    ]


def finish_suite(build: Build, store: Store) -> Manifest:
    """Exports a store that has passed the gate. The manifest comes last: with it the suite is whole."""
    manifest, control = _manifest(build, store), build.folder / VARIANTS / CONTROL
    for variant in Progress("Writing", len(manifest.levels) + 1, "dataroots").over([CONTROL, *manifest.levels]):
        if (dataroot := control.with_name(variant)).exists():
            continue
        with staged(dataroot) as draft:
            if variant == CONTROL:
                write_excerpt(build.job.dataset, {token for own in manifest.samples.values() for token in own}, draft)
            else:
                update_nuscenes(Edited(store.path, variant), draft, copy=False, excerpt=control)
    with staged(build.folder / MANIFEST) as draft:
        draft.write_text(manifest.model_dump_json(indent=1))
    return manifest


def _manifest(build: Build, store: Store) -> Manifest:
    spec, scenes, keys = build.spec, build.job.dataset.catalogue.scenes, store.provenance.shards
    levels = {spec.variant(level): level for level in spec.levels}
    edits = pd.concat(store.table(key, "edits").assign(scene=scenes[scene_number(key)].name) for key in keys)
    broken = _broken_groups(store)
    shortfall = [short for findings in build.findings() for short in findings.shortfall]
    shortfall += [Shortfall(group=name, reason=f"not scored: {reason}") for name, reason in broken.items()]
    whole = {group.edit_id for search in build.searches for group in search.groups} - broken.keys()
    cases = [Case(group=row["edit_id"], **row) for row in edits[edits["edit_id"].isin(whole)].to_dict("records")]
    if not cases:
        raise build.failure(shortfall)
    samples = {}
    for scene in scenes:
        if places := [scene.samples.index(token) for token in edits["sample"][edits["scene"] == scene.name]]:
            samples[scene.name] = list(scene.samples[min(places) - spec.history : max(places) + 1])
    return Manifest(
        **dict(build.recipe),
        name=build.name,
        levels=levels,
        left_out=[str(level) for level in build.recipe.spec.levels if level not in spec.levels],
        samples=samples,
        cases=sorted(cases, key=lambda case: (case.group, list(levels).index(case.variant))),
        shortfall=sorted(shortfall, key=lambda short: short.group),
    ).sealed(store)


def _broken_groups(store: Store) -> dict[str, str]:
    """A level can pass its trial and still fail among its frame's later vehicles. Then no level of it may count."""
    broken: dict[str, str] = {}
    for key in store.provenance.shards:
        rejects, labels = store.table(key, "rejects"), store.table(key, "annotations")
        blank = labels[labels["token"].isin(store.table(key, "edits")["token"]) & (labels["lidar_points"] == 0)]
        causes = dict.fromkeys(blank["edit_id"], "no lidar return in its box") | dict(
            zip(rejects["edit_id"], rejects["reason"], strict=True)
        )
        broken |= {name.removesuffix(OCCLUDER): f"{key.split('/')[0]}: {cause}" for name, cause in causes.items()}
    return broken
