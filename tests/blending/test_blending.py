import math
from datetime import UTC, datetime

import cv2
import numpy as np
import pytest

from boxplace.blending.light import Light, Optics
from boxplace.blending.shadow import Shadow
from boxplace.blending.sun import Daylight, Sun, towards_sun
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose
from boxplace.meshes.standins import stand_in
from boxplace.town.sensors import MOUNTS

CAMERA = MOUNTS[1].camera(Pose.from_yaw(0, [0, 0, 2]))


@pytest.mark.parametrize(
    ("place", "when", "towards"),
    [
        ((51.48, 0), (2020, 6, 20, 12, 2), (0, -math.sin(math.radians(28.04)), math.cos(math.radians(28.04)))),
        ((0, 90), (2021, 3, 20, 0, 7), (1, 0, 0)),  # Sunrise on the equator at an equinox.
    ],
)
def test_the_sun_stands_where_geometry_says(place, when, towards):
    assert towards_sun(*place, datetime(*when, tzinfo=UTC).timestamp()) == pytest.approx(towards, abs=0.01)


def test_a_sunny_scene_casts_shadows_and_a_grey_one_does_not(real):
    sunny, grey = (
        Daylight(frames, scene.location).sun(frames[0])
        for scene in real.catalogue.scenes
        for frames in [real.frames(scene)]
    )
    assert sunny.shade < 0.6 and sunny.towards[0] > 0.3 and grey is None


def test_with_no_place_the_suns_direction_is_read_from_shadows(real):
    scene = real.catalogue.scenes[0]
    frames = real.frames(scene)
    true, guessing = Daylight(frames, scene.location).sun(frames[0]), Daylight(frames, "")
    errors_rad = [math.acos(sun.towards @ true.towards) for frame in frames[::2] if (sun := guessing.sun(frame))]
    assert len(errors_rad) >= 4 and np.median(errors_rad) < math.radians(35)


def test_a_shadow_is_darkest_underneath_falls_away_from_the_sun_and_spares_ground_in_shade():
    box = Box.standing([12, 0, 0], [4.5, 1.9, 1.6], 0)
    shadow = Shadow(stand_in("car", box), box, Sun(np.array([0, 0.7, 0.7]), 0.5))
    lit, shaded = (shadow.seen(CAMERA, CAMERA.window, np.full((360, 640), level, "f4"), 120) for level in (120, 60))
    under, away, sunward, far = (
        tuple(CAMERA.project(np.array([12, y_m, 0])).round().astype(int)[::-1]) for y_m in (0, -1.6, 1.6, -3.5)
    )
    assert lit[under] > 0.9 and lit[away] > 0.5 and lit[sunward] < 0.25 and lit[far] == 0
    sunless = Shadow(stand_in("car", box), box, None).seen(CAMERA, CAMERA.window, np.full((360, 640), 60, "f4"), 120)
    assert shaded[away] == pytest.approx(sunless[away], abs=0.01)


@pytest.mark.parametrize(("blur_px", "noise"), [(0.8, 1), (1.3, 3)])
def test_blur_and_noise_are_measured(blur_px, noise):
    rng = np.random.default_rng(0)
    blocks = cv2.resize(rng.choice([40.0, 210], (6, 6)), (300, 300), interpolation=cv2.INTER_NEAREST)
    grey = cv2.GaussianBlur(blocks, (0, 0), blur_px) + rng.normal(0, noise, blocks.shape)
    optics = Optics.of(np.dstack([grey] * 3).round().astype(np.uint8))
    assert optics.blur_px == pytest.approx(blur_px, abs=0.3) and optics.noise == pytest.approx(noise, rel=0.3)


def test_colours_follow_the_exposure_white_balance_and_haze_of_their_new_place():
    day, greys = Light(120, np.ones(3), 10), np.array([[10.0] * 3, [120] * 3, [255] * 3])
    assert day.carried(greys, day) == pytest.approx(greys)
    black, (red, _, blue), _ = day.carried(greys, Light(60, np.array([0.95, 1, 1.05]), 25))
    assert black[1] == pytest.approx(25) and red < blue < 110
    assert day.carried(greys, Light(200, np.ones(3), 10))[2] == pytest.approx(255)
