"""The store's tables. Each is two arrays, `<name>_text` and `<name>_numbers`, whose attributes name the columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from boxplace.arrays import Floats
from boxplace.datasets.frames import Annotation
from boxplace.geometry.boxes import Box
from boxplace.geometry.poses import Pose

Row = dict[str, Any]
_SLOT = "edit_id variant track action target vehicle_class"
_POSE = "world_x_m world_y_m world_z_m qw qx qy qz"
_SIZE = "length_m width_m height_m"
# Per table: its text columns, its whole numbers, and its other numbers.
COLUMNS = {
    "plan": (
        f"{_SLOT} scene sample",
        "line",
        f"x_m y_m yaw_deg tolerance_deg min_range_m max_range_m speed_m_s {_SIZE}",
    ),
    "edits": (
        f"{_SLOT} sample token instance look donor",
        "line cameras frames",
        f"x_m y_m yaw_deg speed_m_s {_SIZE} visible_share",
    ),
    "annotations": (
        "sample token instance category vehicle_class attribute edit_id",
        "visibility lidar_points radar_points",
        f"{_POSE} {_SIZE}",
    ),
    "removals": ("sample token instance edit_id", "", f"{_POSE} {_SIZE}"),
    "clouds": ("sample channel file source_digest", "is_key fields removed_offset removed added_offset added", _POSE),
    "patches": ("edit_id sample token channel file source_digest", "left top width height offset visible_px", ""),
    "rejects": ("edit_id sample reason", "line draws gave_up", "x_m y_m yaw_deg"),
}


def column_names(table: str) -> dict[str, list[str]]:
    """By array."""
    texts, whole, numbers = (names.split() for names in COLUMNS[table])
    return {f"{table}_text": texts, f"{table}_numbers": whole + numbers}


def make_table(table: str, rows: Iterable[Row]) -> pd.DataFrame:
    texts, numbers = column_names(table).values()
    return from_arrays(table, to_arrays(table, pd.DataFrame(list(rows), columns=texts + numbers)))


def to_arrays(table: str, frame: pd.DataFrame) -> dict[str, Floats]:
    (text_name, texts), (number_name, numbers) = column_names(table).items()
    text = frame[texts].astype(object).fillna("")  # A column that no row sets is one of floats, which takes no text.
    return {text_name: text.to_numpy(object), number_name: frame[numbers].to_numpy(float)}


def from_arrays(table: str, arrays: Mapping[str, Floats]) -> pd.DataFrame:
    kinds = {
        name: kind for kind, names in zip((str, int, float), COLUMNS[table], strict=True) for name in names.split()
    }
    columns = (
        pair for array, names in column_names(table).items() for pair in zip(names, arrays[array].T, strict=True)
    )
    return pd.DataFrame(
        {name: pd.array(v, str) if kinds[name] is str else v.astype(kinds[name]) for name, v in columns}
    )


def pose_row(pose: Pose) -> Row:
    return dict(zip(_POSE.split(), [*pose.translation_m, *pose.wxyz], strict=True))


def poses_of(table: pd.DataFrame) -> list[Pose]:
    return [Pose.from_wxyz(row[3:], row[:3]) for row in table[_POSE.split()].to_numpy()]


def annotation_row(sample: str, annotation: Annotation, edit_id: str = "") -> Row:
    size = dict(zip(_SIZE.split(), annotation.box.size_lwh_m, strict=True))
    return vars(annotation) | {"sample": sample, "edit_id": edit_id} | pose_row(annotation.box.world_from_box) | size


def boxes_of(annotations: pd.DataFrame) -> list[Box]:
    return list(map(Box, poses_of(annotations), annotations[_SIZE.split()].to_numpy(), strict=True))


def annotations_of(table: pd.DataFrame, source: Sequence[Annotation]) -> tuple[Annotation, ...]:
    """One frame's rows. Those of the source keep what the table does not hold."""
    old, found = {annotation.token: annotation for annotation in source}, []
    for row, box in zip(table.itertuples(), boxes_of(table), strict=True):
        state = row.visibility, row.attribute, row.lidar_points, row.radar_points
        place = (0, True) if row.edit_id else (old[row.token].number, old[row.token].is_synthetic)
        found.append(Annotation(row.token, row.instance, row.category, row.vehicle_class, box, *state, *place))
    return tuple(found)
