"""A picture as layers from back to front: the background, then each object, whole."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from PIL import Image

from boxplace.arrays import Floats, Ints, Mask, Pixels

UNKNOWN_CLASS = "vehicle"


@dataclass(frozen=True, eq=False)
class Stack:
    layers: Pixels  # layers x rows x columns x RGBA
    # For each layer, the light that it takes from the background, of 255. A split picture leaves it in the background.
    shadows: Pixels
    depths_m: Floats  # For each layer; 0 where it is not known.
    classes: tuple[str, ...]  # Of the objects. A split does not know them.
    name: str = ""
    is_crowded: bool = False  # The picture shows more objects than there are layers.
    is_held_out: bool = False  # It shows a validation or test scene.

    @classmethod
    def flat(cls, layers: Pixels, is_crowded: bool = False) -> Stack:
        """Of which only the colours and outlines are known."""
        nothing = np.zeros(layers.shape[:3], np.uint8)
        return cls(
            layers, nothing, nothing.astype(np.float16), (UNKNOWN_CLASS,) * (len(layers) - 1), is_crowded=is_crowded
        )

    def composite(self, objects: int | None = None) -> Pixels:
        """RGBA: the background with all shadows, and on it all objects, or so many from the back."""
        shade = np.zeros_like(self.layers[0])
        shade[..., 3] = 255.5 - 255 * (1 - self.shadows / np.float32(255)).prod(0)
        parts = [self.layers[0], shade, *self.layers[1:][:objects]]
        return np.asarray(reduce(Image.alpha_composite, (Image.fromarray(np.ascontiguousarray(p)) for p in parts)))

    @cached_property
    def masks(self) -> Mask:
        """Each object's whole outline, from back to front."""
        return np.asarray(self.layers[1:, ..., 3] > 127)

    @cached_property
    def owners(self) -> Ints:
        """At each pixel, the number of the layer that shows."""
        numbers = np.arange(1, len(self.layers), dtype=np.uint8)[:, None, None]
        return np.asarray((self.masks * numbers).max(0, initial=0))

    @property
    def visible_masks(self) -> Mask:
        return np.asarray(self.owners == np.arange(1, len(self.layers))[:, None, None])

    @property
    def visible_shares(self) -> Floats:
        return np.asarray(self.visible_masks.sum((1, 2)) / np.maximum(self.masks.sum((1, 2)), 1))

    def overlaps(self) -> list[tuple[int, int]]:
        """Pairs of places in `masks`, the one behind first."""
        masks = self.masks
        return [(a, b) for b in range(len(masks)) for a in range(b) if (masks[a] & masks[b]).any()]

    def keeping(self, is_kept: Mask) -> Stack:
        """With only some of its objects."""
        if all(is_kept):
            return self
        kept = np.flatnonzero([True, *is_kept])
        classes = tuple(self.classes[number - 1] for number in kept[1:])
        return replace(
            self, layers=self.layers[kept], shadows=self.shadows[kept], depths_m=self.depths_m[kept], classes=classes
        )
