"""The paper's method: inpaint the box's hull, steered by its box map."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from boxplace.conditioning.crops import crop_corners, crop_window, resize
from boxplace.conditioning.example import Example
from boxplace.edits.protocol import PaintRequest, Refit
from boxplace.edits.types import Declined, Edit, Layer
from boxplace.geometry.windows import Window
from boxplace.models.folder import load_model
from boxplace.models.inpainter import Inpainter
from boxplace.models.sampler import sample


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

    def paint(self, requests: Sequence[PaintRequest]) -> list[Layer]:
        examples = [self._example(request) for request in requests]
        crops = sample(self.model, examples, [request.edit.seed for request in requests], self.steps)
        layers = []
        for request, crop in zip(requests, crops, strict=True):
            square, window = _crop(request.edit), Window.around(request.view.outline, 1)
            colour = window.cut(resize(crop, square.width), square).astype(np.float32)
            # The model's picture is coarser than the frame, so its edge fades in over about one of its pixels.
            inside_px = cv2.distanceTransform(
                window.fill(request.view.camera.hull(request.edit.box)).astype(np.uint8), cv2.DIST_L2, 3
            )
            alpha = np.minimum(inside_px / max(square.width / len(crop), 1), 1)
            layers.append(Layer(window, colour, alpha, np.zeros_like(alpha)))
        return layers

    def _example(self, request: PaintRequest) -> Example:
        edit, window = request.edit, _crop(request.edit)
        mask = window.fill(request.view.outline) & ~window.cut(request.hidden)
        corners = crop_corners(request.view.camera, edit.box, window)
        return Example.from_crop(
            window.cut(request.picture), mask, corners, edit.slot.vehicle_class, self.model.card.side_px
        )


def _crop(edit: Edit) -> Window:
    if window := crop_window(edit.views[0].camera, edit.box):
        return window
    raise Declined("too near a camera")
