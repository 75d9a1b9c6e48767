"""Where the sun is, from place and time or from the shadows of labelled vehicles, and how dark its shadows are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxplace.arrays import Floats
from boxplace.blending.ground_samples import beside_m, ground_grid_m, ground_view
from boxplace.datasets.frames import Frame

# Latitude and longitude. These maps have x to the east and y to the north.
PLACES_DEG = {"boston": (42.34, -71.05), "singapore": (1.29, 103.78)}
_J2000_S = 946_728_000
_MAX_SHADE = 0.8  # Fainter shadows than this are those of a grey day.
_MAX_GUESSED_SHADE = 0.55  # The best of many directions looks darker by chance.
_NIGHT_LEVEL = 90  # By day, even under trees, a tenth of a picture is brighter.
_MEASURED_FRAMES = 10
_MEASURED_RANGE_M = 25.0
_MIN_SAMPLES = 12
_GUESSES = np.array([(math.cos(turn), math.sin(turn), 1) for turn in np.arange(16) * math.tau / 16]) / math.sqrt(2)


@dataclass(frozen=True, eq=False)
class Sun:
    towards: Floats  # A unit vector in the world.
    shade: float  # The ground's pixel value in shadow, over that in the sun.


def towards_sun(latitude_deg: float, longitude_deg: float, time_s: float) -> Floats:
    """East, north and up, by the Astronomical Almanac's short formulae."""
    days = (time_s - _J2000_S) / 86_400
    anomaly, tilt, latitude = np.radians([357.529 + 0.98560028 * days, 23.439, latitude_deg])
    ecliptic = math.radians(280.459 + 0.98564736 * days + 1.915 * math.sin(anomaly) + 0.02 * math.sin(2 * anomaly))
    declination = math.asin(math.sin(tilt) * math.sin(ecliptic))
    ascension = math.atan2(math.cos(tilt) * math.sin(ecliptic), math.cos(ecliptic))
    hour = math.radians(280.46061837 + 360.98564737 * days + longitude_deg) - ascension
    polar, outward = math.sin(declination), math.cos(declination) * math.cos(hour)
    north = math.cos(latitude) * polar - math.sin(latitude) * outward
    up = math.sin(latitude) * polar + math.cos(latitude) * outward
    return np.array([-math.cos(declination) * math.sin(hour), north, up])


class Daylight:
    """The light of one scene."""

    def __init__(self, frames: Sequence[Frame], location: str) -> None:
        self._frames, place, time_s = frames, PLACES_DEG.get(location.split("-")[0]), frames[0].time_s
        self._towards = towards_sun(*place, time_s) if place and time_s else None
        self._guessed: dict[str, Sun | None] = {}
        self._dark: dict[str, bool] = {}

    def is_night(self, frame: Frame) -> bool:
        if self._towards is not None:
            return bool(self._towards[2] < 0)
        if frame.token not in self._dark:
            views = (ground_view(frame, picture.channel) for picture in frame.pictures)
            brightest = [np.percentile(view.pixels[::4, ::4], 90) for view in views]
            self._dark[frame.token] = bool(np.median(brightest) < _NIGHT_LEVEL)
        return self._dark[frame.token]

    def sun(self, frame: Frame) -> Sun | None:
        """None where it casts no shadow, or where its direction is not known."""
        if self._towards is not None:
            return self._known
        # A drive has one sun, or a track's shadow would jump about. Frames without a time each have their own.
        key = "" if frame.time_s else frame.token
        if key not in self._guessed:
            self._guessed[key] = _darkest([frame] if key else self._measured, _GUESSES, _MAX_GUESSED_SHADE)
        return self._guessed[key]

    @property
    def _measured(self) -> list[Frame]:
        return [frame for frame in self._frames[:: -(-len(self._frames) // _MEASURED_FRAMES)] if not frame.fault]

    @cached_property
    def _known(self) -> Sun | None:
        if self._towards is None or self._towards[2] < 0.1:
            return None
        return _darkest(self._measured, self._towards[None], _MAX_SHADE)


def _darkest(frames: Sequence[Frame], directions: Floats, max_shade: float) -> Sun | None:
    """Compares the ground where each direction would put a vehicle's shadow with the other ground around it."""
    ratios: list[list[float]] = [[] for _ in directions]
    for frame in frames:
        boxes = [a.box for a in frame.annotations if a.vehicle_class in ("car", "truck", "bus") and a.visibility != 1]
        for picture in frame.pictures:
            camera = picture.camera
            near = [
                box
                for box in boxes
                if 0 < camera.depth_m(box.centre_m) < _MEASURED_RANGE_M and camera.outline(box).area
            ]
            if not near:
                continue
            view = ground_view(frame, picture.channel)
            for box in near:
                points_m = ground_grid_m(box, 2.0, 0.2).reshape(-1, 3)
                levels = view.colours(points_m).mean(1)
                seen = np.isfinite(levels) & (beside_m(box, points_m) > 0.1)
                points_m, levels = points_m[seen], levels[seen]
                body = box.grown(-0.15, 0, -0.3 * box.size_lwh_m[2])
                for found, towards in zip(ratios, directions, strict=True):
                    shaded = np.isfinite(body.entry(points_m, towards))
                    lit = ~np.isfinite(box.grown(0.3).entry(points_m, towards))
                    if min(shaded.sum(), lit.sum()) >= _MIN_SAMPLES:
                        found.append(np.median(levels[shaded]) / max(np.median(levels[lit]), 1))
    # Vehicles that stand in the shade cast none, so go by the darker third.
    shades = [float(np.percentile(found, 33)) if found else 1.0 for found in ratios]
    best = int(np.argmin(shades))
    return Sun(directions[best], max(shades[best], 0.25)) if shades[best] < max_shade else None
