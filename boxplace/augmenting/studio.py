"""Paints tracks into a shard's pictures, behind whatever is nearer. It keeps patches, not whole pictures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from boxplace.checks.verify import Verifier
from boxplace.datasets.frames import Frame
from boxplace.edits.protocol import Generator, PaintRequest
from boxplace.edits.types import Declined, Edit, Layer, Painted, Patch, Track, pasted
from boxplace.edits.views import View, is_behind
from boxplace.labels.sensing import Sensing
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.occluders import check_thin_things, hidden_by
from boxplace.progress import timed

MAX_DOUBTFUL_SHARE = 0.15  # Of a track's other frames: the checks err on some, and all show one look.
_FAINT = 0.004  # A shadow that takes less than one level.


class Studio:
    def __init__(self, generator: Generator, verifier: Verifier, sensing: Sensing) -> None:
        self.generator, self.verifier, self.sensing = generator, verifier, sensing
        self.kept: dict[str, list[Painted]] = defaultdict(list)  # By frame, in the order of painting.
        self._masks = lru_cache(maxsize=2 * generator.batch + 2)(_open_masks)

    @timed("compositing")
    def paint(self, tracks: Sequence[Track]) -> list[str | None]:
        """Keeps each track whole, over all its cameras and frames, or gives the reason why not."""
        reasons: dict[Edit, str | None] = {}
        requests = []
        for anchor, *_ in tracks:
            try:
                requests += self._requests(anchor)
            except Declined as declined:
                reasons[anchor] = str(declined)
        done = list(zip(requests, self._layers(requests), strict=True))
        for track in (track for track in tracks if track[0] not in reasons):
            try:
                self._keep(track, [pair for pair in done if pair[0].edit is track[0]])
            except Declined as declined:
                reasons[track[0]] = str(declined)
        return [reasons.get(track[0]) for track in tracks]

    @timed("generator")
    def _layers(self, requests: Sequence[PaintRequest]) -> list[Layer]:
        return self.generator.paint(requests) if requests else []

    @timed("occlusion")
    def _requests(self, edit: Edit) -> list[PaintRequest]:
        requests = []
        for view in edit.views:
            masks = self._masks(edit.frame, view.channel)
            hidden = hidden_by(masks, edit.box, view, is_strict=edit.is_anchor)
            if edit.is_anchor:
                check_thin_things(self.sensing.timeline.passing_m(edit.frame), edit, view, hidden)
            requests.append(self._with_others(PaintRequest(edit, view, masks.pixels, hidden)))
        return requests

    def _others(self, frame: Frame, channel: str) -> list[tuple[Edit, View, Patch]]:
        return [
            (painted.edit, view, patch)
            for painted in self.kept[frame.token]
            for view, patch in zip(painted.edit.views, painted.patches, strict=True)
            if view.channel == channel
        ]

    def _with_others(self, request: PaintRequest) -> PaintRequest:
        """Tracks can swap places, so one may have to go behind a vehicle that is already painted."""
        if not (others := self._others(request.edit.frame, request.view.channel)):
            return request
        picture, hidden = pasted(request.picture, (patch for *_, patch in others)), request.hidden.copy()
        for other, view, patch in others:
            if is_behind(request.view, request.edit.box, view, other.box):
                hidden[patch.window.slices()] |= patch.silhouette
        return replace(request, picture=picture, hidden=hidden)

    def _composed(self, edit: Edit, requests: Sequence[PaintRequest], layers: Sequence[Layer]) -> Painted:
        painted = Painted(edit)
        for request, layer in zip(requests, layers, strict=True):
            earlier = [patch for *_, patch in self._others(edit.frame, request.view.channel)]
            painted.patches.append(composite(request, layer, earlier))
        self.verifier.check_shown(painted, requests)
        # The plan goes by likely silhouettes, and what is really painted can cover more.
        anchors = (other for other in self.kept[edit.frame.token] if other.edit.is_anchor)
        if any(_share_left(other, painted) < self.verifier.min_visible_share for other in anchors):
            raise Declined("would hide another new vehicle")
        return painted

    def _keep(self, track: Track, done: Sequence[tuple[PaintRequest, Layer]]) -> None:
        requests = [self._with_others(request) for request, _ in done]  # Its batch may have added some.
        paintings = [self._composed(track[0], requests, [layer for _, layer in done])]
        self.verifier.check_painting(paintings[0], requests)
        self.sensing.admit([(paintings[0], self.kept[track[0].frame.token])])
        doubts, pictured = 0, sum(bool(edit.views) for edit in track)
        for edit in track[1:]:
            requests = self._requests(edit)
            try:
                paintings.append(self._composed(edit, requests, self._layers(requests)))
            except Declined as declined:
                raise Declined(f"along its track: {declined}") from None
            try:
                self.verifier.check_painting(paintings[-1], requests)
            except Declined as declined:
                if (doubts := doubts + 1) > MAX_DOUBTFUL_SHARE * pictured:
                    raise Declined(f"along its track: {declined}") from None
        if len(track) > 1:
            self.sensing.admit([(painted, self.kept[painted.edit.frame.token]) for painted in paintings])
        for painted in paintings:
            for patch in painted.patches:
                for *_, earlier in self._others(painted.edit.frame, patch.channel):
                    earlier.visible[earlier.window.cut(patch.visible, patch.window)] = False
            self.kept[painted.edit.frame.token].append(painted)


def _open_masks(frame: Frame, channel: str) -> PictureMasks:
    return PictureMasks(frame, frame.picture(channel))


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
    used = window.narrowed_to((layer.alpha[inside] > 0) | (shadow > _FAINT))
    used = replace(used, width=max(used.width, 1), height=max(used.height, 1))
    part = used.slices(window)
    alpha, shadow = alpha[part][..., None], shadow[part][..., None]
    silhouette = (layer.alpha > 0.5 if layer.solid is None else layer.solid)[inside][part]
    pixels = alpha * layer.colour[inside][part] + (1 - alpha) * (1 - shadow) * request.picture[used.slices()]
    return Patch(
        request.view.channel, used, pixels.round().clip(0, 255).astype(np.uint8), silhouette, silhouette & ~hidden[part]
    )
