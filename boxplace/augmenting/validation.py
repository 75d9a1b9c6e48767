"""Puts a whole store through the gate."""

from pathlib import Path

import numpy as np

from boxplace.arrays import Floats
from boxplace.datasets.clouds import RADAR_FIELDS
from boxplace.errors import BoxplaceError
from boxplace.store.shard import ShardData
from boxplace.store.store import Store
from boxplace.store.tables import boxes_of, poses_of


def validate_store(path: Path) -> int:
    """Reads every array against its checksum, runs the suite and records the verdict. Gives the number of edits."""
    store = Store(path)
    from boxplace.checks.gate import failures, measure  # Great Expectations is slow to import.

    shards = map(store.read, store.provenance.shards)
    store.record_verdict(
        failures(measure(s.annotations, boxes_of(s.annotations), s.edits, s.patches, _returns_m(s)) for s in shards)
    )
    require_passed(store)
    return sum(len(store.table(key, "edits")) for key in store.provenance.shards)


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
