"""The store's tables. Each is two arrays, `<name>_text` and `<name>_numbers`, whose attributes name the columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from boxplace.arrays import Floats
from boxplace.datasets.frames import Annotation
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose

Row = dict[str, Any]
_SLOT = "edit_id variant track action vehicle_class"
_SIZE = "length_m width_m height_m"
# Per table: its text columns, its whole numbers, and its other numbers.
COLUMNS = {
    "plan": (f"{_SLOT} scene sample", "line", f"x_m y_m yaw_deg tolerance_deg min_range_m max_range_m {_SIZE}"),
    "edits": (f"{_SLOT} sample token look donor", "line cameras", f"x_m y_m yaw_deg {_SIZE} visible_share"),
    "annotations": (
        "sample token instance category vehicle_class attribute edit_id",
        "visibility lidar_points radar_points",
        f"world_x_m world_y_m world_z_m qw qx qy qz {_SIZE}",
    ),
    "patches": ("edit_id sample channel file source_digest", "left top width height offset visible_px", ""),
    "rejects": ("edit_id sample reason", "line draws gave_up", "x_m y_m yaw_deg"),
}
_BOX_COLUMNS = COLUMNS["annotations"][2].split()


def column_names(table: str) -> dict[str, list[str]]:
    """By array."""
    texts, whole, numbers = (names.split() for names in COLUMNS[table])
    return {f"{table}_text": texts, f"{table}_numbers": whole + numbers}


def make_table(table: str, rows: Iterable[Row]) -> pd.DataFrame:
    texts, numbers = column_names(table).values()
    return from_arrays(table, to_arrays(table, pd.DataFrame(list(rows), columns=texts + numbers)))


def to_arrays(table: str, frame: pd.DataFrame) -> dict[str, Floats]:
    (text_name, texts), (number_name, numbers) = column_names(table).items()
    return {text_name: frame[texts].fillna("").to_numpy(object), number_name: frame[numbers].to_numpy(float)}


def from_arrays(table: str, arrays: Mapping[str, Floats]) -> pd.DataFrame:
    parts = [pd.DataFrame(arrays[name], columns=columns) for name, columns in column_names(table).items()]
    return pd.concat([parts[0].astype(str), parts[1].astype(dict.fromkeys(COLUMNS[table][1].split(), int))], axis=1)


def annotation_row(sample: str, annotation: Annotation, edit_id: str = "") -> Row:
    box = annotation.box
    values = [*box.centre_m, *box.world_from_box.wxyz, *box.size_lwh_m]
    return vars(annotation) | {"sample": sample, "edit_id": edit_id} | dict(zip(_BOX_COLUMNS, values, strict=True))


def boxes_of(annotations: pd.DataFrame) -> list[Box]:
    return [Box(Pose.from_wxyz(row[3:7], row[:3]), np.array(row[7:])) for row in annotations[_BOX_COLUMNS].to_numpy()]
