"""How many good paintings verification rejects, and how many of the same paintings with a fault put in."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from boxplace.augmenting.job import plan_job
from boxplace.augmenting.shard import set_stage
from boxplace.checks.verify import Verifier
from boxplace.edits.protocol import PaintRequest
from boxplace.edits.types import Declined, Painted
from boxplace.errors import BoxplaceError
from boxplace.files import seeded
from boxplace.progress import Progress
from boxplace.settings import AugmentSettings

GOOD = "as painted"
SHIFT_M = 1.0


@dataclass(frozen=True)
class _Probing(Verifier):
    """Lets every painting through, so that the figures are not those of a selection."""

    rejected: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))

    def check_painting(self, painted: Painted, requests: Sequence[PaintRequest]) -> None:
        for name, case in _cases(painted, requests).items():
            try:
                super().check_painting(case, requests)
            except Declined:
                self.rejected[name].append(True)
            else:
                self.rejected[name].append(False)


def _cases(painted: Painted, requests: Sequence[PaintRequest]) -> dict[str, Painted]:
    """A label that is turned or shifted under a painting is the same fault as a painting that is."""
    edit, rng = painted.edit, seeded(painted.edit.seed)
    sight_m = edit.box.centre_m - requests[0].view.camera.position_m
    sight_rad = math.atan2(sight_m[1], sight_m[0])
    turns_rad = {
        "shifted 1 m across the line of sight": sight_rad + rng.choice([-1, 1]) * math.pi / 2,
        "shifted 1 m along the line of sight": sight_rad + rng.choice([0, math.pi]),
        "shifted 1 m in any direction": rng.uniform(0, math.tau),
    }
    labels = {GOOD: edit, "turned round": replace(edit, box=edit.box.turned(), stance=edit.stance.turned())}
    for name, turn_rad in turns_rad.items():
        way_m = SHIFT_M * np.array([math.cos(turn_rad), math.sin(turn_rad), 0])
        labels[name] = replace(edit, box=edit.box.moved(way_m), stance=edit.stance.moved(way_m))
    blank = [replace(p, pixels=r.picture[p.window.slices()]) for p, r in zip(painted.patches, requests, strict=True)]
    return {name: Painted(label, painted.patches) for name, label in labels.items()} | {
        "nothing painted": Painted(edit, blank)
    }


def measure_verification(settings: AugmentSettings) -> dict[str, tuple[int, float]]:
    """By case: how many were judged, and the share rejected. Nothing is stored."""
    job, shards = plan_job(settings)
    if job.checker is None:
        raise BoxplaceError(f"{settings.dataroot}: {job.generator.name} cannot get a pose wrong, so it is not checked")
    probing, progress = _Probing(job.checker, settings.min_visible_share), Progress("Judging", settings.edits, "edits")
    for shard in shards:
        set_stage(job, shard, probing).filler.fill(shard.slots, progress.advance)
    return {name: (len(verdicts), float(np.mean(verdicts))) for name, verdicts in probing.rejected.items()}
