"""What the segmenter is asked, and which weights answer. Looking up a cached mask needs this, but no torch."""

import os
from dataclasses import dataclass

from boxplace.arrays import Floats
from boxplace.geometry.windows import Window

HUB_ID = "facebook/sam-vit-base"
_BOX_MARGIN_PX = 4


def sam_source() -> str:
    """A hub id, or a folder that holds a copy of ViT-B's `model.safetensors`."""
    return os.environ.get("BOXPLACE_SAM") or HUB_ID


@dataclass(frozen=True, eq=False)
class Prompt:
    window: Window
    points_px: Floats  # On the object; there may be none.

    def reach(self, picture: Window) -> Window:
        """The part of the picture that the mask is given for."""
        grow = _BOX_MARGIN_PX
        box = self.window
        return Window(box.left - grow, box.top - grow, box.width + 2 * grow, box.height + 2 * grow) & picture
