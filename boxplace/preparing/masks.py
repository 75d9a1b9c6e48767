"""Instance masks of a picture's labelled objects: the source's exact ones, or Segment Anything's, cached by content."""

import threading
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
import shapely

from boxplace.arrays import Floats, Mask
from boxplace.datasets.frames import Frame, Picture
from boxplace.edits.views import Sightlines, View
from boxplace.files import digest, digest_files, home, staged
from boxplace.geometry.windows import Window
from boxplace.models.prompts import Prompt, sam_source
from boxplace.progress import Stopwatch

if TYPE_CHECKING:
    from boxplace.models.segmenter import Segmenter

MASK_FORMAT = 1
_POINTS = 3
_LOADING = threading.Lock()


@cache
def _segmenter() -> "Segmenter":
    from boxplace.models.segmenter import Segmenter  # With every mask cached, torch is never loaded.

    return Segmenter()


@dataclass(frozen=True, eq=False)
class InstanceMask:
    window: Window
    pixels: Mask


class PictureMasks:
    """Masks are made on first use. Objects go by their place among the frame's annotations."""

    def __init__(self, frame: Frame, picture: Picture, segmenting: Stopwatch | None = None) -> None:
        self.frame, self.picture = frame, picture
        self.segmenting = segmenting or Stopwatch()
        self.sightlines = Sightlines(
            picture.channel, picture.camera, [annotation.box for annotation in frame.annotations]
        )

    def mask(self, number: int, window: Window) -> Mask:
        if number not in self._masks:
            return np.zeros((window.height, window.width), bool)
        return window.cut(self._masks[number].pixels, self._masks[number].window)

    def in_front(self, view: View, window: Window) -> Mask:
        """The pixels of the labelled objects that stand before the view's box."""
        hidden = np.zeros((window.height, window.width), bool)
        for number in view.occluders:
            hidden |= self.mask(number, window)
        return hidden

    @cached_property
    def _masks(self) -> dict[int, InstanceMask]:
        numbers = self.picture.exact_masks()
        if numbers is None:
            return self._segment()
        window = self.picture.camera.window
        return {int(number) - 1: InstanceMask(window, numbers == number) for number in np.unique(numbers) if number}

    def _segment(self) -> dict[int, InstanceMask]:
        views = {number: self.sightlines.view(box) for number, box in enumerate(self.sightlines.boxes)}
        picture = self.picture.camera.window
        prompts = {
            number: Prompt(Window.around(view.outline) & picture, self._points_on(number, view))
            for number, view in views.items()
            if view
        }
        asked = [(number, repr(prompt.window), prompt.points_px.tolist()) for number, prompt in prompts.items()]
        key = digest(sam_source(), digest_files([self.picture.path]), asked)
        path = home() / f"masks-{MASK_FORMAT}" / key[:2] / f"{key}.npz"
        if not path.exists():
            with self.segmenting:
                with _LOADING:
                    segmenter = _segmenter()
                masks = segmenter.segment(self.picture.read(), list(prompts.values()))
            with staged(path) as draft:
                np.savez_compressed(draft, *masks)
        with np.load(path) as saved:
            return {
                number: InstanceMask(prompt.reach(picture), saved[f"arr_{place}"])
                for place, (number, prompt) in enumerate(prompts.items())
            }

    def _points_on(self, number: int, view: View) -> Floats:
        """A few of the object's lidar returns, spread across it, where no nearer box is in the way."""
        box = self.sightlines.boxes[number]
        length_m, width_m, height_m = box.size_lwh_m
        # Above the ground and below the windows, which the lidar and the camera both see through.
        body = box.grown(-0.02 * min(length_m, width_m), -0.2 * height_m, -0.4 * height_m)
        points_m = self.frame.points_m[body.contains(self.frame.points_m)]
        pixels = view.camera.project(points_m[view.camera.depth_m(points_m) > 0])
        pixels = pixels[shapely.contains_xy(view.clear, *pixels.T)]
        if len(pixels) < 2 * _POINTS:
            return np.zeros((0, 2))
        places = (np.arange(1, _POINTS + 1) * len(pixels)) // (_POINTS + 1)
        return np.asarray(pixels[np.argsort(pixels[:, 0], kind="stable")[places]].round())
