"""What the conditioning `depth` reads: the source's true depth where it has that, or else a depth model's."""

import numpy as np

from boxplace.arrays import Pixels
from boxplace.conditioning.hints import as_nearness
from boxplace.datasets.frames import Picture
from boxplace.geometry.windows import Window
from boxplace.models.card import depth_source


def nearness(picture: Picture, square: Window) -> Pixels:
    """Of the picture as it was recorded, with whatever vehicle stood there."""
    if (depth_m := picture.exact_depth_m()) is not None:
        inverse = square.cut(1 / np.maximum(depth_m, 0.01))
    else:
        from boxplace.models.depth import inverse_depth  # Loads torch.

        recorded = Picture(picture.channel, picture.dataroot, picture.file, picture.camera)
        inverse = inverse_depth(square.cut(recorded.read()), depth_source())
    known = square.fill(picture.camera.window.polygon)
    return as_nearness(inverse, known, inverse[known])
