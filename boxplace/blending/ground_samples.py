"""The colour of the ground at given points, where a camera sees it."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import shapely

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import NEAR_PLANE_M


def grey_levels(pixels: Pixels) -> Floats:
    """The mean of each pixel's colours, in a fraction of the time that numpy's own takes."""
    return np.asarray((pixels[..., 0].astype(np.float32) + pixels[..., 1] + pixels[..., 2]) / 3)


class GroundView:
    def __init__(self, picture: Picture, annotations: Sequence[Annotation]) -> None:
        self.pixels, self.camera = picture.preview()
        self._covered = shapely.union_all(self.camera.outlines([annotation.box for annotation in annotations]))
        shapely.prepare(self._covered)
        colours = self.pixels[::2, ::2].reshape(-1, 3).T.astype(np.float32, order="C")  # A row per colour.
        lower = colours[:, colours.shape[1] // 2 :]
        grey = lower.T[np.ptp(lower, axis=0) <= 0.2 * lower.mean(0)]
        tint = grey.mean(0) + 1 if len(grey) else np.ones(3)
        self.tint: Floats = tint / tint.mean()  # Of grey things.
        self.usual, self.darkest = float(np.median(lower)), float(np.percentile(colours.mean(0), 0.5))

    @cached_property
    def sunlit(self) -> float:
        """The value of the brighter ground, which is in the sun if any is."""
        return float(np.percentile(grey_levels(self.pixels[-len(self.pixels) // 3 :: 2, ::2]), 70))

    @cached_property
    def covered_mask(self) -> Mask:
        return np.asarray(shapely.contains_xy(self._covered, *np.moveaxis(self.camera.window.pixels(), -1, 0)))

    def colours(self, points_m: Floats) -> Floats:
        """Rows of RGB; NaN where the point is out of the picture or behind a labelled object."""
        colours = np.full((len(points_m), 3), np.nan)
        ahead = np.flatnonzero(self.camera.depth_m(points_m) > NEAR_PLANE_M)
        pixels = self.camera.project(points_m[ahead]).round()
        seen = ((pixels >= 0) & (pixels < self.pixels.shape[1::-1])).all(1) & ~shapely.contains_xy(
            self._covered, pixels
        )
        columns, rows = pixels[seen].astype(int).T
        colours[ahead[seen]] = self.pixels[rows, columns]
        return colours


# Not by frame, which would keep its lidar returns long after its shard.
_kept_view = lru_cache(maxsize=256)(GroundView)


def ground_view(frame: Frame, channel: str) -> GroundView:
    return _kept_view(frame.picture(channel), frame.annotations)


def ground_grid_m(box: Box, reach_m: float, step_m: float) -> Floats:
    """Points of the plane under a box, out to a distance from its sides: along x across x 3."""
    along_m, across_m = (np.arange(-half_m, half_m + step_m, step_m) for half_m in box.size_lwh_m[:2] / 2 + reach_m)
    local_m = np.stack(np.meshgrid(along_m, across_m, [-box.size_lwh_m[2] / 2], indexing="ij"), -1)[:, :, 0]
    return box.world_from_box.apply(local_m)


def beside_m(box: Box, points_m: Floats) -> Floats:
    """How far each point is from the box's footprint."""
    outside_m = np.abs(box.local(points_m)[..., :2]) - box.size_lwh_m[:2] / 2
    return np.asarray(np.linalg.norm(np.maximum(outside_m, 0), axis=-1))
