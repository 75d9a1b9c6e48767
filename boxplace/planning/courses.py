"""Where a track's vehicle is in each key frame, as a pose on the ground. Its height is settled frame by frame."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from boxplace.datasets.frames import Annotation, Frame
from boxplace.edits.types import MOVING_M_S, Edit
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose, wrap_rad
from boxplace.planning.traffic import Traffic

Course = dict[Frame, Pose]
_STEP_M = 1.0
_MAX_TURN_RAD_M = 0.12
_MAX_SIDEWAYS_M_S2 = 3.0


def footing(box: Box) -> Pose:
    return Pose.from_yaw(box.yaw_rad, box.bottom_m)


def driven(start: Pose, start_s: float, speed_m_s: float, frames: Sequence[Frame], traffic: Traffic) -> Course:
    """At a steady speed along the road, through these frames, which are all before or all after the start."""
    course, at, yaw_rad, now_s = {}, start.translation_m.copy(), start.yaw_rad, start_s
    most_rad_m = min(_MAX_TURN_RAD_M, _MAX_SIDEWAYS_M_S2 / max(speed_m_s, 1) ** 2)
    for frame in sorted(frames, key=lambda frame: abs(frame.time_s - start_s)):
        way_m = speed_m_s * (frame.time_s - now_s)
        steps = math.ceil(abs(way_m) / _STEP_M)
        for _ in range(steps):
            turn_rad = wrap_rad(traffic.onward_rad(at[:2], yaw_rad) - yaw_rad) / 2
            yaw_rad += float(np.clip(turn_rad, *(np.array([-1, 1]) * most_rad_m * abs(way_m) / steps)))
            at[:2] += way_m / steps * np.array([math.cos(yaw_rad), math.sin(yaw_rad)])
        course[frame], now_s = Pose.from_yaw(yaw_rad, at), frame.time_s
    return course


def straight(end: Pose, frames: Sequence[Frame], speed_m_s: float) -> Course:
    """Along its heading, so as to be at `end` in the last frame."""
    return {f: end @ Pose.from_yaw(0, [speed_m_s * (f.time_s - frames[-1].time_s), 0, 0]) for f in frames}


def through(
    waypoints: Mapping[Frame, Pose], keys: Sequence[Frame], speed_m_s: float | None, traffic: Traffic
) -> Course:
    """Straight from waypoint to waypoint. Given a speed it goes on: from one at that speed, from more as it came."""
    known = sorted(waypoints, key=lambda frame: frame.time_s)
    times_s = [frame.time_s for frame in known]
    places_m = np.array([waypoints[frame].translation_m for frame in known])
    yaws_rad = np.unwrap([waypoints[frame].yaw_rad for frame in known])
    course = {
        frame: Pose.from_yaw(
            float(np.interp(frame.time_s, times_s, yaws_rad)),
            [float(np.interp(frame.time_s, times_s, axis)) for axis in places_m.T],
        )
        for frame in keys
        if times_s[0] <= frame.time_s <= times_s[-1]
    }
    if speed_m_s is None:
        return course
    for end, inner, side in ((known[0], known[:2][-1], -1), (known[-1], known[-2:][0], 1)):
        beyond, pose = [frame for frame in keys if side * (frame.time_s - end.time_s) > 0], waypoints[end]
        if inner is end:
            course |= driven(pose, end.time_s, speed_m_s, beyond, traffic)
            continue
        velocity_m_s = (pose.translation_m - waypoints[inner].translation_m) / (end.time_s - inner.time_s)
        velocity_m_s *= np.hypot(*velocity_m_s[:2]) > MOVING_M_S  # Less is the jitter of labels.
        course |= {f: Pose(pose.rotation, pose.translation_m + velocity_m_s * (f.time_s - end.time_s)) for f in beyond}
    return course


def instead_of(target: Mapping[str, Annotation], anchor: Edit, keys: Sequence[Frame]) -> Course:
    """The target's own course, with the change that the anchor shows. `target` is by sample."""
    old, new = footing(target[anchor.frame.token].box), footing(anchor.box)
    poses = {frame: footing(target[frame.token].box) for frame in keys if frame.token in target}
    if anchor.slot.action == "move":
        return {frame: new @ old.inverse() @ pose for frame, pose in poses.items()}
    return {frame: pose @ old.inverse() @ new for frame, pose in poses.items()}
