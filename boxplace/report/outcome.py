"""What a run came to, in figures and in words."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from boxplace.report.coverage import counts
from boxplace.store.shard import ShardSummary
from boxplace.store.store import Store

_LISTED = 20


@dataclass(frozen=True, eq=False)
class Outcome:
    edits: pd.DataFrame
    rejects: pd.DataFrame
    summaries: Sequence[ShardSummary]

    @classmethod
    def of_parts(cls, parts: Sequence[tuple[pd.DataFrame, pd.DataFrame, ShardSummary]]) -> Outcome:
        edits, rejects, summaries = zip(*parts, strict=True)
        # An edit_id is unique only within its variant.
        tables = (
            pd.concat(group, keys=range(len(group)), names=["shard", None]).reset_index(0) for group in (edits, rejects)
        )
        return cls(*(table.reset_index(drop=True) for table in tables), summaries=summaries)  # type: ignore[misc]

    @classmethod
    def of_store(cls, store: Store) -> Outcome:
        keys = store.provenance.shards
        return cls.of_parts(
            [(store.table(key, "edits"), store.table(key, "rejects"), store.summary(key)) for key in keys]
        )

    @property
    def bad_frames(self) -> list[str]:
        return list(dict.fromkeys(cause for summary in self.summaries for cause in summary.bad_frames))

    @property
    def placed(self) -> pd.DataFrame:
        return self.edits[self.edits["action"] != "remove"]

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
            "annotations": int(self.placed["frames"].sum()),
            "skipped_frames": len(self.bad_frames),
            "rejected_draws": sum(self.reasons.values()),
        }

    def coverage(self) -> list[str]:
        return [f"By {factor}: {_listed(found)}" for factor, found in counts(self.placed).items() if found]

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
