"""One shard from start to end."""

import math
import resource
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from boxplace.augmenting.filling import Filler
from boxplace.augmenting.job import Job
from boxplace.augmenting.studio import Studio
from boxplace.blending.sun import Daylight
from boxplace.edits.protocol import Generator
from boxplace.edits.types import Edit, Painted, Shard
from boxplace.files import digest_files
from boxplace.generators.choice import GENERATORS
from boxplace.labels.relabel import after_edits, new_annotation
from boxplace.planning.planner import Planner
from boxplace.store.shard import ShardData, ShardSummary, packed
from boxplace.store.store import Store
from boxplace.store.tables import Row, annotation_row, make_table


def augment_shard(job: Job, shard: Shard, advance: Callable[[int], None] = lambda _: None) -> None:
    Store(job.settings.store).commit(shard.key, fill_shard(job, shard, advance))


def load_generator(job: Job, daylight: Daylight) -> Generator:
    return GENERATORS[job.generator.name].load(job.settings, job.generator, daylight)


def make_filler(job: Job, shard: Shard, advance: Callable[[int], None]) -> Filler:
    planner = Planner(job.dataset, job.dataset.catalogue.scenes[shard.scene_number], job.fleet, job.settings)
    planner.screen(shard.slots)
    generator = load_generator(job, Daylight(planner.frames, planner.scene.location))
    return Filler(planner, Studio(generator, job.settings.min_visible_share), job.class_mix, advance)


def fill_shard(job: Job, shard: Shard, advance: Callable[[int], None] = lambda _: None) -> ShardData:
    filler = make_filler(job, shard, advance)
    started_s = time.monotonic()
    filler.fill(shard.slots)
    frames = [group for token in filler.planner.sites if (group := filler.studio.kept[token])]
    edits, annotations = [], []
    for group in frames:
        frame = group[0].edit.frame
        annotations += [annotation_row(frame.token, after_edits(old, frame, group)) for old in frame.annotations]
        for painted in group:
            new = new_annotation(painted, job.dataset.fingerprint, job.settings.seed)
            annotations.append(annotation_row(frame.token, new, painted.edit.slot.edit_id))
            edits.append(edit_row(painted.edit) | {"token": new.token, "visible_share": painted.visible_share})
    kept = [painted for group in frames for painted in group]
    return ShardData(
        edits=make_table("edits", edits),
        annotations=make_table("annotations", annotations),
        patches=make_table("patches", _patch_rows(kept)),
        rejects=make_table("rejects", filler.rejects()),
        pixels=np.vstack(
            [np.zeros((0, 4), np.uint8), *(packed(patch) for painted in kept for patch in painted.patches)]
        ),
        summary=ShardSummary(
            bad_frames=list(filler.planner.bad_frames.values()),
            working_s=time.monotonic() - started_s,
            segmenting_s=filler.studio.segmenting.elapsed_s,
            peak_memory_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            * (1 if sys.platform == "darwin" else 1024),
        ),
    )


def edit_row(edit: Edit) -> Row:
    ego_from_box = edit.frame.world_from_ego.inverse() @ edit.box.world_from_box
    x_m, y_m, _ = ego_from_box.translation_m
    pose = {"sample": edit.frame.token, "x_m": x_m, "y_m": y_m, "yaw_deg": math.degrees(ego_from_box.yaw_rad)}
    size = dict(zip(("length_m", "width_m", "height_m"), edit.box.size_lwh_m, strict=True))
    return (
        vars(edit.slot)
        | pose
        | size
        | {"cameras": len(edit.views), "look": edit.look.name, "donor": edit.look.instance}
    )


def _patch_rows(kept: Sequence[Painted]) -> list[Row]:
    rows, offset = [], 0
    for painted in kept:
        frame = painted.edit.frame
        for patch in painted.patches:
            picture = frame.picture(patch.channel)
            source = {"channel": patch.channel, "file": picture.file, "source_digest": digest_files([picture.path])}
            place = vars(patch.window) | {"offset": offset, "visible_px": patch.visible.sum()}
            rows.append({"edit_id": painted.edit.slot.edit_id, "sample": frame.token} | source | place)
            offset += patch.window.area_px
    return rows
