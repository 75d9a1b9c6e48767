"""Shares a run's edits out over quotas, classes, headings and scenes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from boxplace.arrays import Ints
from boxplace.datasets.catalogue import SceneEntry
from boxplace.edits.types import Shard, Slot
from boxplace.errors import BoxplaceError
from boxplace.settings import AugmentSettings, Quota

SAMPLED_TOLERANCE_DEG = 10.0


def apportion(total: int, weights: Iterable[float], rng: np.random.Generator) -> Ints:
    """`total` places among the weights, in random order. Each count is its exact share, rounded up or down."""
    bounds = np.cumsum(list(weights), dtype=float)
    marks = (np.arange(total) + rng.random()) / max(total, 1) * bounds[-1]
    return np.asarray(rng.permutation(np.searchsorted(bounds, marks, side="right")))


def sample_slots(
    settings: AugmentSettings, scenes: Sequence[SceneEntry], mix: Mapping[str, float], barren: Mapping[str, int]
) -> list[tuple[int, Slot]]:
    """Slots with their scenes' numbers. `mix` weighs the classes; `barren` has a scene for a class to avoid."""
    frames = sum(len(scene.samples) for scene in scenes)
    if settings.edits > frames * settings.max_per_frame:
        raise BoxplaceError(
            f"{settings.dataroot}: {frames:,} frames with at most {settings.max_per_frame} each cannot hold "
            f"{settings.edits:,} edits; ask for fewer or raise --max-per-frame"
        )
    rng = np.random.default_rng(settings.seed)
    quotas, names = settings.quotas or (Quota(),), list(mix)
    counts = np.bincount(apportion(settings.edits, (quota.share for quota in quotas), rng), minlength=len(quotas))
    slots: list[Slot] = []
    for quota, count in zip(quotas, counts.tolist(), strict=True):
        classes = (
            [quota.category] * count if quota.category else [names[n] for n in apportion(count, mix.values(), rng)]
        )
        range_m = quota.range_m or (settings.min_range_m, settings.max_range_m)
        for name, yaw_deg in zip(classes, _headings_deg(settings, quota, count, rng), strict=True):
            slot = Slot(f"edit-{len(slots):06}", name, range_m=range_m, yaw_deg=yaw_deg)
            # A turn towards a donor must not leave the quota.
            margins_deg = [abs(((yaw_deg or 0) - bound + 180) % 360 - 180) for bound in quota.heading_deg or ()]
            tolerance_deg, any_class = (
                min([SAMPLED_TOLERANCE_DEG, *margins_deg]),
                not (quota.category or settings.classes),
            )
            slots.append(replace(slot, tolerance_deg=tolerance_deg, any_class=any_class))
    covered, seamed = (
        apportion(len(slots), (1 - share, share), rng) for share in (settings.hidden_share, settings.two_camera_share)
    )
    slots = [
        replace(slot, wants_cover=bool(a), wants_seam=bool(b))
        for slot, a, b in zip(slots, covered, seamed, strict=True)
    ]
    if settings.tracks:
        driving = apportion(len(slots), (1 - settings.moving_share, settings.moving_share), rng)
        slots = [replace(slot, wants_motion=bool(moves)) for slot, moves in zip(slots, driving, strict=True)]
    homes = [scenes[home].number for home in apportion(len(slots), (len(scene.samples) for scene in scenes), rng)]
    room = {scene.number: len(scene.samples) * settings.max_per_frame for scene in scenes}
    _leave_barren_scenes(slots, homes, barren, Counter(room) - Counter(homes))
    return list(zip(homes, slots, strict=True))


def _leave_barren_scenes(slots: list[Slot], homes: list[int], barren: Mapping[str, int], room: Counter[int]) -> None:
    partners = iter(range(len(slots)))
    for number, slot in enumerate(slots):
        if (home := homes[number]) == barren.get(slot.vehicle_class):
            suitable = (n for n in partners if homes[n] != home and barren.get(slots[n].vehicle_class) != home)
            partner = next(suitable, None)
            if partner is not None:
                homes[number], homes[partner] = homes[partner], home
            elif roomy := [other for other, left in room.most_common(2) if other != home and left > 0]:
                homes[number] = roomy[0]
                room[roomy[0]] -= 1


def _headings_deg(settings: AugmentSettings, quota: Quota, count: int, rng: np.random.Generator) -> list[float | None]:
    if settings.headings == "road" and not quota.heading_deg:
        return [None] * count
    low_deg, high_deg = quota.heading_deg or (-180.0, 180.0)
    if settings.headings != "steps":
        shares = rng.permutation(np.arange(count) + rng.random(count)) / max(count, 1)
        return list((low_deg + shares * (high_deg - low_deg)).tolist())
    steps_deg = np.arange(0, 360, settings.heading_step_deg)
    steps_deg = steps_deg[(steps_deg - low_deg) % 360 <= high_deg - low_deg]
    if not len(steps_deg):
        raise BoxplaceError(
            f"quotas: no step of {settings.heading_step_deg:g} degrees lies in {low_deg:g} to {high_deg:g}"
        )
    return list(steps_deg[apportion(count, np.ones(len(steps_deg)), rng)].tolist())


def into_shards(slots: Iterable[tuple[int, Slot]]) -> list[Shard]:
    groups = defaultdict(list)
    for scene_number, slot in slots:
        groups[slot.variant, scene_number].append(slot)
    return [Shard(variant, number, tuple(group)) for (variant, number), group in sorted(groups.items())]
