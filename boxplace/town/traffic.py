"""Who is on the road in one scene: the ego vehicle, traffic in the lanes, and vehicles left at any angle."""

import colorsys
import math
from dataclasses import dataclass

import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose
from boxplace.meshes.mesh import Mesh
from boxplace.meshes.vehicles import shapes
from boxplace.town.layout import BLOCKS, LANE_OFFSETS_M, PITCH_M, Layout

CLASS_SHARES = {"car": 0.74, "truck": 0.18, "bus": 0.08}
VEHICLES = 20


@dataclass(frozen=True, eq=False)
class Drive:
    world_from_start: Pose
    speed_m_s: float

    @property
    def velocity_m_s(self) -> Floats:
        return np.asarray(self.speed_m_s * self.world_from_start.rotation[:, 0])

    def pose(self, time_s: float) -> Pose:
        return self.world_from_start @ Pose.from_yaw(0, [self.speed_m_s * time_s, 0, 0])


@dataclass(frozen=True, eq=False)
class Vehicle:
    vehicle_class: str
    shape: Mesh
    size_lwh_m: Floats
    colour: Floats
    drive: Drive

    def box(self, time_s: float) -> Box:
        pose = self.drive.pose(time_s)
        return Box.standing(pose.translation_m, self.size_lwh_m, pose.yaw_rad)


def make_ego(duration_s: float, rng: np.random.Generator) -> Drive:
    junction = Pose.from_yaw(rng.integers(4) * math.pi / 2, [*rng.integers(2, BLOCKS - 1, 2) * PITCH_M, 0])
    speed_m_s = min(rng.uniform(4, 9), PITCH_M / max(duration_s, 1))
    return Drive(junction @ Pose.from_yaw(0, [rng.uniform(-PITCH_M, 0), -rng.choice(LANE_OFFSETS_M), 0]), speed_m_s)


def make_traffic(layout: Layout, ego: Drive, times_s: Floats, rng: np.random.Generator) -> list[Vehicle]:
    taken = [
        [Box.standing(ego.pose(t).apply(np.array([1.4, 0, 0])), (9, 3, 2), ego.pose(t).yaw_rad).footprint]
        for t in times_s
    ]
    vehicles: list[Vehicle] = []
    wanted = VEHICLES + round(0.3 * ego.speed_m_s * times_s[-1])
    for _ in range(20 * wanted):
        vehicle = _draw_vehicle(ego, times_s, rng)
        footprints = [vehicle.box(t).grown(0.4).footprint for t in times_s]
        on_road = layout.drivable(*shapely.get_coordinates(footprints).T).all()
        on_road &= not layout.obstacles.query(footprints, "intersects").size
        if on_road and not any(shapely.intersects(new, old).any() for new, old in zip(footprints, taken, strict=True)):
            vehicles.append(vehicle)
            for new, old in zip(footprints, taken, strict=True):
                old.append(new)
        if len(vehicles) == wanted:
            break
    return vehicles


def _draw_vehicle(ego: Drive, times_s: Floats, rng: np.random.Generator) -> Vehicle:
    vehicle_class, shape = draw_shape(rng)
    near = ego.pose(rng.choice(times_s))
    if rng.random() < 0.25:
        lane = rng.choice([-1, 1]) * rng.choice(LANE_OFFSETS_M)
        ego_offset_m = _offset_from_centre_m(near)
        start = Pose.from_yaw(0 if lane < 0 else math.pi, [rng.uniform(-40, 40), lane - ego_offset_m, 0])
        drive = Drive(near @ start, rng.uniform(0.5, 1.2) * ego.speed_m_s)
    else:
        spot_m = rng.uniform(8, 42) * np.exp(1j * rng.uniform(0, math.tau))
        drive = Drive(near @ Pose.from_yaw(rng.uniform(0, math.tau), [spot_m.real, spot_m.imag, 0]), 0)
    return finished(vehicle_class, shape, drive, rng)


def draw_shape(rng: np.random.Generator) -> tuple[str, Mesh]:
    vehicle_class = str(rng.choice(list(CLASS_SHARES), p=list(CLASS_SHARES.values())))
    return vehicle_class, shapes()[vehicle_class][rng.integers(len(shapes()[vehicle_class]))]


def finished(vehicle_class: str, shape: Mesh, drive: Drive, rng: np.random.Generator) -> Vehicle:
    """With a paint and a size of its own."""
    saturation = 0.0 if rng.random() < 0.15 else rng.uniform(0.45, 0.9)
    colour = np.array(colorsys.hsv_to_rgb(rng.random(), saturation, rng.uniform(0.5, 0.95)))
    return Vehicle(vehicle_class, shape, shape.size_m * rng.uniform(0.93, 1.07, 3), colour, drive)


def _offset_from_centre_m(world_from_ego: Pose) -> float:
    """How far left of its road's centre line the ego vehicle is."""
    junction_m = np.round(world_from_ego.translation_m / PITCH_M) * PITCH_M
    return -float(world_from_ego.inverse().apply(junction_m)[1])
