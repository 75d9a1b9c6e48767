"""One moment of the town, as its cameras and its lidar record it."""

from dataclasses import dataclass

import cv2
import numpy as np

from boxplace.arrays import Floats, Ints, Pixels
from boxplace.datasets.clouds import RADAR_FIELDS, with_motion
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.meshes.caster import RayCaster
from boxplace.meshes.mesh import COLOURS, LAMPS, Material, Mesh
from boxplace.town.layout import HALF_ROAD_M, PAVEMENT_M, Layout, from_centre_line_m
from boxplace.town.sensors import LIDAR_RANGE_M, lidar_beams
from boxplace.town.traffic import Vehicle

_HORIZON, _ZENITH = np.array([[0.82, 0.87, 0.93], [0.36, 0.56, 0.88]], np.float32)
SHADE = 0.6


@dataclass(frozen=True, eq=False)
class Weather:
    towards_sun: Floats
    asphalt: float
    wall_colours: Floats

    @classmethod
    def draw(cls, layout: Layout, rng: np.random.Generator) -> Weather:
        sun = np.append(rng.uniform(-0.25, 0.25, 2), 1)
        walls = rng.uniform(0.55, 0.85, (len(layout.structures), 1)) + rng.uniform(
            -0.1, 0.1, (len(layout.structures), 3)
        )
        return cls(sun / np.linalg.norm(sun), rng.uniform(0.3, 0.46), walls)


def daylight(mesh: Mesh, towards_sun: Floats) -> Floats:
    """How bright each face is in the open. Lamps shine by themselves."""
    light = 0.74 + 0.26 * (mesh.normals @ towards_sun) + 0.06 * mesh.normals[:, 0]
    return np.asarray(np.where(np.isin(mesh.materials, LAMPS), 1.0, light))


def face_colours(mesh: Mesh, own_colours: Floats, towards_sun: Floats) -> Floats:
    """Paint and walls take their own colour."""
    painted = np.isin(mesh.materials, [Material.PAINT, Material.WALL])[:, None]
    colours = np.where(painted, own_colours, COLOURS[mesh.materials]) * daylight(mesh, towards_sun)[:, None]
    return np.asarray(colours, np.float32)


def hazed(colours: Floats, rays: Floats, depth_m: Floats) -> Floats:
    sky = _HORIZON + np.clip(2.5 * rays[:, 2:], 0, 1) * (_ZENITH - _HORIZON)
    return np.asarray(colours + (1 - np.exp(-depth_m / 500))[:, None] * (sky - colours))


class Stage:
    def __init__(self, layout: Layout, weather: Weather, vehicles: list[Vehicle], time_s: float) -> None:
        self.layout, self.weather = layout, weather
        parts = [vehicle.shape.fitted(vehicle.box(time_s)) for vehicle in vehicles] + layout.structures
        self.mesh = Mesh.join(parts)
        self.caster = RayCaster(self.mesh)
        owner = np.repeat(np.arange(len(parts)), [len(part.materials) for part in parts])
        self.numbers = np.where(owner == len(vehicles), 0, owner + 1)  # Vehicles from 1, then structures; ground 0.
        self.velocities_m_s = np.array([vehicle.drive.velocity_m_s for vehicle in vehicles])
        own_colours = np.vstack([*(vehicle.colour for vehicle in vehicles), weather.wall_colours])[owner]
        self.face_colours = face_colours(self.mesh, own_colours, weather.towards_sun)

    def photograph(self, camera: Camera) -> tuple[Pixels, Ints, Floats]:
        """The picture, and at each pixel the number of what is seen there and its depth in metres."""
        shape = camera.height_px, camera.width_px
        rays = camera.rays(camera.window.pixels().reshape(-1, 2)).astype(np.float32)
        faces, depth_m = self.caster.cast(camera.position_m, rays)
        materials = np.where(faces >= 0, self.mesh.materials[faces], -1)
        colours = self.face_colours[faces]
        position_m = camera.position_m.astype(np.float32)
        for material, shade in ((Material.GROUND, self._shade_ground), (Material.WALL, self._shade_walls)):
            hit = np.flatnonzero(materials == material)
            colours[hit] = shade(position_m + rays[hit] * depth_m[hit, None], colours[hit])
        # A lens's softness, which also takes the steps out of the edges.
        picture = cv2.GaussianBlur(hazed(colours, rays, depth_m).reshape(*shape, 3), (3, 3), 0.6)
        numbers = np.where(faces >= 0, self.numbers[faces], 0).reshape(shape)
        return cv2.convertScaleAbs(picture, alpha=255), numbers, depth_m.reshape(shape)

    def scan(self, world_from_lidar: Pose, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Rows of x, y, z, intensity and ring, in the lidar's frame, and the number of what each lies on."""
        beams, rings = lidar_beams()
        faces, range_m = self.caster.cast(world_from_lidar.translation_m, beams @ world_from_lidar.rotation.T)
        hit = range_m < LIDAR_RANGE_M
        points_m = beams[hit] * (range_m[hit] + rng.normal(0, 0.01, hit.sum()))[:, None]
        intensity = np.round(8 + 50 * self.face_colours[faces[hit]].mean(1))
        return np.column_stack([points_m, intensity, rings[hit]]).astype(np.float32), self.numbers[faces[hit]]

    def listen(self, world_from_radar: Pose, ego_velocity_m_s: Floats, rng: np.random.Generator) -> Floats:
        """A radar's rows: half of a level fan of rays come back."""
        azimuths_rad = np.radians(np.arange(-60, 60, 1.5))
        beams = np.column_stack([np.cos(azimuths_rad), np.sin(azimuths_rad), 0 * azimuths_rad])
        faces, range_m = self.caster.cast(world_from_radar.translation_m, beams @ world_from_radar.rotation.T)
        hit = (range_m < LIDAR_RANGE_M) & (rng.random(len(beams)) < 0.5)
        velocities_m_s = np.vstack([np.zeros(3), self.velocities_m_s, np.zeros(3)])
        own_m_s = velocities_m_s[np.minimum(self.numbers[faces[hit]], len(velocities_m_s) - 1)]
        rows = np.zeros((hit.sum(), len(RADAR_FIELDS)), np.float32)
        rows[:, :3] = beams[hit] * (range_m[hit, None] + 0.1)
        rows[:, RADAR_FIELDS.index("id")] = np.arange(len(rows))
        for name, value in {"rcs": 5, "is_quality_valid": 1, "ambig_state": 3}.items():
            rows[:, RADAR_FIELDS.index(name)] = value
        return with_motion(rows, own_m_s @ world_from_radar.rotation, ego_velocity_m_s @ world_from_radar.rotation)

    def _shade_ground(self, points_m: Floats, _: Floats) -> Floats:
        x_m, y_m = points_m[:, 0], points_m[:, 1]
        from_x_m, from_y_m = from_centre_line_m(x_m), from_centre_line_m(y_m)
        across_m, along_m = np.minimum(from_x_m, from_y_m), np.maximum(from_x_m, from_y_m)
        dashed = (np.abs(across_m - HALF_ROAD_M / 2) < 0.07) & (along_m % 6 < 2.5)
        marked = (along_m > HALF_ROAD_M + 2) & ((across_m < 0.09) | dashed)
        kinds = np.select([marked, self.layout.drivable(x_m, y_m), across_m < HALF_ROAD_M + PAVEMENT_M], [0, 1, 2], 3)
        palette = np.array([[0.85] * 3, [self.weather.asphalt] * 3, [0.66, 0.64, 0.6], [0.36, 0.5, 0.28]], np.float32)
        blockers, _ = self.caster.cast(points_m + np.array([0, 0, 0.02]), self.weather.towards_sun)
        return np.asarray(palette[kinds] * np.where(blockers >= 0, SHADE, 1)[:, None])

    def _shade_walls(self, points_m: Floats, colours: Floats) -> Floats:
        window = ((points_m[:, 0] + points_m[:, 1]) % 3 < 1.5) & (points_m[:, 2] % 3.2 > 1.6)
        glass = 0.35 * colours + COLOURS[Material.GLASS]
        return np.asarray(np.where(window[:, None], glass, colours))
