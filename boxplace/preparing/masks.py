"""Instance masks of a picture's labelled objects: the source's exact ones, or Segment Anything's, cached by content."""

import threading
import zlib
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import cv2
import numpy as np
import shapely
from PIL import Image

from boxplace.arrays import Floats, Ints, Mask, Pixels
from boxplace.datasets.frames import Frame, Picture
from boxplace.drafts import staged
from boxplace.edits.views import Sightlines, View
from boxplace.files import cache, digest, digest_files
from boxplace.geometry.windows import Window
from boxplace.meshes.standins import likely_silhouette
from boxplace.models.prompts import Prompt, sam_source
from boxplace.progress import timed

if TYPE_CHECKING:
    from boxplace.models.segmenter import Segmenter

MASK_FORMAT = 1
_CONTEXT = 0.12  # Around the box, in shares of its longer side.
_POINTS = 3
_SPECK_SHARE = 0.05
_SURE, _LEVELS_PER_LOGIT = 8.0, 2
_ONE_AT_A_TIME = threading.Lock()


@lru_cache
def _segmenter() -> Segmenter:
    from boxplace.models.segmenter import Segmenter  # With every mask cached, torch is never loaded.

    return Segmenter()


@timed("segmenter")
def segment(crop: Pixels, prompt: Prompt) -> Floats:
    """The logit of each pixel."""
    with _ONE_AT_A_TIME:
        return _segmenter().segment(crop, prompt)


def _trimmed(mask: Mask) -> Mask:
    """Without specks, frays and its rim, which would show the old background on top of a new vehicle."""
    smooth = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), max(min(mask.shape) / 80, 0.5)) > 0.5
    inner = cv2.erode(smooth.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    _, parts, facts, _ = cv2.connectedComponentsWithStats(inner, connectivity=4)
    areas_px = facts[:, cv2.CC_STAT_AREA]
    is_large: Mask = areas_px >= _SPECK_SHARE * areas_px[1:].max(initial=0)
    return np.asarray((inner > 0) & is_large[np.asarray(parts, np.int32)])


class PictureMasks:
    """Masks are made on first use. Objects go by their place among the frame's annotations."""

    def __init__(self, frame: Frame, picture: Picture) -> None:
        self.frame, self.picture = frame, picture
        self.sightlines = Sightlines(
            picture.channel, picture.camera, [annotation.box for annotation in frame.annotations]
        )

    def mask(self, number: int, window: Window) -> Mask:
        return self.logits(number, window) > 0

    def logits(self, number: int, window: Window, mirrored: bool = False) -> Floats:
        """How sure the segmenter is of each pixel, from -8 to 8. Asked about the mirror image, it errs elsewhere."""
        if self.exact is not None:
            return np.where(window.cut(self.exact) == self.frame.annotations[number].number, _SURE, -_SURE)
        view = self.sightlines.view(self.sightlines.boxes[number])
        if view is None:
            return np.full((window.height, window.width), -_SURE)
        around = Window.around(view.outline)
        crop = Window.around(view.outline, 4 + round(_CONTEXT * max(around.width, around.height))) & view.camera.window
        return window.cut(self._segment(number, view, crop, mirrored) + _SURE, crop) - _SURE

    @property
    def are_exact(self) -> bool:
        return self.exact is not None

    def in_front(self, view: View, window: Window) -> Mask:
        """The pixels of the labelled objects that stand before the view's box."""
        hidden = np.zeros((window.height, window.width), bool)
        for number in view.occluders:
            outline = self.sightlines.outlines[number]
            # A moving object lies a little off its box, which is labelled at the lidar's time.
            reach = outline.buffer(2 + 0.05 * outline.area**0.5)
            own = Window.around(reach)
            mask = self.mask(number, own) & own.fill(reach)
            hidden |= window.cut(mask if self.are_exact else _trimmed(mask), own)
        return hidden

    @cached_property
    def pixels(self) -> Pixels:
        return self.picture.read()

    @cached_property
    @timed("reading")
    def _digest(self) -> str:
        overlays = (str(zlib.crc32(pixels.tobytes())) for _, pixels in self.picture.overlays)
        return "-".join([digest_files([self.picture.path]), *overlays])

    @cached_property
    def exact(self) -> Ints | None:
        return self.picture.exact_masks()

    def _segment(self, number: int, view: View, crop: Window, mirrored: bool) -> Floats:
        annotation = self.frame.annotations[number]
        expected = likely_silhouette(annotation.vehicle_class, annotation.box, view.camera)
        points = [(x, y, 1) for x, y in self._points_on(number, view)] + [
            (x, y, 0) for x, y in self._points_beside(view, expected, crop)
        ]
        prompt = Prompt(crop.fill(expected), np.reshape(points, (-1, 3)) - [crop.left, crop.top, 0])
        return self.segmented(crop, prompt, shapely.get_coordinates(expected).round(1).tolist(), mirrored)

    def segmented(self, crop: Window, prompt: Prompt, outline: object, mirrored: bool = False) -> Floats:
        """The logits in the crop. `outline` stands for the prompt's expected mask in the cache's key."""
        if not prompt.expected.any():
            return np.full(prompt.expected.shape, -_SURE)
        key = digest(sam_source(), self._digest, repr(crop), outline, prompt.points.tolist(), mirrored)
        path = cache() / f"masks-{MASK_FORMAT}" / key[:2] / f"{key}.png"
        if not path.exists():
            way = np.s_[:, :: -1 if mirrored else 1]
            logits = segment(crop.cut(self.pixels)[way], prompt.mirrored() if mirrored else prompt)[way]
            levels = np.ceil((logits.clip(-_SURE, _SURE) + _SURE) * _LEVELS_PER_LOGIT)
            with staged(path) as draft:
                Image.fromarray(levels.astype(np.uint8)).save(draft)
        with timed("reading"):
            return np.asarray(np.array(Image.open(path), float) / _LEVELS_PER_LOGIT - _SURE)

    def _points_beside(self, view: View, expected: shapely.Polygon, crop: Window) -> list[tuple[int, int]]:
        """A point on each of the largest neighbours that touch the object in the picture, clear of its box."""
        around = shapely.box(
            crop.left, crop.top, crop.left + crop.width - 1, crop.top + crop.height - 1
        ) - view.outline.buffer(2)
        touching = (
            self.frame.annotations[n] for n in np.flatnonzero(shapely.intersects(expected, self.sightlines.outlines))
        )
        parts = [likely_silhouette(other.vehicle_class, other.box, view.camera) & around for other in touching]
        largest = sorted((part for part in parts if part.area > 0.02 * expected.area), key=lambda part: -part.area)[
            :_POINTS
        ]
        return [(round(point.x), round(point.y)) for point in shapely.point_on_surface(largest)]

    def _points_on(self, number: int, view: View) -> Floats:
        """A few of the object's lidar returns, spread across it, where no nearer box is in the way."""
        box = self.sightlines.boxes[number]
        length_m, width_m, height_m = box.size_lwh_m
        # Above the ground and below the windows, which the lidar and the camera both see through.
        body = box.grown(-0.02 * min(length_m, width_m), -0.2 * height_m, -0.4 * height_m)
        points_m = self.frame.points_m[body.rows_inside(self.frame.points_m)]
        pixels = view.camera.project(points_m[view.camera.depth_m(points_m) > 0])
        pixels = pixels[shapely.contains_xy(view.clear, *pixels.T)]
        if len(pixels) < 2 * _POINTS:
            return np.zeros((0, 2))
        places = (np.arange(1, _POINTS + 1) * len(pixels)) // (_POINTS + 1)
        return np.asarray(pixels[np.argsort(pixels[:, 0], kind="stable")[places]].round())
