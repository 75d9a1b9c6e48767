"""The paper's method: inpaint the box's hull, steered by the box."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from boxplace.arrays import Pixels
from boxplace.conditioning.crops import crop_corners, crop_window, resize
from boxplace.conditioning.example import Crop, Example
from boxplace.edits.protocol import PaintRequest, Refit
from boxplace.edits.types import Declined, Edit, Layer, Look
from boxplace.edits.views import View
from boxplace.geometry.windows import Window, dilated
from boxplace.meshes.standins import likely_silhouette
from boxplace.models.batching import Batcher
from boxplace.models.folder import load_model
from boxplace.models.prompts import Prompt
from boxplace.models.sampler import Solver
from boxplace.preparing.crops import Crops
from boxplace.preparing.depth import nearness
from boxplace.preparing.masks import segment


@lru_cache(maxsize=1)
def _loaded(files: tuple[Path, ...], digest: str, compiled: bool) -> tuple[Batcher, Crops | None]:
    """A worker may outlive a model: the digest makes it load one that was trained on."""
    return Batcher(load_model(files[0]).for_painting(compiled)), Crops(files[1:]) if files[1:] else None


class Diffusion:
    batch = 32  # On every device, since it decides the order in which rejected edits are drawn again.

    def __init__(self, files: tuple[Path, ...], digest: str, steps: int | None, compiled: bool = False) -> None:
        """`files` are the model's folder and, if it takes exemplars, the crops to choose them from."""
        self.batcher, self.exemplars = _loaded(files, digest, compiled)
        self.card = self.batcher.model.card
        self.solver = Solver.of(self.card, steps)

    def cast(self, edit: Edit, placed: Sequence[Edit], refit: Refit) -> Edit:
        _check_distance(edit)
        if self.exemplars:
            return replace(edit, look=_look(self.exemplars, edit))
        # The seed alone would give each camera another vehicle.
        if len(edit.views) > 1:
            raise Declined("two cameras see it, and the model cannot keep one look in both")
        return edit

    def follow(self, edit: Edit, neighbours: Sequence[Edit]) -> Edit:
        if not self.exemplars:
            raise Declined("the model cannot keep one look along a track")
        _check_distance(edit)
        return edit

    def paint(self, requests: Sequence[PaintRequest]) -> list[Layer]:
        examples = [self._example(request) for request in requests]
        crops = self.batcher.paint(examples, [request.edit.seed for request in requests], self.solver)
        return [_layer(request, crop) for request, crop in zip(requests, crops, strict=True)]

    def _example(self, request: PaintRequest) -> Example:
        edit, card, exemplar = request.edit, self.card, None
        if card.exemplar and self.exemplars:  # Always mirrored, as in the paper.
            exemplar = self.exemplars[edit.look.number].mirrored().as_exemplar(card.exemplar.side_px)
        crop = crop_of(request, card.conditioning == "depth")
        return Example.of(crop, card.conditioning, card.side_for(len(crop.picture)), exemplar)


def crop_of(request: PaintRequest, with_depth: bool = False) -> Crop:
    edit, view = request.edit, request.view
    window = _crop(edit, view)
    mask, corners = window.fill(view.outline) & ~window.cut(request.hidden), crop_corners(view.camera, edit.box, window)
    near = nearness(edit.frame.picture(view.channel), window) if with_depth else None
    return Crop(window.cut(request.picture), mask, corners, edit.slot.vehicle_class, near)


def _look(exemplars: Crops, edit: Edit) -> Look:
    """The vehicle that the plan names, or else the one that it stands in for, or else any of its class."""
    slot, usable = edit.slot, exemplars.vehicle_class == edit.slot.vehicle_class
    name = slot.exemplar or (slot.target if slot.action != "replace" else "")
    if len(named := np.flatnonzero(usable & ((exemplars.token == name) | (exemplars.instance == name)))):
        number = int(named[np.abs(exemplars.time_s[named] - edit.frame.time_s).argmin()])
    elif slot.exemplar:
        raise Declined("its exemplar is no clearly seen vehicle of its class")
    else:
        number = int(np.random.default_rng(edit.seed).choice(np.flatnonzero(usable)))
    return Look(str(exemplars.token[number]), str(exemplars.instance[number]), number)


def _layer(request: PaintRequest, crop: Pixels) -> Layer:
    edit, camera, square = request.edit, request.view.camera, _crop(request.edit, request.view)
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


def _check_distance(edit: Edit) -> None:
    for view in edit.views:
        _crop(edit, view)


def _crop(edit: Edit, view: View) -> Window:
    if window := crop_window(view.camera, edit.box):
        return window
    raise Declined("too near a camera")
