"""Rows of three: a picture before, after, and after with its new labels."""

from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np
import shapely

from boxplace.arrays import Pixels
from boxplace.datasets.index import Dataset
from boxplace.geometry.boxes import EDGES, Box
from boxplace.geometry.cameras import NEAR_PLANE_M, Camera
from boxplace.store.store import Store
from boxplace.store.tables import boxes_of

_WIDTH_PX = 640
_EDGE_COLOUR, _FRONT_COLOUR = (0, 255, 120), (255, 235, 0)


def before_and_after(store: Store, dataset: Dataset, rows: int = 4) -> Pixels:
    return np.vstack(list(islice(_rows(store, dataset, -(-rows // len(store.provenance.shards))), rows)))


def _rows(store: Store, dataset: Dataset, per_shard: int) -> Iterator[Pixels]:
    for key in store.provenance.shards:
        shard = store.read(key)
        frames = {frame.token: frame for frame in dataset.frames(dataset.catalogue.scenes[int(key.split("/")[1])])}
        # The pictures with the most edits, and among those the most new pixels.
        pictures = shard.patches.groupby(["sample", "channel"])["visible_px"].agg(["count", "sum"])
        for sample, channel in pictures.nlargest(per_shard, ["count", "sum"]).index:
            picture = frames[sample].picture(channel)
            before = picture.read()
            after = shard.edited(picture.file, before)
            labelled = after.copy()
            for box in boxes_of(
                shard.annotations[(shard.annotations["sample"] == sample) & (shard.annotations["edit_id"] != "")]
            ):
                draw_box(labelled, picture.camera, box)
            size_px = (3 * _WIDTH_PX, round(_WIDTH_PX * before.shape[0] / before.shape[1]))
            yield cv2.resize(np.hstack([before, after, labelled]), size_px, interpolation=cv2.INTER_AREA)


def draw_box(canvas: Pixels, camera: Camera, box: Box) -> None:
    """The front face is yellow."""
    if shapely.is_empty(camera.outline(box)):
        return
    for edge in EDGES[(camera.depth_m(box.corners_m)[EDGES] > NEAR_PLANE_M).all(1)]:
        start, end = camera.project(box.corners_m[edge]).round().astype(int).tolist()
        colour = _FRONT_COLOUR if (edge >= 4).all() else _EDGE_COLOUR
        cv2.line(canvas, start, end, colour, max(canvas.shape[1] // _WIDTH_PX, 1), cv2.LINE_AA)
