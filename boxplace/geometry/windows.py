"""Rectangles of whole pixels, which may reach past a picture's edge."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from boxplace.arrays import Floats, Mask, Pixels


@dataclass(frozen=True)
class Window:
    left: int
    top: int
    width: int
    height: int

    @classmethod
    def around(cls, shape: shapely.Geometry, margin_px: int = 0) -> Window:
        return cls.holding(*shape.bounds).grown(margin_px)

    @classmethod
    def holding(cls, left: float, top: float, right: float, bottom: float) -> Window:
        left, top = math.floor(left), math.floor(top)
        return cls(left, top, math.ceil(right) + 1 - left, math.ceil(bottom) + 1 - top)

    @classmethod
    def fitting(cls, inner: Window, aspect: float, room: float = 1) -> Window:
        """The least window of this width to height around another, and so many times that."""
        height = max(math.ceil(room * max(inner.height, inner.width / aspect)), 1)
        width = math.ceil(aspect * height)
        return cls(inner.left - (width - inner.width) // 2, inner.top - (height - inner.height) // 2, width, height)

    @property
    def area_px(self) -> int:
        return self.width * self.height

    @property
    def polygon(self) -> shapely.Polygon:
        return shapely.box(self.left - 0.5, self.top - 0.5, self.left + self.width - 0.5, self.top + self.height - 0.5)

    def grown(self, margin_px: int) -> Window:
        return Window(
            self.left - margin_px, self.top - margin_px, self.width + 2 * margin_px, self.height + 2 * margin_px
        )

    def padded(self, share: float) -> Window:
        """By a share of its own width and height."""
        across, down = round(share * self.width), round(share * self.height)
        return Window(self.left - across, self.top - down, self.width + 2 * across, self.height + 2 * down)

    def narrowed_to(self, mask: Mask) -> Window:
        """The least window that holds all of a mask, whose array covers this one."""
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        return Window(self.left + left, self.top + top, width, height)

    def __and__(self, other: Window) -> Window:
        left, top = max(self.left, other.left), max(self.top, other.top)
        right = min(self.left + self.width, other.left + other.width)
        bottom = min(self.top + self.height, other.top + other.height)
        return Window(left, top, max(right - left, 0), max(bottom - top, 0))

    def slices(self, within: Window | None = None) -> tuple[slice, slice]:
        """Indexes this window in an array that covers `within`, by default a whole picture."""
        left, top = (self.left - within.left, self.top - within.top) if within else (self.left, self.top)
        return slice(top, top + self.height), slice(left, left + self.width)

    def cut(self, array: Pixels, covers: Window | None = None) -> Pixels:
        """A copy of this window of an array, zero where the array ends."""
        covers = covers or Window(0, 0, array.shape[1], array.shape[0])
        result = np.zeros((self.height, self.width, *array.shape[2:]), array.dtype)
        shared = self & covers
        result[shared.slices(self)] = array[shared.slices(covers)]
        return result

    def pixels(self, across: int = 1, down: int = 1) -> Floats:
        """The coordinates of each pixel, or of one in so many: rows x columns x 2."""
        columns, rows = np.arange(0, self.width, across) + self.left, np.arange(0, self.height, down) + self.top
        return np.asarray(np.stack(np.meshgrid(columns, rows), -1), float)

    def fill(self, *shapes: shapely.Polygon) -> Mask:
        """Each shape is convex."""
        return self.fill_rings(*(shapely.get_coordinates(shape) for shape in shapes if shape.area > 0))

    def fill_rings(self, *rings_px: Floats) -> Mask:
        """As `fill`, given each shape's corners in turn."""
        mask = np.zeros((self.height, self.width), np.uint8)
        for ring_px in rings_px:
            cv2.fillConvexPoly(mask, ((ring_px - [self.left, self.top]) * 16).round().astype(np.int32), (1,), shift=4)
        return mask.view(bool)


def exceeds(change: Pixels, levels: int) -> Mask:
    """Where any of a pixel's colours does. numpy takes many times as long to reduce rows of three."""
    return np.asarray(cv2.inRange(change, np.zeros(3), np.full(3, float(levels))) == 0)


def distances_px(mask: Mask) -> Floats:
    """From each pixel to the nearest one of the mask."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)


def dilated(mask: Mask, radius_px: float) -> Mask:
    return distances_px(mask) <= radius_px


def ious(first: Mask, second: Mask) -> Floats:
    """Of each mask in one stack with each in the other."""
    both = (first[:, None] & second).sum((2, 3))
    return np.asarray(both / np.maximum(first.sum((1, 2))[:, None] + second.sum((1, 2)) - both, 1))


def largest_part(mask: Mask) -> Mask:
    count, parts, facts, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    return np.asarray(parts == 1 + facts[1:, cv2.CC_STAT_AREA].argmax()) if count > 1 else mask
