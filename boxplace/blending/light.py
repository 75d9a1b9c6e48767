"""What a picture is like around a vehicle, and how to carry a vehicle's pixels from one such place to another."""

from dataclasses import dataclass

import cv2
import numpy as np

from boxplace.arrays import Floats, Pixels
from boxplace.blending.ground_samples import GroundView, beside_m, grey_levels, ground_grid_m
from boxplace.geometry.boxes import Box
from boxplace.geometry.windows import Window

# Roads differ in their own colour too, so only part of a difference is taken for light.
_EXPOSURE_TRUST, _TINT_TRUST = 0.8, 0.7
_GAINS = (0.45, 1.35)
_MAX_BLACK, _MAX_GLARE = 55, 18
_AMBIENT_SHARE = 0.3
_MAX_TINT = 0.08
_BLURS_PX = (0.6, 1.6)


@dataclass(frozen=True, eq=False)
class Light:
    road: float  # The pixel value of the ground around the vehicle, and in part of its other surroundings.
    tint: Floats  # Of grey things, per colour, around 1.
    black: float  # The darkest values, which haze and glare lift.

    @classmethod
    def around(cls, box: Box, view: GroundView) -> Light:
        points_m = ground_grid_m(box, 2.5, 0.25).reshape(-1, 3)
        levels = view.colours(points_m[beside_m(box, points_m) > 0.5]).mean(1)
        levels = levels[np.isfinite(levels)]
        # Above the median, since some of that ground lies in the vehicle's own shadow.
        road = np.percentile(levels, 65) if len(levels) >= 10 else view.usual
        around = _surroundings(box, view)
        # A vehicle's sides are lit by what stands around it, not only by the sky that lights the road.
        road = max(float(road), 8) ** (1 - _AMBIENT_SHARE) * max(float(around.mean()), 8) ** _AMBIENT_SHARE
        return cls(road, view.tint, _black(around, view.darkest))

    def carried(self, colour: Floats, target: Light) -> Floats:
        gain = np.clip((target.road / self.road) ** _EXPOSURE_TRUST, *_GAINS)
        tint = np.clip((target.tint / self.tint) ** _TINT_TRUST, 1 - _MAX_TINT, 1 + _MAX_TINT)
        shares = np.clip((colour - self.black) / (255 - self.black), -0.05, 1)
        # A camera's curve rolls off towards white, so a gain above 1 must not clip.
        shares = shares * gain / (1 + max(gain - 1, 0) * shares)
        return np.asarray((target.black + shares * (255 - target.black)) * tint, np.float32)


def _surroundings(box: Box, view: GroundView) -> Floats:
    outline = view.camera.outline(box)
    window = (
        Window.around(outline, view.camera.width_px // 10) & view.camera.window if outline.area else view.camera.window
    )
    levels = grey_levels(view.pixels[window.slices()])
    around = levels[~window.fill(outline)]
    return np.asarray(around if around.size else levels)


def _black(around: Floats, darkest: float) -> float:
    """Glare lifts one side of a picture more than the other, so the surroundings count too."""
    if darkest > _MAX_BLACK:  # No haze is so thick: the picture just has nothing dark in it.
        return _MAX_BLACK / 2
    return float(np.clip(np.percentile(around, 0.5), darkest, darkest + _MAX_GLARE))


@dataclass(frozen=True)
class Optics:
    blur_px: float  # The Gaussian width of the sharpest edges.
    noise: float  # In pixel values.

    @classmethod
    def of(cls, crop: Pixels) -> Optics:
        grey = grey_levels(crop)
        fine_px, coarse_px = 0.7, 2.0
        fine, coarse = (_slope(cv2.GaussianBlur(grey, (0, 0), sigma)) for sigma in (fine_px, coarse_px))
        # An edge's slope falls as one over its width, so more blur of a known width gives that width away.
        edges = coarse >= np.percentile(coarse, 98)
        ratio = max(float(np.percentile(fine[edges] / (coarse[edges] + 1e-3), 75)), 1.05)
        blur_px = np.sqrt(max((coarse_px**2 - (ratio * fine_px) ** 2) / (ratio**2 - 1), 0))
        # Leaves and gravel look like noise, so it is read off the smoothest tenth of the crop that is not clipped.
        grain = cv2.blur(np.square(grey - cv2.GaussianBlur(grey, (0, 0), 1.5)), (9, 9))[(grey > 5) & (grey < 245)]
        return cls(float(np.clip(blur_px, *_BLURS_PX)), float(np.sqrt(np.percentile(grain, 10))) if grain.size else 0)


def _slope(grey: Floats) -> Floats:
    return np.asarray(cv2.magnitude(*np.gradient(grey)))
