from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxplace.datasets.clouds import CloudChange
from boxplace.datasets.timeline import Timeline
from boxplace.edits.types import Declined, Edit, Look, Painted, Slot
from boxplace.geometry.boxes import Box
from boxplace.labels.habits import measure_habits, open_habits
from boxplace.labels.lidar import lidar_change
from boxplace.labels.rays import Rays
from boxplace.labels.sensing import Sensing
from boxplace.meshes.surfaces import Surface
from boxplace.meshes.vehicles import shapes
from boxplace.town.sensors import lidar_beams

BUS = shapes()["bus"][0]


@pytest.fixture(scope="module")
def frame(town):
    return town.frames(town.catalogue.scenes[0])[0]


@pytest.fixture(scope="module")
def habits(town):
    return open_habits((measure_habits(town, town.catalogue.scenes[0], lambda _: None).path,))


def bus_at(frame, bottom_m, yaw_rad):
    box = Box.standing(bottom_m, BUS.size_m, yaw_rad)
    return Painted(Edit(Slot("bus", "bus"), frame, "", box, box, "", (), 1, Look(shape=BUS)))


def test_the_noise_that_is_measured_on_the_towns_vehicles_is_the_towns(habits):
    assert habits.noise_m == pytest.approx(0.01, rel=0.35)


@settings(max_examples=20)
@given(st.floats(14, 35), st.floats(-3.2, 3.2), st.floats(-3.2, 3.2))
def test_a_vehicle_in_the_open_meets_the_beams_that_the_lidar_fired_with_or_without_a_return(
    frame, habits, range_m, bearing_rad, yaw_rad
):
    sweep, (beams, rings), surface = frame.sweep, lidar_beams(), Surface(BUS, 0.04, 0.02)
    rows, pose = sweep.read(), sweep.world_from_sensor
    # Keep the ground, and of the level and rising rings only what lies in the other direction.
    points_m = sweep.world_m(rows)
    way = np.array([np.cos(bearing_rad), np.sin(bearing_rad), 0])
    sweep = sweep.changed(
        CloudChange(np.flatnonzero((points_m[:, 2] > 0.05) & ((points_m - pose.translation_m) @ way > -3)))
    )
    painted, rays = bus_at(frame, pose.translation_m * [1, 1, 0] + range_m * way, yaw_rad), Rays(sweep, [])
    true_m = surface.entry(painted.edit.box, pose.translation_m, beams @ pose.rotation.T)
    change = lidar_change(rays, [(painted, surface)], habits)
    own, directions = rays.towards(painted.edit.box)
    met = own[np.isfinite(surface.entry(painted.edit.box, pose.translation_m, directions))]
    assert len(met) == pytest.approx((np.isfinite(true_m) & np.isin(rings, rays.rings)).sum(), rel=0.06)
    assert (rays.rows[met] < 0).sum() > 0.3 * len(met) and len(change.added) > 0.7 * len(met)
    elevations_deg = np.degrees(np.arcsin(change.added[:, 2] / np.linalg.norm(change.added[:, :3], axis=1)))
    assert elevations_deg == pytest.approx(-30.67 + change.added[:, 4] * 41.34 / 31, abs=0.01)
    assert painted.edit.box.grown(0.02, 0.02, 0.02).contains(sweep.world_m(change.added)).all()
    left_m = sweep.world_m(np.delete(rays.source, change.removed, 0)) - pose.translation_m
    assert (surface.entry(painted.edit.box, pose.translation_m, left_m) >= 1).all()


def test_an_edit_may_not_take_the_last_return_from_an_object_that_shows(frame, habits):
    ego_m = frame.world_from_ego.translation_m
    cars = [a for a in frame.annotations if a.vehicle_class == "car" and a.visibility == 4 and a.lidar_points > 5]
    car = max(cars, key=lambda a: -abs(np.linalg.norm(a.box.centre_m - ego_m) - 28))
    way_m = (car.box.bottom_m - ego_m) / 2
    for visibility in (1, 4):
        alone = replace(frame, annotations=(replace(car, visibility=visibility),))
        painted = bus_at(alone, ego_m + way_m, np.arctan2(way_m[1], way_m[0]) + np.pi / 2)
        if visibility == 1:
            Sensing(Timeline([alone]), habits).admit([(painted, [])])
    with pytest.raises(Declined, match="last lidar return from a visible object"):
        Sensing(Timeline([alone]), habits).admit([(painted, [])])
