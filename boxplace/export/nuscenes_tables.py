"""The tables that an export changes. Rows that no edit touches keep their text."""

from pathlib import Path
from typing import Any

import msgspec

from boxplace.datasets.frames import VISIBILITY_NAMES
from boxplace.datasets.nuscenes import tables as t
from boxplace.errors import BoxplaceError
from boxplace.store.shard import ShardData
from boxplace.store.tables import Row, boxes_of

SIDE_TABLE = "boxplace_edits"


class _Seen(t.Row):
    visibility_token: str = ""


class TableChanges:
    def __init__(self, tables: Path, generator: str) -> None:
        self.tables, self.generator = tables, generator
        self.annotations: list[Row] = []
        self._instances: list[Row] = []
        self._marks: list[Row] = []
        self._visibilities: dict[str, str] = {}  # Of the source's annotations in edited frames.
        self._tokens = {
            name: {row.name: row.token for row in t.read_table(tables, name, t.Named).values()}
            for name in ("category", "attribute")
        }
        self._tokens["visibility"] = {
            row.level: row.token for row in t.read_table(tables, "visibility", t.Visibility).values()
        }

    def add(self, shard: ShardData) -> None:
        is_new = shard.annotations["edit_id"] != ""
        for row in shard.annotations[~is_new & (shard.annotations["visibility"] > 0)].itertuples():
            self._visibilities[row.token] = self._token("visibility", VISIBILITY_NAMES[row.visibility - 1])
        new = shard.annotations[is_new]
        for row, box in zip(new.itertuples(), boxes_of(new), strict=True):
            self.annotations.append(
                {
                    "token": row.token,
                    "sample_token": row.sample,
                    "instance_token": row.instance,
                    "visibility_token": self._token("visibility", VISIBILITY_NAMES[row.visibility - 1]),
                    "attribute_tokens": [self._token("attribute", row.attribute)],
                    **t.box_fields(box),
                    "prev": "",
                    "next": "",
                    "num_lidar_pts": row.lidar_points,
                    "num_radar_pts": row.radar_points,
                }
            )
            ends = {"nbr_annotations": 1, "first_annotation_token": row.token, "last_annotation_token": row.token}
            self._instances.append(
                {"token": row.instance, "category_token": self._token("category", row.category)} | ends
            )
        marks = shard.edits[["token", "edit_id", "variant", "track", "action", "look"]].assign(generator=self.generator)
        self._marks += marks.to_dict("records")

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        annotations = [self._with_visibility(row) for row in self._source_rows("sample_annotation")]
        for name, rows in (
            ("sample_annotation", annotations + self.annotations),
            ("instance", self._source_rows("instance") + self._instances),
            (SIDE_TABLE, self._source_rows(SIDE_TABLE) + self._marks),
        ):
            (folder / f"{name}.json").write_bytes(msgspec.json.encode(rows))

    def _token(self, table: str, name: str) -> str:
        if name not in self._tokens[table]:
            raise BoxplaceError(f"{self.tables / f'{table}.json'}: lacks '{name}', which a new annotation needs")
        return self._tokens[table][name]

    def _source_rows(self, name: str) -> list[Any]:
        path = self.tables / f"{name}.json"
        return t.read_json(path, list[msgspec.Raw]) if path.exists() else []

    def _with_visibility(self, raw: msgspec.Raw) -> Any:
        old = msgspec.json.decode(raw, type=_Seen)
        token = self._visibilities.get(old.token, old.visibility_token)
        return raw if token == old.visibility_token else msgspec.json.decode(raw) | {"visibility_token": token}
