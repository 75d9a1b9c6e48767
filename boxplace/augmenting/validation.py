"""Puts a whole store through the gate."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from boxplace.arrays import Floats
from boxplace.datasets.clouds import RADAR_FIELDS
from boxplace.errors import BoxplaceError
from boxplace.locations import Location
from boxplace.progress import Progress
from boxplace.store.nodes import DamagedError
from boxplace.store.shard import ShardData
from boxplace.store.store import Store
from boxplace.store.tables import boxes_of, poses_of


def validate_store(path: str | Location) -> int:
    """Reads every array against its checksum, runs the suite and records the verdict. Gives the number of edits."""
    store = Store(path)
    from boxplace.checks.gate import failures, measure  # Great Expectations is slow to import.

    keys, damage, counts = store.provenance.shards, list[str](), list[int]()
    if missing := [key for key in keys if not store.has(key)]:
        raise BoxplaceError(
            f"{store.path}: unfinished ({len(missing):,} of {len(keys):,} shards are missing, such as {missing[0]}); "
            "run the same augment again"
        )

    def measured() -> Iterator[pd.DataFrame]:
        for key in Progress("Validating", len(keys), "shards").over(keys):
            try:
                s = store.read(key)
            except DamagedError as error:
                damage.append(f"shard {key}: {error}")
            else:
                counts.append(len(s.edits))
                yield measure(s.annotations, boxes_of(s.annotations), s.edits, s.patches, _returns_m(s))

    found = failures(measured())
    if damage := damage + list(filter(None, [store.damage(None)])):
        more = f", and {len(damage) - 1:,} more" * (len(damage) > 1)
        raise BoxplaceError(f"{damage[0]}{more}; run the same augment again, which makes anew only what is damaged")
    store.record_verdict(found)
    require_passed(store)
    return sum(counts)


def _returns_m(shard: ShardData) -> dict[tuple[str, str], Floats]:
    found: dict[tuple[str, str], Floats] = {}
    sweeps = shard.clouds[(shard.clouds["is_key"] == 1) & (shard.clouds["fields"] != len(RADAR_FIELDS))]
    for row, world_from_lidar in zip(sweeps.itertuples(), poses_of(sweeps), strict=True):
        change = shard.change(row.file)
        points_m, owners = world_from_lidar.apply(change.added[:, :3]), np.array(change.owners)
        found |= {(row.sample, owner): points_m[owners == owner] for owner in set(change.owners)}
    return found


def require_passed(store: Store) -> None:
    verdict = store.verdict()
    if verdict is None:
        raise BoxplaceError(f"{store.path}: has not been validated; run `boxplace validate {store.path}`")
    if verdict:
        raise BoxplaceError(f"{store.path}: failed validation, so it cannot be exported: {'; '.join(verdict)}")
