"""Turns what was done to a scene into a shard's tables and arrays."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from boxplace.augmenting.job import Job
from boxplace.augmenting.studio import Studio
from boxplace.datasets.frames import Frame
from boxplace.datasets.timeline import Timeline
from boxplace.edits.types import Edit, Slot
from boxplace.erasing.eraser import Erasure
from boxplace.geometry.boxes import Box
from boxplace.labels.relabel import after_edits, new_annotation, new_instance, recounted, revealed_shares
from boxplace.progress import timed
from boxplace.store.shard import ShardBuilder, ShardData
from boxplace.store.tables import Row, annotation_row


@timed("labels")
def pack(
    job: Job, source: Timeline, cleared: Timeline, erasures: Sequence[Erasure], studio: Studio, rejects: list[Row]
) -> ShardData:
    builder = ShardBuilder()
    lengths = Counter(painted.edit.slot.edit_id for key in cleared.keys for painted in studio.kept[key.token])
    for before, frame in zip(source.frames, cleared.frames, strict=True):
        paintings, gone = studio.kept[frame.token], [erasure for erasure in erasures if frame.token in erasure.cleared]
        if not (paintings or gone):
            continue
        clouds = studio.sensing.clouds(frame, paintings)
        new = [
            new_annotation(p, new_instance(p.edit.slot, job.dataset.fingerprint, job.settings.seed)) for p in paintings
        ]
        for erasure in gone:
            builder.add_patches(frame, erasure.slot.edit_id, "", [c.patch for c in erasure.cleared[frame.token]])
        for painted, annotation in zip(paintings, new, strict=True):
            builder.add_patches(
                frame, painted.edit.slot.edit_id, "" if frame.next_key else annotation.token, painted.patches
            )
        builder.add_clouds(frame, clouds)
        if frame.next_key:
            continue
        revealed = revealed_shares(before, frame)
        old = [after_edits(a, frame, paintings, revealed.get(a.token, 0)) for a in frame.annotations]
        owners = [""] * len(old) + [painted.edit.slot.edit_id for painted in paintings]
        for annotation, edit_id in zip(recounted(old + new, clouds), owners, strict=True):
            builder.rows["annotations"].append(annotation_row(frame.token, annotation, edit_id))
        for erasure in gone:
            slot, target = erasure.slot, erasure.annotations[frame.token]
            builder.rows["removals"].append(annotation_row(frame.token, target, slot.edit_id))
            if slot.action == "remove" and slot.spot and slot.spot.sample == frame.token:
                counts = {"cameras": len(erasure.cleared[frame.token]), "frames": len(erasure.annotations)}
                builder.rows["edits"].append(_placed_row(slot, frame, target.box) | counts)
        for painted, annotation in zip(paintings, new, strict=True):
            if (edit := painted.edit).is_anchor:
                names = {"token": annotation.token, "instance": annotation.instance}
                builder.rows["edits"].append(
                    edit_row(edit, lengths[edit.slot.edit_id]) | names | {"visible_share": painted.visible_share}
                )
    builder.rows["rejects"] = rejects
    return builder.build()


def edit_row(anchor: Edit, frames: int) -> Row:
    look = {"look": anchor.look.name, "donor": anchor.look.instance, "cameras": len(anchor.views)}
    motion = {"frames": frames, "speed_m_s": np.linalg.norm(anchor.velocity_m_s)}
    return _placed_row(anchor.slot, anchor.frame, anchor.box) | look | motion


def _placed_row(slot: Slot, frame: Frame, box: Box) -> Row:
    ego_from_box = frame.world_from_ego.inverse() @ box.world_from_box
    x_m, y_m, _ = ego_from_box.translation_m
    pose = {"sample": frame.token, "x_m": x_m, "y_m": y_m, "yaw_deg": math.degrees(ego_from_box.yaw_rad)}
    return vars(slot) | pose | dict(zip(("length_m", "width_m", "height_m"), box.size_lwh_m, strict=True))
