"""What a vehicle hides, as the drive's other key frames show it, carried into one picture."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
import shapely

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.blending.sun import Sun
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.edits.views import shape_of
from boxplace.erasing.backdrop import Backdrop, Surroundings
from boxplace.erasing.filling import SEARCH_PX, Candidate
from boxplace.geometry.cameras import NEAR_PLANE_M, Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window
from boxplace.preparing.masks import PictureMasks

_FAR_M, _WITHIN_DEG = 80.0, 1.0
_GRID_CELLS, _PROBES = 48, 300
_ENOUGH_VIEWS = 3  # Of one point.
_MAX_ENLARGEMENT = 2.5
_MIN_ALIKE = 0.5  # The cosine between two lines of sight. Beyond it an upright thing shows another side.


class OtherViews:
    def __init__(
        self,
        masks: PictureMasks,
        target: Annotation,
        behind: Sequence[Annotation],
        around: Surroundings,
        sun: Sun | None,
        read: Callable[[Picture], Pixels],
    ) -> None:
        self._frame, self._camera, self._box = masks.frame, masks.picture.camera, target.box
        self._around, self._sun, self._read = around, sun, read
        # Only a still object is in the same place in other frames.
        still = around.still(around.near(self._frame)[0])
        self._moving = [other for other in behind if other.instance not in still]
        self._spared = {other.instance for other in behind} & still

    def of(self, window: Window, hole: Mask) -> Iterator[Candidate]:
        wide, camera, keys = window.grown(SEARCH_PX), self._camera, self._around.keys
        hole = wide.cut(hole, window)
        moving = wide.fill(*(shape_of(other, camera) for other in self._moving))
        lifts = {key: Pose(np.eye(3), self._around.lift_m(self._frame, key)) for key in keys}
        yield from self._views(*self._points_m(wide), hole, ~moving, lifts, self._spared)
        for other in self._moving:  # It takes its pixels along.
            own, back = wide.fill(shape_of(other, camera)), other.box.world_from_box.inverse()
            moves = {
                k: a.box.world_from_box @ back for k in keys for a in k.annotations if a.instance == other.instance
            }
            rays = camera.rays(wide.pixels())
            depth_m = camera.box_depth_m(other.box, rays)
            points_m = camera.position_m + rays * depth_m[..., None]
            yield from self._views(points_m, np.zeros_like(own), hole, own, moves, {other.instance})

    def _views(
        self, points_m: Floats, is_ground: Mask, hole: Mask, allowed: Mask, moves: dict[Frame, Pose], spared: set[str]
    ) -> Iterator[Candidate]:
        """Nearest in time first, while they add to what is seen. `moves` takes the points into each frame."""
        wanted = np.flatnonzero(hole & allowed)
        probes = np.unravel_index(wanted[:: max(len(wanted) // _PROBES, 1)], allowed.shape)
        seen = np.zeros(len(probes[0]))
        for key in sorted(moves, key=lambda key: abs(key.time_s - self._frame.time_s)):
            for picture in key.pictures if key is not self._frame else ():
                camera = replace(
                    picture.camera, world_from_camera=moves[key].inverse() @ picture.camera.world_from_camera
                )
                shown = self._in_view(camera, points_m[probes], is_ground[probes])
                if not (shown & (seen < _ENOUGH_VIEWS)).any():
                    continue
                spoilt = camera.window.fill(*self._spoilers(key, picture.camera, spared))
                rows, pixels = camera.pixels_in(points_m[probes], camera.window)
                shown[rows[spoilt[pixels]]] = False
                if (shown & (seen < _ENOUGH_VIEWS)).sum() > 0.04 * len(seen):
                    seen += shown
                    carried = self._carried(picture, camera, spoilt, points_m)
                    yield Candidate(
                        carried.pixels, carried.valid & allowed & self._in_view(camera, points_m, is_ground)
                    )

    def _points_m(self, window: Window) -> tuple[Floats, Mask]:
        """What each pixel would show, and whether that is the ground."""
        camera, size_px = self._camera, (window.width, window.height)
        small = camera.cropped(window, min(_GRID_CELLS / max(size_px), 1))
        backdrop = Backdrop(self._around, self._frame, self._box, camera.position_m)
        standing_m = backdrop.standing_m(_unit(small.rays(small.window.pixels().reshape(-1, 2))), _WITHIN_DEG)[0]
        far_m = max(_FAR_M, 1.5 * float(np.linalg.norm(self._box.centre_m - camera.position_m)))
        nearness = (1 / np.minimum(standing_m, far_m)).astype(np.float32).reshape(small.height_px, small.width_px)
        standing_m = 1 / cv2.resize(cv2.medianBlur(nearness, 5), size_px)
        directions = _unit(camera.rays(window.pixels()))
        ground_m = backdrop.ground_m(directions)
        return camera.position_m + directions * np.minimum(standing_m, ground_m)[..., None], ground_m < standing_m

    def _in_view(self, camera: Camera, points_m: Floats, is_ground: Mask) -> Mask:
        """In the picture, large enough, and from the same side."""
        ours_m, theirs_m = (points_m - c.position_m for c in (self._camera, camera))
        our_range_m, their_range_m = (np.linalg.norm(rays_m, axis=-1) for rays_m in (ours_m, theirs_m))
        is_alike = (ours_m * theirs_m).sum(-1) > _MIN_ALIKE * our_range_m * their_range_m
        is_large = (
            self._camera.intrinsic[0, 0] * their_range_m <= _MAX_ENLARGEMENT * camera.intrinsic[0, 0] * our_range_m
        )
        inside = np.zeros(is_ground.size, bool)
        inside[camera.pixels_in(points_m.reshape(-1, 3), camera.window)[0]] = True
        return np.asarray(inside.reshape(is_ground.shape) & is_large & (is_alike | is_ground))

    def _carried(self, picture: Picture, camera: Camera, spoilt: Mask, points_m: Floats) -> Candidate:
        ahead = camera.depth_m(points_m) > NEAR_PLANE_M
        columns, rows = np.moveaxis(
            np.where(ahead[..., None], camera.project(points_m), -9).clip(-9, 30_000), -1, 0
        ).astype("f4")
        clean = cv2.remap((~spoilt).astype(np.uint8), columns, rows, cv2.INTER_NEAREST) > 0
        pixels = cv2.remap(self._read(picture), columns, rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        return Candidate(pixels, clean)

    def _spoilers(self, key: Frame, camera: Camera, spared: set[str]) -> Iterator[shapely.Polygon]:
        """The labelled objects in the way and the vehicles' shadows, but for those that are to come out."""
        for annotation in self._around.objects(key):
            box, length_m = annotation.box, annotation.box.size_lwh_m[0]
            if annotation.instance in spared or camera.depth_m(box.centre_m) < -length_m:
                continue
            yield camera.outline(box.grown(0.15, 0, 0.1))
            if annotation.vehicle_class:
                floor, sun = box.floor(0.6), self._sun.towards if self._sun else np.array([0, 0, 1.0])
                drift_m = -sun * [1, 1, 0] / sun[2] * box.size_lwh_m[2]
                yield (camera.outline(floor) | camera.outline(floor.moved(drift_m))).convex_hull


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
