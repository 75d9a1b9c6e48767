"""Judges vehicles in the town by drawing the town's own shapes into their boxes, both ways round.

Nothing is learnt: the rendering that matches the pixels best, at its best exposure and body colour, gives the heading.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import nnls

from boxplace.arrays import Mask, Pixels
from boxplace.edits.views import View
from boxplace.errors import BoxplaceError
from boxplace.export.source import scene_number, source_of
from boxplace.geometry.boxes import Box
from boxplace.geometry.windows import Window
from boxplace.locations import Location
from boxplace.meshes.caster import RayCaster
from boxplace.meshes.mesh import COLOURS, Material, Mesh
from boxplace.meshes.vehicles import shapes
from boxplace.preparing.masks import PictureMasks
from boxplace.store.store import Store
from boxplace.store.tables import boxes_of
from boxplace.town.layout import LOCATION
from boxplace.town.stage import daylight

# A vehicle is recognised when a rendering leaves at most this share of the error that one flat colour leaves.
RECOGNISED_ERROR_SHARE = 0.5
_NOON = np.array([0.0, 0, 1])


@dataclass
class Tally:
    judged: int = 0
    wrong_way: int = 0
    recognised: int = 0

    def add(self, picture: Pixels, view: View, hidden: Mask, box: Box, vehicle_class: str) -> None:
        turned = box.turned()
        as_labelled, as_turned = (
            min(_error_share(picture, view, hidden, shape.fitted(way)) for shape in shapes()[vehicle_class])
            for way in (box, turned)
        )
        self.judged += 1
        self.wrong_way += as_turned <= as_labelled
        self.recognised += min(as_labelled, as_turned) <= RECOGNISED_ERROR_SHARE

    def __str__(self) -> str:
        shares = (count / max(self.judged, 1) for count in (self.wrong_way, self.recognised))
        return "{} judged, {} face the wrong way ({:.1%}), {:.1%} recognised".format(
            self.judged, self.wrong_way, *shares
        )


def _error_share(picture: Pixels, view: View, hidden: Mask, mesh: Mesh) -> float:
    window = Window.around(view.outline) & view.camera.window
    faces, _ = RayCaster(mesh).cast(view.camera.position_m, view.camera.rays(window.pixels().reshape(-1, 2)))
    faces = faces.reshape(window.height, window.width)
    light = daylight(mesh, _NOON)[faces][..., None]
    materials = mesh.materials[faces]
    fixed, painted = (
        cv2.GaussianBlur(part, (3, 3), 0.6).reshape(*faces.shape, -1)
        for part in (COLOURS[materials] * light, (materials == Material.PAINT)[..., None] * light)
    )
    used = (cv2.erode((faces >= 0).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0) & ~hidden[window.slices()]
    if not used.any():
        return math.inf
    seen, fixed, painted = picture[window.slices()][used] / 255, fixed[used], painted[used]
    # Exposure, black level and body colour are free.
    terms = np.column_stack([fixed.ravel(), np.ones(fixed.size), np.kron(painted, np.eye(3))])
    factors, _ = nnls(terms, seen.ravel())
    return float(np.square(seen.ravel() - terms @ factors).mean() / max(seen.var(0).mean(), 1e-9))


def judge_store(path: str | Location) -> dict[str, Tally]:
    """The new vehicles, and beside them the judge's own error on the town's vehicles in the same pictures."""
    store = Store(path)
    dataset = source_of(store)
    tallies = {"new vehicles": Tally(), "the town's own": Tally(), "the town's own, labelled backwards": Tally()}
    new, own, backwards = tallies.values()
    for key in store.provenance.shards:
        shard, scene = store.read(key), dataset.catalogue.scenes[scene_number(key)]
        if scene.location != LOCATION:
            raise BoxplaceError(f"{path}: was not made from the town, whose shapes the judge needs")
        frames = {frame.token: frame for frame in dataset.frames(scene)}
        labels = shard.annotations.set_index("token")
        anchors = shard.patches[shard.patches["token"].isin(set(shard.edits["token"]) - {""})]
        largest = anchors.sort_values("visible_px").drop_duplicates("token", keep="last")
        for (sample, channel), rows in largest.groupby(["sample", "channel"]):
            frame = frames[sample]
            picture = frame.picture(channel)
            masks, before, whole = PictureMasks(frame, picture), picture.read(), picture.camera.window
            after = shard.edited(picture.file, before)
            mine = labels.loc[rows["token"]]
            for patch, box, name in zip(shard.patches_of(rows), boxes_of(mine), mine["vehicle_class"], strict=True):
                if view := masks.sightlines.view(box):
                    new.add(after, view, whole.cut(patch.silhouette & ~patch.visible, patch.window), box, name)
            for number, annotation in enumerate(frame.annotations):
                box, view = annotation.box, masks.sightlines.view(annotation.box)
                if view and annotation.visibility > 1 and view.outline.area > 0.9 * picture.camera.hull(box).area:
                    hidden = ~masks.mask(number, whole)
                    own.add(before, view, hidden, box, annotation.vehicle_class)
                    backwards.add(
                        before,
                        view,
                        hidden,
                        box.turned(),
                        annotation.vehicle_class,
                    )
    return tallies
