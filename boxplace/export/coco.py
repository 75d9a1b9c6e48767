"""COCO: every picture, with a 2D box and a mask for each labelled object that shows in it."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import shapely
from pycocotools import mask as rle

from boxplace.arrays import Mask
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.export.files import write_file, write_picture
from boxplace.export.source import Edited
from boxplace.meshes.standins import likely_silhouette
from boxplace.preparing.masks import PictureMasks
from boxplace.store.shard import ShardData
from boxplace.store.tables import Row

MIN_SHOWN_SHARE = 0.1  # For a real object, by the likely silhouettes of those in front.
MIN_AREA_PX = 16


def write_coco(edited: Edited, draft: Path, copy: bool, edited_only: bool, boxes_only: bool) -> None:
    images, annotations = defaultdict[str, list[Row]](list), defaultdict[str, list[Row]](list)
    source = edited.source
    names = {
        name
        for scene in source.catalogue.scenes
        for name in source.batch("annotations", scene)["category"].unique().to_pylist()
    }
    categories = {name: number for number, name in enumerate(sorted(names | set(source.catalogue.categories)), 1)}
    for scene, frame, shard in edited.frames(edited_only):
        split = "val" if scene.held_out else "train"
        for picture in frame.pictures:
            write_picture(picture, draft / "images" / picture.file, copy)
            image_id, camera = sum(map(len, images.values())) + 1, picture.camera
            size = {"width": camera.width_px, "height": camera.height_px}
            images[split].append({"id": image_id, "file_name": picture.file, "sample": frame.token} | size)
            for annotation, shape in _shapes(frame, picture, shard, boxes_only):
                ids = {
                    "id": sum(map(len, annotations.values())) + 1,
                    "image_id": image_id,
                    "category_id": categories[annotation.category],
                }
                marks = {"iscrowd": 0, "token": annotation.token, "synthetic": annotation.is_synthetic}
                annotations[split].append(ids | shape | marks)
    listed = [{"id": number, "name": name} for name, number in categories.items()]
    for split, rows in images.items():
        content = {"info": {}, "images": rows, "annotations": annotations[split], "categories": listed}
        write_file(draft / "annotations" / f"instances_{split}.json", msgspec.json.encode(content))


def _shapes(
    frame: Frame, picture: Picture, shard: ShardData | None, boxes_only: bool
) -> Iterator[tuple[Annotation, Row]]:
    masks, camera = PictureMasks(frame, picture), picture.camera
    rows = shard.patches[(shard.patches["file"] == picture.file) & (shard.patches["token"] != "")] if shard else None
    new = {} if shard is None or rows is None else dict(zip(rows["token"], shard.patches_of(rows), strict=True))
    painted = {token: camera.window.cut(patch.visible, patch.window) for token, patch in new.items()}
    for number, annotation in enumerate(frame.annotations):
        if not (view := masks.sightlines.view(annotation.box)):
            continue
        own = likely_silhouette(annotation.vehicle_class, annotation.box, camera) & view.outline
        nearer = [frame.annotations[n] for n in view.occluders]
        shown = own - shapely.union_all(
            [shapely.Polygon(), *(likely_silhouette(a.vehicle_class, a.box, camera) for a in nearer)]
        )
        shown_px = painted[annotation.token].sum() if annotation.token in painted else shown.area
        if shown_px < max(MIN_SHOWN_SHARE * own.area, MIN_AREA_PX):
            continue
        if boxes_only and own.area:
            left, top, right, bottom = np.round(np.add(own.bounds, 0.5), 1).tolist()
            yield annotation, {"bbox": [left, top, right - left, bottom - top], "area": round(own.area, 1)}
        elif (
            not boxes_only
            and (
                mask := painted[annotation.token] if annotation.token in painted else _real_mask(masks, number, painted)
            ).any()
        ):
            code = rle.encode(np.asfortranarray(mask, np.uint8))
            yield (
                annotation,
                {
                    "bbox": rle.toBbox(code).tolist(),
                    "area": int(mask.sum()),
                    "segmentation": {"size": code["size"], "counts": code["counts"].decode()},
                },
            )


def _real_mask(masks: PictureMasks, number: int, painted: dict[str, Mask]) -> Mask:
    window, view = masks.picture.camera.window, masks.sightlines.view(masks.sightlines.boxes[number])
    mask = masks.mask(number, window)
    for other in view.occluders if view else ():
        if masks.frame.annotations[other].token not in painted:
            mask &= ~masks.mask(other, window)
    for cover in painted.values():
        mask &= ~cover
    return mask
