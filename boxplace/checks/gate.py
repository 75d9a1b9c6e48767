"""The Great Expectations suite that a store's new annotations must pass before they are exported."""

import logging
from collections.abc import Iterable, Mapping

import great_expectations as gx
import numpy as np
import pandas as pd
import shapely
from great_expectations import expectations as expect
from great_expectations.data_context.types.base import ProgressBarsConfig

from boxplace.arrays import Floats
from boxplace.datasets.frames import ATTRIBUTES
from boxplace.geometry.boxes import Box
from boxplace.settings import MAX_SIZE_LWH_M, MIN_SIZE_M, VEHICLE_CLASSES

_BOUNDS = {
    **{
        name: (MIN_SIZE_M, most) for name, most in zip(("length_m", "width_m", "height_m"), MAX_SIZE_LWH_M, strict=True)
    },
    "range_m": (0, 200),
    "visibility": (1, 4),
    "lidar_points": (-1, None),  # Not known without a lidar.
    "radar_points": (0, None),
    "uncounted_returns": (0, 0),
    "stray_returns": (0, 0),
    "quaternion_norm": (1 - 1e-6, 1 + 1e-6),
    "tilt": (0, 1e-6),
    "overlap_m2": (0, 0.01),
    "visible_px": (1, None),  # Over its whole track.
    "instance_uses": (1, 1),  # In one frame.
    "token_uses": (1, 1),
}
_ROWS_AT_ONCE = 100_000
_STRAY_M = 0.5  # A vehicle leans with the ground, and its label is level.


def suite() -> gx.ExpectationSuite:
    required = ("token", "instance", "category", "vehicle_class", "attribute", *_BOUNDS)
    return gx.ExpectationSuite(
        "new-annotations",
        [
            *(expect.ExpectColumnValuesToNotBeNull(column=name) for name in required),
            *(
                expect.ExpectColumnValuesToBeBetween(column=name, min_value=low, max_value=high)
                for name, (low, high) in _BOUNDS.items()
            ),
            expect.ExpectColumnValuesToMatchRegex(column="token", regex="^[0-9a-f]{32}$"),
            expect.ExpectColumnValuesToBeInSet(column="vehicle_class", value_set=list(VEHICLE_CLASSES)),
            expect.ExpectColumnValuesToBeInSet(column="attribute", value_set=list(ATTRIBUTES)),
        ],
    )


def measure(
    annotations: pd.DataFrame,
    boxes: list[Box],
    edits: pd.DataFrame,
    patches: pd.DataFrame,
    returns_m: Mapping[tuple[str, str], Floats],
) -> pd.DataFrame:
    """One shard's new annotations, with what the suite asks about them, worked out again from the stored values.

    `returns_m` has the lidar returns that were made for each sample and edit.
    """
    edits = edits[edits["action"] != "remove"]
    footprints = np.array([box.footprint for box in boxes], object)
    is_new = (annotations["edit_id"] != "").to_numpy()
    by_sample = annotations.groupby("sample").indices
    new = annotations[is_new]
    overlaps_m2 = [
        shapely.area(shapely.intersection(footprints[row], footprints[np.setdiff1d(by_sample[sample], row)])).sum()
        for row, sample in zip(np.flatnonzero(is_new), new["sample"], strict=True)
    ]
    own = [
        (boxes[row], returns_m.get(key, np.zeros((0, 3))))
        for row, key in zip(np.flatnonzero(is_new), zip(new["sample"], new["edit_id"], strict=True), strict=True)
    ]
    counts = np.array([box.grown(-1e-3, -1e-3, -1e-3).contains(points_m).sum() for box, points_m in own])
    new = new.assign(
        uncounted_returns=np.maximum(counts - np.maximum(new["lidar_points"], 0), 0),
        stray_returns=[(~box.grown(_STRAY_M, _STRAY_M, _STRAY_M).contains(points_m)).sum() for box, points_m in own],
        instance_uses=new.groupby(["sample", "instance"])["token"].transform("size"),
        quaternion_norm=np.linalg.norm(new[["qw", "qx", "qy", "qz"]], axis=1),
        tilt=np.hypot(new["qx"], new["qy"]),
        overlap_m2=overlaps_m2,
        token_uses=new["token"].map(annotations["token"].value_counts()),
    )
    # Outer joins leave gaps for pixels without a label and for a label without pixels.
    placed = edits.assign(range_m=np.hypot(edits["x_m"], edits["y_m"]))[["edit_id", "range_m"]]
    seen = patches[patches["token"] != ""].groupby("edit_id", as_index=False)["visible_px"].sum()
    return new.merge(placed, "outer", on="edit_id").merge(seen, "outer", on="edit_id")


def failures(shards: Iterable[pd.DataFrame]) -> list[str]:
    logging.getLogger("great_expectations.data_context.types.base").setLevel(logging.WARNING)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    definition = (
        context.data_sources.add_pandas("store").add_dataframe_asset("new").add_batch_definition_whole_dataframe("all")
    )
    found = []
    for rows in _pooled(shards):
        for result in definition.get_batch({"dataframe": rows}).validate(suite()).results:
            if not result.success:
                config, facts = result.expectation_config, result.result
                examples = ", ".join(rows["edit_id"].iloc[facts.get("partial_unexpected_index_list", [])[:3]])
                count = facts.get("unexpected_count")
                found.append(f"{config.kwargs['column']} fails {config.type} in {count} rows ({examples})")
    return found


def _pooled(shards: Iterable[pd.DataFrame]) -> Iterable[pd.DataFrame]:
    pool, rows = [], 0
    for shard in shards:
        if len(shard):
            pool.append(shard)
            rows += len(shard)
        if rows >= _ROWS_AT_ONCE:
            yield pd.concat(pool, ignore_index=True)
            pool, rows = [], 0
    if pool:
        yield pd.concat(pool, ignore_index=True)
