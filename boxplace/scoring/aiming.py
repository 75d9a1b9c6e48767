"""Writes a plan for `augment` that puts vehicles like the failed cases into training scenes."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boxplace.datasets.catalogue import SceneEntry
from boxplace.destinations import refuse_inside
from boxplace.drafts import staged
from boxplace.edits.types import Declined, Slot, Spot
from boxplace.errors import BoxplaceError
from boxplace.files import seeded
from boxplace.planning.planner import Planner
from boxplace.planning.sizes import Fleet
from boxplace.planning.slots import apportion
from boxplace.progress import Progress
from boxplace.scoring.cells import Cell
from boxplace.scoring.outcomes import Suite
from boxplace.scoring.score import Score, case_table
from boxplace.settings import AugmentSettings
from boxplace.suites.factors import FACTORS, Draft

_DRAWS = 300
_EDITS_PER_SCENE = 4  # At least, on average: opening a scene costs more than filling it.
_REACH_M, _JITTER_DEG = 5.0, 10.0  # Around a failed case.
_COVERED_SHARE = 0.75


def training_scenes(suite: Suite, path: Path) -> list[SceneEntry]:
    """Those that a plan at this path may use. It refuses what would stop the plan from being written."""
    refuse_inside(path, suite.source.dataroot)
    if path.exists():
        raise BoxplaceError(f"{path}: already exists; name a new file for the plan")
    tested, scenes = suite.manifest.samples, suite.source.catalogue.scenes
    if not (usable := [scene for scene in scenes if not (scene.held_out or scene.lacks or scene.name in tested)]):
        raise BoxplaceError(
            f"{suite.source.dataroot}: every scene is held out or in the suite, so a plan would train on test data"
        )
    return usable


def write_plan(suite: Suite, score: Score, path: Path, edits: int) -> int:
    """The weak cells get equal shares. Gives the number of rows for which there was room."""
    source, cases, rng = suite.source, case_table(score.cases), seeded(suite.manifest.digest)
    scenes = training_scenes(suite, path)
    scenes = [scenes[n] for n in sorted(rng.permutation(len(scenes))[: math.ceil(edits / _EDITS_PER_SCENE)])]
    failed = [(w.cell, cases[w.cell.holds(cases) & (cases[w.fault] == 1)]) for w in score.weaknesses]
    wishes = defaultdict(list)
    for number, home in enumerate(apportion(edits, (len(scene.samples) for scene in scenes), rng)):
        cell, own = failed[number % len(failed)]
        case = own.iloc[rng.integers(len(own))]
        range_m = max(case.range_m - _REACH_M, cell.range_m[0], 6), min(case.range_m + _REACH_M, cell.range_m[1] - 1)
        covered = suite.manifest.spec.factor == "occlusion" and case.visible_share < _COVERED_SHARE
        slot = Slot(f"aimed-{number:06}", case.vehicle_class, range_m=range_m, wants_cover=covered)
        wishes[scenes[home]].append((slot, cell, case))
    # As `augment` will plan it, which by default keeps each vehicle through its scene where there are sweeps.
    settings, lasts = AugmentSettings(dataroot=source.dataroot, store=path), any(map(source.has_sweeps, scenes))
    fleet, rows = Fleet(source, scenes), []
    for scene in Progress("Planning", len(wishes), "scenes").over(sorted(wishes, key=lambda scene: scene.number)):
        planner = Planner(source, scene, source.timeline(scene), {}, fleet, settings)
        planner.screen([replace(slot, lasts=lasts) for slot, *_ in wishes[scene]])
        for slot, cell, case in wishes[scene]:
            if spot := _place(planner, replace(slot, lasts=lasts), cell, case, rng):
                rows.append({"edit_id": slot.edit_id, "action": "insert", "category": slot.vehicle_class} | vars(spot))
    if not rows:
        raise BoxplaceError(f"{source.dataroot}: its training scenes have no room for vehicles like the failed ones")
    with staged(path) as draft:
        pd.DataFrame(rows).to_csv(draft, index=False)
    return len(rows)


def _place(planner: Planner, slot: Slot, cell: Cell, case: Any, rng: np.random.Generator) -> Spot | None:
    for _ in range(_DRAWS):
        try:
            spot = planner.draw_spot(slot, rng)
            if case.variant.startswith("direction-") and cell.variants:
                spot = FACTORS["direction"](Draft(planner, slot, spot, 1), case.variant.split("-")[1])[0].spot or spot
                yaw_deg = spot.yaw_deg
            else:
                yaw_deg = _heading_deg(cell, case, spot, rng.uniform(-_JITTER_DEG, _JITTER_DEG))
            spot = Spot(spot.sample, round(spot.x_m, 2), round(spot.y_m, 2), round((yaw_deg + 180) % 360 - 180, 1))
            edit = planner.propose(slot, spot, rng)
            planner.approve(edit)
            planner.place(planner.track(edit, lambda edit, _: edit))
        except Declined:
            continue
        return spot
    return None


def _heading_deg(cell: Cell, case: Any, spot: Spot, jitter_deg: float) -> float:
    """A cell of viewing angles keeps the side that shows. Any other keeps the heading in the ego frame."""
    if not cell.view_deg:
        return float(case.yaw_deg + jitter_deg)
    turn_deg = np.clip(abs(case.view_deg) + jitter_deg, cell.view_deg[0] + 1, cell.view_deg[1] - 1)
    return math.degrees(math.atan2(spot.y_m, spot.x_m)) + math.copysign(turn_deg, case.view_deg)
