"""Between a picture of any size and the layer model's own."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch

from boxplace.arrays import Floats, Pixels
from boxplace.files import digest
from boxplace.geometry.windows import Window, largest_part
from boxplace.layer_settings import SplittingSettings
from boxplace.models.card import own_digest
from boxplace.models.kernels import quicken_norms
from boxplace.models.layers.model import load_layer_model
from boxplace.models.layers.ordering import MIN_AREA_SHARE
from boxplace.models.layers.sampler import Draws, LayerSampler, agreement
from boxplace.models.sampler import as_pixels
from boxplace.stacks import Stack

SEEDS: int = SplittingSettings().seeds
_ROOM = 1.2  # Around the objects, as in the scenes that the model has learnt from.
_CROWDED = 0.2  # The least chance that is reported: a false alarm costs less than a lost object.
_ZOOM_BELOW = 0.6  # Of the width.


class Splitter:
    def __init__(self, sampler: LayerSampler) -> None:
        self.sampler, self.model = sampler, sampler.model

    def split(self, picture: Pixels, seeds: int = SEEDS, seed: int = 0) -> Stack:
        """What shows is the picture's own, so the stack composites back to it exactly."""
        stack = self.guess(picture, seeds, seed)
        for own, layer in enumerate(stack.layers):
            np.copyto(layer[..., :3], picture, where=(stack.owners == own)[..., None])
        return stack

    def guess(self, picture: Pixels, seeds: int = SEEDS, seed: int = 0) -> Stack:
        """In the model's own colours."""
        window, is_crowded = self.look(picture)
        draws = self.draw(picture, window, seeds, seed)
        return self.stack(picture, window, draws, int(agreement(draws.logits > 0).argmax()), is_crowded)

    @torch.no_grad()
    def look(self, picture: Pixels) -> tuple[Window, bool]:
        """The part of the picture that holds its objects, and whether there are too many."""
        whole = self._around(Window(0, 0, picture.shape[1], picture.shape[0]), 1)
        reading = self.model.read(self.shrunk(picture, whole))
        parts = map(largest_part, (reading.sketches[0, :, 0] > 0).cpu().numpy())
        found, window = np.any([part & (part.mean() >= MIN_AREA_SHARE) for part in parts], 0), whole
        if found.any():
            scale = whole.width / found.shape[1]
            left, top, width, height = (round(scale * px) for px in cv2.boundingRect(found.view(np.uint8)))
            close = self._around(Window(whole.left + left, whole.top + top, width, height), _ROOM)
            if self.model.card.width_px <= close.width < _ZOOM_BELOW * whole.width:
                window, reading = close, self.model.read(self.shrunk(picture, close))
        return window, float(reading.counts.softmax(1)[0, -1]) > _CROWDED

    def draw(self, picture: Pixels, window: Window, seeds: int, seed: int) -> Draws:
        first = int(digest(seed)[:12], 16) * 64  # So that the first has the picture as it is.
        return self.sampler.draw(self.shrunk(picture, window), range(first, first + seeds))

    def stack(self, picture: Pixels, window: Window, draws: Draws, number: int, is_crowded: bool = False) -> Stack:
        whole, colours = Window(0, 0, picture.shape[1], picture.shape[0]), as_pixels(draws.layers[number])
        layers = [np.dstack([_enlarged(colours[-1], window, whole), np.full(picture.shape[:2], 255, np.uint8)])]
        for colour, logits in zip(colours[-2::-1], draws.logits[number].flip(0).cpu().numpy(), strict=True):
            if (logits > 0).mean() >= MIN_AREA_SHARE:
                mask = largest_part(_enlarged(logits, window, whole) > 0)[..., None]
                layers.append(np.where(mask, np.dstack([_enlarged(colour, window, whole), layers[0][..., 3]]), 0))
        stack = Stack.flat(np.stack(layers), is_crowded)
        return stack.keeping(stack.visible_masks.any((1, 2)))

    def shrunk(self, picture: Pixels, window: Window) -> torch.Tensor:
        size_px = self.model.card.width_px, self.model.card.height_px
        method = cv2.INTER_AREA if window.width > size_px[0] else cv2.INTER_CUBIC
        # Shrunk first, since a thin strip's window can be far larger than the strip.
        shown = window & Window(0, 0, picture.shape[1], picture.shape[0])
        part = _scaled(shown, window, size_px[0] / window.width)
        small = cv2.resize(picture[shown.slices()], (part.width, part.height), interpolation=method)
        levels = Window(0, 0, *size_px).cut(small, part)
        return torch.from_numpy(levels).to(self.model.device).permute(2, 0, 1)[None] / 127.5 - 1

    def _around(self, inner: Window, room: float) -> Window:
        return Window.fitting(inner, self.model.card.width_px / self.model.card.height_px, room)


def _scaled(part: Window, within: Window, scale: float) -> Window:
    left, top, width, height = (
        round(scale * px) for px in (part.left - within.left, part.top - within.top, part.width, part.height)
    )
    return Window(left, top, max(width, 1), max(height, 1))


def _enlarged(values: Floats, window: Window, whole: Window) -> Floats:
    """From the model's size, at which they cover the window, to the whole picture. Zero outside the window."""
    shown, scale = window & whole, values.shape[1] / window.width
    across, down = ((px + 0.5) * scale - 0.5 for px in (shown.left - window.left, shown.top - window.top))
    flags, warp = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, np.array([[scale, 0, across], [0, scale, down]])
    large = cv2.warpAffine(values, warp, (shown.width, shown.height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return whole.cut(large, shown)


def open_splitter(folder: Path) -> Splitter:
    return _open(folder, own_digest(folder))


@lru_cache(maxsize=1)
def _open(folder: Path, _digest: str) -> Splitter:
    quicken_norms(model := load_layer_model(folder).requires_grad_(False))
    return Splitter(LayerSampler(model))
