"""Splits a dataset's pictures, one group of overlapping vehicles at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.destinations import refuse_inside
from boxplace.geometry.windows import Window
from boxplace.layer_settings import SplitSettings
from boxplace.locations import absolute
from boxplace.models.card import own_digest
from boxplace.splitting.completing import crop_around
from boxplace.splitting.models import layer_model_folder
from boxplace.store.stacks import StackProvenance, StackStore

MIN_GROUP_PX = 24  # High.


@dataclass(frozen=True)
class Splitting:
    """What every shard of a run shares. A shard is a scene."""

    settings: SplitSettings
    dataset: Dataset
    scenes: list[SceneEntry]
    model: Path


def open_splitting(settings: SplitSettings) -> tuple[Splitting, StackStore]:
    dataset, model = open_dataset(settings.dataroot, settings.version), layer_model_folder(settings.model)
    refuse_inside(settings.store, settings.dataroot)
    scenes = dataset.catalogue.select(settings.split, settings.scenes)
    values = settings.model_dump(include={"seeds", "seed"}) | {"model": own_digest(model)}
    provenance = StackProvenance.of_scenes(values, len(scenes), dataset, scenes, is_split=True)
    job = Splitting(settings.model_copy(update={"store": absolute(settings.store)}), dataset, scenes, model)
    return job, StackStore.open_for(job.settings.store, provenance)


def split_scene(job: Splitting, number: int, advance: Callable[[int], None] = lambda _: None) -> list[str]:
    """Gives the reasons for which frames were skipped."""
    from boxplace.splitting.splitter import open_splitter  # Loads torch.

    splitter, stacks, faults = open_splitter(job.model), [], []
    for frame in job.dataset.frames(job.scenes[number]):
        faults += [frame.fault] if frame.fault else []
        for picture in () if frame.fault else frame.pictures:
            for window in _groups(frame, picture):
                stack = splitter.split(window.cut(picture.read()), job.settings.seeds, job.settings.seed)
                stacks.append(replace(stack, name=f"{picture.file}@{window.left},{window.top}"))
        advance(1)
    StackStore(job.settings.store).commit(number, stacks)
    return faults


def _groups(frame: Frame, picture: Picture) -> Iterator[Window]:
    outlines = picture.camera.outlines([a.box for a in frame.annotations if a.vehicle_class])
    for group in shapely.get_parts(shapely.union_all(outlines[shapely.area(outlines) > 0])):
        if (tight := Window.around(group)).height >= MIN_GROUP_PX:
            yield crop_around(tight, picture.camera)
