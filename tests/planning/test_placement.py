import math
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.datasets.road import Road
from boxplace.edits.types import Declined, Spot
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose, wrap_rad
from boxplace.geometry.windows import Window
from boxplace.planning.site import Site
from boxplace.planning.slots import apportion, sample_slots
from boxplace.planning.traffic import Traffic
from boxplace.settings import AugmentSettings
from boxplace.town.sensors import MOUNTS

CAR_M = np.array([4.5, 1.9, 1.5])


def hillside(slope=0.05, extra_m=(), boxes=(), cameras=slice(None)):
    """A road 20 m wide that climbs along x, under an ego vehicle that pitches with it."""
    pitch_rad = -math.atan(slope)
    ego = Pose.from_wxyz([math.cos(pitch_rad / 2), 0, math.sin(pitch_rad / 2), 0], [0, 0, 0])
    xy_m = np.random.default_rng(0).uniform([-10, -12], [35, 12], (8000, 2))
    points_m = np.vstack([np.column_stack([xy_m, slope * xy_m[:, 0]]), *extra_m])
    pictures = tuple(Picture(mount.channel, None, "", mount.camera(ego)) for mount in MOUNTS[cameras])
    labels = tuple(Annotation("", "", "", "car", box, 4, "", 9, 0) for box in boxes)
    frame = Frame("sample", ego, pictures, SimpleNamespace(read_world_m=lambda: points_m), labels)
    return Site(frame, Road(Window(-600, -100, 1200, 200), np.ones((200, 1200), bool), np.zeros((0, 3))))


def pole(x_m, y_m):
    return np.column_stack([np.full(30, x_m), np.full(30, y_m), np.linspace(0, 5, 30)])


HILL = hillside()


@given(st.floats(9, 30), st.floats(-6, 6), st.floats(-179, 179))
def test_a_box_is_level_on_the_ground_and_exactly_where_the_plan_says(x_m, y_m, yaw_deg):
    box, stance = HILL.stand(Spot("", x_m, y_m, yaw_deg), CAR_M, [])
    ego_from_box = HILL.frame.world_from_ego.inverse() @ box.world_from_box
    assert ego_from_box.translation_m[:2] == pytest.approx([x_m, y_m], abs=1e-9)
    assert math.degrees(ego_from_box.yaw_rad) == pytest.approx(yaw_deg, abs=1e-6)
    assert box.bottom_m[2] == pytest.approx(0.05 * box.bottom_m[0], abs=0.03)
    assert box.world_from_box.rotation[2, 2] == 1
    assert stance.corners_m[::2, 2] == pytest.approx(0.05 * stance.corners_m[::2, 0], abs=0.05)


@pytest.mark.parametrize(
    ("site", "x_m", "y_m", "reason"),
    [
        (HILL, 20, 9.5, "off the drivable area"),
        (HILL, 4, 0, "meets another box or the ego"),
        (hillside(boxes=[Box.standing([21, 1, 1], CAR_M, 1)]), 20, 0, "meets another box"),
        (HILL, 50, 0, "no flat ground"),
        (hillside(extra_m=[HILL.frame.points_m + np.array([50, 0, 6])]), 50, 0, "no flat ground"),
        (hillside(slope=0.2), 20, 0, "too steep"),
        (hillside(extra_m=[pole(20, 0)]), 20, 0, "the lidar saw something"),
        (
            hillside(extra_m=[pole(10, y_m) for y_m in np.arange(-1, 1, 0.01)]),
            20,
            0,
            "behind things that have no label",
        ),
        (HILL, 7, 0, "too near a camera"),
        (hillside(cameras=slice(1, 2)), 12, 7.5, "mostly out of the picture"),
    ],
)
def test_spots_that_would_give_a_false_label_are_declined(site, x_m, y_m, reason):
    with pytest.raises(Declined, match=reason):
        site.views(site.stand(Spot("", x_m, y_m, 0), CAR_M, [])[0])


def test_headings_follow_the_lanes_and_without_lanes_the_kerb(town):
    scene = town.catalogue.scenes[0]
    road, frames = town.road(scene), town.frames(scene)
    lanes = road.lanes[(np.abs(road.lanes[:, :2] % 64 - 32) < 12).any(1) & road.contains(road.lanes)]
    lanes = lanes[np.hypot(*(lanes[:, :2] - frames[0].world_from_ego.translation_m[:2]).T) < 60]
    street = Traffic(HILL.road, [HILL.frame], "boston")
    kerbed = replace(HILL.road, drivable=np.pad(HILL.road.drivable[20:-20], [(20, 20), (0, 0)]))
    traffic = Traffic(road, frames, scene.location)
    assert len(lanes) > 50 and all(traffic.flows(lane[:2] + 0.3, lane[2]) for lane in lanes)
    assert street.yaw_rad(np.array([1.0, 1.0])) == pytest.approx(0)  # Where the ego vehicle drove.
    for location, y_m, yaw_rad in (("boston", -5, 0), ("boston", 5, math.pi), ("singapore-onenorth", 5, 0)):
        found_rad = Traffic(kerbed, [HILL.frame], location).yaw_rad(np.array([20, y_m]))
        assert wrap_rad(found_rad - yaw_rad) == pytest.approx(0, abs=0.05)


@given(st.integers(0, 500), st.lists(st.floats(0.01, 9), min_size=1, max_size=6))
def test_each_share_is_met_to_within_one(total, weights):
    counts = np.bincount(apportion(total, weights, np.random.default_rng(total)), minlength=len(weights))
    assert counts.sum() == total and (np.abs(counts - total * np.array(weights) / sum(weights)) < 1 + 1e-9).all()


def test_steps_cover_each_heading_equally(town):
    settings = AugmentSettings(dataroot="d", store="s", edits=24, headings="steps", heading_step_deg=90)
    slots = sample_slots(settings, town.catalogue.scenes, {"car": 1}, {})
    assert Counter(slot.yaw_deg for _, slot in slots) == {0: 6, 90: 6, 180: 6, 270: 6}
