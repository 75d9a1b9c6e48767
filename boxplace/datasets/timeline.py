"""A scene in time: its key frames, and each sweep between them as a frame of one sensor."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boxplace.arrays import Floats
from boxplace.datasets.clouds import Cloud
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.geometry.poses import Pose

_STILL_M_S = 0.3


@dataclass(frozen=True, eq=False)
class Reading:
    time_s: float
    world_from_ego: Pose
    sensor: Picture | Cloud


class Timeline:
    def __init__(self, keys: Sequence[Frame], between: Sequence[Frame] = ()) -> None:
        """Both in time order. A picture between key frames takes its depth from the nearest lidar sweep."""
        self.keys, self._times_s = list(keys), [key.time_s for key in keys]
        scanned = [frame for frame in (*keys, *between) if frame.sweep]
        self.between = [
            replace(frame, depth_from=min(scanned, key=lambda other: abs(other.time_s - frame.time_s)))
            if frame.pictures and scanned
            else frame
            for frame in between
        ]

    @classmethod
    def of(cls, keys: Sequence[Frame], readings: Sequence[Reading]) -> Timeline:
        bare = cls(keys)
        return cls(keys, [bare._frame(reading) for reading in sorted(readings, key=lambda reading: reading.time_s)])

    @property
    def frames(self) -> list[Frame]:
        return self.keys + self.between

    def changed(self, change: Callable[[Frame], Frame]) -> Timeline:
        return Timeline(list(map(change, self.keys)), list(map(change, self.between)))

    def around(self, time_s: float) -> tuple[Frame, Frame, float]:
        """The key frames before and after, and how far the time is on the way from one to the other."""
        after = min(bisect_left(self._times_s, time_s), len(self.keys) - 1)
        earlier, later = self.keys[max(after - 1, 0)], self.keys[after]
        span_s = later.time_s - earlier.time_s
        return earlier, later, min((time_s - earlier.time_s) / span_s, 1) if span_s else 1.0

    def ego_velocity_m_s(self, frame: Frame) -> Floats:
        earlier, later, _ = self.around(max(frame.time_s, self._times_s[0] + 1e-3))
        way_m = later.world_from_ego.translation_m - earlier.world_from_ego.translation_m
        return np.asarray(way_m / ((later.time_s - earlier.time_s) or 1))

    def passing_m(self, frame: Frame) -> Floats:
        """The loose returns of the key frames around this one, in its world."""
        place = self.keys.index(frame)
        others = [
            key for key in self.keys[max(place - 2, 0) : place + 3] if key is not frame and key.time_s and not key.fault
        ]
        return np.vstack(
            [np.zeros((0, 3)), *(key.loose_points_m + np.array([0, 0, rise_m(key, frame)]) for key in others)]
        )

    def annotations_at(self, time_s: float) -> tuple[Annotation, ...]:
        """Interpolated as the devkit does it. An object that only one of the two key frames has keeps its speed."""
        earlier, later, share = self.around(time_s)
        old, new = ({a.instance: a for a in frame.annotations} for frame in (earlier, later))
        found = []
        for instance, annotation in (old | new).items():
            if instance in old and instance in new:
                box = old[instance].box.towards(annotation.box, share)
            else:
                key = later if instance in new else earlier
                box = annotation.box.moved(self.velocity_m_s(instance, key) * (time_s - key.time_s))
            found.append(replace(annotation, box=box))
        return tuple(found)

    def velocity_m_s(self, instance: str, frame: Frame) -> Floats:
        """Level, from the key frames around the frame's own."""
        place = bisect_left(self._times_s, frame.time_s)
        near = self.keys[max(place - 1, 0) : place + 2]
        seen = [(key.time_s, a.box.centre_m) for key in near for a in key.annotations if a.instance == instance]
        if not seen or seen[0][0] == seen[-1][0]:
            return np.zeros(3)
        return np.asarray((seen[-1][1] - seen[0][1]) * [1, 1, 0] / (seen[-1][0] - seen[0][0]))

    def _frame(self, reading: Reading) -> Frame:
        sensor = reading.sensor
        return Frame(
            sensor.file,
            reading.world_from_ego,
            (sensor,) if isinstance(sensor, Picture) else (),
            sensor if isinstance(sensor, Cloud) and not sensor.is_radar else None,
            self.annotations_at(reading.time_s),
            reading.time_s,
            radars=(sensor,) if isinstance(sensor, Cloud) and sensor.is_radar else (),
            next_key=self.around(reading.time_s)[1].token,
        )


def shifts_m(earlier: Frame, later: Frame) -> dict[str, Floats]:
    """How each object that both frames have, and that stands still, seems to have moved."""
    old = {annotation.instance: annotation.box.centre_m for annotation in earlier.annotations}
    moves_m = {a.instance: a.box.centre_m - old[a.instance] for a in later.annotations if a.instance in old}
    slack_m = 0.1 + _STILL_M_S * abs(later.time_s - earlier.time_s)
    return {instance: move_m for instance, move_m in moves_m.items() if np.hypot(*move_m[:2]) < slack_m}


def rise_m(earlier: Frame, later: Frame) -> float:
    """nuScenes holds the ego vehicle at z = 0, so on a slope all that stands still rises or sinks between frames."""
    rises_m = [move_m[2] for move_m in shifts_m(earlier, later).values()]
    return float(np.median(rises_m)) if rises_m else 0.0
