"""Settles a run of `layered-scenes`, and makes its shards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boxplace.destinations import refuse_inside
from boxplace.errors import BoxplaceError
from boxplace.files import seeded
from boxplace.layer_settings import LayeredSettings
from boxplace.layering.recipe import Brief, Set, make_scene
from boxplace.layering.recorded_set import Recording, Shoot, plan_recording
from boxplace.layering.town_set import Town
from boxplace.locations import absolute
from boxplace.preparing.scene_cache import Prepare, prepare_here
from boxplace.stacks import Stack
from boxplace.store.stacks import StackProvenance, StackStore

SHARD_SCENES = 64
# By the number of vehicles. Scenes with more than a model has layers teach it to say so.
_SHARES = (0.02, 0.05, 0.17, 0.26, 0.3, 0.12, 0.08)
_SCENES_IN_A_PLACE = 32
_TOWN_TRIES, _RECORDED_TRIES = 1000, 40


@dataclass(frozen=True)
class Layering:
    """What every shard of a run shares."""

    settings: LayeredSettings
    recording: Recording | None

    @property
    def shards(self) -> int:
        return -(-self.settings.count // SHARD_SCENES)

    def size_of(self, shard: int) -> int:
        return min(SHARD_SCENES, self.settings.count - shard * SHARD_SCENES)


def open_layering(settings: LayeredSettings, prepare: Prepare = prepare_here) -> tuple[Layering, StackStore]:
    recording = plan_recording(settings, prepare) if settings.dataroot else None
    job = Layering(settings.model_copy(update={"store": absolute(settings.store)}), recording)
    values = settings.model_dump(include={"count", "width_px", "height_px", "seed"})
    if not recording:
        return job, StackStore.open_for(job.settings.store, StackProvenance(settings=values, shards=job.shards))
    refuse_inside(settings.store, recording.dataset.dataroot)
    values |= settings.model_dump(include={"repaint", "repaint_base", "repaint_controlnet"})
    values |= {"vehicles": recording.generator.digest}
    has_bank = recording.generator.name == "transplant"
    donors = recording.dataset.catalogue.donors_for(recording.scenes, settings.bank_scenes) if has_bank else []
    provenance = StackProvenance.of_scenes(values, job.shards, recording.dataset, recording.scenes, donors)
    return job, StackStore.open_for(job.settings.store, provenance)


def make_shard(job: Layering, number: int, advance: Callable[[int], None] = lambda _: None) -> None:
    store, stacks = StackStore(job.settings.store), []
    for place, stack in enumerate(_scenes(job, number)):
        stacks += [replace(stack, name=f"{number * SHARD_SCENES + place:07}")] if stack else []
        advance(1)
    store.commit(number, stacks)


def _scenes(job: Layering, number: int) -> Iterator[Stack | None]:
    settings, rng = job.settings, seeded("layered", job.settings.seed, number)
    sets: Callable[[np.random.Generator], Set[Any] | None]
    is_barren = False
    for place in range(job.size_of(number)):
        if place % _SCENES_IN_A_PLACE == 0 or is_barren:
            sets = (Shoot(job.recording, rng) if job.recording else Town(int(rng.integers(1 << 30)), rng)).set
        brief = Brief(int(rng.choice(len(_SHARES), p=_SHARES)), settings.width_px, settings.height_px)
        if job.recording:
            fewer = (_tried(sets, replace(brief, enough=count), rng, _RECORDED_TRIES) for count in (2, 1))
            is_barren = (stack := next(filter(None, fewer), None)) is None
            yield stack
        else:
            yield town_scene(sets, brief, rng)


def town_scene(sets: Callable[[np.random.Generator], Set[Any] | None], brief: Brief, rng: np.random.Generator) -> Stack:
    if stack := _tried(sets, brief, rng, _TOWN_TRIES):
        return stack
    raise BoxplaceError(f"the town has no place for {brief.vehicles} vehicles")


def _tried(
    sets: Callable[[np.random.Generator], Set[Any] | None], brief: Brief, rng: np.random.Generator, tries: int
) -> Stack | None:
    places = filter(None, (sets(rng) for _ in range(tries)))
    return next(filter(None, (make_scene(place, brief, rng) for place in places)), None)
