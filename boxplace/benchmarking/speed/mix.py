"""The crops of real edits, and what a sampler takes for one of them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from boxplace.augmenting.job import plan_job
from boxplace.augmenting.shard import set_stage
from boxplace.benchmarking.quality import Paint
from boxplace.conditioning.example import Crop, Example
from boxplace.edits.protocol import PaintRequest
from boxplace.errors import BoxplaceError
from boxplace.files import home
from boxplace.generators.diffusion import crop_of
from boxplace.models.card import TOWN_MODEL, least_side
from boxplace.preparing.scene_cache import Prepare
from boxplace.progress import Stopwatch
from boxplace.settings import AugmentSettings


def planned_crops(dataroot: Path, version: str | None, edits: int, prepare: Prepare) -> list[Crop]:
    """Of the edits that `augment` plans by default, from small to large."""
    settings = AugmentSettings(
        dataroot=dataroot, version=version, store=home() / "unused", edits=edits, model=TOWN_MODEL, tracks=False
    )
    (job, shards), crops = plan_job(settings, prepare), []
    for shard in shards:
        filler = set_stage(job, shard).filler
        filler.plan(shard.slots, lambda _: None)
        for edit in filler.planner.anchors:
            pixels = edit.frame.picture(edit.views[0].channel).read()
            crops.append(crop_of(PaintRequest(edit, edit.views[0], pixels, np.zeros(pixels.shape[:2], bool))))
    if not crops:
        raise BoxplaceError(f"{dataroot}: has no room for a new vehicle")
    return sorted(crops, key=lambda crop: len(crop.picture))


def seconds_each(paint: Paint, crops: Sequence[Crop], sides_px: Sequence[int], count: int, rounds: int = 2) -> float:
    """From a crop to its painting. `count` crops are timed at each size, and weigh as much as the size is needed.

    The best round counts, which leaves out warming up and compiling.
    """
    by_side = defaultdict(list)
    for crop in crops:
        by_side[least_side(len(crop.picture), sides_px)].append(crop)
    total_s = 0.0
    for side_px, own in by_side.items():
        chosen, best_s = list(islice(cycle(own[:: max(len(own) // count, 1)]), count)), math.inf
        for _ in range(rounds):
            with (watch := Stopwatch()):
                paint([Example.of(crop, "box-map", side_px) for crop in chosen], range(count))
            best_s = min(best_s, watch.elapsed_s)
        total_s += best_s / count * len(own)
    return total_s / len(crops)
