"""The full annotations of an edited key frame: the source's that are left, and one for each new vehicle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxplace.datasets.clouds import Cloud, read_cloud
from boxplace.datasets.frames import VISIBILITY_BOUNDS, Annotation, Frame, visibility_level
from boxplace.edits.types import Painted, Slot
from boxplace.edits.views import Sightlines, in_front, shape_of
from boxplace.files import digest
from boxplace.geometry.windows import Window


def new_instance(slot: Slot, fingerprint: str, seed: int) -> str:
    # With the source's fingerprint in it, an export that is augmented again gets other tokens.
    return digest(fingerprint, seed, slot.variant, slot.edit_id)


def new_annotation(painted: Painted, instance: str) -> Annotation:
    edit = painted.edit
    return Annotation(
        token=digest(instance, edit.frame.token),
        instance=instance,
        category=edit.category,
        vehicle_class=edit.slot.vehicle_class,
        box=edit.box,
        visibility=visibility_level(painted.visible_share),
        attribute=edit.attribute,
        lidar_points=-1,
        radar_points=0,
    )


def recounted(annotations: Sequence[Annotation], clouds: Sequence[Cloud]) -> list[Annotation]:
    """Radar counts change only by what the files that are there gained and lost."""
    sweeps_m = [cloud.world_m(cloud.read()) for cloud in clouds if not cloud.is_radar]
    radars = [cloud for cloud in clouds if cloud.is_radar]
    before_m, after_m = (
        np.vstack([np.zeros((0, 3)), *(radar.world_m(read(radar)) for radar in radars)])
        for read in (lambda radar: read_cloud(radar.path, radar.fields), Cloud.read)
    )
    counted = []
    for annotation in annotations:
        box = annotation.box
        lidar = len(box.rows_inside(sweeps_m[0])) if sweeps_m else annotation.lidar_points
        elsewhere = max(annotation.radar_points - len(box.rows_inside(before_m)), 0)
        counted.append(replace(annotation, lidar_points=lidar, radar_points=elsewhere + len(box.rows_inside(after_m))))
    return counted


def after_edits(annotation: Annotation, frame: Frame, edits: Sequence[Painted], revealed: float = 0) -> Annotation:
    """`revealed` is the share of the object that removed vehicles hid."""
    if not annotation.visibility or (annotation.visibility == 1 and not revealed):
        return annotation
    # Only the level is known, so take the middle of its span.
    share = (VISIBILITY_BOUNDS[annotation.visibility - 1] + VISIBILITY_BOUNDS[annotation.visibility]) / 2
    share = min(share + revealed, 1) * (1 - _covered_share(annotation, frame, edits))
    return replace(annotation, visibility=visibility_level(share))


def revealed_shares(source: Frame, cleared: Frame) -> dict[str, float]:
    """By annotation: how much of it only the vehicles that are now gone stood in front of."""
    left = {annotation.token for annotation in cleared.annotations}
    if len(left) == len(source.annotations):
        return {}
    whole_px, revealed_px = dict.fromkeys(left, 0.0), dict.fromkeys(left, 0.0)
    for picture in source.pictures:
        sightlines = Sightlines(picture.channel, picture.camera, [a.box for a in source.annotations])
        for annotation in cleared.annotations:
            if not (view := sightlines.view(annotation.box)):
                continue
            clear = shape_of(annotation, view.camera)
            whole_px[annotation.token] += clear.area
            for other in sorted((source.annotations[n] for n in view.occluders), key=lambda a: a.token not in left):
                rest = clear - shape_of(other, view.camera)
                revealed_px[annotation.token] += (clear.area - rest.area) * (other.token not in left)
                clear = rest
    return {token: area_px / whole_px[token] for token, area_px in revealed_px.items() if area_px}


def _covered_share(annotation: Annotation, frame: Frame, edits: Sequence[Painted]) -> float:
    covered_px = 0
    for picture in frame.pictures:
        camera = picture.camera
        patches = [(p.edit, view, patch) for p in edits for view, patch in zip(p.edit.views, p.patches, strict=True)]
        patches = [entry for entry in patches if entry[1].channel == picture.channel]
        if not patches or (outline := camera.outline(annotation.box)).area == 0:
            continue
        window = Window.around(outline)
        covered = np.zeros((window.height, window.width), bool)
        for edit, view, patch in patches:
            if in_front(camera, edit.box, annotation.box, view.outline & outline):
                covered |= window.cut(patch.visible, patch.window)
        covered_px += int((covered & window.fill(shape_of(annotation, camera))).sum())
    if not covered_px:
        return 0.0
    return min(covered_px / float(sum(shape_of(annotation, p.camera).area for p in frame.pictures)), 1.0)
