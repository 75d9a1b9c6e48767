"""A few edits from all over a store, before and after."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import cv2
import numpy as np
import pandas as pd

from boxplace.arrays import Floats, Pixels
from boxplace.datasets.frames import Frame
from boxplace.datasets.index import Dataset
from boxplace.datasets.inferred_road import infer_road
from boxplace.export.source import scene_number
from boxplace.geometry.boxes import EDGES, Box
from boxplace.geometry.cameras import NEAR_PLANE_M, Camera
from boxplace.geometry.windows import Window
from boxplace.report.birds_eye import GONE, NEW, birds_eye
from boxplace.store.store import Store
from boxplace.store.tables import boxes_of

SIZE_PX = (720, 480)
FRONT = (255, 215, 0)
Line = tuple[Floats, tuple[int, int, int]]  # Its two ends in pixels, and its colour.


@dataclass(frozen=True, eq=False)
class Example:
    edit: Any  # Its row of `edits`.
    channel: str
    before: Pixels
    after: Pixels
    old_lines: list[Line]
    new_lines: list[Line]
    above: Pixels
    box: Box
    camera: Camera  # That of `before` and `after`.


def examples(store: Store, dataset: Dataset, edits: pd.DataFrame, most: int) -> Iterator[Example]:
    """`edits` has each one's place among the store's shards in `shard`. Every action and class gets its turn."""
    shuffled = edits.sample(frac=1, random_state=0)
    groups = [group.index[:most] for _, group in shuffled.groupby(["action", "vehicle_class"])]
    chosen = edits.loc[[row for rows in zip_longest(*groups) for row in rows if row is not None][:most]]
    for number, group in chosen.groupby("shard"):
        key = store.provenance.shards[number]
        shard, scene = store.read(key, lazily=True), dataset.catalogue.scenes[scene_number(key)]
        frames, road = {frame.token: frame for frame in dataset.frames(scene)}, dataset.road(scene)
        for edit in group.itertuples():
            before, gone = frames[edit.sample], shard.removals[shard.removals["sample"] == edit.sample]
            after = shard.applied(before)
            own = [a.box for a in after.annotations if a.token == edit.token] + boxes_of(
                gone[gone["edit_id"] == edit.edit_id]
            )
            yield _example(
                edit,
                before,
                after,
                own,
                boxes_of(gone),
                birds_eye(after, road or infer_road(before), own[0], boxes_of(gone)),
            )


def _example(edit: Any, before: Frame, after: Frame, own: list[Box], gone: list[Box], above: Pixels) -> Example:
    picture = max(before.pictures, key=lambda picture: picture.camera.outline(own[0]).area)
    camera, whole = picture.camera, picture.camera.window
    outline = camera.outline(own[0]) | camera.outline(own[-1])
    tight = Window.around(outline) if outline.area else whole
    aspect = SIZE_PX[0] / SIZE_PX[1]
    height = min(
        max(round(1.7 * max(tight.height, tight.width / aspect)), whole.height // 3),
        whole.height,
        int(whole.width / aspect),
    )
    width = round(height * aspect)
    left, top = tight.left + (tight.width - width) // 2, tight.top + (tight.height - height) // 2
    window = Window(min(max(left, 0), whole.width - width), min(max(top, 0), whole.height - height), width, height)
    method, zoomed = (
        cv2.INTER_AREA if width > SIZE_PX[0] else cv2.INTER_CUBIC,
        camera.cropped(window, SIZE_PX[0] / width),
    )
    old, new = (
        cv2.resize(window.cut(f.picture(picture.channel).read()), SIZE_PX, interpolation=method)
        for f in (before, after)
    )
    made = [a.box for a in after.annotations if a.is_synthetic]
    return Example(
        edit,
        picture.channel,
        old,
        new,
        box_lines(zoomed, gone, GONE),
        box_lines(zoomed, made, NEW),
        above,
        own[0],
        zoomed,
    )


def box_lines(camera: Camera, boxes: list[Box], colour: tuple[int, int, int]) -> list[Line]:
    return [
        (camera.project(box.corners_m[edge]).round(1), FRONT if (edge >= 4).all() else colour)
        for box in boxes
        if camera.outline(box).area
        for edge in EDGES[(camera.depth_m(box.corners_m)[EDGES] > NEAR_PLANE_M).all(1)]
    ]


def sheet(shown: Iterator[Example]) -> Pixels:
    """Rows of three: before, after, and after with the new labels."""
    rows = []
    for example in shown:
        labelled = example.after.copy()
        for ends, colour in example.new_lines:
            cv2.polylines(labelled, [ends.round().astype(np.int32)], False, colour, 1, cv2.LINE_AA)
        rows.append(np.hstack([example.before, example.after, labelled]))
    return np.vstack(rows)
