"""How the new vehicles and the source's own are spread over heading, range and class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy.spatial.transform import Rotation

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.edits.types import SCORED_RANGE_M

SECTOR_DEG, BAND_M = 45, 10


@dataclass(frozen=True)
class Bar:
    name: str
    new: int
    source: int


def source_poses(dataset: Dataset, scenes: Sequence[SceneEntry]) -> pd.DataFrame:
    """The class and ego-frame pose of each vehicle's annotation within the scored range."""
    parts = []
    for scene in scenes:
        labels, sensors = dataset.batch("annotations", scene), dataset.batch("sensors", scene)
        labels = labels.filter(pc.not_equal(labels["vehicle_class"], ""))
        if not len(labels):
            continue
        egos = sensors.take(pc.index_in(labels["sample"], sensors["sample"]))
        ego_wxyz, ego_m, wxyz, centre_m = (
            np.array(column.flatten()).reshape(len(labels), -1)
            for column in (egos["ego_wxyz"], egos["ego_m"], labels["wxyz"], labels["centre_m"])
        )
        ego_from_world = Rotation.from_quat(ego_wxyz, scalar_first=True).inv()
        x_m, y_m, _ = ego_from_world.apply(centre_m - ego_m).T
        ahead = ego_from_world.apply(Rotation.from_quat(wxyz, scalar_first=True).apply([1, 0, 0]))
        pose = {"x_m": x_m, "y_m": y_m, "yaw_deg": np.degrees(np.arctan2(ahead[:, 1], ahead[:, 0]))}
        parts.append(
            pd.DataFrame(pose | {"vehicle_class": labels["vehicle_class"].to_numpy(False)})[
                np.hypot(x_m, y_m) < SCORED_RANGE_M
            ]
        )
    return (
        pd.concat(parts)
        if parts
        else pd.DataFrame(columns=["x_m", "y_m", "yaw_deg"], dtype=float).assign(vehicle_class="")
    )


def counts(poses: pd.DataFrame) -> dict[str, dict[str, int]]:
    sectors_deg = (np.round(poses["yaw_deg"] / SECTOR_DEG) * SECTOR_DEG % 360).astype(int).value_counts().sort_index()
    bands_m = (np.hypot(poses["x_m"], poses["y_m"]) // BAND_M * BAND_M).astype(int).value_counts().sort_index()
    return {
        "class": poses["vehicle_class"].value_counts().to_dict(),
        "heading (deg)": {str(sector): count for sector, count in sectors_deg.items()},
        "range (m)": {f"{low}-{low + BAND_M}": count for low, count in bands_m.items()},
    }


def compared(new: pd.DataFrame, source: pd.DataFrame) -> dict[str, list[Bar]]:
    ours, theirs = counts(new), counts(source)
    return {
        factor: [Bar(name, ours[factor].get(name, 0), theirs[factor].get(name, 0)) for name in names]
        for factor, names in counts(pd.concat([new[source.columns], source])).items()
    }
