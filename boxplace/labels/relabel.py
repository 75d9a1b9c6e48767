"""The full annotations of an edited frame: the source's, some now less visible, and one for each new vehicle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxplace.datasets.frames import VISIBILITY_BOUNDS, Annotation, Frame, visibility_level
from boxplace.edits.types import Painted
from boxplace.edits.views import in_front
from boxplace.files import digest
from boxplace.geometry.windows import Window


def new_annotation(painted: Painted, fingerprint: str, seed: int) -> Annotation:
    edit = painted.edit
    # With the source's fingerprint in it, an export that is augmented again gets other tokens.
    instance = digest(fingerprint, seed, edit.slot.variant, edit.slot.edit_id)
    return Annotation(
        token=digest(instance, edit.frame.token),
        instance=instance,
        category=edit.category,
        vehicle_class=edit.slot.vehicle_class,
        box=edit.box,
        visibility=visibility_level(painted.visible_share),
        attribute=edit.attribute,
        lidar_points=0,  # The point clouds are not edited, so no return is this vehicle's.
        radar_points=0,
    )


def after_edits(annotation: Annotation, frame: Frame, edits: Sequence[Painted]) -> Annotation:
    if annotation.visibility <= 1 or not (covered := _covered_share(annotation, frame, edits)):
        return annotation
    # Only the level is known, so take the middle of its span.
    share = (VISIBILITY_BOUNDS[annotation.visibility - 1] + VISIBILITY_BOUNDS[annotation.visibility]) / 2
    return replace(annotation, visibility=visibility_level(share * (1 - covered)))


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
        covered_px += int((covered & window.fill(outline)).sum())
    if not covered_px:
        return 0.0
    return min(covered_px / float(sum(picture.camera.outline(annotation.box).area for picture in frame.pictures)), 1.0)
