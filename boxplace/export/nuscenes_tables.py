"""The tables that an export changes. Rows that no edit touches keep their text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from boxplace.datasets.nuscenes import tables as t
from boxplace.errors import BoxplaceError
from boxplace.export.files import write_file
from boxplace.store.shard import ShardData
from boxplace.store.tables import Row, boxes_of


class TableChanges:
    def __init__(self, tables: Path, generator: str) -> None:
        self.tables, self.generator = tables, generator
        self._new: dict[str, list[Row]] = {"sample_annotation": [], "instance": [], t.SIDE_TABLE: []}
        self._changed: dict[str, Row] = {}  # What the source's annotations in edited frames now say.
        self._gone: set[str] = set()  # Annotations and instances.
        self._tokens = {
            name: {row.name: row.token for row in t.read_table(tables, name, t.Named).values()}
            for name in ("category", "attribute")
        }
        self._visibilities = {level: token for token, level in t.visibility_levels(tables).items()}

    def add(self, shard: ShardData, samples: Sequence[str]) -> None:
        """`samples` are the scene's, in time order."""
        self._gone |= {*shard.removals["token"], *shard.removals["instance"]}
        is_new = shard.annotations["edit_id"] != ""
        self._changed |= {row.token: self._measures(row) for row in shard.annotations[~is_new].itertuples()}
        new = shard.annotations[is_new].sort_values(
            "sample", key=lambda tokens: tokens.map(samples.index), kind="stable"
        )
        for instance, track in new.groupby("instance", sort=False):
            rows = [
                {"token": row.token, "sample_token": row.sample, "instance_token": instance}
                | {"attribute_tokens": [self._token("attribute", row.attribute)]}
                | t.box_fields(box)
                | self._measures(row)
                for row, box in zip(track.itertuples(), boxes_of(track), strict=True)
            ]
            self._new["sample_annotation"] += t.linked(rows)
            category = self._token("category", track["category"].iloc[0])
            self._new["instance"].append({"token": instance, "category_token": category} | t.span("annotation", rows))
        self._new[t.SIDE_TABLE] += side_rows(shard, self.generator)

    def write(self, folder: Path) -> None:
        for name, rows in self._new.items():
            path = self.tables / f"{name}.json"
            old = (self._updated(raw, name) for raw in (t.read_json(path, list[msgspec.Raw]) if path.exists() else []))
            write_file(folder / path.name, msgspec.json.encode([row for row in old if row is not None] + rows))

    def _measures(self, row: Any) -> Row:
        counts = {"num_lidar_pts": row.lidar_points, "num_radar_pts": row.radar_points}
        # A source that lacks the level gets the empty token, which stands for unknown.
        level = {"visibility_token": self._visibilities.get(row.visibility, "")} if row.visibility else {}
        return counts | level

    def _token(self, table: str, name: str) -> str:
        if name not in self._tokens[table]:
            raise BoxplaceError(f"{self.tables / f'{table}.json'}: lacks '{name}', which a new annotation needs")
        return self._tokens[table][name]

    def _updated(self, raw: msgspec.Raw, table: str) -> Any:
        token = msgspec.json.decode(raw, type=t.Row).token
        if token in self._gone:
            return None
        if table != "sample_annotation" or token not in self._changed:
            return raw
        old = msgspec.json.decode(raw)
        return raw if old == old | self._changed[token] else old | self._changed[token]


def side_rows(shard: ShardData, generator: str) -> list[Row]:
    """One for each new annotation."""
    edits = shard.edits[["edit_id", "variant", "track", "action", "target", "look"]].assign(generator=generator)
    return list(shard.annotations[["token", "edit_id"]].merge(edits, on="edit_id").to_dict("records"))
