"""A dry run: plans every edit, and paints a few to see what they cost."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from boxplace.augmenting.job import Job
from boxplace.augmenting.shard import edit_row, fill_shard, make_filler
from boxplace.edits.types import Shard
from boxplace.store.shard import ShardSummary
from boxplace.store.tables import make_table

TRIAL_EDITS = 8


@dataclass(frozen=True, eq=False)
class Rehearsal:
    edits: pd.DataFrame
    rejects: pd.DataFrame
    summary: ShardSummary
    picture_bytes: int  # Of the pictures that an export would write again.
    trial_edits: int = 0
    trial_s: float = 0
    trial_bytes: int = 0


def rehearse_shard(job: Job, shard: Shard, trial: bool, advance: Callable[[int], None] = lambda _: None) -> Rehearsal:
    filler = make_filler(job, shard, advance)
    edits = filler.plan(shard.slots)
    advance(len(edits))
    summary = ShardSummary(bad_frames=list(filler.planner.bad_frames.values()))
    pictures = {edit.frame.picture(view.channel).path for edit in edits for view in edit.views}
    tables = make_table("edits", map(edit_row, edits)), make_table("rejects", filler.rejects())
    rehearsal = Rehearsal(*tables, summary, sum(path.stat().st_size for path in pictures))
    if not trial:
        return rehearsal
    data = fill_shard(job, replace(shard, slots=tuple(edit.slot for edit in edits[:TRIAL_EDITS])))
    trial_bytes = len(zlib.compress(data.pixels.tobytes(), 1))
    return replace(rehearsal, trial_edits=len(data.edits), trial_s=data.summary.working_s, trial_bytes=trial_bytes)


def forecast(rehearsals: Sequence[Rehearsal], workers: int) -> tuple[float, float, float]:
    """Seconds of painting, the store's bytes and the edited pictures' bytes."""
    counts = [len(rehearsal.edits) for rehearsal in rehearsals]
    tried = max(sum(rehearsal.trial_edits for rehearsal in rehearsals), 1)
    each_s = sum(rehearsal.trial_s for rehearsal in rehearsals) / tried
    each_bytes = sum(rehearsal.trial_bytes for rehearsal in rehearsals) / tried
    busiest = max(sum(counts) / workers, *counts)
    return each_s * busiest, each_bytes * sum(counts), sum(rehearsal.picture_bytes for rehearsal in rehearsals)
