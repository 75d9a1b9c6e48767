"""Paints edits into a shard's pictures, behind whatever is nearer. It keeps patches, not whole pictures."""

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from boxplace.arrays import Mask, Pixels
from boxplace.checks.verify import verify
from boxplace.datasets.frames import Frame
from boxplace.edits.protocol import Generator, PaintRequest
from boxplace.edits.types import Declined, Edit, Layer, Painted, Patch
from boxplace.edits.views import View
from boxplace.geometry.windows import Window
from boxplace.preparing.masks import PictureMasks
from boxplace.progress import Stopwatch

_FAINT = 0.004  # A shadow that takes less than one level.


class Studio:
    def __init__(self, generator: Generator, min_visible_share: float) -> None:
        self.generator, self.min_visible_share = generator, min_visible_share
        self.kept: dict[str, list[Painted]] = defaultdict(list)  # By sample, in the order of painting.
        self.segmenting = Stopwatch()

    def paint(self, edits: Sequence[Edit]) -> list[str | None]:
        """Keeps each edit whole, over all its cameras, or gives the reason why not. None may be behind another."""
        canvases: dict[tuple[str, str], Pixels] = {}
        requests = []
        for edit in edits:
            for view in edit.views:
                key = edit.frame.token, view.channel
                if key not in canvases:
                    canvases[key] = self._canvas(edit.frame, view.channel)
                requests.append(PaintRequest(edit, view, canvases[key], self._hidden(edit.frame, view)))
        done = list(zip(requests, self.generator.paint(requests), strict=True))
        return [self._keep(edit, [pair for pair in done if pair[0].edit is edit]) for edit in edits]

    def _patches(self, frame: Frame, channel: str) -> list[Patch]:
        return [patch for painted in self.kept[frame.token] for patch in painted.patches if patch.channel == channel]

    def _canvas(self, frame: Frame, channel: str) -> Pixels:
        canvas = frame.picture(channel).read()
        for patch in self._patches(frame, channel):
            canvas[patch.window.slices()] = patch.pixels
        return canvas

    def _hidden(self, frame: Frame, view: View) -> Mask:
        window = view.camera.window
        if not view.occluders:
            return np.zeros((window.height, window.width), bool)
        return PictureMasks(frame, frame.picture(view.channel), self.segmenting).in_front(view, window)

    def _keep(self, edit: Edit, done: list[tuple[PaintRequest, Layer]]) -> str | None:
        painted = Painted(
            edit,
            [composite(request, layer, self._patches(edit.frame, request.view.channel)) for request, layer in done],
        )
        pairs = [(request.picture, patch) for (request, _), patch in zip(done, painted.patches, strict=True)]
        try:
            verify(painted, [canvas[patch.window.slices()] for canvas, patch in pairs], self.min_visible_share)
            # The plan goes by likely silhouettes, and what is really painted can cover more.
            if any(_share_left(other, painted) < self.min_visible_share for other in self.kept[edit.frame.token]):
                raise Declined("would hide another new vehicle")
        except Declined as declined:
            return str(declined)
        for canvas, patch in pairs:
            canvas[patch.window.slices()] = patch.pixels
            for earlier in self._patches(edit.frame, patch.channel):
                earlier.visible[earlier.window.cut(patch.visible, patch.window)] = False
        self.kept[edit.frame.token].append(painted)
        return None


def _share_left(earlier: Painted, later: Painted) -> float:
    covering = {patch.channel: patch for patch in later.patches}
    lost_px = sum(
        int((patch.visible & patch.window.cut(over.visible, over.window)).sum())
        for patch in earlier.patches
        if (over := covering.get(patch.channel))
    )
    return earlier.visible_share - lost_px / sum(int(patch.silhouette.sum()) for patch in earlier.patches)


def composite(request: PaintRequest, layer: Layer, earlier: Sequence[Patch]) -> Patch:
    window = layer.window & request.view.camera.window
    inside = window.slices(layer.window)
    hidden = request.hidden[window.slices()]
    # An object in front has a soft edge too.
    shown = np.clip(1 - 1.4 * cv2.GaussianBlur(hidden.astype(np.float32), (0, 0), 1.2), 0, 1) if hidden.any() else 1
    alpha, shadow = (np.where(hidden, 0, part[inside] * shown) for part in (layer.alpha, layer.shadow))
    for patch in earlier:
        shadow[window.cut(patch.silhouette, patch.window)] = 0
    # Most of a shadow's window stays as it is, and need not be stored.
    left, top, width, height = cv2.boundingRect(((layer.alpha[inside] > 0) | (shadow > _FAINT)).astype(np.uint8))
    used = Window(window.left + left, window.top + top, max(width, 1), max(height, 1))
    part = used.slices(window)
    alpha, shadow, silhouette = alpha[part][..., None], shadow[part][..., None], layer.alpha[inside][part] > 0.5
    pixels = alpha * layer.colour[inside][part] + (1 - alpha) * (1 - shadow) * request.picture[used.slices()]
    return Patch(
        request.view.channel, used, pixels.round().clip(0, 255).astype(np.uint8), silhouette, silhouette & ~hidden[part]
    )
