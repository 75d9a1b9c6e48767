"""The town's raster mask and map expansion, in the nuScenes formats."""

import json
import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image

from boxplace.datasets.road import METRES_PER_PIXEL
from boxplace.town.layout import BLOCKS, HALF_ROAD_M, LANE_OFFSETS_M, PITCH_M, SIDE_M, Layout

_EMPTY_LAYERS = (
    "line road_segment road_block lane ped_crossing walkway stop_line carpark_area road_divider lane_divider "
    "traffic_light lane_connector"
)


def write_raster(layout: Layout, path: Path) -> None:
    steps_m = np.arange(round(SIDE_M / METRES_PER_PIXEL)) * METRES_PER_PIXEL
    Image.fromarray(layout.drivable(steps_m[None], SIDE_M - steps_m[:, None]).astype(np.uint8) * 255).save(path)


def write_expansion(layout: Layout, path: Path) -> None:
    nodes: list[dict[str, Any]] = []

    def ring(outline: shapely.Polygon) -> list[str]:
        first = len(nodes)
        for x_m, y_m in shapely.get_coordinates(outline)[:-1]:
            nodes.append({"token": f"node-{len(nodes)}", "x": x_m, "y": y_m})
        return [node["token"] for node in nodes[first:]]

    corners_m = np.argwhere(~layout.car_parks) * PITCH_M
    built = [shapely.box(*(corner_m + HALF_ROAD_M), *(corner_m + PITCH_M - HALF_ROAD_M)) for corner_m in corners_m]
    polygon = {
        "token": "roads",
        "exterior_node_tokens": ring(shapely.box(0, 0, SIDE_M, SIDE_M)),
        "holes": [{"node_tokens": ring(block)} for block in built],
    }
    expansion = {
        "version": "1.3",
        "canvas_edge": [SIDE_M, SIDE_M],
        "node": nodes,
        "polygon": [polygon],
        "drivable_area": [{"token": "drivable", "polygon_tokens": ["roads"]}],
        "arcline_path_3": {f"lane-{number}": [lane] for number, lane in enumerate(_lanes())},
        "connectivity": {},
    }
    path.write_text(json.dumps(expansion | {layer: [] for layer in _EMPTY_LAYERS.split()}))


def _lanes() -> list[dict[str, Any]]:
    lanes = []
    middle_m = complex(SIDE_M, SIDE_M) / 2
    for road, offset_m, quarter in product(range(1, BLOCKS), LANE_OFFSETS_M, range(4)):
        start_m, end_m = (
            middle_m + (complex(x_m, road * PITCH_M - offset_m) - middle_m) * 1j**quarter for x_m in (0, SIDE_M)
        )
        yaw_rad = quarter * math.pi / 2
        poses = {"start_pose": [start_m.real, start_m.imag, yaw_rad], "end_pose": [end_m.real, end_m.imag, yaw_rad]}
        lanes.append(poses | {"shape": "LSL", "radius": 999.999, "segment_length": [0, SIDE_M, 0]})
    return lanes
