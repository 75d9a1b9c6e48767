"""New vehicles' returns against those of the real ones in the same frames."""

import math

import numpy as np
import pandas as pd

from boxplace.edits.types import SCORED_RANGE_M
from boxplace.export.source import scene_number, source_of
from boxplace.locations import Location
from boxplace.store.shard import lidar_ms_per_sweep
from boxplace.store.store import Store

BAND_M = 10


def measure_returns(path: str | Location) -> tuple[pd.DataFrame, float]:
    """By class and range, for visibility 4: median lidar and mean radar counts. And the milliseconds per sweep."""
    store = Store(path)
    dataset, rows = source_of(store), []
    for key in store.provenance.shards:
        shard = store.read(key, lazily=True)
        for frame in dataset.frames(dataset.catalogue.scenes[scene_number(key)]):
            table = shard.annotations[
                (shard.annotations["sample"] == frame.token) & (shard.annotations["edit_id"] != "")
            ]
            labels = [("real", a, a.box.centre_m) for a in frame.annotations if a.vehicle_class]
            labels += [("new", row, np.array([row.world_x_m, row.world_y_m, 0])) for row in table.itertuples()]
            for kind, label, centre_m in labels:
                range_m = math.dist(centre_m[:2], frame.world_from_ego.translation_m[:2])
                if label.visibility == 4 and range_m < SCORED_RANGE_M and label.lidar_points >= 0:
                    rows.append(
                        (
                            label.vehicle_class,
                            int(range_m // BAND_M * BAND_M),
                            kind,
                            label.lidar_points,
                            label.radar_points,
                        )
                    )
    groups = pd.DataFrame(rows, columns=["class", "from_m", "kind", "lidar", "radar"]).groupby(
        ["class", "from_m", "kind"]
    )
    table = groups.agg(boxes=("lidar", "size"), lidar=("lidar", "median"), radar=("radar", "mean")).unstack().dropna()
    summaries = [store.summary(key) for key in store.provenance.shards]
    return table, lidar_ms_per_sweep(summaries)
