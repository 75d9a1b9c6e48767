"""Does the data help? Heading models are trained without side-on cars, and then with each generator's cars added."""

import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.benchmarking.cases import Case, open_spots
from boxplace.benchmarking.figures import Figure, markdown
from boxplace.benchmarking.heading_model import train_heading_model
from boxplace.benchmarking.painting import Painter, Painters, PlainPaste, paintings
from boxplace.benchmarking.placement import CHUNK_CASES, Spread
from boxplace.benchmarking.settings import UsefulnessSettings
from boxplace.benchmarking.sheets import sheet
from boxplace.benchmarking.sights import Sight, heading_seen_rad, prepare_sights, read_sights
from boxplace.checks.pose import is_town
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset, write_batches
from boxplace.datasets.opening import open_dataset
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.planning.sizes import Fleet
from boxplace.planning.slots import SAMPLED_TOLERANCE_DEG
from boxplace.preparing.crops import prepare_crops
from boxplace.preparing.scene_cache import Prepare
from boxplace.progress import Progress
from boxplace.settings import TrainSettings
from boxplace.training.inpainting import train
from boxplace.training.loop import Tracker

HELD_OUT_DEG = (50, 130)  # From the line of sight, to either side.
NO_ADDITIONS = "no additions"
MIN_VIEWS = 10
_SHOWN = 10


@dataclass(frozen=True)
class Arm:
    added: int
    added_held_out: int
    figures: dict[str, Figure]  # The mean heading errors, and the share of flips among the held-out headings.


@dataclass(frozen=True, eq=False)
class Study:
    arms: dict[str, Arm]
    note: str
    sheet: Pixels

    def table(self) -> str:
        before = self.arms[NO_ADDITIONS].figures["held_out_rad"].mean
        rows = [
            [
                name,
                f"{arm.added:,} ({arm.added_held_out:,})",
                f"{arm.figures['held_out_rad']:.3f}",
                f"{arm.figures['held_out_rad'].mean / before - 1:+.0%}",
                f"{arm.figures['held_out_flips']:.1%}",
                f"{arm.figures['others_rad']:.3f}",
            ]
            for name, arm in self.arms.items()
        ]
        head = ["Additions", "Cars (side-on)", "Side-on error (rad)", "Change", "Side-on flips", "Other headings (rad)"]
        return markdown(head, rows)


def is_held_out(heading_rad: float | Floats) -> Mask:
    turn_deg = np.degrees(np.abs(heading_rad))
    return np.asarray((turn_deg >= HELD_OUT_DEG[0]) & (turn_deg <= HELD_OUT_DEG[1]))


def withheld(dataset: Dataset, scenes: Sequence[SceneEntry]) -> Dataset:
    """The same data, with these scenes' side-on vehicles marked as made up: nothing is learnt or cut from those.

    All other scenes count as held out, so that no generator gets at what the heading models do not see.
    """
    numbers = [scene.number for scene in scenes]
    index = dataset.index.with_name(digest(dataset.fingerprint, HELD_OUT_DEG, numbers, *dataset.absent))
    if not index.exists():
        side_on = {
            annotation.token
            for scene in scenes
            for frame in dataset.frames(scene)
            for annotation in frame.annotations
            for camera in (picture.camera for picture in frame.pictures)
            if is_held_out(heading_seen_rad(camera, annotation.box)) and camera.outline(annotation.box).area
        }
        everything = dataset.catalogue.scenes
        batches = (dataset.batch("annotations", scene).to_pylist() for scene in everything)
        marked = (
            [row | {"is_synthetic": True} if row["token"] in side_on else row for row in rows] for rows in batches
        )
        entries = tuple(scene.model_copy(update={"held_out": scene not in scenes}) for scene in everything)
        with staged(index) as draft:
            write_batches(shutil.copytree(dataset.index, draft), "annotations", marked)
            catalogue = dataset.catalogue.model_copy(update={"scenes": entries})
            (draft / "catalogue.json").write_text(catalogue.model_dump_json())
    return Dataset(dataset.dataroot, index)


def study(settings: UsefulnessSettings, prepare: Prepare, spread: Spread, tracker: Tracker) -> Study:
    whole = open_dataset(settings.dataroot, settings.version)
    scenes = whole.catalogue.select(settings.split, settings.scenes)
    tested = [scene for scene in whole.catalogue.scenes if scene.held_out]
    if not tested or any(scene.held_out for scene in scenes):
        raise BoxplaceError(
            f"{settings.dataroot}: needs training scenes, and validation scenes from other drives to test on; "
            "list them in splits.json, or for KITTI in ImageSets/train.txt and val.txt"
        )
    scenes = scenes[:: -(-len(scenes) // settings.bank_scenes)]
    dataset = withheld(whole, scenes)
    scenes = [dataset.catalogue.scenes[scene.number] for scene in scenes]
    lesson_files = prepare(prepare_sights, dataset, scenes, "views to learn")
    test_files = prepare(prepare_sights, whole, tested, "views to test on")
    is_side_on = is_held_out(np.array([sight.heading_rad for sight in _cars(test_files)]))
    counts = len(_cars(lesson_files)), int(is_side_on.sum()), int((~is_side_on).sum())
    note = "Trained on {:,} real views of cars. Tested on {:,} side-on and {:,} other views.".format(*counts)
    if min(counts) < MIN_VIEWS:
        raise BoxplaceError(f"{settings.dataroot}: too few cars; each count must be {MIN_VIEWS}. {note}")

    training = TrainSettings(dataroot=settings.dataroot, model=settings.out / "model", steps=settings.diffusion_steps)
    train(training, prepare(prepare_crops, dataset, scenes, "training crops"), scenes, tracker)
    make = Painters(dataset, scenes, settings.bank_scenes, prepare)
    painters = [make(generator="transplant"), make(generator="render"), make(model=training.model)]
    painters = [replace(painter, tolerance_deg=SAMPLED_TOLERANCE_DEG) for painter in painters]
    painters.insert(0, replace(PlainPaste(**vars(painters[0])), name="plain paste"))
    spots = islice(open_spots(dataset, scenes, Fleet(dataset, scenes)), settings.additions)
    cases = sorted((case for (case,) in spots), key=lambda case: case.scene_number)
    works = [partial(_added, dataset, painters, cases[n : n + CHUNK_CASES]) for n in range(0, len(cases), CHUNK_CASES)]
    parts = spread(works, Progress("Painting", len(cases) * len(painters), "cars"))
    additions = {
        name: [sight for part in parts for painter, sight in part if painter == name]
        for name in [NO_ADDITIONS, *(painter.name for painter in painters)]
    }

    trials = [(name, seed) for name in additions for seed in range(settings.seeds)]
    trial = partial(_trial, lesson_files, test_files, is_town(whole), settings.steps)
    progress = Progress("Training heading models", len(trials), "models")
    results = pd.DataFrame(spread([partial(trial, additions[name], seed) for name, seed in trials], progress))
    arms = {
        name: Arm(
            len(additions[name]),
            sum(bool(is_held_out(sight.heading_rad)) for sight in additions[name]),
            {column: Figure.over(list(group[column])) for column in results},
        )
        for name, group in results.groupby(np.array([name for name, _ in trials]), sort=False)
    }
    shown = additions | {"real": _cars(lesson_files)}
    tiles = {
        (name, str(column)): sight.pixels
        for name, sights in shown.items()
        for column, sight in enumerate(sights[:: max(len(sights) // _SHOWN, 1)][:_SHOWN])
    }
    return Study(arms, note, sheet(tiles))


def _cars(files: Sequence[Path]) -> list[Sight]:
    views = read_sights(files)
    return list(views.loc[views["vehicle_class"] == "car", "sight"])


def _added(
    dataset: Dataset, painters: Sequence[Painter], cases: Sequence[Case], advance: Callable[[int], None]
) -> list[tuple[str, Sight]]:
    """Only what verification keeps, as in a dataset."""
    kept = []
    for one in paintings(dataset, painters, cases, seeds=1):
        if one.picture is not None and not one.reason:
            kept.append((one.painter, Sight.of(one.picture, one.frame.picture(one.case.channel).camera, one.box)))
        advance(1)
    return kept


def _trial(
    lesson_files: Sequence[Path],
    test_files: Sequence[Path],
    for_town: bool,
    steps: int,
    added: Sequence[Sight],
    seed: int,
    advance: Callable[[int], None],
) -> dict[str, float]:
    """The additions simply join the real views, and the steps stay the same."""
    tests = _cars(test_files)
    model = train_heading_model([*_cars(lesson_files), *added], for_town, steps, seed)
    errors_rad = model.errors(tests)["heading_error_rad"]
    is_side_on = is_held_out(np.array([sight.heading_rad for sight in tests]))
    advance(1)
    return {
        "held_out_rad": errors_rad[is_side_on].mean(),
        "held_out_flips": (errors_rad[is_side_on] > math.pi / 2).mean(),
        "others_rad": errors_rad[~is_side_on].mean(),
    }
