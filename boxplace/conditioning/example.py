"""One input of the model, made the same way for training and for painting."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.conditioning.box_map import mirrored
from boxplace.conditioning.crops import CONTEXT, resize, resize_mask
from boxplace.conditioning.hints import draw_hint

_GREY = (128, 128, 128)


@dataclass(frozen=True, eq=False)
class Crop:
    """A square around a box, at any size."""

    picture: Pixels
    mask: Mask  # Where to paint.
    corners: Floats
    vehicle_class: str
    nearness: Pixels | None = None

    def mirrored(self) -> Crop:
        nearness = None if self.nearness is None else self.nearness[:, ::-1]
        pictures = {"picture": self.picture[:, ::-1], "mask": self.mask[:, ::-1], "nearness": nearness}
        return replace(self, corners=mirrored(self.corners), **pictures)  # type: ignore[arg-type]

    def turned(self) -> Crop:
        """With its box facing the other way."""
        return replace(self, corners=self.corners[np.arange(8) ^ 6])

    def resized(self, side_px: int) -> Crop:
        nearness = None if self.nearness is None else resize(self.nearness, side_px)
        picture, mask = resize(self.picture, side_px), resize_mask(self.mask, side_px)
        return replace(self, picture=picture, mask=mask, nearness=nearness)

    def as_exemplar(self, side_px: int, turn_deg: float = 0) -> Pixels:
        """What is in its mask, on grey, filling the square."""
        wide_px = round(CONTEXT * side_px)
        alone = resize(np.where(self.mask[..., None], self.picture, np.array(_GREY, np.uint8)), wide_px)
        turn: Floats = cv2.getRotationMatrix2D(((wide_px - 1) / 2,) * 2, turn_deg, 1)
        turn[:, 2] -= (wide_px - side_px) / 2
        return cv2.warpAffine(alone, turn, (side_px, side_px), borderValue=_GREY)


@dataclass(frozen=True, eq=False)
class Example:
    picture: Pixels
    mask: Mask
    hint: Pixels
    corners: Floats
    vehicle_class: str
    exemplar: Pixels  # Of no size for a model that takes none.

    @classmethod
    def of(cls, crop: Crop, conditioning: str, side_px: int, exemplar: Pixels | None = None) -> Example:
        crop = crop.resized(side_px)
        return cls(
            crop.picture,
            crop.mask,
            draw_hint(conditioning, crop.corners, crop.nearness, side_px),
            crop.corners,
            crop.vehicle_class,
            np.zeros((0, 0, 3), np.uint8) if exemplar is None else exemplar,
        )
