"""Draws a mesh at any heading, lit from the scene, through the same blend as a transplant."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from boxplace.blending.blend import Blend, Sprite, blended
from boxplace.blending.light import Light, Optics
from boxplace.blending.sun import Daylight
from boxplace.edits.protocol import PaintRequest, Refit
from boxplace.edits.types import Declined, Edit, Layer, Look
from boxplace.rendering.assets import Asset, Assets
from boxplace.rendering.renderer import check_egl, draw

if TYPE_CHECKING:
    from boxplace.rendering.repaint import Repainter

_STUDIO_LIGHT = Light(road=115, tint=np.ones(3), black=0)  # What the renderer's lights amount to.
_STUDIO_OPTICS = Optics(blur_px=0.3, noise=0)
# White, silver, grey and black are most of the road's vehicles.
_PAINTS = np.array(
    [(0.9, 0.9, 0.9), (0.68, 0.69, 0.71), (0.4, 0.41, 0.43), (0.12, 0.12, 0.13), (0.15, 0.24, 0.45), (0.55, 0.12, 0.12)]
)


class Render:
    batch = 1

    def __init__(self, assets: Assets, daylight: Daylight, repainter: Repainter | None) -> None:
        check_egl()
        self.assets, self.daylight, self.repainter = assets, daylight, repainter

    def cast(self, edit: Edit, placed: Sequence[Edit], refit: Refit) -> Edit:
        if self.repainter and len(edit.views) > 1:
            raise Declined("two cameras see it, and repainting cannot keep one look in both")
        if edit.category.lower() == "van":
            raise Declined("render has cars, but no van")
        name, size_lwh_m, rng = edit.slot.vehicle_class, edit.box.size_lwh_m, np.random.default_rng(edit.seed)
        if self.assets.files:
            number = int(rng.integers(self.assets.counts[name]))
            # A user's mesh keeps its proportions, but for the sides that a plan gives.
            own_m = self.assets.get(name, number).mesh.size_m
            own_m = own_m * size_lwh_m[0] / own_m[0]
            edit = refit(np.array([given or own for given, own in zip(edit.slot.size_lwh_m, own_m, strict=True)]), 0)
        else:
            sizes_m = np.array([self.assets.get(name, n).mesh.size_m for n in range(self.assets.counts[name])])
            number = int(np.argmin(np.abs(np.log(sizes_m / size_lwh_m)).sum(1) + rng.uniform(0, 0.15, len(sizes_m))))
        asset = self.assets.get(name, number)
        return replace(edit, look=Look(asset.name, number=number, shape=asset.mesh))

    def follow(self, edit: Edit, neighbours: Sequence[Edit]) -> Edit:
        if self.repainter:
            raise Declined("repainting cannot keep one look along a track")
        return edit

    def paint(self, requests: Sequence[PaintRequest]) -> list[Layer]:
        return blended(requests, self._sprite, lambda edit: self._asset(edit).mesh.fitted(edit.stance), self.daylight)

    def _asset(self, edit: Edit) -> Asset:
        return self.assets.get(edit.slot.vehicle_class, edit.look.number)

    def _sprite(self, edit: Edit, blend: Blend) -> Sprite:
        paint = _PAINTS[edit.seed % len(_PAINTS)]
        drawing = draw(self._asset(edit), paint, edit.stance, blend.camera, self.daylight.sun(edit.frame))
        colour = (
            self.repainter.repaint(drawing, edit.slot.vehicle_class, edit.seed) if self.repainter else drawing.colour
        )
        return Sprite(colour, drawing.alpha, _STUDIO_LIGHT, _STUDIO_OPTICS)
