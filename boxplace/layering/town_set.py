"""Layered scenes of the town, straight from its ray caster: no dataset has to be written first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window
from boxplace.layering.recipe import Actor, shrunk_stack
from boxplace.meshes.caster import RayCaster
from boxplace.stacks import Stack
from boxplace.town.layout import layout_of
from boxplace.town.sensors import MOUNTS
from boxplace.town.stage import SHADE, Stage, Weather, face_colours, hazed
from boxplace.town.traffic import Drive, Vehicle, draw_shape, finished, make_ego

_OVERSAMPLING = 2
_SHADOW_REACH_M = 1.0  # The town's sun is high.
_FARTHEST_M = 1000


@dataclass(frozen=True, eq=False)
class TownActor(Actor):
    vehicle: Vehicle


class Town:
    """The empty town in one weather."""

    def __init__(self, seed: int, rng: np.random.Generator) -> None:
        layout = layout_of(seed)
        self.stage = Stage(layout, Weather.draw(layout, rng), [], 0)

    def set(self, rng: np.random.Generator) -> TownSet:
        return TownSet(self.stage, MOUNTS[rng.integers(len(MOUNTS))].camera(make_ego(0, rng).pose(0)))


@dataclass
class TownSet:
    stage: Stage
    camera: Camera

    def stand(
        self, at_m: Floats, yaw_rad: float, others: Sequence[TownActor], rng: np.random.Generator
    ) -> TownActor | None:
        layout = self.stage.layout
        if not layout.drivable(*at_m):
            return None
        vehicle = finished(*draw_shape(rng), Drive(Pose.from_yaw(yaw_rad, [*at_m, 0]), 0), rng)
        box, eye_m = vehicle.box(0), self.camera.position_m
        # The background lies behind everything, so no wall or post may stand in front.
        sight = (box.footprint | shapely.Point(eye_m[:2])).convex_hull
        return (
            None if layout.obstacles.query(sight, "intersects").size else TownActor(vehicle.vehicle_class, box, vehicle)
        )

    def shoot(self, actors: Sequence[TownActor], window: Window, width_px: int) -> Stack:
        camera = self.camera.cropped(window, _OVERSAMPLING * width_px / window.width)
        picture, _, depth_m = self.stage.photograph(camera)
        fine = np.zeros((1 + len(actors), *depth_m.shape, 6), np.float32)
        fine[0, ..., :3], fine[0, ..., 3], fine[0, ..., 5] = picture / 255, 1, np.minimum(depth_m, _FARTHEST_M)
        for layer, actor in zip(fine[1:], actors, strict=True):
            self._draw(actor, camera, layer)
        return shrunk_stack(fine, width_px, actors)

    def _draw(self, actor: TownActor, camera: Camera, layer: Floats) -> None:
        reach = camera.outline(actor.stance.grown(_SHADOW_REACH_M))
        if reach.area == 0:
            return
        window, sun = Window.around(reach) & camera.window, self.stage.weather.towards_sun
        mesh = actor.vehicle.shape.fitted(actor.stance)
        caster, rays = RayCaster(mesh), camera.rays(window.pixels().reshape(-1, 2))
        faces, depth_m = caster.cast(camera.position_m, rays)
        own, hit, falls = np.zeros((len(rays), 6), np.float32), faces >= 0, rays[:, 2] < -1e-3
        own[hit, :3] = hazed(face_colours(mesh, actor.vehicle.colour, sun)[faces[hit]], rays[hit], depth_m[hit])
        own[hit, 3], own[hit, 5] = 1, depth_m[hit]
        ground_m = camera.position_m - rays[falls] * (camera.position_m[2] - 0.02) / rays[falls, 2:]
        own[falls, 4] = (1 - SHADE) * (caster.cast(ground_m, sun)[0] >= 0)
        layer[window.slices()] = own.reshape(window.height, window.width, 6)
