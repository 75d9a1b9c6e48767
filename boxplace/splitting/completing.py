"""Gives labelled vehicles their hidden parts. A layer is used only if it agrees with its vehicle's label."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from scipy.optimize import linear_sum_assignment

from boxplace.arrays import Pixels
from boxplace.datasets.frames import Annotation
from boxplace.geometry.cameras import Camera
from boxplace.geometry.windows import Window, dilated, ious
from boxplace.meshes.standins import likely_silhouette

MIN_IOU = 0.7  # With the likely silhouette. A true outline gets about 0.85.
MIN_SHOWN_SHARE = 0.2  # With less, a layer is more guess than sight.
_ASPECT, _ROOM = 2, 1.1


def crop_around(boxes: Window, camera: Camera) -> Window:
    return Window.fitting(boxes, _ASPECT, _ROOM) & camera.window


def whole_vehicles(
    model: Path, pixels: Pixels, camera: Camera, vehicles: Sequence[Annotation], window: Window
) -> dict[Annotation, Pixels]:
    """RGBA in the window, for those that were found. The colours are all the model's, free of a neighbour's rim."""
    from boxplace.splitting.splitter import open_splitter  # Loads torch.

    crop = crop_around(Window.around(shapely.union_all(camera.outlines([one.box for one in vehicles]))), camera)
    picture = crop.cut(pixels)
    stack = open_splitter(model).guess(picture)
    likely = np.array([crop.fill(likely_silhouette(one.vehicle_class, one.box, camera)) for one in vehicles])
    fits, found = ious(likely, stack.masks), {}
    for own, number in zip(*linear_sum_assignment(fits, maximize=True), strict=True):
        if fits[own, number] >= MIN_IOU and stack.visible_shares[number] >= MIN_SHOWN_SHARE:
            layer, shown = stack.layers[1 + number].copy(), ~dilated(~stack.visible_masks[number], 1)
            if shown.any():  # The model's paint is a little off the real one.
                shift = np.median(picture[shown].astype(int) - layer[shown, :3], 0)
                layer[..., :3] = (layer[..., :3] + shift).clip(0, 255)
                layer[..., 3] *= crop.fill(camera.outline(vehicles[own].box))
                found[vehicles[own]] = window.cut(layer, crop)
    return found
