"""Cuts each scene's piece out of a nuScenes map, so that a shard needs only its own."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import msgspec
import numpy as np
from PIL import PngImagePlugin

from boxplace.arrays import Floats
from boxplace.datasets.nuscenes.lanes import LanePath
from boxplace.datasets.nuscenes.tables import ByToken, Row, read_json
from boxplace.datasets.road import METRES_PER_PIXEL, Road, window_around
from boxplace.errors import BoxplaceError


class _Node(Row):
    x: float
    y: float


class _Hole(msgspec.Struct):
    node_tokens: list[str]


class _Polygon(Row):
    exterior_node_tokens: list[str]
    holes: list[_Hole]


class _Area(Row):
    polygon_tokens: list[str]


class _Expansion(msgspec.Struct):
    node: list[_Node]
    polygon: list[_Polygon]
    drivable_area: list[_Area]
    arcline_path_3: dict[str, list[LanePath]] = {}


def cut_roads(path: Path, ego_paths_m: list[Floats]) -> Iterator[Road]:
    return (_from_expansion if path.suffix == ".json" else _from_raster)(path, ego_paths_m)


def _from_raster(path: Path, ego_paths_m: list[Floats]) -> Iterator[Road]:
    try:
        # Image.open would refuse a billion pixels.
        with PngImagePlugin.PngImageFile(path) as image:
            for ego_m in ego_paths_m:
                window = window_around(ego_m)
                # The mask's row is its height less y, so it is stored upside down.
                bottom = image.height - window.top + 1
                piece = image.crop((window.left, bottom - window.height, window.left + window.width, bottom))
                yield Road(window, np.asarray(piece.convert("L"))[::-1] > 127, np.zeros((0, 3)))
    except (OSError, SyntaxError) as error:
        raise BoxplaceError(f"{path}: unreadable map ({error})") from None


def _from_expansion(path: Path, ego_paths_m: list[Floats]) -> Iterator[Road]:
    expansion = read_json(path, _Expansion)
    nodes, polygons = ByToken(path, expansion.node), ByToken(path, expansion.polygon)
    areas_px = []
    for polygon in (polygons[token] for area in expansion.drivable_area for token in area.polygon_tokens):
        rings = [polygon.exterior_node_tokens, *(hole.node_tokens for hole in polygon.holes)]
        areas_px.append(
            [np.array([(nodes[t].x, nodes[t].y) for t in ring]) / METRES_PER_PIXEL for ring in rings if ring]
        )
    lanes = np.vstack(
        [np.zeros((0, 3)), *(part.poses() for lane in expansion.arcline_path_3.values() for part in lane)]
    )
    for ego_m in ego_paths_m:
        window = window_around(ego_m)
        corner_px = np.array([window.left, window.top])
        mask = np.zeros((window.height, window.width), np.uint8)
        for rings_px in areas_px:
            cv2.fillPoly(mask, [((ring - corner_px) * 16).round().astype(np.int32) for ring in rings_px], (1,), shift=4)
        lanes_px = lanes[:, :2] / METRES_PER_PIXEL - corner_px
        yield Road(window, mask > 0, lanes[((lanes_px >= 0) & (lanes_px < mask.shape[::-1])).all(1)])
