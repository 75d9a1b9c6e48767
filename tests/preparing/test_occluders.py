from itertools import product

import numpy as np
import pytest

from boxplace.datasets.clouds import Cloud, cloud_bytes
from boxplace.datasets.frames import Frame, Picture
from boxplace.edits.types import Declined
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import dilated
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.occluders import hidden_by

CAMERA = Camera(
    Pose(np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]), np.array([0, 0, 1.5])),
    np.array([[1260.0, 0, 400], [0, 1260, 200], [0, 0, 1]]),
    800,
    400,
)
CAR = Box.standing((25, 0, 0), (4.5, 1.9, 1.8), np.pi / 2)


def shown(bottom_m, width_m, height_m):
    return CAMERA.window.fill(CAMERA.outline(Box.standing((15, 0, bottom_m), (0.05, width_m, height_m), 0)))


POST, PLATE, HEDGE = shown(0, 0.06, 1.6), shown(0.95, 0.5, 0.65), shown(0.6, 0.9, 0.5)


def hidden_by_sign(folder, plate_returns, segment):
    """`plate_returns` are rows of y_m, z_m and intensity. `segment` turns the prompt's points into a mask."""
    rows = np.array([(15, y_m, z_m, intensity, 0) for y_m, z_m, intensity in [(0, 0.45, 10), *plate_returns]])
    (folder / "sweep.bin").write_bytes(cloud_bytes(rows))
    origin, picture = Pose.from_yaw(0, [0, 0, 0]), Picture("CAM_FRONT", folder, "unread.jpg", CAMERA)
    masks = PictureMasks(Frame("", origin, (picture,), Cloud("LIDAR_TOP", folder, "sweep.bin", origin), ()), picture)

    def segmented(crop, prompt, _):
        return crop.cut(segment(prompt.points[:, :2].astype(int) + np.array([crop.left, crop.top]))) - 0.5

    masks.segmented = segmented
    return hidden_by(masks, CAR, masks.sightlines.view(CAR))


def assert_is_the_sign(hidden):
    car, sign = CAMERA.window.fill(CAMERA.outline(CAR)), POST | PLATE
    assert hidden[car & sign].all()
    assert not hidden[car & ~dilated(sign, 3)].any()


def test_the_road_under_a_low_plate_is_not_hidden(tmp_path):
    returns = list(product(np.linspace(-0.2, 0.2, 5), (0.97, 1.3), [20]))
    assert_is_the_sign(hidden_by_sign(tmp_path, returns, lambda _: POST | PLATE))


GLARE = [*product(np.linspace(-0.3, 0.3, 7), (1.15, 1.5), [200]), *product((-0.25, -0.15, 0.15, 0.25), [0.85], [5])]


def test_the_background_on_which_a_signs_glare_falls_is_not_hidden(tmp_path):
    def segment(pixels):
        return POST | PLATE | (HEDGE & (~(POST | PLATE))[pixels[:, 1], pixels[:, 0]].any())

    assert_is_the_sign(hidden_by_sign(tmp_path, GLARE, segment))


def test_a_post_without_its_sign_is_no_clear_outline(tmp_path):
    with pytest.raises(Declined, match="no clear outline"):
        hidden_by_sign(tmp_path, GLARE, lambda _: POST)
