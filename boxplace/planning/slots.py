"""Shares a run's edits out over quotas, classes, headings and scenes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from boxplace.arrays import Ints
from boxplace.datasets.catalogue import SceneEntry
from boxplace.edits.types import Shard, Slot
from boxplace.errors import BoxplaceError
from boxplace.settings import AugmentSettings, Quota


def apportion(total: int, weights: Iterable[float], rng: np.random.Generator) -> Ints:
    """`total` places among the weights, in random order. Each count is its exact share, rounded up or down."""
    bounds = np.cumsum(list(weights), dtype=float)
    marks = (np.arange(total) + rng.random()) / max(total, 1) * bounds[-1]
    return rng.permutation(np.searchsorted(bounds, marks, side="right"))


def sample_slots(
    settings: AugmentSettings, scenes: Sequence[SceneEntry], mix: Mapping[str, float]
) -> list[tuple[int, Slot]]:
    """Slots with their scenes' numbers. `mix` weighs the classes."""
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
            slots.append(Slot(f"edit-{len(slots):06}", name, range_m=range_m, yaw_deg=yaw_deg))
    homes = apportion(len(slots), (len(scene.samples) for scene in scenes), rng)
    return [(scenes[home].number, slot) for home, slot in zip(homes, slots, strict=True)]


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
