"""A donor: one view of one real vehicle, cut out, with the camera that saw it."""

import io
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from PIL import Image

from boxplace.arrays import Floats, Pixels
from boxplace.blending.light import Light, Optics
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.poses import Pose
from boxplace.geometry.windows import Window

_NUMBERS = pa.list_(pa.float64())
SCHEMA = pa.schema(
    dict.fromkeys(("name", "instance", "vehicle_class", "category", "attribute"), pa.string())
    | dict.fromkeys(("size_lwh_m", "camera_m", "camera_wxyz", "intrinsic", "tint"), _NUMBERS)
    | dict.fromkeys(("px_per_m", "road", "black", "blur_px", "noise", "sun_azimuth_rad"), pa.float64())
    | {"scene": pa.int32(), "night": pa.bool_(), "png": pa.binary()}
)
_MIRROR_Y, _MIRROR_X = np.diag([1.0, -1, 1]), np.diag([-1.0, 1, 1])


def angles_rad(camera_m: Floats) -> tuple[Floats, Floats]:
    """The azimuth and elevation of cameras, given in a vehicle's frame. Azimuth 0 is straight ahead of it."""
    x_m, y_m, z_m = np.moveaxis(camera_m, -1, 0)
    return np.arctan2(y_m, x_m), np.arctan2(z_m, np.hypot(x_m, y_m))


def px_per_m(camera: Camera, box: Box) -> float:
    """The scale at the box's centre, in the direction in which the picture is most stretched."""
    ray_m = camera.camera_from_world.apply(box.centre_m)
    range_m = float(np.linalg.norm(ray_m))
    return float(camera.intrinsic[0, 0] * range_m / max(ray_m[2], 0.6 * range_m) ** 2)


@dataclass(frozen=True, eq=False)
class Donor:
    rgba: Pixels
    camera: Camera  # Its world is the vehicle's own frame.
    size_lwh_m: Floats
    vehicle_class: str
    light: Light
    optics: Optics

    @classmethod
    def from_table(cls, table: pa.Table, number: int) -> Donor:
        row = table.slice(number, 1).to_pylist()[0]
        rgba = np.asarray(Image.open(io.BytesIO(row["png"])))
        pose = Pose.from_wxyz(row["camera_wxyz"], row["camera_m"])
        camera = Camera(pose, np.reshape(row["intrinsic"], (3, 3)), *rgba.shape[1::-1])
        light, optics = Light(row["road"], np.array(row["tint"]), row["black"]), Optics(row["blur_px"], row["noise"])
        return cls(rgba, camera, np.array(row["size_lwh_m"]), row["vehicle_class"], light, optics)

    @property
    def cutout(self) -> Pixels:
        """Without the clear margin."""
        return Window(0, 0, *self.rgba.shape[1::-1]).narrowed_to(self.rgba[..., 3] > 0).cut(self.rgba)

    def mirrored(self) -> Donor:
        """Vehicles are symmetric, so the mirrored picture is the view from the other side."""
        pose, intrinsic = self.camera.world_from_camera, self.camera.intrinsic.copy()
        intrinsic[0, 2] = self.camera.width_px - 1 - intrinsic[0, 2]
        other_side = Pose(_MIRROR_Y @ pose.rotation @ _MIRROR_X, _MIRROR_Y @ pose.translation_m)
        return replace(
            self,
            rgba=self.rgba[:, ::-1],
            camera=replace(self.camera, world_from_camera=other_side, intrinsic=intrinsic),
        )
