"""Stands vehicles from front to back so that they overlap, frames them, and has each drawn alone."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.edits.views import in_front
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.geometry.windows import Window
from boxplace.meshes.standins import likely_silhouette
from boxplace.stacks import Stack

MIN_VISIBLE_SHARE = 0.1  # The paper draws again where nothing shows, but a few pixels tell nothing either.
_NEAREST_M, _STEP_M = (7.0, 26.0), (0.5, 7.0)
_LOOSE_SHARE = 0.15  # Of the vehicles, these need overlap no other.
_DRAWS = 20


@dataclass(frozen=True, eq=False)
class Actor:
    vehicle_class: str
    stance: Box


class Set[A: Actor](Protocol):
    """One camera's view of a place, and the vehicles that can stand there."""

    camera: Camera

    def stand(self, at_m: Floats, yaw_rad: float, others: Sequence[A], rng: np.random.Generator) -> A | None:
        """None where there is no room."""

    def shoot(self, actors: Sequence[A], window: Window, width_px: int) -> Stack | None:
        """The actors come from back to front. None where the window's background will not do."""


@dataclass(frozen=True)
class Brief:
    vehicles: int
    width_px: int
    height_px: int
    must_overlap: bool = False  # Each vehicle overlaps another, and the window holds them all closely.
    enough: int | None = None  # Fewer vehicles that will do, where there is no room for more.


def make_scene[A: Actor](place: Set[A], brief: Brief, rng: np.random.Generator) -> Stack | None:
    """None where this place did not suit this draw."""
    actors, outlines = list[A](), list[shapely.Polygon]()
    for _ in range(max(brief.vehicles, 1)):  # An empty scene is framed as if it had one.
        must_overlap = brief.must_overlap or rng.random() > _LOOSE_SHARE
        draws = _DRAWS * (4 if brief.enough and actors else 1)  # Where places are scarce, a good start is kept.
        for actor in filter(None, (_draw(place, actors, rng) for _ in range(draws))):
            outline = likely_silhouette(actor.vehicle_class, actor.stance, place.camera)
            if _fits(actor, outline, actors, outlines, place.camera, must_overlap):
                break
        else:
            if brief.enough and len(actors) >= brief.enough:
                break
            return None
        actors.append(actor)
        outlines.append(outline)
    window = _frame(outlines, brief, rng)
    if (stack := place.shoot(actors[: brief.vehicles][::-1], window, brief.width_px)) is None:
        return None
    shows = stack.visible_shares >= MIN_VISIBLE_SHARE
    if brief.must_overlap:
        return stack if shows.all() and len(set().union(*stack.overlaps())) == len(shows) else None
    return _clipped(stack.keeping(shows), rng)


def shrunk_stack(fine: Iterable[Floats], width_px: int, actors: Sequence[Actor]) -> Stack:
    """Each pixel of each layer has its colour times alpha, alpha, its shadow, and its depth times alpha."""
    coarse = np.stack([_shrunk(layer, width_px) for layer in fine])
    coarse[..., [0, 1, 2, 5]] /= np.maximum(coarse[..., 3:4], 1e-3)
    levels = (255 * coarse[..., :5].clip(0, 1)).round().astype(np.uint8)
    classes = tuple(actor.vehicle_class for actor in actors)
    return Stack(levels[..., :4], levels[..., 4], coarse[..., 5].astype(np.float16), classes)


def _shrunk(layer: Floats, width_px: int) -> Floats:
    """In halves: by a factor that is not whole, OpenCV shrinks at most four channels."""
    size_px = width_px, round(width_px * layer.shape[0] / layer.shape[1])
    return np.dstack([cv2.resize(half, size_px, interpolation=cv2.INTER_AREA) for half in np.dsplit(layer, 2)])


def _draw[A: Actor](place: Set[A], actors: Sequence[A], rng: np.random.Generator) -> A | None:
    camera = place.camera
    if actors:
        ways = [complex(*(actor.stance.centre_m - camera.position_m)[:2]) for actor in actors]
        range_m = abs(ways[-1]) + rng.uniform(*_STEP_M)
        bearing_rad = np.angle(rng.choice(ways)) + rng.uniform(-4.5, 4.5) / range_m
    else:
        ray = camera.rays(np.array([rng.uniform(0.1, 0.9) * camera.width_px, camera.height_px / 2]))
        range_m, bearing_rad = rng.uniform(*_NEAREST_M), math.atan2(ray[1], ray[0])
    at_m = camera.position_m[:2] + range_m * np.array([math.cos(bearing_rad), math.sin(bearing_rad)])
    # Traffic and parked rows share a heading, or face each other.
    is_in_line = actors and rng.random() < 0.3
    yaw_rad = actors[-1].stance.yaw_rad + math.pi * rng.integers(2) if is_in_line else rng.uniform(0, math.tau)
    return place.stand(at_m, float(yaw_rad), actors, rng)


def _fits(
    actor: Actor,
    outline: shapely.Polygon,
    nearer: Sequence[Actor],
    outlines: Sequence[shapely.Polygon],
    camera: Camera,
    must_overlap: bool,
) -> bool:
    if camera.depth_m(actor.stance.corners_m).min() < 3 or not outline.centroid.within(camera.window.polygon):
        return False
    if not nearer:
        return True
    if any(shapely.dwithin(actor.stance.footprint, other.stance.footprint, 0.3) for other in nearer):
        return False
    hidden_share = (outline & shapely.union_all(outlines)).area / outline.area
    if not 0.05 * must_overlap <= hidden_share <= 1 - 2 * MIN_VISIBLE_SHARE:
        return False
    # A long vehicle's middle can be farther than that of one which its end hides.
    hull = camera.hull(actor.stance)
    return not any(in_front(camera, actor.stance, one.stance, hull & camera.hull(one.stance)) for one in nearer)


def _frame(outlines: Sequence[shapely.Polygon], brief: Brief, rng: np.random.Generator) -> Window:
    left, top, right, bottom = shapely.total_bounds(outlines)
    aspect = brief.width_px / brief.height_px
    room = rng.uniform(1.05, 1.3) if brief.must_overlap or rng.random() < 0.7 else rng.uniform(0.8, 2.2)
    # A whole number of steps keeps the brief's shape exactly.
    step_px = brief.height_px // math.gcd(brief.width_px, brief.height_px)
    height_px = step_px * max(round(room * max((right - left) / aspect, bottom - top) / step_px), 1)
    width_px = round(aspect * height_px)
    spare_x, spare_y = width_px - (right - left), height_px - (bottom - top)
    corner = round(left - rng.uniform(0.1, 0.9) * spare_x), round(top - rng.uniform(0.25, 0.75) * spare_y)
    return Window(*corner, width_px, height_px)


def _clipped(stack: Stack, rng: np.random.Generator) -> Stack:
    """Some are black at their sides, as a picture of another shape is, or a window past a picture's edge."""
    if rng.random() > 0.15:
        return stack
    is_outside = np.ones(stack.layers.shape[1:3], bool)
    lines = is_outside if rng.random() < 0.3 else is_outside.T
    first, last = (rng.uniform(0, 0.27) * len(lines) * (rng.random(2) < 0.7)).astype(int)
    lines[first : len(lines) - last] = False
    layers = stack.layers * ~is_outside[..., None]
    layers[0, ..., 3] = 255
    clipped = replace(stack, layers=layers)
    return clipped.keeping(clipped.visible_masks.sum((1, 2)) >= 0.002 * is_outside.size)
