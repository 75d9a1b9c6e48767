"""The surface that the lidar hits: the generator's own, or the likely shape that best fits the painted silhouette."""

from itertools import product

import numpy as np

from boxplace.edits.types import Painted
from boxplace.geometry.windows import Window
from boxplace.meshes.surfaces import Surface, likely_shapes

_SNUG_M = 0.04  # Keeps noisy returns inside the box.
_BESIDE_M, _ABOVE_M = (_SNUG_M, 0.12, 0.22), (0.02, 0.15)
_SAMPLES = 24


def fitted_surface(painted: Painted) -> Surface:
    edit = painted.edit
    if edit.look.shape:
        return Surface(edit.look.shape, _SNUG_M, _SNUG_M / 2)
    view, patch = max(zip(edit.views, painted.patches, strict=True), key=lambda pair: pair[1].silhouette.sum())
    window = Window.around(view.outline) & view.camera.window
    across, down = max(window.width // _SAMPLES, 1), max(window.height // _SAMPLES, 1)
    rays = view.camera.rays(window.pixels(across, down).reshape(-1, 2))
    silhouette = window.cut(patch.silhouette, patch.window)[::down, ::across].ravel()
    candidates = (Surface(*values) for values in product(likely_shapes(edit.slot.vehicle_class), _BESIDE_M, _ABOVE_M))
    return min(
        candidates,
        key=lambda surface: (np.isfinite(surface.entry(edit.stance, view.camera.position_m, rays)) != silhouette).sum(),
    )
