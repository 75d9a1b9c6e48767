"""Turns a vehicle that is drawn in the right place into a layer that belongs in the picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.blending.ground_samples import grey_levels, ground_view
from boxplace.blending.light import Light, Optics
from boxplace.blending.shadow import REACH_M, Shadow
from boxplace.blending.sun import Daylight
from boxplace.edits.protocol import PaintRequest
from boxplace.edits.types import Edit, Layer
from boxplace.edits.views import shape_of
from boxplace.geometry.windows import Window
from boxplace.meshes.mesh import Mesh

_MARGIN_PX = 8
_DRAWN_EDGE_PX = 0.5  # The softness that resampling has already given a sprite's edge.


@dataclass(frozen=True, eq=False)
class Sprite:
    """A vehicle in a blend's camera, as its source shows it."""

    colour: Floats  # It goes on past the silhouette, so that no edge mixes in anything else.
    alpha: Floats
    light: Light
    optics: Optics  # Of the colours, at this size.


def spread_colours(colour: Floats, inside: Floats) -> Floats:
    """Continues the colours inside a mask outwards."""
    result, known = colour.astype(np.float32), inside.astype(np.float32)
    for sigma_px in (1, 2, 5):
        weight = cv2.GaussianBlur(known, (0, 0), sigma_px)
        nearby = cv2.GaussianBlur(result * known[..., None], (0, 0), sigma_px) / np.maximum(weight, 1e-6)[..., None]
        result = np.where(known[..., None] > 0, result, nearby)
        known = np.maximum(known, weight > 0.02)
    return result


class Blend:
    def __init__(self, request: PaintRequest) -> None:
        self._request, view = request, request.view
        self._margin_px = _MARGIN_PX + round(0.08 * view.outline.area**0.5)
        self._window = Window.around(view.outline, self._margin_px)
        self.camera = view.camera.cropped(self._window)  # What the sprite is drawn in.
        self.optics = Optics.of(request.picture[(Window.around(view.outline, 100) & view.camera.window).slices()])

    def layer(self, sprite: Sprite, shadow: Shadow) -> Layer:
        edit, view, optics = self._request.edit, self._request.view, self.optics
        ground = ground_view(edit.frame, view.channel)
        light = Light.around(edit.stance, ground)
        colour = blurred(sprite.light.carried(sprite.colour, light), optics.blur_px**2 - sprite.optics.blur_px**2)
        alpha = blurred(sprite.alpha, max(optics.blur_px, sprite.optics.blur_px) ** 2 - _DRAWN_EDGE_PX**2)
        # A camera's grain is a little coarser than one pixel.
        grain = blurred(np.random.default_rng(edit.seed).standard_normal(alpha.shape, np.float32), 0.4)
        colour += (grain / grain.std() * np.sqrt(max(optics.noise**2 - sprite.optics.noise**2, 0)))[..., None]
        floor = view.camera.outline(edit.stance.floor(REACH_M))
        window = Window.around(floor | view.outline, self._margin_px) & view.camera.window
        level = grey_levels(self._request.picture[window.slices()])
        lost = shadow.seen(view.camera, window, level, max(light.road, ground.sunlit))
        # Haze lies in front of the shadow too, so nothing gets darker than the picture's black.
        lost *= (1 - self._standing(window)) * (1 - light.black / np.maximum(level, light.black + 1))
        return Layer(window, window.cut(colour, self._window), window.cut(alpha, self._window), lost)

    def _standing(self, window: Window) -> Floats:
        """The labelled objects, which a shadow on the ground must not cross."""
        camera, standing = self._request.view.camera, np.zeros((window.height, window.width), np.float32)
        others = self._request.edit.frame.annotations
        outlines = camera.outlines([other.box for other in others])
        for number in np.flatnonzero(shapely.intersects(window.grown(2).polygon, outlines)):
            if number not in self._request.view.occluders:  # Whose own masks keep the shadow off them.
                standing[window.fill(shape_of(others[number], camera))] = 1
        return blurred(standing, 4)


def blended(
    requests: Sequence[PaintRequest],
    draw: Callable[[Edit, Blend], Sprite],
    shape: Callable[[Edit], Mesh],
    daylight: Daylight,
) -> list[Layer]:
    """`shape` casts the shadow, which an edit's views share."""
    edits = {request.edit for request in requests}
    shadows = {edit: Shadow(shape(edit), edit.stance, daylight.sun(edit.frame)) for edit in edits}
    return [(blend := Blend(r)).layer(draw(r.edit, blend), shadows[r.edit]) for r in requests]


def blurred(values: Floats, variance_px2: float) -> Floats:
    return cv2.GaussianBlur(values, (0, 0), variance_px2**0.5) if variance_px2 > 0.04 else values
