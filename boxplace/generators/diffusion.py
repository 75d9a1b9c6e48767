"""The paper's method: inpaint the box's hull, steered by its box map."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from boxplace.arrays import Pixels
from boxplace.conditioning.crops import crop_corners, crop_window, resize
from boxplace.conditioning.example import Example
from boxplace.edits.protocol import PaintRequest, Refit
from boxplace.edits.types import Declined, Edit, Layer
from boxplace.geometry.windows import Window, dilated
from boxplace.meshes.standins import likely_silhouette
from boxplace.models.folder import load_model
from boxplace.models.inpainter import Inpainter
from boxplace.models.prompts import Prompt
from boxplace.models.sampler import sample
from boxplace.preparing.masks import segment


@lru_cache(maxsize=1)
def _loaded(folder: Path, digest: str) -> Inpainter:
    """A worker may outlive a model: the digest makes it load one that was trained on."""
    return load_model(folder)


class Diffusion:
    batch = 8

    def __init__(self, folder: Path, digest: str, steps: int | None) -> None:
        self.model, self.steps = _loaded(folder, digest), steps

    def cast(self, edit: Edit, placed: Sequence[Edit], refit: Refit) -> Edit:
        # The seed alone would give each camera another vehicle.
        if len(edit.views) > 1:
            raise Declined("two cameras see it, and the model cannot keep one look in both")
        _crop(edit)
        return edit

    def follow(self, edit: Edit, neighbours: Sequence[Edit]) -> Edit:
        raise Declined("the model cannot keep one look along a track")

    def paint(self, requests: Sequence[PaintRequest]) -> list[Layer]:
        examples = [self._example(request) for request in requests]
        crops = sample(self.model, examples, [request.edit.seed for request in requests], self.steps)
        return [_layer(request, crop) for request, crop in zip(requests, crops, strict=True)]

    def _example(self, request: PaintRequest) -> Example:
        edit, window = request.edit, _crop(request.edit)
        mask = window.fill(request.view.outline) & ~window.cut(request.hidden)
        corners = crop_corners(request.view.camera, edit.box, window)
        return Example.from_crop(
            window.cut(request.picture), mask, corners, edit.slot.vehicle_class, self.model.card.side_px
        )


def _layer(request: PaintRequest, crop: Pixels) -> Layer:
    edit, camera, square = request.edit, request.view.camera, _crop(request.edit)
    outline = Window.around(request.view.outline)
    window = outline.grown(max(outline.width, outline.height) // 8 + 2) & camera.window
    colour, hidden = window.cut(resize(crop, square.width), square), window.cut(request.hidden)
    hull, expected = map(
        window.fill, (camera.hull(edit.box), likely_silhouette(edit.slot.vehicle_class, edit.box, camera))
    )
    seen = np.where((hull & ~hidden)[..., None], colour, window.cut(request.picture))
    found = segment(seen, Prompt(expected, np.zeros((0, 3)))) > 0 if expected.any() else expected
    solid = np.where(hidden, expected, found & hull)
    # The model's picture is coarser than the frame, so its edge fades in over about one of its pixels.
    coarse_px = max(square.width / len(crop), 1)
    # Only the vehicle and the ground under it are taken: what stands behind the box's empty corners keeps its pixels.
    taken = hull & (dilated(solid, 2 * coarse_px) | window.fill(camera.outline(edit.box.floor(0.3))))
    alpha = np.minimum(cv2.distanceTransform(taken.astype(np.uint8), cv2.DIST_L2, 3) / coarse_px, 1)
    return Layer(window, colour.astype(np.float32), alpha, np.zeros_like(alpha), solid)


def _crop(edit: Edit) -> Window:
    if window := crop_window(edit.views[0].camera, edit.box):
        return window
    raise Declined("too near a camera")
