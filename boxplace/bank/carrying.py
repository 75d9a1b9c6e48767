"""Carries a donor's pixels into another camera, through a plane that runs along the vehicle's visible side."""

import cv2
import numpy as np

from boxplace.arrays import Floats, Pixels
from boxplace.bank.donors import Donor, px_per_m
from boxplace.blending.blend import Sprite, blurred
from boxplace.blending.light import Optics
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window
from boxplace.meshes.caster import RayCaster
from boxplace.meshes.standins import likely_silhouette, stand_in

_EDGE_PX = 1.0  # Rounds off the mask's pixel steps.
_INSET = 0.6  # Of that softened mask. Above a half, the edge moves in, clear of the donor's background.


def carry(donor: Donor, stance: Box, camera: Camera, blur_px: float) -> Sprite:
    """`blur_px` is the target picture's; shrinking a donor would otherwise leave it sharper, and aliased."""
    own_box = Box(Pose.from_yaw(0, [0, 0, 0]), donor.size_lwh_m)
    points_m = _plane_points_m(donor, own_box)
    seen_px = camera.project(stance.world_from_box.apply(points_m))
    to_target = cv2.getPerspectiveTransform(donor.camera.project(points_m).astype("f4"), seen_px.astype("f4"))
    scale = px_per_m(camera, stance) / px_per_m(donor.camera, own_box)
    blur_px = max(blur_px, donor.optics.blur_px * scale)
    colour = blurred(donor.rgba[..., :3].astype(np.float32), (blur_px / scale) ** 2 - donor.optics.blur_px**2)
    alpha = np.clip((blurred(donor.rgba[..., 3].astype(np.float32) / 255, _EDGE_PX**2) - _INSET) * 3 + 0.5, 0, 1)
    size_px = camera.width_px, camera.height_px
    return Sprite(
        cv2.warpPerspective(colour, to_target, size_px, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE),
        cv2.warpPerspective(blurred(alpha, 0.25 / scale**2 - 0.25), to_target, size_px),
        donor.light,
        Optics(blur_px, donor.optics.noise * min(scale, 1)),
    )


def _plane_points_m(donor: Donor, box: Box) -> Floats:
    """Four points of the plane that lies nearest to the surface that the donor's camera saw."""
    camera = donor.camera
    pixels = camera.window.pixels(max(camera.width_px // 30, 1), max(camera.height_px // 30, 1)).reshape(-1, 2)
    faces, depth_m = RayCaster(stand_in(donor.vehicle_class, box)).cast(camera.position_m, camera.rays(pixels))
    hit_px = pixels[faces >= 0]
    # A plane's inverse depth is linear in the pixels. It stays upright, so that the wheels stay on the ground.
    line = np.polyfit(hit_px[:, 0], 1 / depth_m[faces >= 0], 1)
    (left, top), (right, bottom) = hit_px.min(0), hit_px.max(0)
    corners_px = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return np.asarray(camera.position_m + camera.rays(corners_px) / np.polyval(line, corners_px[:, :1]))


def stretched(donor: Donor, box: Box, camera: Camera) -> tuple[Window, Pixels]:
    """Plain paste, which benchmarks compare with: the cut-out, resized to where the box puts a vehicle."""
    window = Window.around(likely_silhouette(donor.vehicle_class, box, camera))
    return window, cv2.resize(donor.cutout, (window.width, window.height), interpolation=cv2.INTER_AREA)
