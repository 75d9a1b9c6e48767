"""What the segmenter is asked, and which weights answer. Looking up a cached mask needs this, but no torch."""

import os
from dataclasses import dataclass

from boxplace.arrays import Floats, Mask

HUB_ID = "facebook/sam-vit-base"


def sam_source() -> str:
    """A hub id, or a folder that holds a copy of ViT-B's `model.safetensors`."""
    return os.environ.get("BOXPLACE_SAM") or HUB_ID


@dataclass(frozen=True, eq=False)
class Prompt:
    """One object in a crop."""

    expected: Mask  # Where its box says that it is.
    points: Floats  # Rows of x, y, and 1 for a pixel of the object or 0 for one of a neighbour. There may be none.

    def mirrored(self) -> Prompt:
        return Prompt(self.expected[:, ::-1], self.points * [-1, 1, 1] + [self.expected.shape[1] - 1, 0, 0])
