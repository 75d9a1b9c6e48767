"""COCO: every picture, with a 2D box, a mask and a place in the depth order for each labelled object that shows."""

from pathlib import Path

import numpy as np

from boxplace.arrays import Mask
from boxplace.datasets.frames import Frame, Picture
from boxplace.edits.types import Patch
from boxplace.edits.views import shape_of, uncovered
from boxplace.export.coco_rows import Coco, covers, mask_fields
from boxplace.export.files import write_picture
from boxplace.export.source import Edited
from boxplace.preparing.masks import PictureMasks
from boxplace.store.shard import ShardData
from boxplace.store.tables import Row

MIN_SHOWN_SHARE = 0.1  # For a real object, by the likely silhouettes of those in front.
MIN_AREA_PX = 16


def write_coco(edited: Edited, draft: Path, copy: bool, edited_only: bool, boxes_only: bool) -> None:
    source = edited.source
    used = (source.batch("annotations", scene)["category"].unique().to_pylist() for scene in source.catalogue.scenes)
    coco = Coco(set(source.catalogue.categories).union(*used))
    # Diffusion paints only what shows, so what it hides is no more known than a real vehicle's.
    is_amodal = edited.store.provenance.generator != "diffusion"
    for scene, frame, shard in edited.frames(edited_only):
        for picture in frame.pictures:
            write_picture(picture, draft / "images" / picture.file, copy)
            size = {"width": picture.camera.width_px, "height": picture.camera.height_px}
            image = {"file_name": picture.file, "sample": frame.token} | size
            coco.add(
                "val" if scene.held_out else "train", image, *_objects(frame, picture, shard, boxes_only, is_amodal)
            )
    coco.write(draft)


def _objects(
    frame: Frame, picture: Picture, shard: ShardData | None, boxes_only: bool, is_amodal: bool
) -> tuple[dict[int, Row], list[tuple[int, int]]]:
    """By their place in the frame, and which of them overlap."""
    masks, camera, new = PictureMasks(frame, picture), picture.camera, _new_patches(shard, picture)
    painted = {token: camera.window.cut(patch.visible, patch.window) for token, patch in new.items()}
    objects, pairs = dict[int, Row](), dict[tuple[int, int], bool]()
    for number, annotation in enumerate(frame.annotations):
        if not (view := masks.sightlines.view(annotation.box)):
            continue
        own, nearer = shape_of(annotation, camera), {n: shape_of(frame.annotations[n], camera) for n in view.occluders}
        shown = uncovered(own, list(nearer.values()))
        shown_px = painted[annotation.token].sum() if annotation.token in painted else shown.area
        if shown_px < max(MIN_SHOWN_SHARE * own.area, MIN_AREA_PX) or (boxes_only and not own.area):
            continue
        if boxes_only:
            left, top, right, bottom = np.round(np.add(own.bounds, 0.5), 1).tolist()
            row = {"bbox": [left, top, right - left, bottom - top], "area": round(own.area, 1)}
        elif patch := new.get(annotation.token):
            row = mask_fields(painted[annotation.token])
            row |= mask_fields(camera.window.cut(patch.silhouette, patch.window), "amodal_") if is_amodal else {}
        elif not (row := mask_fields(_real_mask(masks, number, painted)))["area"]:
            continue
        marks = {"category": annotation.category, "token": annotation.token, "synthetic": annotation.is_synthetic}
        objects[number] = row | marks
        pairs |= {(number, other): shape.intersects(own) for other, shape in nearer.items()}
    # A true outline can reach past the likely one.
    return objects, [(a, b) for (a, b), meet in pairs.items() if meet or covers(objects.get(b, {}), objects[a])]


def _new_patches(shard: ShardData | None, picture: Picture) -> dict[str, Patch]:
    if shard is None:
        return {}
    rows = shard.patches[(shard.patches["file"] == picture.file) & (shard.patches["token"] != "")]
    return dict(zip(rows["token"], shard.patches_of(rows), strict=True))


def _real_mask(masks: PictureMasks, number: int, painted: dict[str, Mask]) -> Mask:
    window, view = masks.picture.camera.window, masks.sightlines.view(masks.sightlines.boxes[number])
    mask = masks.mask(number, window)
    for other in view.occluders if view else ():
        if masks.frame.annotations[other].token not in painted:
            mask &= ~masks.mask(other, window)
    for cover in painted.values():
        mask &= ~cover
    return mask
