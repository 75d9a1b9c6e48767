"""Takes one instance out of a whole timeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from boxplace.blending.shadow import REACH_M
from boxplace.blending.sun import Daylight
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.datasets.timeline import Timeline
from boxplace.edits.types import Declined, Painted, Slot
from boxplace.erasing.backdrop import NEAR_FRAMES, Surroundings
from boxplace.erasing.clouds import erased_from_lidar, erased_from_radar
from boxplace.erasing.pictures import Cleared, erase_from_picture
from boxplace.geometry.windows import dilated
from boxplace.preparing.masks import PictureMasks

# The thickest badly filled area that is let through, as a radius: whichever of the two is larger.
MAX_SMEAR_M, MAX_SMEAR_PX = 0.35, 12
MAX_LOST_M, MAX_LOST_PX = 0.12, 4  # Likewise, over a labelled object.
MAX_SMEARED_SHARE = 0.35  # Of the hole.


@dataclass(frozen=True, eq=False)
class Erasure:
    slot: Slot
    annotations: dict[str, Annotation] = field(default_factory=dict)  # By sample.
    cleared: dict[str, list[Cleared]] = field(default_factory=dict)  # By frame.

    def check(self, kept: Mapping[str, Sequence[Painted]]) -> None:
        """What could not be filled must be thin, or lie under the vehicle that took its place. Raises Declined."""
        for token, pictures in self.cleared.items():
            own = [painted for painted in kept.get(token, ()) if painted.edit.slot.edit_id == self.slot.edit_id]
            for cleared in pictures:
                check_cleared(cleared, own)


def check_cleared(cleared: Cleared, paintings: Sequence[Painted]) -> None:
    window, smeared = cleared.patch.window, cleared.unsure.copy()
    for painted in paintings:
        for view, patch in zip(painted.edit.views, painted.patches, strict=True):
            if view.channel == cleared.patch.channel:
                shaded = window.fill(view.camera.outline(painted.edit.stance.floor(0.4)))
                smeared &= ~dilated(window.cut(patch.silhouette, patch.window), 1) & ~shaded
    radius_px = cv2.distanceTransform(np.pad(smeared, 1).astype(np.uint8), cv2.DIST_L2, 3).max()
    is_widespread = smeared.sum() > MAX_SMEARED_SHARE * cleared.hole_px and radius_px > MAX_SMEAR_PX / 2
    if not dilated(~(smeared & cleared.lost), max(MAX_LOST_M * cleared.px_per_m, MAX_LOST_PX)).all():
        raise Declined("no other frame shows the labelled object behind it")
    if is_widespread or radius_px > max(MAX_SMEAR_M * cleared.px_per_m, MAX_SMEAR_PX):
        raise Declined("what it hides cannot be filled in well")


def erase(
    slot: Slot, timeline: Timeline, daylight: Daylight, is_drive: bool, layer_model: Path | None = None
) -> tuple[Timeline, Erasure]:
    """The timeline without the slot's target. Outside a drive only the slot's own frame has it. Raises Declined."""
    erasure, read = Erasure(slot), lru_cache(maxsize=2 * NEAR_FRAMES)(Picture.read)
    keys = [key for key in timeline.keys if is_drive or (slot.spot and key.token == slot.spot.sample)]
    around = Surroundings(keys, slot.target)

    def without(frame: Frame) -> Frame:
        target = next((a for a in frame.annotations if slot.target == (a.instance if is_drive else a.token)), None)
        if target is None:
            return frame
        if frame.fault:
            raise Declined(f"a frame that has it is unreadable: {frame.fault}")
        sun = daylight.sun(frame)
        if (
            sun
            and slot.action in ("remove", "move")
            and np.hypot(*sun.towards[:2]) / sun.towards[2] * target.box.size_lwh_m[2] > 1.3 * REACH_M
        ):
            raise Declined("its shadow is too long to take out")
        pictures, erasure.cleared[frame.token] = list(frame.pictures), []
        for place, picture in enumerate(frame.pictures):
            if cleared := erase_from_picture(PictureMasks(frame, picture), target, around, sun, read, layer_model):
                if slot.action == "remove":  # Nothing will cover it, so spare the other frames' work.
                    check_cleared(cleared, ())
                erasure.cleared[frame.token].append(cleared)
                pictures[place] = replace(
                    picture, overlays=(*picture.overlays, (cleared.patch.window, cleared.patch.pixels))
                )
        speed_m_s = float(np.linalg.norm(timeline.velocity_m_s(slot.target, frame)))
        if not frame.next_key:
            erasure.annotations[frame.token] = target
        return replace(
            frame,
            pictures=tuple(pictures),
            sweep=frame.sweep and erased_from_lidar(frame.sweep, target, frame, around, speed_m_s),
            radars=tuple(erased_from_radar(radar, target, frame) for radar in frame.radars),
            annotations=tuple(annotation for annotation in frame.annotations if annotation is not target),
        )

    cleared = timeline.changed(without)
    for frame in timeline.frames:
        frame.forget()
    return cleared, erasure
