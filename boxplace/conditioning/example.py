"""One input of the model, made the same way for training and for painting."""

from __future__ import annotations

from dataclasses import dataclass

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.conditioning.box_map import draw_box_map
from boxplace.conditioning.crops import resize, resize_mask


@dataclass(frozen=True, eq=False)
class Example:
    picture: Pixels
    mask: Mask  # Where to paint.
    box_map: Pixels
    vehicle_class: str

    @classmethod
    def from_crop(cls, picture: Pixels, mask: Mask, corners: Floats, vehicle_class: str, side_px: int) -> Example:
        return cls(resize(picture, side_px), resize_mask(mask, side_px), draw_box_map(corners, side_px), vehicle_class)
