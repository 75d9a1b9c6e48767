"""Pinhole cameras: x right, y down, z ahead. Whole pixel coordinates are pixel centres."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from boxplace.arrays import Floats, Ints, Mask
from boxplace.geometry.boxes import EDGES, Box
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window

NEAR_PLANE_M = 0.1
_NOTHING = shapely.Polygon()


@dataclass(frozen=True, eq=False)
class Camera:
    world_from_camera: Pose
    intrinsic: Floats
    width_px: int
    height_px: int

    @cached_property
    def camera_from_world(self) -> Pose:
        return self.world_from_camera.inverse()

    @property
    def position_m(self) -> Floats:
        return self.world_from_camera.translation_m

    @property
    def window(self) -> Window:
        return Window(0, 0, self.width_px, self.height_px)

    def depth_m(self, world_m: Floats) -> Floats:
        return self.camera_from_world.apply(world_m)[..., 2]

    def project(self, world_m: Floats) -> Floats:
        """Pixels of points that lie ahead of the camera."""
        scaled = self.camera_from_world.apply(world_m) @ self.intrinsic.T
        return np.asarray(scaled[..., :2] / scaled[..., 2:])

    def pixels_in(self, world_m: Floats, window: Window) -> tuple[Ints, tuple[Ints, Ints]]:
        """Which points show in the window, and their rows and columns there."""
        ahead = np.flatnonzero(self.depth_m(world_m) > NEAR_PLANE_M)
        pixels = self.project(world_m[ahead]).round() - [window.left, window.top]
        inside = ((pixels >= 0) & (pixels < [window.width, window.height])).all(1)
        columns, rows = pixels[inside].astype(int).T
        return ahead[inside], (rows, columns)

    def rays(self, pixels: Floats) -> Floats:
        """World directions through pixels, scaled so that one length is one metre of depth."""
        return np.asarray(pixels @ self._world_from_pixel[:, :2].T + self._world_from_pixel[:, 2])

    def box_depth_m(self, box: Box, rays: Floats) -> Floats:
        """Where each ray enters the box, or else the depth of its middle, whichever is nearer."""
        return np.asarray(np.minimum(box.entry(self.position_m, rays), self.depth_m(box.centre_m)))

    def hull(self, box: Box) -> shapely.Polygon:
        """The box's silhouette, clipped at the near plane but not at the picture's edge."""
        ahead_m = self.depth_m(box.corners_m) - NEAR_PLANE_M
        if ahead_m.min() > 0:
            return shapely.convex_hull(shapely.linestrings(self.project(box.corners_m)))
        if ahead_m.max() <= 0:
            return _NOTHING
        is_start_ahead, is_end_ahead = ahead_m[EDGES.T] > 0
        a, b = EDGES[is_start_ahead != is_end_ahead].T
        share = (ahead_m[a] / (ahead_m[a] - ahead_m[b]))[:, None]
        cuts_m = box.corners_m[a] + share * (box.corners_m[b] - box.corners_m[a])
        return shapely.convex_hull(shapely.linestrings(self.project(np.vstack([box.corners_m[ahead_m > 0], cuts_m]))))

    def outline(self, box: Box) -> shapely.Polygon:
        """The part of the box's silhouette that is in the picture."""
        return self._clipped(self.hull(box)) if self._may_see(box.corners_m) else _NOTHING

    def outlines(self, boxes: Sequence[Box]) -> Floats:
        """An array of each box's `outline`, made at once."""
        corners_m, found = np.reshape([box.corners_m for box in boxes], (-1, 8, 3)), np.full(len(boxes), _NOTHING)
        seen, is_ahead = self._may_see(corners_m), (self.depth_m(corners_m) > NEAR_PLANE_M).all(1)
        if (whole := seen & is_ahead).any():
            found[whole] = self._clipped(shapely.convex_hull(shapely.linestrings(self.project(corners_m[whole]))))
        for number in np.flatnonzero(seen & ~is_ahead):
            found[number] = self.outline(boxes[int(number)])
        return found

    def _clipped(self, shapes: shapely.Polygon | Floats) -> shapely.Polygon | Floats:
        return shapely.clip_by_rect(shapes, -0.5, -0.5, self.width_px - 0.5, self.height_px - 0.5)

    def _may_see(self, corners_m: Floats) -> Mask:
        """False for a box that lies wholly beyond one of the picture's edges, or behind the camera."""
        return np.asarray(((corners_m - self.position_m) @ self._inward).max(-2).min(-1) >= 0)

    @cached_property
    def _inward(self) -> Floats:
        """Columns of the normals, in the world, of the planes that bound the view."""
        edges = [(1, 0, 0.5), (-1, 0, self.width_px - 0.5), (0, 1, 0.5), (0, -1, self.height_px - 0.5), (0, 0, 1)]
        return np.asarray(self.world_from_camera.rotation @ (edges @ self.intrinsic).T)

    @cached_property
    def _world_from_pixel(self) -> Floats:
        return np.asarray(self.world_from_camera.rotation @ np.linalg.inv(self.intrinsic))

    def cropped(self, window: Window, scale: float = 1.0) -> Camera:
        """The camera that takes a window of this one's picture, resized."""
        shift_px = (0.5 - np.array([window.left, window.top])) * scale - 0.5
        new_from_old = np.array([[scale, 0, shift_px[0]], [0, scale, shift_px[1]], [0, 0, 1]])
        size_px = round(window.width * scale), round(window.height * scale)
        return Camera(self.world_from_camera, new_from_old @ self.intrinsic, *size_px)
