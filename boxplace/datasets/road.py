"""The drivable area and the lanes around one scene."""

from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import shapely

from boxplace.arrays import Floats, Mask
from boxplace.geometry.boxes import FACES, Box
from boxplace.geometry.windows import Window

METRES_PER_PIXEL = 0.1
REACH_M = 80.0
MAX_SCENE_M = 2000.0  # Along x or y: its road is one mask.


def window_around(ego_path_m: Floats) -> Window:
    return Window.around(shapely.multipoints(ego_path_m[:, :2] / METRES_PER_PIXEL), round(REACH_M / METRES_PER_PIXEL))


@dataclass(frozen=True, eq=False)
class Road:
    window: Window  # In map pixels: columns along the world's x, rows along its y.
    drivable: Mask
    lanes: Floats  # Rows of x_m, y_m and yaw_rad along the lanes' middles; none without a map expansion.

    def contains(self, points_m: Floats) -> Mask:
        column, row = (np.round(points_m[:, :2] / METRES_PER_PIXEL).astype(int) - [self.window.left, self.window.top]).T
        inside = (column >= 0) & (column < self.window.width) & (row >= 0) & (row < self.window.height)
        return np.asarray(inside & self.drivable[row * inside, column * inside])

    def covers(self, box: Box) -> bool:
        corners_px = box.corners_m[FACES[4], :2] * (1 / METRES_PER_PIXEL)
        window = Window.holding(*corners_px.min(0), *corners_px.max(0))
        return not (window.fill_rings(corners_px) & ~window.cut(self.drivable, self.window)).any()

    def save(self, path: Path) -> None:
        np.savez_compressed(path, window=astuple(self.window), bits=np.packbits(self.drivable, 1), lanes=self.lanes)

    @classmethod
    def load(cls, path: Path) -> Road:
        with np.load(path) as saved:
            window = Window(*saved["window"].tolist())
            return cls(window, np.unpackbits(saved["bits"], 1, window.width).view(bool), saved["lanes"])
