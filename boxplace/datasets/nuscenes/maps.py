"""Cuts each scene's piece out of a nuScenes map, so that a shard needs only its own."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import msgspec
import numpy as np
from PIL import Image, PngImagePlugin

from boxplace.arrays import Floats
from boxplace.datasets.nuscenes.lanes import LanePath
from boxplace.datasets.nuscenes.tables import ByToken, Coordinate, Row, read_json
from boxplace.datasets.road import METRES_PER_PIXEL, Road, window_around
from boxplace.errors import BoxplaceError

MAX_MAP_PX = 2_500_000_000
MAX_LANES_KM, MAX_AREA_KM = 10_000, 100


class _Node(Row):
    x: Coordinate
    y: Coordinate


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
            if image.width * image.height > MAX_MAP_PX:
                raise BoxplaceError(f"{path}: larger than the limit of {MAX_MAP_PX // 10**6:,} megapixels for a map")
            for ego_m in ego_paths_m:
                window = window_around(ego_m)
                # The mask's row is its height less y, so it is stored upside down.
                bottom = image.height - window.top + 1
                bounds_px = (window.left, bottom - window.height, window.left + window.width, bottom)
                # And `crop` the piece around a long drive.
                piece = image.transform((window.width, window.height), Image.Transform.EXTENT, bounds_px)
                yield Road(window, np.asarray(piece.convert("L"))[::-1] > 127, np.zeros((0, 3)))
    except (OSError, SyntaxError, ValueError) as error:
        raise BoxplaceError(f"{path}: unreadable map ({error})") from None


def _from_expansion(path: Path, ego_paths_m: list[Floats]) -> Iterator[Road]:
    expansion = read_json(path, _Expansion)
    nodes, polygons = ByToken(path, expansion.node), ByToken(path, expansion.polygon)
    areas_px = []
    tokens = dict.fromkeys(token for area in expansion.drivable_area for token in area.polygon_tokens)
    for polygon in (polygons[token] for token in tokens if polygons[token].exterior_node_tokens):
        rings = [polygon.exterior_node_tokens, *(hole.node_tokens for hole in polygon.holes)]
        areas_px.append(
            [np.array([(nodes[t].x, nodes[t].y) for t in ring]) / METRES_PER_PIXEL for ring in rings if ring]
        )
    parts = [part for lane in expansion.arcline_path_3.values() for part in lane]
    if sum(sum(part.segment_length) for part in parts) > MAX_LANES_KM * 1000:
        raise BoxplaceError(f"{path}: has more than the limit of {MAX_LANES_KM:,} km of lanes")
    lanes = np.vstack([np.zeros((0, 3)), *(part.poses() for part in parts)])
    if any(np.ptp(np.vstack(rings_px), axis=0).max() * METRES_PER_PIXEL > MAX_AREA_KM * 1000 for rings_px in areas_px):
        raise BoxplaceError(f"{path}: has a drivable area that is wider than the limit of {MAX_AREA_KM} km")
    for ego_m in ego_paths_m:
        window = window_around(ego_m)
        corner_px = np.array([window.left, window.top])
        mask = np.zeros((window.height, window.width), np.uint8)
        for area_px in areas_px:
            rings_px = [ring - corner_px for ring in area_px]
            if (rings_px[0].max(0) >= -1).all() and (rings_px[0].min(0) <= mask.shape[::-1]).all():
                cv2.fillPoly(mask, [(ring * 16).round().astype(np.int32) for ring in rings_px], (1,), shift=4)
        lanes_px = lanes[:, :2] / METRES_PER_PIXEL - corner_px
        yield Road(window, mask > 0, lanes[((lanes_px >= 0) & (lanes_px < mask.shape[::-1])).all(1)])
