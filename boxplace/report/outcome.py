"""What a run came to, in figures and in words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxplace.store.shard import ShardSummary
from boxplace.store.store import Store

_LISTED = 20


@dataclass(frozen=True, eq=False)
class Outcome:
    edits: pd.DataFrame
    rejects: pd.DataFrame
    summaries: Sequence[ShardSummary]

    @classmethod
    def of_parts(cls, parts: Sequence[tuple[pd.DataFrame, pd.DataFrame, ShardSummary]]) -> "Outcome":
        edits, rejects, summaries = zip(*parts, strict=True)
        # An edit_id is unique only within its variant.
        rejects = tuple(table.assign(shard=number) for number, table in enumerate(rejects))
        return cls(pd.concat(edits, ignore_index=True), pd.concat(rejects, ignore_index=True), summaries)

    @classmethod
    def of_store(cls, store: Store) -> "Outcome":
        keys = store.provenance.shards
        return cls.of_parts(
            [(store.table(key, "edits"), store.table(key, "rejects"), store.summary(key)) for key in keys]
        )

    @property
    def bad_frames(self) -> list[str]:
        return list(dict.fromkeys(cause for summary in self.summaries for cause in summary.bad_frames))

    @property
    def reasons(self) -> dict[str, int]:
        return _by_reason(self.rejects)

    @property
    def missing(self) -> pd.DataFrame:
        """Each slot that stayed empty, with its commonest reason."""
        given_up = self.rejects[self.rejects["gave_up"] == 1].sort_values("draws", ascending=False, kind="stable")
        return given_up.drop_duplicates(["shard", "edit_id"]).sort_values(["line", "edit_id"])

    def counts(self) -> dict[str, float]:
        return {
            "edits": len(self.edits),
            "shortfall": len(self.missing),
            "edited_frames": len(self.edits.drop_duplicates(["variant", "sample"])),
            "skipped_frames": len(self.bad_frames),
            "rejected_draws": sum(self.reasons.values()),
        }

    def coverage(self) -> list[str]:
        sectors_deg = (np.round(self.edits["yaw_deg"] / 45) % 8 * 45).astype(int)
        bands_m = (np.hypot(self.edits["x_m"], self.edits["y_m"]) // 10 * 10).astype(int)
        return [
            "By class: " + _listed(self.edits["vehicle_class"].value_counts().to_dict()),
            "By heading (deg): " + _listed(sectors_deg.value_counts().sort_index().to_dict()),
            "By range (m): "
            + _listed({f"{low}-{low + 10}": n for low, n in bands_m.value_counts().sort_index().items()}),
        ]

    def problems(self, plan_file: object) -> list[str]:
        lines = skipped_frames(self.bad_frames)
        missing = self.missing
        if plan_file:
            lines += [f"{plan_file}, line {row.line}: not made: {row.reason}" for row in missing.itertuples()]
        elif len(missing):
            reasons = _by_reason(self.rejects[self.rejects["gave_up"] == 1])
            lines.append(f"{len(missing):,} edits short. Their draws were declined: {_listed(reasons)}")
        return lines


def skipped_frames(causes: Sequence[str]) -> list[str]:
    lines = [f"Skipped a frame: {cause}" for cause in causes[:_LISTED]]
    return lines + [f"Skipped {len(causes) - _LISTED:,} more frames."] * (len(causes) > _LISTED)


def _by_reason(rejects: pd.DataFrame) -> dict[str, int]:
    return dict(rejects.groupby("reason")["draws"].sum().sort_values(ascending=False, kind="stable").to_dict())


def _listed(counts: dict[str, int]) -> str:
    return "; ".join(f"{name}: {count:,}" for name, count in counts.items())
