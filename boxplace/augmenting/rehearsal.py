"""A dry run: plans every edit, and paints a few to see what they cost."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from boxplace.augmenting.job import Job
from boxplace.augmenting.packing import edit_row
from boxplace.augmenting.shard import fill_shard, set_stage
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
    stage = set_stage(job, shard)
    filler = stage.filler
    filler.plan([slot for slot in shard.slots if not slot.target], advance)
    edits, everywhere = filler.planner.anchors, [edit for group in filler.planner.placed.values() for edit in group]
    frames = Counter(edit.slot.edit_id for edit in everywhere if not edit.frame.next_key)
    rows = [edit_row(edit, frames[edit.slot.edit_id]) for edit in edits]
    rows += [
        vars(e.slot) | vars(e.slot.spot) | {"cameras": 0, "frames": len(e.annotations)}
        for e in stage.erasures
        if e.slot.action == "remove"
    ]
    advance(len(edits))
    summary = ShardSummary(bad_frames=list(filler.planner.bad_frames.values()))
    pictures = {edit.frame.picture(view.channel).path for edit in everywhere for view in edit.views}
    pictures |= {p.path for frame in stage.cleared.frames for p in frame.pictures if p.overlays}
    tables = make_table("edits", rows), make_table("rejects", stage.failed + filler.rejects())
    rehearsal = Rehearsal(*tables, summary, sum(path.stat().st_size for path in pictures))
    if not trial:
        return rehearsal
    tried = {row["edit_id"] for row in rows[:TRIAL_EDITS]}
    data = fill_shard(job, replace(shard, slots=tuple(slot for slot in shard.slots if slot.edit_id in tried)))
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
