"""The paper's benchmark: replace, flip and place, judged before and after verification."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boxplace.arrays import Floats, Pixels
from boxplace.benchmarking.cases import (
    Case,
    as_task,
    balanced,
    changes_of,
    place_cases,
    real_cases,
    references_for,
)
from boxplace.benchmarking.detectors import write_picture_of
from boxplace.benchmarking.features import inception_features, look_features
from boxplace.benchmarking.figures import Line, judge_note, lines_of
from boxplace.benchmarking.judge import load_judge, read_views
from boxplace.benchmarking.painting import Painter, Painters, Painting, paintings
from boxplace.benchmarking.settings import TASKS, CaseSettings, GeneratorSettings
from boxplace.benchmarking.sheets import sheet, tile
from boxplace.benchmarking.sights import Sight
from boxplace.conditioning.crops import crop_window, resize
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.files import digest, digest_files
from boxplace.planning.sizes import Fleet
from boxplace.preparing.scene_cache import Prepare, prepare_here
from boxplace.progress import Progress

SHOWN_CASES = 8
CHUNK_CASES, _JUDGED_AT_ONCE = 64, 16
_MAX_SQUARE_PX = 299

Work = Callable[[Callable[[int], None]], Any]  # It is given a way to say how far it has come.
Spread = Callable[[Sequence[Work], Progress], list[Any]]  # Does each piece of work, here or on a cluster.


def spread_here(works: Sequence[Work], progress: Progress) -> list[Any]:
    return [work(progress.advance) for work in works]


@dataclass(frozen=True, eq=False)
class Outcome:
    rows: pd.DataFrame  # One per case, painter and seed.
    lines: list[Line]
    notes: list[str]
    sheets: dict[str, Pixels]
    setup: str  # A digest of the cases and the judge: figures with the same one can be compared.


@dataclass(frozen=True, eq=False)
class Bench:
    """What every piece of the work shares."""

    dataset: Dataset
    judge: Path
    painters: Sequence[Painter]
    seeds: int
    shown: frozenset[str]  # The cases that get tiles.
    featured: Sequence[str]  # The tasks that get an FID and a similarity.
    dataroot: Path | None  # Where to write each picture, for another judge.


class Placement:
    def __init__(self, settings: CaseSettings, prepare: Prepare = prepare_here) -> None:
        self.settings, self.prepare = settings, prepare
        self.dataset = open_dataset(settings.dataroot, settings.version)
        self.scenes = self.dataset.catalogue.select(settings.split, settings.scenes, for_testing=True)
        self.painter = Painters(self.dataset, self.scenes, settings.bank_scenes, prepare)

    def run(
        self,
        painters: Sequence[Painter],
        tasks: Sequence[str] = TASKS,
        spread: Spread = spread_here,
        featured: Sequence[str] = TASKS,
        dataroot: Path | None = None,
    ) -> Outcome:
        """With a `dataroot` the pictures are for another judge, which makes its own selection."""
        dataset, count = self.dataset, self.settings.cases
        judge, views = read_views(self.settings, dataset, self.scenes, self.prepare)
        is_well_read = views["is_well_read"]
        notes = [judge_note(views["heading_error_rad"], is_well_read.sum())]
        if dataroot:
            notes.append("For your detector that rule is left out here: it makes its own selection.")
        for painter in painters:
            if seen := [scene.name for scene in self.scenes if scene.name in painter.choice.learnt_from]:
                notes.append(f"{painter.name} was trained on scenes that it is tested on, such as {seen[0]}.")
        chosen = balanced(views if dataroot else views[is_well_read]).head(count)
        others = references_for(chosen, views)
        real, fleet = real_cases(dataset, chosen), Fleet(dataset, self.scenes)
        cases = real + [replace(case, name=f"reference-{case.name}") for case in real_cases(dataset, others)]
        cases += [as_task(case, task) for task in tasks if task != "place" for case in real]
        placed = place_cases(dataset, self.scenes, fleet, count) if "place" in tasks else []
        for task, found in {task: placed if task == "place" else real for task in tasks}.items():
            if not found:
                raise BoxplaceError(f"{dataset.dataroot}: no case meets the rules of the task {task}")
            if len(found) < count - count % 8:
                notes.append(f"Only {len(found):,} cases meet the rules of the task {task}.")
        shown = frozenset(case.name for group in (real, placed) for case in group[:SHOWN_CASES])
        setup = digest(dataset.fingerprint, digest_files([judge]), [(c.task, c.name) for c in cases + placed])
        if len(painters) == 1 and "replace" in tasks:
            cases += [
                new for case in real[:SHOWN_CASES] for new in changes_of(case, fleet, [*painters[0].choice.classes])
            ]
        bench = Bench(dataset, judge, painters, self.settings.seeds, shown, featured, dataroot)
        ordered = sorted(cases + placed, key=lambda case: (case.scene_number, case.sample, case.target))
        works = [partial(judged, bench, ordered[n : n + CHUNK_CASES]) for n in range(0, len(ordered), CHUNK_CASES)]
        total = sum(1 if c.task == "real" else bench.seeds * sum(p.can(c) for p in painters) for c in ordered)
        rows = pd.concat(spread(works, Progress("Benchmarking", total, "pictures")), ignore_index=True)
        return _outcome(rows, [painter.name for painter in painters], notes, setup)


def benchmark_generator(
    settings: GeneratorSettings,
    prepare: Prepare = prepare_here,
    spread: Spread = spread_here,
    dataroot: Path | None = None,
) -> Outcome:
    placement = Placement(settings, prepare)
    painter = placement.painter(**settings.model_dump(include={"generator", "model", "fast", "sampling_steps"}))
    return placement.run([painter], list(dict.fromkeys(settings.tasks)), spread, dataroot=dataroot)


def judged(bench: Bench, cases: Sequence[Case], advance: Callable[[int], None]) -> pd.DataFrame:
    stream, rows = paintings(bench.dataset, bench.painters, cases, bench.seeds), list[dict[str, Any]]()
    while group := list(islice(stream, _JUDGED_AT_ONCE)):
        rows += _rows(bench, group)
        advance(len(group))
    return pd.DataFrame(rows)


def _rows(bench: Bench, group: Sequence[Painting]) -> Iterator[dict[str, Any]]:
    rows, sights, squares = [], {}, {}
    for number, one in enumerate(group):
        case, camera = one.case, one.frame.picture(one.case.channel).camera
        row: dict[str, Any] = {"case": case.name, "task": case.task, "vehicle_class": case.vehicle_class}
        rows.append(row | {"painter": one.painter, "seed": one.seed, "reason": one.reason, "seconds": one.painting_s})
        if one.picture is None or not (square := crop_window(camera, one.box)):
            continue
        sights[number] = Sight.of(one.picture, camera, one.box)
        if case.task in ("real", *bench.featured):
            squares[number] = resize(square.cut(one.picture), min(square.width, _MAX_SQUARE_PX))
        if case.name in bench.shown and one.seed == 0:
            rows[-1]["tile"] = tile(one.picture, camera, one.box, square, bool(one.reason))
        if bench.dataroot and case.task in ("real", *TASKS) and not case.name.startswith("reference-"):
            rows[-1] |= write_picture_of(one, bench.dataroot)
    found: dict[int, dict[str, Any]] = dict(
        zip(sights, load_judge(bench.judge).errors(list(sights.values())).to_dict("records"), strict=True)
    )
    for name, describe in {"inception": inception_features, "look": look_features}.items() if squares else ():
        for number, features in zip(squares, describe(list(squares.values())), strict=True):
            found[number][name] = features
    return (row | found.get(number, {}) for number, row in enumerate(rows))


def _outcome(rows: pd.DataFrame, painters: Sequence[str], notes: list[str], setup: str) -> Outcome:
    ranks = {name: rank for rank, name in enumerate(["", *painters, "real", *TASKS])}
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, "tile", "look", "inception"])))
    rows = rows.sort_values(["painter", "task"], key=lambda names: names.map(ranks), kind="stable")
    is_reference = rows["case"].str.startswith("reference-")
    reference: Floats = np.array(list(rows.loc[is_reference, "inception"]))
    tiles: dict[str, dict[tuple[str, str], Pixels]] = defaultdict(dict)  # By sheet.
    for row in rows.dropna(subset="tile").itertuples():
        name = "place" if row.task == "place" else "replace-and-flip"
        tiles[name][f"{row.painter} {row.task}".strip(), row.case] = row.tile
    sheets = {name: sheet(own) for name, own in tiles.items()}
    rows = rows[~is_reference & rows["task"].isin(["real", *TASKS])]
    looks = rows[rows["task"] == "real"].set_index("case")["look"]
    pairs = rows[rows["painter"] != ""].dropna(subset="look").join(looks.rename("own"), on="case", how="inner")
    rows = rows.assign(similarity=pd.Series(map(np.dot, pairs["look"], pairs["own"], strict=True), pairs.index, float))
    for painter, reasons in rows[rows["reason"] != ""].groupby("painter", sort=False)["reason"]:
        counts = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.value_counts().head(3).items())
        notes.append(f"{painter} was most often declined or rejected as: {counts}.")
    lines = list(lines_of(rows, reference))
    return Outcome(rows.drop(columns=["tile", "look", "inception"]), lines, notes, sheets, setup)
