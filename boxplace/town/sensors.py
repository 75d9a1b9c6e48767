"""The town's sensor rig, laid out like the nuScenes vehicle's."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from boxplace.arrays import Floats
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose

WIDTH_PX, HEIGHT_PX = 640, 360
LIDAR_CHANNEL = "LIDAR_TOP"
LIDAR_RANGE_M = 70.0
EGO_FROM_LIDAR = Pose.from_yaw(-math.pi / 2, [0.94, 0, 1.84])
RADAR_CHANNEL = "RADAR_FRONT"
EGO_FROM_RADAR = Pose.from_yaw(0, [3.41, 0, 0.5])
_FORWARD_FROM_CAMERA = Pose(np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]), np.zeros(3))


@dataclass(frozen=True)
class Mount:
    channel: str
    yaw_deg: float
    position_m: tuple[float, float, float]
    focal_px: float
    delay_s: float  # Each camera fires as the lidar sweeps past it, so each has its own ego pose.

    @property
    def ego_from_camera(self) -> Pose:
        return Pose.from_yaw(math.radians(self.yaw_deg), self.position_m) @ _FORWARD_FROM_CAMERA

    @property
    def intrinsic(self) -> Floats:
        return np.array([[self.focal_px, 0, WIDTH_PX / 2], [0, self.focal_px, HEIGHT_PX / 2], [0, 0, 1]])

    def camera(self, world_from_ego: Pose) -> Camera:
        return Camera(world_from_ego @ self.ego_from_camera, self.intrinsic, WIDTH_PX, HEIGHT_PX)


MOUNTS = (
    Mount("CAM_FRONT_LEFT", 55, (1.52, 0.49, 1.51), 505, -0.043),
    Mount("CAM_FRONT", 0, (1.70, 0.0, 1.51), 505, -0.035),
    Mount("CAM_FRONT_RIGHT", -55, (1.55, -0.49, 1.50), 505, -0.027),
    Mount("CAM_BACK_RIGHT", -110, (1.01, -0.48, 1.56), 505, -0.020),
    Mount("CAM_BACK", 180, (0.03, 0.0, 1.58), 324, -0.010),
    Mount("CAM_BACK_LEFT", 110, (1.04, 0.48, 1.59), 505, -0.001),
)


@cache
def lidar_beams() -> tuple[Floats, Floats]:
    """Unit directions in the lidar's frame, and their ring numbers."""
    azimuth, ring = (
        grid.ravel() for grid in np.meshgrid(np.arange(1084) * math.tau / 1084, np.arange(32), indexing="ij")
    )
    elevation = np.radians(-30.67 + ring * 41.34 / 31)
    flat = np.cos(elevation)
    return np.column_stack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)]), ring
