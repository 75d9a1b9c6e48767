import math

import numpy as np
import pytest

from boxplace.conditioning.box_map import CORNER_COLOURS, EDGE_COLOURS, TRIANGLE_COLOURS, draw_box_map, mirrored
from boxplace.conditioning.crops import crop_corners, crop_window
from boxplace.conditioning.hints import draw_hint
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose
from boxplace.town.sensors import MOUNTS

CAMERA = MOUNTS[1].camera(Pose.from_yaw(0, [0, 0, 0]))
FACES = ("back", "front", "right", "left", "bottom", "top")


def corners(y_m, yaw_deg):
    box = Box.standing([12, y_m, 0], [4, 2, 1.8], math.radians(yaw_deg))
    return crop_corners(CAMERA, box, crop_window(CAMERA, box))


@pytest.mark.parametrize(
    ("yaw_deg", "seen"), [(0, {"back"}), (180, {"front"}), (90, {"left"}), (-45, {"back", "right"})]
)
def test_the_map_shows_both_triangles_of_the_faces_that_the_camera_sees(yaw_deg, seen):
    box_map = draw_box_map(corners(0, yaw_deg), 256)
    areas = [[(box_map == colour).all(2).sum() for colour in pair] for pair in TRIANGLE_COLOURS]
    assert {name for name, pair in zip(FACES, areas, strict=True) if min(pair) > 100} == seen


def test_every_triangle_edge_and_corner_has_its_own_colour():
    assert len(np.unique(np.vstack([*TRIANGLE_COLOURS, EDGE_COLOURS, CORNER_COLOURS]), axis=0)) == 32


def test_the_crop_is_centred_and_half_as_large_again_as_the_box():
    shares = corners(3, 60)[:, :2]
    assert np.ptp(shares, axis=0).max() == pytest.approx(1 / 1.5, abs=0.01)
    assert shares.min(0) + shares.max(0) == pytest.approx([1, 1], abs=0.01)


def test_mirrored_corners_are_those_of_the_mirrored_scene():
    assert mirrored(corners(3, 40)) == pytest.approx(corners(-3, -40), abs=0.01)


def test_box_depth_is_the_inverse_depth_of_the_boxs_near_side():
    box = Box.standing([12, 3, 0], [4, 2, 1.8], 0.7)
    window = crop_window(CAMERA, box)
    camera = CAMERA.cropped(window, 64 / window.width)
    depth_m = box.entry(camera.position_m, camera.rays(camera.window.pixels()))
    levels = draw_hint("box-depth", crop_corners(CAMERA, box, window), None, 64)[..., 0]
    inside = np.isfinite(depth_m) & (levels > 0)
    assert inside.sum() > 0.95 * np.isfinite(depth_m).sum() and (levels > 0).sum() < 1.2 * inside.sum()
    assert np.corrcoef(levels[inside], 1 / depth_m[inside])[0, 1] > 0.98


def test_six_channels_hold_the_hidden_faces_too_and_visible_faces_do_not():
    six, visible = (draw_hint(name, corners(0, -45), None, 128) for name in ("six-channels", "visible-faces"))
    assert ((six == 255).sum((0, 1))[:4] > 500).all()
    colours = [pair[0] for pair in TRIANGLE_COLOURS]
    assert [name for name, c in zip(FACES, colours, strict=True) if (visible == c).all(2).sum() > 100] == [
        "back",
        "right",
    ]
