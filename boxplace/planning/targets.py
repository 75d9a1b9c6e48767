"""Looks up the vehicles that a plan's rows act on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from boxplace.datasets.frames import Annotation, Frame
from boxplace.datasets.index import Dataset
from boxplace.edits.types import Slot, Spot
from boxplace.errors import BoxplaceError
from boxplace.planning.plan_file import place


def with_targets(slots: Sequence[tuple[int, Slot]], dataset: Dataset, source: object) -> list[tuple[int, Slot]]:
    """What a row leaves open stays as its target has it."""

    @lru_cache(maxsize=4)
    def frames(number: int) -> dict[str, Frame]:
        return {frame.token: frame for frame in dataset.frames(dataset.catalogue.scenes[number])}

    resolved, first_lines = list(slots), dict[tuple[str, str], int]()
    for index, (number, slot) in sorted(enumerate(slots), key=lambda pair: pair[1][0]):
        if not (slot.target and slot.spot):
            continue
        where, frame = place(source, slot.line), frames(number)[slot.spot.sample]
        found = [a for a in frame.annotations if slot.target.lower() in _names(a, dataset)]
        if not found:
            kind = "annotation or instance" if dataset.catalogue.has_sequences else "object on the label file's line"
            raise BoxplaceError(f"{where}: sample {frame.token} has no {kind} '{slot.target}'")
        if not found[0].vehicle_class:
            raise BoxplaceError(f"{where}: the target is a {found[0].category}, which is no vehicle of a known class")
        name = found[0].instance if dataset.catalogue.has_sequences else found[0].token
        if (first := first_lines.setdefault((slot.variant, name), slot.line)) != slot.line:
            raise BoxplaceError(f"{where}: acts on the same vehicle as line {first}")
        resolved[index] = number, _like(replace(slot, target=name), slot.spot, found[0], frame)
    return resolved


def _names(annotation: Annotation, dataset: Dataset) -> tuple[str, str]:
    other = annotation.instance if dataset.catalogue.has_sequences else str(annotation.number)
    return annotation.token.lower(), other.lower()


def _like(slot: Slot, spot: Spot, target: Annotation, frame: Frame) -> Slot:
    pose = frame.world_from_ego.inverse() @ target.box.world_from_box
    own = (*pose.translation_m[:2].tolist(), math.degrees(pose.yaw_rad))
    values = (old if math.isnan(new) else new for new, old in zip((spot.x_m, spot.y_m, spot.yaw_deg), own, strict=True))
    slot = replace(slot, spot=Spot(spot.sample, *values))
    if not slot.vehicle_class:
        slot = replace(slot, vehicle_class=target.vehicle_class, category=target.category.lower())
    if slot.action != "replace" and slot.vehicle_class == target.vehicle_class:
        length_m, width_m, height_m = (
            new or old for new, old in zip(slot.size_lwh_m, target.box.size_lwh_m.tolist(), strict=True)
        )
        slot = replace(slot, size_lwh_m=(length_m, width_m, height_m))
    return slot
