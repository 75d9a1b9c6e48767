"""Splits a dataset's pictures, one group of overlapping vehicles at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import shapely

from boxplace.datasets.frames import Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.destinations import refuse_inside
from boxplace.errors import BoxplaceError
from boxplace.geometry.windows import Window
from boxplace.layer_settings import SplitSettings
from boxplace.locations import absolute
from boxplace.models.card import own_digest
from boxplace.splitting.completing import crop_around
from boxplace.splitting.models import layer_model_folder
from boxplace.store.stacks import StackProvenance, StackStore
from boxplace.town.layout import are_town

SHARD_FRAMES = 2  # A shard is held in memory, with every layer at full size.
MIN_GROUP_PX = 24  # High.


@dataclass(frozen=True)
class Splitting:
    """What every shard of a run shares."""

    settings: SplitSettings
    dataset: Dataset
    model: Path


class Part(NamedTuple):
    """A shard: a few key frames of one scene."""

    number: int
    scene_number: int
    first: int
    frames: int


def open_splitting(settings: SplitSettings) -> tuple[Splitting, list[Part], StackStore]:
    dataset, model = open_dataset(settings.dataroot, settings.version), layer_model_folder(settings.model)
    refuse_inside(settings.store, settings.dataroot)
    scenes = dataset.catalogue.select(settings.split, settings.scenes)
    if not settings.model and not are_town(scenes):
        raise BoxplaceError(f"{settings.dataroot}: the shipped layer model knows only the town; give a --model")
    starts = [(scene, first) for scene in scenes for first in range(0, len(scene.samples), SHARD_FRAMES)]
    parts = [Part(n, s.number, first, min(len(s.samples) - first, SHARD_FRAMES)) for n, (s, first) in enumerate(starts)]
    values = settings.model_dump(include={"seeds", "seed"}) | {"model": own_digest(model)}
    provenance = StackProvenance.of_scenes(values, len(parts), dataset, scenes, is_split=True)
    job = Splitting(settings.model_copy(update={"store": absolute(settings.store)}), dataset, model)
    return job, parts, StackStore.open_for(job.settings.store, provenance)


def split_part(job: Splitting, part: Part, advance: Callable[[int], None] = lambda _: None) -> list[str]:
    """Gives the reasons for which frames were skipped."""
    from boxplace.splitting.splitter import open_splitter  # Loads torch.

    store, scene = StackStore(job.settings.store), job.dataset.catalogue.scenes[part.scene_number]
    splitter, stacks, faults = open_splitter(job.model), [], []
    for frame in job.dataset.frames(scene)[part.first : part.first + part.frames]:
        faults += [frame.fault] if frame.fault else []
        for picture in () if frame.fault else frame.pictures:
            pixels = picture.read()
            for window in _groups(frame, picture):
                stack = splitter.split(window.cut(pixels), job.settings.seeds, job.settings.seed)
                name = f"{picture.file}@{window.left},{window.top}"
                stacks.append(replace(stack, name=name, is_held_out=scene.held_out))
        advance(1)
    store.commit(part.number, stacks)
    return faults


def _groups(frame: Frame, picture: Picture) -> Iterator[Window]:
    outlines = picture.camera.outlines([a.box for a in frame.annotations if a.vehicle_class])
    for group in shapely.get_parts(shapely.union_all(outlines[shapely.area(outlines) > 0])):
        if (tight := Window.around(group)).height >= MIN_GROUP_PX:
            yield crop_around(tight, picture.camera)
