"""The shadow of a mesh on the ground: the sky that it blocks, and the sun."""

import math

import cv2
import numpy as np

from boxplace.arrays import Floats
from boxplace.blending.ground_samples import beside_m, ground_grid_m
from boxplace.blending.sun import Sun
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.windows import Window
from boxplace.meshes.caster import RayCaster
from boxplace.meshes.mesh import Mesh

REACH_M = 2.3  # From the footprint. A low sun's shadow fades out there, since the ground is not known beyond.
_SKY_STEP_M, _SUN_STEP_M = 0.12, 0.05
_FADE_M = 0.7
_BOUNCE = 0.03  # The light that is left where no sky shows.
_CLOSED = 0.8  # The rest of the sky is low, and in a street hidden by other things.
_SKY_RAYS = 20


def _sky() -> Floats:
    """Directions spread as the light of an even sky falls on level ground."""
    number = np.arange(_SKY_RAYS) + 0.5
    flat = np.sqrt(number / _SKY_RAYS) * np.exp(1j * number * math.pi * (3 - math.sqrt(5)))
    return np.column_stack([flat.real, flat.imag, np.sqrt(1 - number / _SKY_RAYS)])


class Shadow:
    def __init__(self, mesh: Mesh, stance: Box, sun: Sun | None) -> None:
        self._stance, self._sun, self._caster = stance, sun, RayCaster(mesh)
        blocked = self._blocked(_SKY_STEP_M, _sky())
        # A vehicle's sides throw light back, so ground beside it loses less than their share of the sky.
        self._sky_lost = (1 - _BOUNCE) * np.minimum(blocked / _CLOSED, 1) ** 1.3
        self._sun_lost = self._blocked(_SUN_STEP_M, sun.towards[None]) if sun else None

    def _blocked(self, step_m: float, directions: Floats) -> Floats:
        points_m = ground_grid_m(self._stance, REACH_M, step_m)
        starts_m = points_m.reshape(-1, 3) + np.array([0, 0, 0.01])
        blocked = np.mean([self._caster.cast(starts_m, direction)[0] >= 0 for direction in directions], 0)
        fade = np.clip((REACH_M - 0.1 - beside_m(self._stance, points_m)) / _FADE_M, 0, 1)
        return np.asarray(cv2.GaussianBlur(blocked.reshape(fade.shape), (0, 0), 1) * fade, np.float32)

    def seen(self, camera: Camera, window: Window, level: Floats, sunlit: float) -> Floats:
        """The share of each pixel's value that is lost. `sunlit` is the level of ground in the sun."""
        left = 1 - self._projected(self._sky_lost, _SKY_STEP_M, camera, window)
        if self._sun and self._sun_lost is not None:
            # Ground that already lies in shadow has no sun to lose.
            level = cv2.GaussianBlur(level, (0, 0), 1.5)
            shade = np.clip(self._sun.shade * sunlit / np.maximum(level, 1), self._sun.shade, 1)
            left *= 1 - self._projected(self._sun_lost, _SUN_STEP_M, camera, window) * (1 - shade)
        return np.asarray(1 - left)

    def _projected(self, grid: Floats, step_m: float, camera: Camera, window: Window) -> Floats:
        stance = self._stance
        start_m = stance.local(camera.position_m)
        # A ray's direction is linear in the pixel, so the ground's cells are one homography of the window.
        corner, right, below = camera.rays(np.array([(0, 0), (1, 0), (0, 1)]) + np.array([window.left, window.top]))
        ray_from_pixel = stance.world_from_box.rotation.T @ np.column_stack([right - corner, below - corner, corner])
        (x_m, y_m), down_m = start_m[:2] + stance.size_lwh_m[:2] / 2 + REACH_M, -stance.size_lwh_m[2] / 2 - start_m[2]
        cell_from_ray = np.array([(0, down_m, y_m), (down_m, 0, x_m), (0, 0, step_m)])
        flags, size_px = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (window.width, window.height)
        lost = cv2.warpPerspective(grid, cell_from_ray @ ray_from_pixel, size_px, flags=flags)
        across, down, start = ray_from_pixel[2]
        # Above the horizon, it would show the ground behind the camera.
        lost[across * np.arange(window.width) >= -(start + down * np.arange(window.height)[:, None])] = 0
        # Far away a pixel covers many cells, which would give the shadow a jagged edge.
        return cv2.GaussianBlur(lost, (0, 0), 0.8)
